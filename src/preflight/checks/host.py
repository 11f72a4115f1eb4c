"""Shared memory and resource limits."""

from __future__ import annotations

import math
from collections.abc import Iterator

from preflight.causes import host
from preflight.checks.fault import Fault
from preflight.model.facts import SharedMemory
from preflight.model.gpu_use import visible_gpus
from preflight.model.job import Jobs, NodeJob
from preflight.model.observations import Observations
from preflight.text import count, size

_ENOUGH_BYTES = 1 << 30
_ADVISED_FREE_GIB = 8
_LEAST_COUNT = 1024
_SPARE_COUNT = 256  # on top of the one connection for each rank that the store holds
_FATAL_FILES = 64  # with this limit NCCL failed on a single H100

_INHERITED = "This is the limit of a login made the way preflight got there; a scheduler's job may have another."


def has_room(shm: SharedMemory) -> bool:
    return shm.writable and (shm.free is None or shm.free >= _ENOUGH_BYTES)


def _remount_command(shm: SharedMemory) -> str:
    # The kernel refuses a size below what is in use.
    used_gib = math.ceil(((shm.total or 0) - (shm.free or 0)) / 2**30)
    return f"sudo mount -o remount,size={used_gib + _ADVISED_FREE_GIB}G /dev/shm"


def _shared_memory(node: str, job: NodeJob, has_gpus: bool) -> Iterator[Fault]:
    shm = job.info.facts.shm
    if has_room(shm):
        return
    can_remount = shm.writable and job.info.facts.place not in ("docker", "pod")
    fatal = has_gpus and not (shm.writable and shm.free)
    usage = f"{size(shm.free or 0)} free of {size(shm.total or 0)}" if shm.writable else "missing or not writable"
    yield Fault(
        cause=host.SHM_FULL if shm.writable else host.SHM_UNWRITABLE,
        severity="fail" if fatal else "warn",
        nodes={node: f"/dev/shm: {usage}"},
        commands={node: _remount_command(shm)} if can_remount else {},
        excludes=fatal,
        predicts="nccl",
    )


def _limits(node: str, job: NodeJob, has_gpus: bool, world_size: int) -> Iterator[Fault]:
    limits, needed = job.info.facts.limits, max(_LEAST_COUNT, world_size + _SPARE_COUNT)
    need = f"{count(world_size, 'rank')} should have at least {needed:,}"
    if limits.files is not None and limits.files < needed:
        fatal = has_gpus and limits.files <= _FATAL_FILES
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
        yield Fault(
            cause=host.FEW_PORTS,
            severity="warn",
            nodes={node: f"net.ipv4.ip_local_port_range is {low}-{high}"},
            evidence=[need],
        )
    if job.transport.is_rdma and (memlock := memlock_fault(node, job)):
        yield memlock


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
    """Report the nodes whose shared memory or limits are too small for a job of this size."""
    gpus = {node: len(visible_gpus(job.info)) for node, job in jobs.items()}
    world_size = sum(number or 1 for number in gpus.values())
    for node, job in jobs.items():
        yield from _shared_memory(node, job, bool(gpus[node]))
        yield from _limits(node, job, bool(gpus[node]), world_size)
