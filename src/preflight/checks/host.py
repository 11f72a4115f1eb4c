"""Shared memory and resource limits."""

from __future__ import annotations

import math
from collections.abc import Iterator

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


def _shm_command(shm: SharedMemory) -> str:
    if not shm.writable:
        return "sudo mkdir -p /dev/shm && sudo chmod 1777 /dev/shm"
    # The kernel refuses a size below what is in use.
    used_gib = math.ceil(((shm.total or 0) - (shm.free or 0)) / 2**30)
    return f"sudo mount -o remount,size={used_gib + _ADVISED_FREE_GIB}G /dev/shm"


def _shared_memory(node: str, job: NodeJob, has_gpus: bool) -> Iterator[Fault]:
    shm = job.info.facts.shm
    if shm.writable and (shm.free is None or shm.free >= _ENOUGH_BYTES):
        return
    fatal = has_gpus and not (shm.writable and shm.free)
    usage = f"{size(shm.free or 0)} free of {size(shm.total or 0)}" if shm.writable else "missing or not writable"
    yield Fault(
        code="shm.small",
        severity="fail" if fatal else "warn",
        nodes={node: f"/dev/shm: {usage}"},
        summary="/dev/shm has under 1 GiB free. NCCL and DataLoader workers keep their buffers there.",
        fix="In a container give --shm-size=8g or --ipc=host. On a host, remove old files from /dev/shm, or make room.",
        commands={node: _shm_command(shm)},
        job_error="Error while creating shared memory segment, or a bus error",
        excludes=fatal,
        predicts="nccl",
    )


def _limits(node: str, job: NodeJob, has_gpus: bool, world_size: int) -> Iterator[Fault]:
    limits, needed = job.info.facts.limits, max(_LEAST_COUNT, world_size + _SPARE_COUNT)
    need = f"{count(world_size, 'rank')} should have at least {needed:,}"
    if limits.files is not None and limits.files < needed:
        fatal = has_gpus and limits.files <= _FATAL_FILES
        yield Fault(
            code="limits.files",
            severity="fail" if fatal else "warn",
            nodes={node: f"ulimit -n is {limits.files:,}"},
            summary="The limit on open files is low for this job.",
            evidence=[need, _INHERITED],
            fix="Raise it in the job script. If that is refused, raise nofile in /etc/security/limits.conf."
            f"\n  ulimit -n {max(65536, needed)}",
            job_error="Too many open files",
            excludes=fatal,
            predicts="nccl",
        )
    low, high = limits.ports
    if high - low + 1 < needed and "ports" not in job.info.unread:
        yield Fault(
            code="limits.ports",
            severity="warn",
            nodes={node: f"net.ipv4.ip_local_port_range is {low}-{high}"},
            summary="There are few ephemeral ports, and NCCL takes one for each connection.",
            evidence=[need],
            fix="Widen the range, in the firewall too.",
            commands={node: "sudo sysctl -w net.ipv4.ip_local_port_range='32768 60999'"},
            job_error="Call to bind failed: Address already in use",
        )
    if job.transport.is_rdma and (memlock := memlock_fault(node, job)):
        yield memlock


def memlock_fault(node: str, job: NodeJob) -> Fault | None:
    """Return the warning about a low limit on locked memory, or None where the limit is ample or waived."""
    lockable = job.info.facts.limits.lockable
    if lockable is None or lockable >= _ENOUGH_BYTES:
        return None
    return Fault(
        code="limits.memlock",
        severity="warn",
        nodes={node: f"ulimit -l is {lockable >> 10:,} KiB"},
        summary="RDMA locks its buffers in memory, and the limit on that is low.",
        evidence=[_INHERITED],
        fix="In a container give --ulimit memlock=-1 or --cap-add IPC_LOCK. Under Slurm give slurmd "
        "LimitMEMLOCK=infinity, and set PropagateResourceLimitsExcept=MEMLOCK. On a host, lift the limit and log "
        "in again.",
        # In limits.conf, * does not stand for root.
        commands={node: "printf '%s - memlock unlimited\\n' '*' root | sudo tee -a /etc/security/limits.d/rdma.conf"},
        job_error="Call to ibv_reg_mr failed, or Call to ibv_create_qp failed",
    )


def host_faults(observations: Observations, jobs: Jobs) -> Iterator[Fault]:
    """Report the nodes whose shared memory or limits are too small for a job of this size."""
    gpus = {node: len(visible_gpus(job.info)) for node, job in jobs.items()}
    world_size = sum(number or 1 for number in gpus.values())
    for node, job in jobs.items():
        yield from _shared_memory(node, job, bool(gpus[node]))
        yield from _limits(node, job, bool(gpus[node]), world_size)
