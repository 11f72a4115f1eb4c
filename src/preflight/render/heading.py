"""The first lines of a text report, which a reader of a ticket needs: when, which command, and which versions."""

from __future__ import annotations

import time
from collections.abc import Iterator

from rich.text import Text

from preflight.hosts import brief
from preflight.model.report import Report, unix_time
from preflight.render.lines import command_lines, wrapped
from preflight.text import group_by

_VALUES_SHOWN = 3


def _versions(report: Report) -> Iterator[str]:
    found = [(component, value, node.name) for node in report.nodes for component, value in node.versions.items()]
    for component, entries in group_by((entry for entry in found if entry[1]), lambda entry: entry[0]).items():
        groups = [*group_by(entries, lambda entry: entry[1]).items()]
        if len(groups) == 1:
            yield f"{component} {groups[0][0]}"
        else:
            groups.sort(key=lambda group: -len(group[1]))
            values = [f"{value} ({brief((name for *_, name in own), 24)})" for value, own in groups[:_VALUES_SHOWN]]
            yield f"{component} {' or '.join(values)}{' or others' if len(groups) > _VALUES_SHOWN else ''}"


def heading(report: Report, width: int) -> list[Text]:
    if (started := unix_time(report.started)) is None:
        return []
    cluster = f" on {report.name}" if report.name else ""
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(started))
    lines = wrapped(f"Made by preflight {report.version}{cluster}, {when}", width)
    lines += command_lines(report.command_line, width) if report.command_line else []
    if versions := ", ".join(_versions(report)):
        lines += wrapped(versions, width, "Versions: ")
    return lines
