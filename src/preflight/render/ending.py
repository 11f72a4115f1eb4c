"""The last screen of a terminal report, which is enough to act on."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from preflight.hosts import brief
from preflight.model.report import Finding, Recommendation, Report
from preflight.render.lines import STYLES, command, fix_lines, height, shortened, wrapped
from preflight.render.shell import drain_lines, paste_lines, proof
from preflight.report.outcome import fixes_everything, nodes_to_drain, unfixed_failures
from preflight.text import count, printable

SCREEN_ROWS = 23  # of 24, as the prompt takes one
_LEAST_ROWS_FOR_CAUSES = 4
_MOST_ROWS_FOR_SETTINGS = 10


def _verdict(report: Report) -> Text:
    severities = Counter[str](finding.severity for finding in report.findings)
    parts = [count(severities[s], noun) for s, noun in (("fail", "failure"), ("warn", "warning")) if severities[s]]
    if report.command == "explain":
        if not parts and not report.progress:
            return Text("The log shows neither a failure nor progress: no failure found.")
        summary = " and ".join(parts) or "the job made progress, and the log shows no failure"
    else:
        scope = f"{count(len(report.nodes), 'node')} checked in {report.timings.get('total', 0):.1f} s"
        summary = f"{' and '.join(parts) or 'no fault found'}; {scope}"
    word = "INTERRUPTED" if report.interrupted else report.verdict.upper()
    return Text.assemble((word, STYLES[report.verdict]), f": {summary}.")


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=[.:])\n|(?<=\.) ", text, maxsplit=1)[0]


def _cause(finding: Finding) -> str:
    where = f" {brief(finding.nodes, 24)}" if finding.nodes else ""
    return f"{finding.severity.upper()} {finding.code}{where}: {_first_sentence(finding.summary)}"


def _coloured(lines: list[Text], finding: Finding) -> list[Text]:
    lines[0].stylize(STYLES[finding.severity], 2, len(f"  {finding.severity} {finding.code}"))
    return lines


def _with_commands(finding: Finding, width: int) -> list[Text]:
    """Give the first sentence of the fix, and each of its commands after the sentence that leads to it."""
    if finding.mended:
        return _with_short_fix(finding, width)
    kept = [_first_sentence(finding.fix)]
    for above, line in itertools.pairwise(finding.fix.splitlines()):
        if line.startswith("  "):
            lead_in = above.rpartition(". ")[2]
            if not above.startswith("  ") and lead_in != kept[-1]:
                kept.append(lead_in)
            kept.append(line)
    return _with_fix(finding, "\n".join(kept), width)


def _short_fix(finding: Finding) -> str:
    if finding.mended:
        return "Use the settings below."
    first = _first_sentence(finding.fix)
    return first if first == finding.fix else f"{first.rstrip('.:')} (more above)."


def _with_fix(finding: Finding, fix: str, width: int) -> list[Text]:
    return _coloured([*wrapped(_cause(finding), width, "  ", "    "), *fix_lines(fix, width, "    ")], finding)


def _with_short_fix(finding: Finding, width: int) -> list[Text]:
    return _with_fix(finding, _short_fix(finding), width)


def _in_two_lines(finding: Finding, width: int) -> list[Text]:
    fix = Text(shortened(printable(f"    Fix: {_short_fix(finding)}"), width))
    return [*_in_one_line(finding, width), fix]


def _in_one_line(finding: Finding, width: int) -> list[Text]:
    return _coloured([Text(shortened(printable(f"  {_cause(finding)}"), width))], finding)


def _causes(findings: list[Finding], width: int, rows: int) -> list[Text]:
    """Repeat each cause, with as much of its fix as there is room for."""
    for form in (_with_commands, _with_short_fix, _in_two_lines, _in_one_line):
        lines = [line for finding in findings for line in form(finding, width)]
        if height(lines, width) <= rows:
            return lines
    return [*lines[: rows - 1], Text(f"  and {len(lines) - rows + 1:,} more above")]


def _lead_in(report: Report, advice: Recommendation) -> str:
    """Say what the recommended settings achieve."""
    if advice.exclude:
        start = f"Leave out {brief(advice.exclude)}, and use these settings"
    elif advice.costs:
        start = "To run on all the nodes at that lower speed, use these settings"
    elif report.verdict == "fail" and fixes_everything(report):
        start = "These settings fix every failure"
    else:
        start = "Use these settings"
    if remaining := dict.fromkeys(finding.code for finding in unfixed_failures(report)):
        return f"{start} ({proof(report)}). They do not fix {', '.join(remaining)}."
    return f"{start} ({proof(report)}):"


def _settings(report: Report, width: int) -> Iterator[Text]:
    advice = report.recommendation
    if not advice:
        if report.command != "explain" and not report.interrupted:
            yield Text("No settings can be recommended until that is fixed.")
        return
    for cost in advice.costs:
        yield from (Text(line.plain, STYLES["warn"]) for line in wrapped(cost, width, "Slower: "))
    if advice.exclude_to_keep_speed:
        yield from wrapped(f"To keep the speed, leave out {brief(advice.exclude_to_keep_speed)}.", width, rest="")
    yield from wrapped(_lead_in(report, advice), width, rest="")
    exports = [command(line) for line in paste_lines(report)]
    if not exports:
        yield Text("  They differ between nodes; see node_env in --format json.")
    elif height(exports, width) > _MOST_ROWS_FOR_SETTINGS:
        yield command('eval "$(preflight env ...)"  # with the same options, on each node')
    else:
        yield from exports
    yield from map(command, advice.options)


def _drain(report: Report, width: int) -> list[Text]:
    if report.command != "sweep" or not (lines := drain_lines(report)):
        return []
    nodes = brief(nodes_to_drain(report))
    commands = [command(line) for line in lines]
    if height(commands, width) > SCREEN_ROWS:
        return wrapped(
            f"Drain {nodes}. --bad-hosts FILE lists them, and the HTML report has the commands.", width, rest=""
        )
    return [*wrapped(f"To drain {nodes}, in Slurm or in Kubernetes:", width, rest=""), *commands]


def ending(report: Report, width: int, rows_of_findings: int) -> list[Text]:
    """Return the verdict and what to do. The causes are repeated where the findings above have scrolled away."""
    alarms = [finding for finding in report.findings if finding.severity != "info"]
    settings, drain, above = list(_settings(report, width)), _drain(report, width), []
    room = SCREEN_ROWS - 1 - height(settings, width)
    if drain and height(drain, width) + 2 * len(alarms) > room:  # the causes and their fixes come first
        drain, above = [Text(f"Drain {brief(nodes_to_drain(report), 40)}, with the commands above.")], [*drain, Text()]
    room -= height(drain, width)
    scrolled_away = rows_of_findings > room
    causes = _causes(alarms, width, max(room, _LEAST_ROWS_FOR_CAUSES)) if above or scrolled_away else []
    return [*above, _verdict(report), *causes, *drain, *settings]
