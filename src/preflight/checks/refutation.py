"""Facts outrank logs: a cause that a log offers is dropped where the node's own facts rule it out."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from preflight.causes import Cause, host
from preflight.causes.gpus import driver, peers, use
from preflight.causes.job import software
from preflight.causes.rdma import memory
from preflight.checks.host import memlock_fault
from preflight.checks.shared_memory import has_room
from preflight.model.gpu_use import visible_gpus
from preflight.model.job import NodeJob
from preflight.model.nccl import versions

_AMPLE_FILES = 1 << 20  # Linux allows no more by default


class _Test(NamedTuple):
    reader: str  # the agent's reader of the facts. What it failed to read is unknown, and rules nothing out.
    rules_out: Callable[[NodeJob], bool]


def _nccl_is_outside(first: tuple[int, ...], fixed: tuple[int, ...]) -> _Test:
    def rules_out(job: NodeJob) -> bool:
        release = versions.known(job.info.software, job.info.torch)
        return release is not None and not first <= release < fixed

    return _Test("nccl", rules_out)


_CUDA_HAS_GPUS = _Test("cuda", lambda job: bool(visible_gpus(job.info)))
_TESTS: dict[Cause, _Test] = {
    host.SHM_FULL: _Test("shm", lambda job: has_room(job.info.facts.shm)),
    host.LOW_MEMLOCK: _Test("limits", lambda job: job.info.facts.limits.lockable is None),
    host.FEW_FILES: _Test("limits", lambda job: (job.info.facts.limits.files or _AMPLE_FILES) >= _AMPLE_FILES),
    memory.CANNOT_REGISTER: _Test("limits", lambda job: bool(memlock_fault(job.info.name, job))),
    driver.NO_DRIVER: _CUDA_HAS_GPUS,
    driver.NO_LIBCUDA: _CUDA_HAS_GPUS,
    driver.DRIVER_NOT_LOADED: _CUDA_HAS_GPUS,
    use.NO_GPUS: _CUDA_HAS_GPUS,
    use.NONE_VISIBLE: _CUDA_HAS_GPUS,
    peers.NO_PEER_ACCESS: _Test("cuda", lambda job: len(visible_gpus(job.info)) == 1),
    software.RTX_50_KERNELS: _nccl_is_outside((2,), (2, 26, 2)),
    software.RTX_50_MEMORY_ACCESS: _nccl_is_outside((2, 26), (2, 27)),
    software.CRASH_WITHOUT_MLX5: _nccl_is_outside((2, 28, 7), (2, 29)),
    software.FUSED_NICS: _nccl_is_outside((2, 25), (2, 27)),
}


def is_refuted(cause: Cause, job: NodeJob | None) -> bool:
    """Tell whether what was measured on a node rules a cause out. Nothing is known of a node that is gone."""
    test = _TESTS.get(cause)
    return bool(test and job and test.reader not in job.info.unread and test.rules_out(job))
