"""A report as one HTML file, with no script and nothing to fetch."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from preflight.causes import CODES
from preflight.hosts import brief, fold
from preflight.model.report import CHECKS, Check, Collective, Node, Rank, Report
from preflight.render.grids import heading_of, skipped_checks
from preflight.render.heat_maps import network_maps, rail_maps
from preflight.render.lines import job_effect
from preflight.render.shell import drain_lines, machines_to_drain, paste_lines, proof, resume_lines
from preflight.report.blame import cells_at_fault
from preflight.report.outcome import located, reason
from preflight.text import count, group_by, rate

_WORST_FIRST = ("fail", "warn", "skipped", "pass")
_MATRIX_ROWS = 40  # with more distinct states than this, nodes fold by status alone
_PAIRS_LISTED = 10

_Row = tuple[list[Node], list[Check]]


def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("preflight.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        fold=fold,
        brief=brief,
        located=located,
        counted=count,
        rate=rate,
        job_effect=job_effect,
        spans=_spans,
        fix_parts=_fix_parts,
        network_maps=network_maps,
        rail_maps=rail_maps,
        like_ranks=_like_ranks,
        outline=lambda facts: "\n".join(_outline(facts)),
    )
    return environment


def render_html(report: Report) -> str:
    nodes = sorted(report.nodes, key=lambda node: _WORST_FIRST.index(node.status))
    ran = dict.fromkeys(column for node in nodes for column, c in node.checks.items() if c.status != "skipped")
    columns = [column for column in {**dict.fromkeys(CHECKS), **ran} if column in ran]
    at_fault = cells_at_fault(report)
    return (
        templates()
        .get_template("report.html")
        .render(
            report=report,
            titles={name: code.title for name, code in CODES.items()},
            paste_lines=paste_lines(report),
            proof=proof(report),
            drain=group_by(machines_to_drain(report).items(), lambda item: reason(item[1]))
            if report.command == "sweep"
            else {},
            resume_lines=resume_lines(report),
            drain_lines=drain_lines(report),
            rails=group_by((pair for pair in report.rdma_pairs if pair.rail), lambda pair: pair.rail),
            nodes_by_status=group_by(nodes, lambda node: node.status),
            columns={column: heading_of(column, report) for column in columns},
            matrix=_matrix(nodes, columns, at_fault),
            at_fault=at_fault,
            skipped=skipped_checks(report),
            networks=sorted(report.networks, key=lambda network: not (network.used or network.recommended)),
            collective_groups=group_by(report.collectives, lambda c: (c.backend, c.purpose, c.status)).values(),
            components=list(dict.fromkeys(component for node in nodes for component in node.versions)),
            version_groups=group_by((n for n in report.nodes if n.versions), lambda n: frozenset(n.versions.items())),
            pairs_listed=_PAIRS_LISTED,
        )
    )


def _matrix(nodes: list[Node], columns: list[str], at_fault: set[tuple[str, str]]) -> list[_Row]:
    def blame(node: Node) -> tuple[object, ...]:
        return node.status, *((node.name, column) in at_fault for column in columns)

    def checks(node: Node) -> tuple[Check, ...]:
        return tuple(node.checks.get(column, Check("skipped")) for column in columns)

    groups = list(group_by(nodes, lambda node: (blame(node), checks(node))).values())
    if len(groups) > _MATRIX_ROWS:
        groups = list(group_by(nodes, lambda node: (blame(node), *(check.status for check in checks(node)))).values())
    return [(group, [_merged(cells) for cells in zip(*map(checks, group), strict=True)]) for group in groups]


def _merged(cells: tuple[Check, ...]) -> Check:
    details = list(dict.fromkeys(cell.detail for cell in cells))
    more = f" and {len(details) - 1:,} more" if len(details) > 1 else ""
    return Check(cells[0].status, details[0] + more)


def _fix_parts(fix: str) -> list[tuple[bool, str]]:
    """Split a fix into runs of prose and of commands, with True for commands."""
    runs = groupby(fix.splitlines(), key=lambda line: line.startswith("  "))
    return [(is_command, "\n".join(line.removeprefix("  ") for line in lines)) for is_command, lines in runs]


def _like_ranks(collective: Collective) -> list[list[Rank]]:
    ranks = sorted(collective.ranks, key=lambda rank: (_WORST_FIRST.index(rank.status), rank.rank))
    return list(group_by(ranks, lambda rank: (rank.status, rank.interface, rank.transport, rank.detail)).values())


def _spans(numbers: Iterable[int | None]) -> str:
    """Write 0, 1, 2 and 5 as "0-2, 5"."""
    ordered = sorted({number for number in numbers if number is not None})
    runs = group_by(enumerate(ordered), lambda item: item[1] - item[0]).values()
    return ", ".join(f"{run[0][1]}-{run[-1][1]}" if len(run) > 1 else str(run[0][1]) for run in runs)


def _outline(tree: dict[str, Any] | list[Any], indent: str = "") -> Iterator[str]:
    """Yield a JSON tree as indented lines, with a branch on one line where that is short."""
    labelled = [(f"{key}:", item) for key, item in tree.items()] if isinstance(tree, dict) else [("-", i) for i in tree]
    for label, item in labelled:
        text = item if isinstance(item, str) and item else json.dumps(item, ensure_ascii=False)
        if isinstance(item, dict | list) and len(text) > 100:
            yield indent + label
            yield from _outline(item, indent + "  ")
        else:
            yield f"{indent}{label} {text}".replace("\n", f"\n{indent}  ")
