"""Read a from/to grid: a failing row or column is a node, two blocks are a partition, and one cell is a link."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from preflight.model.topology import Pair, fewest_to_drop, islands

Kind = Literal["everywhere", "inbound", "outbound", "both", "partition", "some", "pair"]

_DIRECTIONS: dict[Kind, str] = {
    "inbound": "to",
    "outbound": "from",
    "both": "to and from",
    "some": "between some nodes and",
}


@dataclass(frozen=True, slots=True)
class Pattern:
    kind: Kind
    nodes: list[str]
    cells: list[Pair]  # the failures that it explains

    @property
    def direction(self) -> str:
        """The words before "this node" in a summary."""
        return _DIRECTIONS.get(self.kind, "between")

    @property
    def side(self) -> Literal["out", "in"] | None:
        return "in" if self.kind == "inbound" else "out" if self.kind == "outbound" else None


def _lines(nodes: list[str], tested: Collection[Pair], failed: list[Pair]) -> list[Pattern]:
    """Find the nodes whose whole row (side 0) or whole column (side 1) fails."""
    sizes = Counter((side, pair[side]) for pair in tested for side in (0, 1))
    lines = defaultdict(list)
    for pair in failed:
        for side in (0, 1):
            lines[side, pair[side]].append(pair)
    full = {line: cells for line, cells in lines.items() if len(cells) == sizes[line] > 1}
    # When all other nodes block inbound, the last one's row fails too, and explains nothing more.
    for side, node in sorted(full):
        if all((1 - side, pair[1 - side]) in full for pair in full[side, node]):
            del full[side, node]
    found = []
    for node in nodes:
        row, column = full.get((0, node), []), full.get((1, node), [])
        if row and column:
            found.append(Pattern("both", [node], row + column))
        elif row or column:
            found.append(Pattern("outbound" if row else "inbound", [node], row or column))
    return found


def _partition(nodes: list[str], blamed: set[str], working: set[Pair], failed: list[Pair]) -> list[Pattern]:
    """Find groups that work inside and fail across. With no majority, every group is named."""
    groups = [group for group in islands((n for n in nodes if n not in blamed), working) if len(group) > 1]
    side = {node: at for at, group in enumerate(groups) for node in group}
    # A node that is blocked one way belongs to the side that it works with the other way.
    met = defaultdict(set)
    for node, peer in (ends for pair in working for ends in (pair, pair[::-1])):
        if node in blamed and peer in side:
            met[node].add(side[peer])
    for node in nodes:
        if len(met[node]) == 1:
            (side[node],) = met[node]
            groups[side[node]].append(node)
    groups.sort(key=len, reverse=True)
    across = [(a, b) for a, b in failed if a in side and b in side and side[a] != side[b]]
    if not across:
        return []
    smaller = groups[1:] if len(groups[0]) > len(groups[1]) else groups
    return [Pattern("partition", [node for group in smaller for node in group], across)]


def _links(nodes: list[str], failed: list[Pair]) -> list[Pattern]:
    """Group the remaining failures around the fewest nodes."""
    centres, by_centre = fewest_to_drop(nodes, failed), defaultdict(list)
    for pair in failed:
        by_centre[next(node for node in pair if node in centres)].append(pair)
    found = []
    for centre, cells in by_centre.items():
        ends = list(dict.fromkeys(node for pair in cells for node in pair))
        found.append(Pattern("pair", ends, cells) if len(ends) == 2 else Pattern("some", [centre], cells))
    return found


def patterns(nodes: list[str], tested: Collection[Pair], failed: list[Pair], partitions: bool = True) -> list[Pattern]:
    """Sort every failure into a pattern. No cell may be a node's probe of itself."""
    if not failed:
        return []
    if len(failed) == len(tested):
        return [Pattern("everywhere", nodes, failed)]
    found = _lines(nodes, tested, failed)
    blamed = {pattern.nodes[0] for pattern in found}

    def unexplained() -> list[Pair]:
        explained = {pair for pattern in found for pair in pattern.cells}
        return [pair for pair in failed if pair not in explained]

    if partitions and (cells := unexplained()):
        found += _partition(nodes, blamed, set(tested) - set(failed), cells)
    return found + _links(nodes, unexplained())
