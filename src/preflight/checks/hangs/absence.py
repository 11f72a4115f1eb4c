"""Ranks and nodes that a running job lacks."""

from __future__ import annotations

from collections import Counter

from preflight.causes import hangs
from preflight.checks.fault import Fault
from preflight.checks.hangs.blame import spell_ranks
from preflight.checks.hangs.ranks import RankActivity, places
from preflight.hosts import brief
from preflight.model.live.observations import JobObservations
from preflight.text import count

_STARTING_SECONDS = 120  # until then, a node may only be slow to start


def lacks_nodes(observations: JobObservations) -> bool:
    return bool(observations.job.unseen_ranks) or len(observations.job.nodes) < observations.job.least_nodes


def _gone(observations: JobObservations, ranks: list[RankActivity]) -> tuple[list[int], list[str]]:
    """Return the ranks that have surely ended, and their nodes. Others may run on nodes that were not listed."""
    job, unseen = observations.job, set(observations.job.unseen_ranks)
    homes = {rank.member.rank: rank.member.node for rank in ranks if rank.is_gone}
    for member in job.ranks if unseen else []:
        homes |= dict.fromkeys(unseen.intersection(member.position.on_node if member.position else ()), member.node)
    unseen -= homes.keys()
    # srun does not say how many ranks a node has, and a launcher outlives its last rank.
    counts = Counter(dict.fromkeys(job.nodes, 0))
    counts.update(member.node for member in job.ranks)
    counts.update(node for rank, node in homes.items() if rank in job.unseen_ranks)
    full = max(counts.values())
    if unseen and sum(full - number for number in counts.values()) == len(unseen):
        return sorted({*homes, *unseen}), [*homes.values(), *(node for node in counts if counts[node] < full)]
    return sorted(homes), list(homes.values())


def absence_fault(observations: JobObservations, ranks: list[RankActivity]) -> Fault | None:
    job, present = observations.job, [rank for rank in ranks if not rank.is_gone]
    gone, nodes = _gone(observations, ranks)
    idle = [node for node in observations.facts if node not in job.nodes]
    # Ranks that have exchanged data had all joined.
    has_run = any(rank.usage.quiet_seconds is not None for rank in present) and not any(
        rank.collective == "init_process_group" for rank in present
    )
    per_node = len(job.ranks) / len(job.nodes)
    lacking = round(len(job.unseen_ranks) / per_node) if job.ranks else job.least_nodes - len(job.nodes)
    if not gone and has_run and idle and len(idle) == lacking:
        gone, nodes = job.unseen_ranks, idle
    if gone:
        return Fault(
            cause=hangs.RANK_GONE,
            values={"ranks": spell_ranks(gone)},
            nodes=dict.fromkeys(nodes, ""),
            ranks=gone,
            evidence=places(present),
        )
    if has_run or not idle or not lacks_nodes(observations):
        return None
    wanted = count(job.size, "rank") if job.size else count(job.least_nodes, "node")
    evidence = [f"The job needs {wanted}, and has waited on {brief(job.nodes)} for {job.age:,.0f} s"]
    if len(idle) > lacking:
        evidence.append(f"It lacks only {count(lacking, 'node')}, and which of these were meant is unknown")
    return Fault(
        cause=hangs.NEVER_JOINED,
        severity="fail" if job.age > _STARTING_SECONDS else "warn",
        nodes=dict.fromkeys(idle, "no rank and no launcher of this job"),
        ranks=job.unseen_ranks,
        evidence=[*evidence, *places(present)],
    )
