"""The difference between two reports, as text or JSON."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict

from preflight.checks.evidence import shorten
from preflight.hosts import fold
from preflight.model.report import SCHEMA, Finding
from preflight.render.lines import WIDTH, wrapped
from preflight.report.compare import Changes, SlowedLink
from preflight.text import count, rate

_LINKS_SHOWN, _DRIFT_SHOWN = 10, 30


def changes_to_json(changes: Changes) -> str:
    return json.dumps({"schema": SCHEMA, **asdict(changes)}, indent=2) + "\n"


def render_changes(changes: Changes) -> str:
    sections = {
        "New findings": [line for finding in changes.new for line in _in_full(finding)],
        "Fixed": [_heading(finding) for finding in changes.mended],
        "Gone, but not checked again": [_heading(finding) for finding in changes.unchecked],
        "Still there": [_heading(finding) for finding in changes.remaining],
        "Nodes added": [fold(changes.nodes_added)] if changes.nodes_added else [],
        "Nodes removed": [fold(changes.nodes_removed)] if changes.nodes_removed else [],
        "Versions": [f"{v.component} {v.old} -> {v.new}  {fold(v.nodes)}" for v in changes.versions],
        "Drift": shorten([f"{d.item}: {d.old} -> {d.new}  {fold(d.nodes)}" for d in changes.drift], _DRIFT_SHOWN),
        "Link counters that rose": shorten([f"{r.node} {r.link}: {r.counter} +{r.amount:,}" for r in changes.counters]),
        f"Slower links ({len(changes.slowed):,} of {changes.links_compared:,} compared)": _links(changes.slowed),
    }
    blocks = ["\n".join([title, *map(_wrapped, lines)]) for title, lines in sections.items() if lines]
    return "\n\n".join([*blocks, _conclusion(changes)]) + "\n"


def _heading(finding: Finding) -> str:
    return f"{finding.severity.upper()} {finding.code}  {fold(finding.nodes)}".rstrip()


def _in_full(finding: Finding) -> list[str]:
    return [_heading(finding), *(f"  {line}" for line in finding.summary.splitlines())]


def _links(slowed: list[SlowedLink]) -> list[str]:
    lines = [
        f"{link.source} -> {link.target} on {link.network}: {rate(link.old_gbps)} -> {rate(link.new_gbps)}"
        f" ({link.new_gbps / link.old_gbps - 1:+.0%})"
        for link in slowed[:_LINKS_SHOWN]
    ]
    if len(slowed) > _LINKS_SHOWN:
        lines.append(f"and {len(slowed) - _LINKS_SHOWN:,} more, which --format json lists")
    ends = Counter(name for link in slowed for name in (link.source, link.target))
    shared = [name for name, links in ends.items() if links == len(slowed)]
    if len(shared) == 1:
        lines.append(f"{shared[0]} is at one end of each.")
    return lines


def _wrapped(line: str) -> str:
    return "\n".join(row.plain for row in wrapped(line, WIDTH, "  ", "    "))


def _conclusion(changes: Changes) -> str:
    """Say first why things are worse, if they are, and only then what else changed."""
    alarms = [finding for finding in changes.new if finding.severity != "info"]
    reasons = [
        f"{count(len(items), noun)} {one if len(items) == 1 else many}"
        for items, noun, one, many in (
            (alarms, "finding", "is new", "are new"),
            (changes.slowed, "link", "is slower than before", "are slower than before"),
            (changes.counters, "error counter", "rose", "rose"),
        )
        if items
    ]
    verdict = f"the verdict went from {changes.old_verdict} to {changes.new_verdict}"
    if not changes.worse:
        lines = ["NOT WORSE: no warning or failure is new, and no link is slower."]
    else:
        lines = [f"WORSE: {', and '.join(reasons) or verdict}."]
    if changes.mended:
        lines.append(f"{count(len(changes.mended), 'finding')} {'is' if len(changes.mended) == 1 else 'are'} fixed.")
    if changes.unchecked:
        lines.append(f"The new run could not have seen {count(len(changes.unchecked), 'earlier finding')}.")
    if changes.worse and not alarms and changes.new_verdict == "pass":
        lines.append("The new run passed by itself: only the comparison shows this.")
    elif changes.old_verdict == changes.new_verdict:
        lines.append(f"The verdict is still {changes.new_verdict}.")
    elif reasons or not changes.worse:
        lines.append(f"{verdict.capitalize()}.")
    return "\n".join(row.plain for line in lines for row in wrapped(line, WIDTH, rest=""))
