"""A history as text, JSON or HTML."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

from preflight.checks.evidence import shorten
from preflight.hosts import brief
from preflight.model.report import SCHEMA
from preflight.render.lines import WIDTH, wrapped
from preflight.report.history import Decline, History, NodeHistory
from preflight.text import count, group_by, rate

_LINES_SHOWN = 20
_PLOT_WIDTH, _PLOT_HEIGHT = 360, 28


def history_to_json(found: History) -> str:
    return json.dumps({"schema": SCHEMA, **asdict(found)}) + "\n"


def _day(started: str) -> str:
    return started[:10]


def _record(node: NodeHistory) -> str:
    checked = sum(status is not None for status in node.statuses)
    codes = ", ".join(f"{code} {times}x" for code, times in node.codes.items())
    now = f"in every report since {_day(node.since)}" if node.since else f"last on {_day(node.last)}"
    if not node.since:
        now += f"; healthy again since {_day(node.healthy_since)}" if node.healthy_since else "; not measured since"
    return f"{node.reports_with_findings} of {count(checked, 'report')} ({codes}); first on {_day(node.first)}, {now}"


def _loss(decline: Decline) -> str:
    link = f"{decline.node} {decline.interface}" + (f" to {decline.peer}" if decline.peer else "")
    return (
        f"{link}: from {rate(decline.best_gbps)} to {rate(decline.recent_gbps)} "
        f"({decline.recent_gbps / decline.best_gbps - 1:+.0%}) since {_day(decline.since)}"
    )


def _scope(found: History) -> str:
    period = f"{_day(found.reports[0])} to {_day(found.reports[-1])}"
    return f"{count(len(found.reports), 'report')} of {count(len(found.nodes), 'node')}, from {period}"


def _sections(found: History) -> dict[str, list[str]]:
    nodes = {node.name: node for node in found.nodes}
    new = [node.name for node in found.nodes if node.since and node.reports_with_findings == 1]
    once = [node for node in found.nodes if node.healthy_since and node.reports_with_findings == 1]
    healthy = group_by(once, lambda node: _day(node.healthy_since))
    return {
        "Nodes that fail again and again": [f"{name}: {_record(nodes[name])}" for name in found.repeat_offenders],
        "Nodes with a first finding in their latest report": [brief(new, WIDTH)] if new else [],
        "Nodes that failed once": [
            f"{brief(node.name for node in healthy[day])}: healthy again since {day}"
            for day in sorted(healthy, reverse=True)
        ],
        "Links that have been losing speed": list(map(_loss, found.declines)),
        "Files that were skipped": found.skipped,
    }


def render_history(found: History) -> str:
    blocks = []
    for title, lines in _sections(found).items():
        if lines:
            rows = (row.plain for line in shorten(lines, _LINES_SHOWN) for row in wrapped(line, WIDTH, "  ", "    "))
            blocks.append("\n".join([title, *rows]))
    ending = f"{_scope(found)}."
    if not found.repeat_offenders and not found.declines:
        ending += "\nNo node failed more than once, and no link has been losing speed."
    return "\n\n".join([*blocks, ending]) + "\n"


class _Mark(NamedTuple):
    """Neighbouring reports in which a node had one status."""

    status: str
    days: str
    x: float
    width: float


def _marks(node: NodeHistory, reports: list[str]) -> Iterator[_Mark]:
    step, at = _PLOT_WIDTH / len(node.statuses), 0
    for status, run in itertools.groupby(node.statuses):
        length = len(list(run))
        if status:
            days = " to ".join(dict.fromkeys(map(_day, (reports[at], reports[at + length - 1]))))
            yield _Mark(status, days, round(at * step, 1), round(length * step, 1))
        at += length


def _trend(node: NodeHistory, top: float) -> str:
    """Return the points of a node's throughput, on a scale from zero that all nodes share."""
    step = _PLOT_WIDTH / len(node.gbps)
    points = ((at, gbps) for at, gbps in enumerate(node.gbps) if gbps is not None)
    return " ".join(f"{(at + 0.5) * step:.1f},{1 + (_PLOT_HEIGHT - 2) * (1 - gbps / top):.1f}" for at, gbps in points)


def _dates(found: History) -> list[tuple[float, str]]:
    """Return the axis: a few reports, each with its place and its day, or its hour where all are of one day."""
    total, is_one_day = len(found.reports), _day(found.reports[0]) == _day(found.reports[-1])
    middle = [total // 2] if total == 3 or total > 4 else []  # in any other place it would touch a neighbour
    return [
        (
            round((at + 0.5) * _PLOT_WIDTH / total, 1),
            found.reports[at][11:16] if is_one_day else _day(found.reports[at]),
        )
        for at in sorted({0, *middle, total - 1})
    ]


def render_history_html(found: History) -> str:
    from preflight.render.html import templates

    top = max((gbps for node in found.nodes for gbps in node.gbps if gbps), default=1.0)
    losing = {decline.node for decline in found.declines}
    nodes = sorted(found.nodes, key=lambda node: (-node.reports_with_findings, node.name not in losing))
    page = templates().get_template("history.html")
    return page.render(
        history=found,
        is_troubled=bool(found.declines) or any(node.last and not node.healthy_since for node in nodes),
        scope=_scope(found),
        sections=_sections(found),
        nodes=nodes,
        marks=lambda node: _marks(node, found.reports),
        trend=lambda node: _trend(node, top),
        top=top,
        dates=_dates(found),
        width=_PLOT_WIDTH,
        height=_PLOT_HEIGHT,
    )
