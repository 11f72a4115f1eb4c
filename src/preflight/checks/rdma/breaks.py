"""Read the failed probes of a rail: a bad port, a bad pair, a split, or a rail that is dead everywhere."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from preflight.checks.network.patterns import Pattern, patterns
from preflight.checks.rdma.gids import misfits
from preflight.model.rdma import ETHERNET, Gid
from preflight.model.rdma_probes import End, GidTrial, Path, PathFailure, Probed, RdmaSurvey
from preflight.model.topology import components, fewest_to_drop

Shape = Literal["gid", "port", "pair", "split", "rail"]
_SHAPES: dict[str, Shape] = {"everywhere": "rail", "partition": "split", "pair": "pair", "some": "pair"}


@dataclass(frozen=True, slots=True)
class Break:
    """One cause of failed probes on one rail."""

    shape: Shape
    ends: list[End]  # where something must change
    paths: list[Path]  # the failures that it explains
    spared: frozenset[str] = frozenset()  # nodes that work together once the others are left out

    @property
    def rail(self) -> str:
        return self.ends[0].rail

    @property
    def cut_off(self) -> set[str]:
        return {end.node for end in self.ends} - self.spared


class Probes:
    """The results between the nodes that are still there, under the job's GIDs or under those of a trial."""

    def __init__(self, survey: RdmaSurvey, nodes: Collection[str], trial: GidTrial | None = None) -> None:
        self.survey, self._nodes = survey, nodes
        self._moved: Mapping[End, End] = trial.moved if trial else {}
        self.outcome: Probed = trial or survey
        self.failed: dict[Path, PathFailure] = {
            path: failure for path, failure in self.outcome.failed.items() if self.is_present(path)
        }

    def is_present(self, path: Path) -> bool:
        return path.source.node in self._nodes and path.target.node in self._nodes

    def gid_index(self, end: End) -> int:
        return self._moved.get(end, end).gid_index

    def gid(self, end: End) -> Gid | None:
        return self.survey.gid(end, self.gid_index(end))

    def is_roce(self, end: End) -> bool:
        return self.survey.ports[end].link_layer == ETHERNET


def _by_port(shape: Shape, culprits: Collection[End], failed: list[Path]) -> list[Break]:
    paths = defaultdict(list)
    for path in failed:
        for end in path:
            if end in culprits:
                paths[end].append(path)
    return [Break(shape, [end], own) for end, own in paths.items()]


def _wrong_gids(probes: Probes, ends: list[End], failed: list[Path]) -> set[End]:
    """Return the ends of failed paths whose GID is empty, or of another kind than the peer's and the rail's."""
    if not probes.is_roce(ends[0]):
        return set()
    gids = {end: probes.gid(end) for end in ends}
    kinds, (_, odd) = {end: gid.kind for end, gid in gids.items() if gid}, misfits(gids)
    sides = (side for path in failed for side in (path, path[::-1]))
    return {
        end for end, peer in sides if end in odd and (end not in kinds or kinds.get(peer, kinds[end]) != kinds[end])
    }


def _spared(pattern: Pattern, passed: list[Path]) -> frozenset[str]:
    """Return the nodes that can stay, where a pattern names both sides of what fails."""
    if pattern.kind == "pair":
        return frozenset(pattern.nodes).difference(fewest_to_drop(pattern.nodes, pattern.cells))
    named = set(pattern.nodes)
    if pattern.kind != "partition" or any(node not in named for cell in pattern.cells for node in cell):
        return frozenset()
    links = [(a.node, b.node) for a, b in passed if a.node in named and b.node in named]
    return frozenset(components(pattern.nodes, links)[0])


def _rail_breaks(probes: Probes, rail: dict[str, End], passed: list[Path], failed: list[Path]) -> Iterator[Break]:
    wrong = _wrong_gids(probes, list(rail.values()), failed)
    yield from _by_port("gid", wrong, failed)
    # A probe writes both ways, so it fills two cells of the grid.
    cells = {(a.node, b.node): path for path in failed if wrong.isdisjoint(path) for a, b in (path, path[::-1])}
    tested = cells.keys() | {(a.node, b.node) for path in passed for a, b in (path, path[::-1])}
    nodes = {node for node, _ in tested}
    for pattern in patterns([node for node in rail if node in nodes], tested, list(cells)):
        paths = list(dict.fromkeys(cells[cell] for cell in pattern.cells))
        ends = [rail[node] for node in pattern.nodes]
        if probes.survey.by_subnet and len(rail) == 2 < len(probes.survey.needed):  # one cable
            yield Break("pair", ends, paths, frozenset(pattern.nodes[:1]))
        else:
            yield Break(_SHAPES.get(pattern.kind, "port"), ends, paths, _spared(pattern, passed))


def _lone_breaks(probes: Probes) -> list[Break]:
    """Return the ports of nodes that are on no rail with another node, and that reach no other rail either."""
    survey = probes.survey
    across = [path for path in probes.failed if not path.rail]
    lone = {
        end
        for path in across
        for end in path
        if all(len(survey.rails[own.rail]) == 1 for own in survey.needed.get(end.node, [end]))
        and survey.working.isdisjoint(survey.needed.get(end.node, []))
    }
    return _by_port("port", lone, across)


def breaks_of(probes: Probes) -> list[Break]:
    """Explain every failure along a rail. Only the rails that have one are looked at."""
    failed = defaultdict(list)
    for path in probes.failed:
        if path.rail:
            failed[path.rail].append(path)
    found = _lone_breaks(probes)
    for rail, paths in failed.items():
        passed = probes.outcome.passed_by_rail.get(rail, [])
        found += _rail_breaks(probes, probes.survey.rails[rail], passed, paths)
    return found
