"""Whether /dev/shm holds what NCCL puts there."""

from __future__ import annotations

import math
from collections.abc import Iterator

from preflight.causes import host
from preflight.checks.fault import Fault
from preflight.model.facts import SharedMemory
from preflight.model.gpu_use import visible_gpus
from preflight.model.job import Jobs, NodeJob
from preflight.model.nccl import versions
from preflight.text import count, size

_ENOUGH_BYTES = 1 << 30
_ADVISED_FREE_GIB = 8
# The file of each rank that has a network connection, by the first release with that size.
_PROXY_BYTES = {(2, 32): 73_138_860, (2, 28): 34_210_180, (2, 26): 33_000_000, (0,): 7_340_388}
_RANKS_ON_THE_NETWORK = 2  # a ring enters a node at one rank and leaves it at another
# Before this release, GPUs that cannot reach each other's memory keep their buffers in /dev/shm too.
_BUFFERS_MOVED = (2, 24)
_BUFFER_BYTES = 4 * 9_637_892  # between two neighbours: two channels, both ways
_MOST_GPUS_ON_A_SWITCH = 2  # more than these without NVLink are unlikely to have peer access all round


def has_room(shm: SharedMemory) -> bool:
    return shm.writable and (shm.free is None or shm.free >= _ENOUGH_BYTES)


def _remount_command(shm: SharedMemory) -> str:
    # The kernel refuses a size below what is in use.
    used_gib = math.ceil(((shm.total or 0) - (shm.free or 0)) / 2**30)
    return f"sudo mount -o remount,size={used_gib + _ADVISED_FREE_GIB}G /dev/shm"


def _least_need(job: NodeJob) -> tuple[int, str]:
    """Return the bytes without which NCCL cannot run an all_reduce between nodes, and a sentence that says so."""
    gpus, release = visible_gpus(job.info), versions.known(job.info.software, job.info.torch)
    for_each = next(own for first, own in _PROXY_BYTES.items() if (release or (0,)) >= first)
    needed = for_each * min(len(gpus), _RANKS_ON_THE_NETWORK)
    lacks_peer_access = len(gpus) > _MOST_GPUS_ON_A_SWITCH and not any(gpu.state.links for gpu in gpus)
    if release and release < _BUFFERS_MOVED and lacks_peer_access:
        needed += _BUFFER_BYTES * (len(gpus) - 1)
    name = f"NCCL {versions.spell(release)}" if release else "NCCL"
    sentence = f"{name} needs at least {size(needed)} for {count(len(gpus), 'GPU')}"
    if len(gpus) > _RANKS_ON_THE_NETWORK and for_each * len(gpus) > needed:
        sentence += f", and {size(for_each * len(gpus))} for an all_to_all"
    return needed, sentence


def shared_memory_faults(jobs: Jobs) -> Iterator[Fault]:
    """Report the nodes with little room in /dev/shm. It is a failure where NCCL's own files do not fit."""
    for node, job in jobs.items():
        shm = job.info.facts.shm
        if has_room(shm):
            continue
        has_gpus = bool(visible_gpus(job.info))
        needed, sentence = _least_need(job) if has_gpus and len(jobs) > 1 else (1, "")
        fatal = has_gpus and not (shm.writable and (shm.free or 0) >= needed)
        can_remount = shm.writable and job.info.facts.place not in ("docker", "pod")
        usage = f"{size(shm.free or 0)} free of {size(shm.total or 0)}" if shm.writable else "missing or not writable"
        yield Fault(
            cause=host.SHM_FULL if shm.writable else host.SHM_UNWRITABLE,
            severity="fail" if fatal else "warn",
            nodes={node: f"/dev/shm: {usage}"},
            evidence=[sentence] if sentence and shm.writable else [],
            commands={node: _remount_command(shm)} if can_remount else {},
            excludes=fatal,
            predicts="nccl",
        )
