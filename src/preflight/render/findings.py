"""Findings for a terminal. Each is printed once, as fully as the last screen allows, and the rest of it goes above."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rich.text import Text

from preflight.model.report import Finding
from preflight.render.lines import STYLES, command_lines, fix_lines, height, job_effect, shortened, wrapped
from preflight.report.outcome import located
from preflight.text import printable

_LINES_OF_A_LOG = 3
_HEAD_START = 3  # steps of `_shorter_forms`
_PLACE = re.compile(r"(?:On|In|Under|With) [\w ]{1,24}: ")  # starts the fix for one kind of place


@dataclass(frozen=True)
class _Entry:
    """A finding, and how much of it stands on the last screen."""

    finding: Finding
    is_fixed: bool = False  # by settings that a job starts with
    evidence: int | None = None  # lines of it; None for all, and for what the job would show
    fix: str | None = None  # None for all of it
    is_cut: bool = False  # to one line for the summary and one for the fix

    @property
    def heading(self) -> Text:
        finding = self.finding
        word, style = ("FIXED", "pass") if self.is_fixed else (finding.severity.upper(), finding.severity)
        sure = f" ({finding.confidence})" if finding.confidence else ""
        return Text.assemble((f"{word} {finding.code}", STYLES[style]), sure)


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=[.:])\n|(?<=\.) ", text, maxsplit=1)[0]


def _commands_of(fix: str) -> str:
    """Return the first sentence of a fix, and each of its commands after the sentence that leads to it."""
    kept = [_first_sentence(fix)]
    for above, line in itertools.pairwise(fix.splitlines()):
        if line.startswith("  "):
            lead_in = above if _PLACE.match(above) else above.rpartition(". ")[2]
            if not above.startswith("  "):
                kept = [lead_in] if kept == [_first_sentence(lead_in)] else [*kept, lead_in]
            kept.append(line)
    return "\n".join(kept)


def _shorter_forms(entry: _Entry) -> Iterator[_Entry]:
    """Yield the entry with less and less in it. A log's own lines stay longest, since they are the proof."""
    finding = entry.finding
    proof = _LINES_OF_A_LOG if finding.confidence else 0
    first = _first_sentence(finding.fix)
    pointer = first if first == finding.fix or finding.mended else f"{first.rstrip('.:')} (more above)."
    yield entry
    if finding.mended:  # its first sentence names the setting, which is all that it takes
        entry = replace(entry, fix=first)
    yield replace(entry, evidence=max(proof, 1))
    yield replace(entry, evidence=proof)
    yield replace(entry, evidence=proof, fix=entry.fix or _commands_of(finding.fix))
    yield replace(entry, evidence=proof, fix=pointer)
    yield replace(entry, evidence=min(proof, 1), fix=pointer)
    yield replace(entry, evidence=0, fix=pointer, is_cut=True)
    yield replace(entry, evidence=0, fix="", is_cut=True)


def _evidence(lines: list[str], width: int) -> Iterator[Text]:
    for line in lines:
        yield from wrapped(line, width, "  - ", "    ")


def _effect(finding: Finding, width: int) -> list[Text]:
    return wrapped(job_effect(finding.job_error), width, "  ", "    ") if finding.job_error else []


def _whole_fix(finding: Finding, width: int) -> Iterator[Text]:
    yield from fix_lines(finding.fix, width)
    if finding.confirm:
        yield Text("  To confirm it:")
        yield from command_lines(finding.confirm, width, "    ")


def _lines(entry: _Entry, width: int) -> list[Text]:
    finding, heading = entry.finding, entry.heading
    if entry.is_cut:
        rest = f" {located(finding, 24)}".rstrip() + f": {_first_sentence(finding.summary)}"
        first = heading.append(shortened(" ".join(printable(rest).split("\n")), width - len(heading)))
        return [first, Text(shortened(printable(f"  Fix: {entry.fix}"), width))] if entry.fix else [first]
    lines = [heading.append(f" {located(finding, width - len(heading) - 1)}".rstrip(), "bold")]
    lines += wrapped(finding.summary, width, "  ")
    lines += _evidence(finding.evidence[: entry.evidence], width)
    if finding.severity == "info":
        return lines
    if entry.evidence is None:
        lines += _effect(finding, width)
    return [*lines, *(_whole_fix(finding, width) if entry.fix is None else fix_lines(entry.fix, width))]


def _details(entry: _Entry, width: int) -> list[Text]:
    """Return what an entry leaves out."""
    finding = entry.finding
    if entry.evidence is None:
        return []
    lines = wrapped(finding.summary, width, "  ") if entry.is_cut else []
    lines += [*_evidence(finding.evidence[entry.evidence :], width), *_effect(finding, width)]
    if entry.fix is not None and (entry.fix.split() != finding.fix.split() or entry.is_cut or finding.confirm):
        lines += _whole_fix(finding, width)
    where = f" on {located(finding, 36)}" if finding.nodes else ""
    return [Text(f"Details of {finding.code}{where}", "bold"), *lines] if lines else []


def information(finding: Finding, width: int) -> list[Text]:
    return _lines(_Entry(finding, evidence=1), width)


def _without_repeated_fixes(findings: list[Finding]) -> Iterator[Finding]:
    first_with: dict[str, Finding] = {}
    for finding in findings:
        first = first_with.setdefault(finding.fix, finding)
        yield finding if first is finding or finding.mended else replace(finding, fix=f"The same as for {first.code}.")


def fit_findings(
    findings: list[Finding], job_starts: bool, width: int, rows: int
) -> tuple[list[list[Text]], list[Text]]:
    """Return the blocks that go above the last screen, and at most `rows` lines for it. `findings` are worst first."""
    entries = [_Entry(finding, job_starts and finding.mended) for finding in _without_repeated_fixes(findings)]
    spaced = [line for entry in entries for line in (*_lines(entry, width), Text())]
    if height(spaced, width) <= rows:
        return [], spaced
    entries, overflow = (entries[: rows - 1], entries[rows - 1 :]) if len(entries) > rows else (entries, [])
    more = [Text(f"and {len(overflow):,} more above")] if overflow else []
    forms = [list(_shorter_forms(entry)) for entry in entries]
    # All take one step before any takes the next, the last first. Warnings give way before failures lose commands.
    steps = [*itertools.product(range(len(forms[0])), reversed(range(len(entries))))]
    steps.sort(key=lambda pair: pair[0] - _HEAD_START * (entries[pair[1]].finding.severity != "fail"))
    for step, at in steps:
        entries[at] = forms[at][step]
        lines = [*(line for entry in entries for line in _lines(entry, width)), *more]
        if height(lines, width) <= rows:
            break
    if height(lines, width) < rows:
        lines.append(Text())
    return [*(_lines(entry, width) for entry in overflow), *(_details(entry, width) for entry in entries)], lines
