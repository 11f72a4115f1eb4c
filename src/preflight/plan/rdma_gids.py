"""Which other values of NCCL_IB_GID_INDEX to try when RoCE probes fail."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from preflight.model.job import Jobs
from preflight.model.nccl.gid import GID_INDEX, SEARCHES_SINCE, gid_rule
from preflight.model.rdma import ETHERNET, ROUTABLE_KINDS, Gid
from preflight.model.rdma_probes import AUTOMATIC_GID, End, GidTrial, Path, RdmaSurvey


def _distance(one: Gid, other: Gid | None) -> int:
    """Count the bits that follow the common prefix of two addresses."""
    if not other:
        return 0
    return (int.from_bytes(one.packed, "big") ^ int.from_bytes(other.packed, "big")).bit_length()


def _best_index(survey: RdmaSurvey, ends: list[End], kind: str, examples: dict[str, Gid | None]) -> int | None:
    """Return the index that has this kind on most of a node's ports. One value must serve them all."""
    entries = defaultdict(list)
    for end in ends:
        for gid in survey.ports[end].gids:
            if gid.kind == kind:
                entries[gid.index].append((end, gid))
    works = survey.working.issuperset(ends)

    def merit(index: int) -> tuple[int, ...]:
        is_current = all(end.gid_index == index for end in ends)
        if works:
            return len(entries[index]), is_current, -index
        distance = sum(_distance(gid, examples.get(end.rail)) for end, gid in entries[index])
        return len(entries[index]), -distance, not is_current, -index

    return max(entries, key=merit, default=None)


def _candidates(survey: RdmaSurvey, jobs: Jobs, roce: dict[str, list[End]]) -> Iterator[GidTrial]:
    if all(jobs[node].version >= SEARCHES_SINCE for node in roce):
        rules = {node: gid_rule(jobs[node].env | {GID_INDEX: str(AUTOMATIC_GID)}, jobs[node].version) for node in roce}
        chosen = {end: rules[node].choose(survey.ports[end]).gid_index for node, ends in roce.items() for end in ends}
        yield _trial(dict.fromkeys(roce, AUTOMATIC_GID), chosen)
    # Of a port's several addresses, the right one is likely to be close to an address that works on its rail.
    working = {end.rail: end for ends in roce.values() for end in ends if end in survey.working}
    examples = {rail: survey.gid(end, end.gid_index) for rail, end in working.items()}
    for kind in ROUTABLE_KINDS:
        best = {node: _best_index(survey, ends, kind, examples) for node, ends in roce.items()}
        indexes = {node: index for node, index in best.items() if index is not None}
        yield _trial(indexes, {end: index for node, index in indexes.items() for end in roce[node]})


def _trial(indexes: dict[str, int], chosen: dict[End, int]) -> GidTrial:
    moved = {end: end._replace(gid_index=index) for end, index in chosen.items() if index != end.gid_index}
    return GidTrial(indexes, moved)


def gid_trials(survey: RdmaSurvey, jobs: Jobs) -> list[GidTrial]:
    """Return the settings that change the GID of a failed path, the simplest first."""
    failing = {end for path in survey.failed if path.rail and path.rail not in survey.side_rails for end in path}
    if not any(survey.ports[end].link_layer == ETHERNET for end in failing):
        return []
    roce = {
        node: [end for end in ends if survey.ports[end].link_layer == ETHERNET] for node, ends in survey.needed.items()
    }
    roce = {node: ends for node, ends in roce.items() if ends and node in jobs}
    # Most failures are not about GIDs. The nodes involved show that, and spare a search of every node's tables.
    involved = {end.node: roce[end.node] for end in sorted(failing) if end.node in roce}
    if all(failing.isdisjoint(trial.moved) for trial in _candidates(survey, jobs, involved)):
        return []
    return [trial for trial in _candidates(survey, jobs, roce) if not failing.isdisjoint(trial.moved)]


def under(trial: GidTrial, path: Path) -> Path:
    """Return one of the job's paths as it is under a trial's settings."""
    return Path(trial.moved.get(path.source, path.source), trial.moved.get(path.target, path.target))
