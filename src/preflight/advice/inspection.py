"""Judge a running job. `assess_job` is pure, and alone decides whether the job moves and what holds it up."""

from __future__ import annotations

from dataclasses import dataclass, replace

from preflight.causes import hangs, storage
from preflight.checks.access import access_faults
from preflight.checks.fault import Fault
from preflight.checks.hangs.absence import absence_fault, lacks_nodes
from preflight.checks.hangs.blame import spell_ranks
from preflight.checks.hangs.packets import DeadFlow, dead_flows, packet_fault
from preflight.checks.hangs.ranks import RankActivity, fault_of
from preflight.checks.hangs.waiting import ras_fault, stack_fault, waiting_ranks
from preflight.model.live.observations import JobObservations
from preflight.model.report import JobRank


@dataclass(frozen=True)
class JobAssessment:
    observations: JobObservations
    faults: list[Fault]
    progress: str  # a sentence on what shows that the job moves, or nothing
    ranks: list[JobRank]
    dead_flows: list[DeadFlow]
    still_seconds: float  # for how long no data has moved, as far as is known
    is_exchanging: bool  # the ranks' own sockets carry data, which nothing else need confirm


def _amount(number: int) -> str:
    return f"{number / 1e6:,.1f} MB" if number >= 1e5 else f"{number:,} bytes"


def _other_progress(observations: JobObservations, ranks: list[RankActivity], waiting: set[RankActivity]) -> str:
    """Return what shows that a job works, although its sockets are silent."""
    if len(observations.ras) > 1 and observations.ras[0] != observations.ras[-1]:
        return "NCCL's counts of collectives grow."
    if busy := [rank for rank in ranks if rank.io_bytes and not rank.collective]:
        amount = _amount(sum(rank.io_bytes for rank in busy))
        return f"{spell_ranks(rank.member.rank for rank in busy).capitalize()} read or wrote {amount}."
    # Storage and other jobs use the same ports, so these counters do not outweigh a rank that is seen to be stuck.
    stuck = [rank for rank in ranks if waiting and rank.stack and rank not in waiting and not rank.has_moved_on]
    if all(rank.has_link_traffic for rank in ranks) and all(rank.is_spinning for rank in stuck):
        return "Data arrives at the RDMA ports or the containers of all its ranks."
    if all(rank.takes_steps for rank in ranks):
        return "Every rank runs forward and backward passes."
    if 2 * sum(rank.has_moved_on for rank in ranks) > len(ranks):
        return "The ranks move on through their code."
    if all(rank.is_computing for rank in ranks) or (not waiting and any(rank.is_computing for rank in ranks)):
        return "The ranks compute, and none waits for another."
    return ""


def _mount_fault(observations: JobObservations, ranks: list[RankActivity]) -> Fault | None:
    if not (stalled := [rank for rank in ranks if rank.on_mount]):
        return None
    mounts = dict.fromkeys(
        path for rank in stalled for path in observations.samples[rank.member.node][-1].remote_mounts
    )
    more = [f"Network and FUSE mounts there: {', '.join(list(mounts)[:6])}"] if mounts else []
    return fault_of(storage.NO_ANSWER, stalled, ranks, "warn", *more)


def _unexplained(observations: JobObservations, ranks: list[RankActivity], dead: list[DeadFlow]) -> Fault:
    job, more = observations.job, list(dict.fromkeys(map(str, dead)))
    if not ranks:
        more.append(f"torchrun runs on {len(job.nodes)} of {job.least_nodes} nodes, and has started no rank")
    if job.unseen_ranks:
        more.append(f"Not on these hosts, and so not seen: {spell_ranks(job.unseen_ranks)}")
    if job.uses_gpus and len(job.nodes) == 1 and not observations.stacks:
        more.append("Traffic between the GPUs of one node cannot be seen, so without stacks the job may be healthy")
    return fault_of(hangs.NO_RANK_STANDS_OUT, [], ranks, "warn", *more)


def _state(rank: RankActivity, waiting: set[RankActivity], is_exchanging: bool) -> str:
    if rank.is_gone or rank.is_stopped:
        return "gone" if rank.is_gone else "stopped"
    if is_exchanging or (rank.io_bytes and not rank.collective):
        return "working"
    return "waiting" if rank in waiting else "computing" if rank.is_spinning or rank.is_computing else "blocked"


def assess_job(observations: JobObservations) -> JobAssessment:
    """Proof comes first, then any sign of progress, and only then what merely stands out."""
    job = observations.job
    everyone, launchers = (
        [RankActivity(member, observations) for member in members if member.node in observations.samples]
        for members in (job.ranks, job.launchers)
    )
    ranks = [rank for rank in everyone if not rank.is_gone]
    waiting, dead = waiting_ranks(observations, ranks), dead_flows(observations, [*ranks, *launchers])
    exchanged = sum(rank.exchanged_bytes for rank in ranks)
    if exchanged:
        progress = f"The ranks exchanged {_amount(exchanged)}."
    elif ranks:
        progress = _other_progress(observations, ranks, waiting)
    else:
        is_starting = any(own.has_busy_children for own in launchers) or all(own.is_spinning for own in launchers)
        progress = "Its launchers are starting." if launchers and is_starting and not everyone else ""

    stopped = [rank for rank in ranks if rank.is_stopped]
    fault = fault_of(hangs.RANK_STOPPED, stopped, ranks, "fail") if stopped else packet_fault(observations, dead)
    lost = list(access_faults(observations.cluster))
    needs_lost_node = bool(observations.cluster.lost) and (
        lacks_nodes(observations) or not observations.cluster.lost.keys().isdisjoint(job.nodes)
    )
    if not fault and not exchanged:
        fault = _mount_fault(observations, ranks)
    if not fault and not progress and not needs_lost_node:
        fault = (
            absence_fault(observations, everyone)
            or ras_fault(observations, ranks)
            or stack_fault(ranks, waiting)
            or _unexplained(observations, ranks, dead)
        )
    if needs_lost_node and not progress:
        lost = [replace(own, evidence=[*own.evidence, *dict.fromkeys(map(str, dead))]) for own in lost]
    else:  # a host that cannot be reached is then not what holds the job up
        lost = [own.as_warning() for own in lost]

    # The keep-alives of NCCL's RAS hide when its data last moved.
    quiet = [seconds for rank in ranks if (seconds := rank.usage.quiet_seconds) is not None and not job.uses_gpus]
    return JobAssessment(
        observations,
        faults=[*lost, *filter(None, [fault])],
        progress="" if fault else progress,
        ranks=[
            JobRank(
                r.member.rank,
                r.member.node,
                r.usage.pid,
                _state(r, waiting, bool(exchanged)),
                r.where if not exchanged or fault else "",
            )
            for r in everyone
        ],
        dead_flows=dead,
        still_seconds=max(observations.seconds, min(quiet, default=0.0)),
        is_exchanging=bool(exchanged),
    )
