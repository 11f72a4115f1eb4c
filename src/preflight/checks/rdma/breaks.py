"""Read the failed probes of a rail: a bad port, a bad pair, a split, or a rail that is dead everywhere."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from preflight.model.rdma import ETHERNET, Gid, usual_kind
from preflight.model.rdma_probes import End, Failure, GidTrial, Path, Probed, RdmaSurvey
from preflight.model.topology import components, fewest_to_drop
from preflight.plan.rdma_gids import gid_of

Shape = Literal["gid", "port", "pair", "split", "rail"]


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
        self.failed: dict[Path, Failure] = {
            path: failure for path, failure in self.outcome.failed.items() if self.is_present(path)
        }

    def is_present(self, path: Path) -> bool:
        return path.source.node in self._nodes and path.target.node in self._nodes

    def gid_index(self, end: End) -> int:
        return self._moved.get(end, end).gid_index

    def gid(self, end: End) -> Gid | None:
        return gid_of(self.survey, end, self.gid_index(end))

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
    usual = usual_kind(gid.kind for gid in gids.values() if gid)
    wrong = set()
    for path in failed:
        for end, peer in (path, path[::-1]):
            own, other = gids[end], gids[peer]
            if not own or (other and own.kind not in (usual, other.kind)):
                wrong.add(end)
    return wrong


def _pairs(ends: list[End], failed: list[Path]) -> Iterator[Break]:
    """Group the failures between ports that work with others around the fewest nodes that cover them."""
    centres = fewest_to_drop([end.node for end in ends], [(path.source.node, path.target.node) for path in failed])
    around = defaultdict(list)
    for path in failed:
        around[next(end for end in path if end.node in centres)].append(path)
    for centre, paths in around.items():
        if len(paths) == 1:
            yield Break("pair", list(paths[0]), paths, frozenset(end.node for end in paths[0] if end != centre))
        else:
            yield Break("pair", [centre], paths)


def _rail_breaks(probes: Probes, ends: list[End], passed: list[Path], failed: list[Path]) -> Iterator[Break]:
    wrong = _wrong_gids(probes, ends, failed)
    yield from _by_port("gid", wrong, failed)
    failed = [path for path in failed if wrong.isdisjoint(path)]
    if not failed:
        return
    groups = [group for group in components(ends, passed) if len(group) > 1]
    if not groups:
        yield Break("rail", list(dict.fromkeys(end for path in failed for end in path)), failed)
        return
    group_of = {end: at for at, group in enumerate(groups) for end in group}
    yield from _by_port("port", {end for end in ends if end not in group_of}, failed)
    failed = [path for path in failed if path.source in group_of and path.target in group_of]
    if between := [path for path in failed if group_of[path.source] != group_of[path.target]]:
        largest, *others = (groups[at] for at in sorted({group_of[end] for path in between for end in path}))
        smaller = [end for group in others for end in group]
        if len(largest) > len(others[0]):
            yield Break("split", smaller, between)
        else:
            yield Break("split", [*largest, *smaller], between, frozenset(end.node for end in largest))
    yield from _pairs(ends, [path for path in failed if group_of[path.source] == group_of[path.target]])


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
        found += _rail_breaks(probes, list(probes.survey.rails[rail].values()), passed, paths)
    return found
