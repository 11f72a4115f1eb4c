"""The check matrix and the from/to grid, for a terminal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rich.text import Text

from preflight.hosts import brief
from preflight.model.report import CHECKS, Check, Network, Node, Report
from preflight.render.lines import STYLES, shortened
from preflight.report.blame import cells_at_fault

_LEGEND = "out: peers that it reached; in: peers that reached it; !: at fault; -: skipped"
_MAX_ROWS, _CELL_WIDTH, _MAX_RAILS = 10, 24, 3
_LARGEST_GRID = 16
_MARKS = {"ok": ".", "dropped": "D", "refused": "R", "no-route": "N", "stalled": "M", "own-address": "S"}
_MEANINGS = {
    "D": "dropped",
    "R": "refused",
    "N": "no route",
    "M": "stalled (MTU)",
    "S": "reaches itself",
    "X": "other",
    "F": "failed",
}
_COUNTS = ("out", "in")


class _Cell(NamedTuple):
    text: str
    style: str = ""


def _cell(column: str, check: Check, at_fault: bool) -> _Cell:
    """Word a check so that it reads without colour. One that failed through another node's fault stays calm."""
    if check.status == "skipped":
        return _Cell("-", STYLES["skipped"])
    if check.status == "pass":
        text = f"ok {check.detail}".strip() if column == "all_reduce" else check.detail or "ok"
        return _Cell(text, STYLES["pass"])
    if not at_fault:
        return _Cell(check.detail or ("partly" if column in _COUNTS else "failed"))
    if column in _COUNTS and check.detail:
        return _Cell(f"{check.detail}!", STYLES[check.status])
    detail = check.detail if column in ("nccl uses", "all_reduce") else ""
    return _Cell(f"{check.status.upper()} {detail}".strip(), STYLES[check.status])


def _fold(report: Report, columns: list[str], detailed: bool) -> dict[tuple[_Cell, ...], list[Node]]:
    """Group the nodes whose rows would be the same."""
    rows, at_fault = defaultdict(list), cells_at_fault(report)
    for node in report.nodes:
        row = []
        for column in columns:
            check = node.checks.get(column, Check("skipped"))
            row.append(_cell(column, check if detailed else Check(check.status), (node.name, column) in at_fault))
        rows[tuple(row)].append(node)
    return rows


def _table(rows: list[list[_Cell]], gap: int) -> list[Text]:
    widths = [max(len(row[at].text) for row in rows) + gap for at in range(len(rows[0]))]
    lines = [
        Text.assemble(*((text.ljust(w), style) for (text, style), w in zip(row, widths, strict=True))) for row in rows
    ]
    for line in lines:
        line.rstrip()
    return lines


def heading_of(column: str, report: Report) -> str:
    """Where there is no SSH, the first column says whether a node joined `gate`, or `kubectl exec` got into a pod."""
    if column != "ssh":
        return column
    if report.command == "gate":
        return "joined"
    return "exec" if report.nodes and all(node.in_pod for node in report.nodes) else column


def _label(text: str, nodes: Iterable[Node]) -> _Cell:
    statuses = {node.status for node in nodes}
    return _Cell(text, STYLES["fail"] if statuses == {"fail"} else "bold")


def matrix(report: Report, width: int) -> list[Text]:
    """Draw the check matrix, in which nodes in the same state share a row."""
    ran = {column for node in report.nodes for column, check in node.checks.items() if check.status != "skipped"}
    columns = [column for column in CHECKS if column in ran or column not in ("gpu", "rdma")]
    rows = _fold(report, columns, detailed=True)
    if len(rows) > _MAX_ROWS:
        rows = _fold(report, columns, detailed=False)
    table = [[_Cell(heading, "bold") for heading in ("node", *(heading_of(column, report) for column in columns))]]
    for cells, nodes in list(rows.items())[:_MAX_ROWS]:
        label = _label(brief([node.name for node in nodes], 22), nodes)
        table.append([label, *(_Cell(shortened(cell.text, _CELL_WIDTH), cell.style) for cell in cells)])
    lines = _table(table, 2)
    if max(map(len, lines)) > width:
        lines = _table(table, 1)
    if rest := sum(map(len, list(rows.values())[_MAX_ROWS:])):
        lines.append(Text(f"and {rest:,} more nodes in other states; --format json has them all"))
    return [*lines, Text(_LEGEND, "dim")]


def skipped_checks(report: Report) -> str:
    """Say why cells are empty, on nodes that were reached."""
    reached = [node for node in report.nodes if node.hostname]
    skipped_on, columns = defaultdict(list), defaultdict(list)
    for node in reached:
        for column, check in node.checks.items():
            if check.status == "skipped":
                skipped_on[column, check.detail].append(node.name)
    for (column, reason), names in skipped_on.items():
        where = f" on {brief(names, 30)}" if len(names) < len(reached) else ""
        columns[f"{where} ({reason})"].append(column)
    return "; ".join(", ".join(names) + why for why, names in columns.items())


def _grid(report: Report, title: str, names: list[str], marks: dict[tuple[str, str], str], width: int) -> list[Text]:
    """Draw who reached whom. There is no grid unless it fits and has a failure in it."""
    if not 1 < len(names) <= _LARGEST_GRID or set(marks.values()) <= {"."}:
        return []
    nodes = {node.name: [node] for node in report.nodes}

    def drawn(headings: list[str], labels: list[str]) -> list[Text]:
        top = [_label(heading, nodes.get(name, [])) for name, heading in zip(names, headings, strict=True)]
        rows = [[_Cell("from \\ to", "dim"), *top]]
        for source, label in zip(names, labels, strict=True):
            row = [marks.get((source, target), " ") for target in names]
            cells = (_Cell(mark, STYLES["pass"] if mark == "." else "bold") for mark in row)
            rows.append([_label(label, nodes.get(source, [])), *cells])
        return _table(rows, 2)

    lines = drawn(names, names)
    if len(lines[0]) > width:
        numbers = [str(at) for at in range(1, len(names) + 1)]
        lines = drawn(numbers, [f"{number:>2} {name}" for number, name in zip(numbers, names, strict=True)])
    legend = ", ".join(f"{mark} {meaning}" for mark, meaning in _MEANINGS.items() if mark in marks.values())
    return [Text(f"{title} (. ok, {legend})"), *lines] if max(map(len, lines)) <= width else []


def network_grid(report: Report, network: Network, width: int) -> list[Text]:
    if len(network.members) > _LARGEST_GRID:
        return []
    marks = {(pair.source, pair.target): _MARKS.get(pair.outcome, "X") for pair in network.pairs}
    return _grid(report, network.name, list(network.members), marks, width)


def rail_grids(report: Report, width: int) -> list[list[Text]]:
    """Draw a grid for each RDMA rail that has a failure. Where a pair has several ports on it, a failure shows."""
    grids = []
    for rail in dict.fromkeys(pair.rail for pair in report.rdma_pairs if pair.rail and pair.status == "fail"):
        pairs = sorted((pair for pair in report.rdma_pairs if pair.rail == rail), key=lambda p: p.status == "fail")
        marks = {(pair.source, pair.target): "." if pair.status == "pass" else "F" for pair in pairs}
        present = {node for ends in marks for node in ends}
        names = [node.name for node in report.nodes if node.name in present]
        grids.append(_grid(report, f"RDMA rail {rail}", names, marks, width))
    return grids[:_MAX_RAILS]
