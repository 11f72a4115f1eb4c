"""Resource limits and clocks."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from preflight.causes import host
from preflight.checks.fault import Fault
from preflight.model.facts import Limits
from preflight.model.gpu_use import visible_gpus
from preflight.model.job import Jobs, NodeJob
from preflight.model.observations import Observations
from preflight.text import count

_ENOUGH_BYTES = 1 << 30
_LEAST_COUNT = 1024
_SPARE_COUNT = 256  # on top of the one connection for each rank that the store holds
_FATAL_FILES = 76  # NCCL hangs with 72, and starts with 80
_PORTS_FOR_A_RANK = 11  # with fewer, NCCL cannot bind all its sockets
_THREADS_PER_RANK = 256  # torch's pools, NCCL's threads, and a few DataLoader workers with theirs
_FATAL_THREADS = 16
_CLOCK_SECONDS = 10  # torchrun's rendezvous drops a node whose heartbeat looks 15 s old, and beats every 5

_INHERITED = "This is the limit of a login made the way preflight got there; a scheduler's job may have another."


def _limits(node: str, job: NodeJob, gpus: int, world_size: int) -> Iterator[Fault]:
    limits, needed = job.info.facts.limits, max(_LEAST_COUNT, world_size + _SPARE_COUNT)
    need = f"{count(world_size, 'rank')} should have at least {needed:,}"
    if limits.files is not None and limits.files < needed:
        fatal = gpus > 0 and limits.files <= _FATAL_FILES
        yield Fault(
            cause=host.FEW_FILES,
            severity="fail" if fatal else "warn",
            nodes={node: f"ulimit -n is {limits.files:,}"},
            evidence=[need, _INHERITED],
            excludes=fatal,
            predicts="nccl",
        )
    low, high = limits.ports
    if high - low + 1 < needed and "ports" not in job.info.unread:
        fatal = high - low + 1 < _PORTS_FOR_A_RANK * gpus
        yield Fault(
            cause=host.FEW_PORTS,
            severity="fail" if fatal else "warn",
            nodes={node: f"net.ipv4.ip_local_port_range is {low}-{high}"},
            evidence=[need],
            excludes=fatal,
            predicts="nccl",
        )
    if job.transport.is_rdma and (memlock := memlock_fault(node, job)):
        yield memlock


def _process_faults(node: str, limits: Limits, ranks: int) -> Iterator[Fault]:
    rooms = {} if limits.processes is None else {f"ulimit -u is {limits.processes:,}": limits.processes}
    if pids := limits.pids:
        rooms[f"the cgroup's pids.max is {pids.most:,}, with {pids.used:,} in use"] = pids.most - pids.used
    needed = _THREADS_PER_RANK * ranks
    for detail, room in rooms.items():
        if room < needed:
            fatal = room < _FATAL_THREADS
            yield Fault(
                cause=host.FEW_PROCESSES,
                severity="fail" if fatal else "warn",
                nodes={node: detail},
                evidence=[f"{count(ranks, 'rank')} on a node should have room for {needed:,}", _INHERITED],
                excludes=fatal,
                predicts="gloo" if ranks == 1 else "nccl",
            )


def _clock_faults(observations: Observations) -> Iterator[Fault]:
    """Hold each clock to the middle one. A reading is a range, as wide as its answer was slow."""
    ahead = {node: info.clock_ahead for node, info in observations.nodes.items() if info.clock_ahead}
    if len(ahead) < 2:
        return
    voters = [*ahead.values(), *([] if len(ahead) % 2 else [(0.0, 0.0)])]  # the login node breaks a tie
    usual_least, usual_most = map(statistics.median, zip(*voters, strict=True))
    for node, (least, most) in ahead.items():
        seconds, side = max((least - usual_most, "ahead"), (usual_least - most, "behind"))
        if seconds > _CLOCK_SECONDS:
            yield Fault(cause=host.CLOCK_OFF, severity="warn", nodes={node: f"{seconds:,.0f} s {side}"})


def memlock_fault(node: str, job: NodeJob) -> Fault | None:
    """Return the warning about a low limit on locked memory, or None where the limit is ample or waived."""
    lockable = job.info.facts.limits.lockable
    if lockable is None or lockable >= _ENOUGH_BYTES:
        return None
    return Fault(
        cause=host.LOW_MEMLOCK,
        severity="warn",
        nodes={node: f"ulimit -l is {lockable >> 10:,} KiB"},
        evidence=[_INHERITED],
    )


def host_faults(observations: Observations, jobs: Jobs) -> Iterator[Fault]:
    """Report the nodes whose limits are too small for a job of this size, or whose clocks are off."""
    gpus = {node: len(visible_gpus(job.info)) for node, job in jobs.items()}
    world_size = sum(number or 1 for number in gpus.values())
    for node, job in jobs.items():
        yield from _limits(node, job, gpus[node], world_size)
        yield from _process_faults(node, job.info.facts.limits, gpus[node] or 1)
    yield from _clock_faults(observations)
