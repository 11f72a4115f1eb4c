"""The tasks that need torch. NCCL, RCCL and Gloo share all of the code but the choice of device."""

from __future__ import annotations

import warnings
from contextlib import suppress
from datetime import timedelta
from typing import Any, Callable

import torch
import torch.distributed as dist

from . import operations, product, ranks


def _describe_torch() -> dict[str, object]:
    """Return what this build of torch has. This touches no GPU, since its driver may hang."""
    backends = {"gloo": dist.is_gloo_available, "nccl": dist.is_nccl_available} if dist.is_available() else {}
    found: dict[str, object] = {"backends": [name for name, available in backends.items() if available()]}
    with suppress(Exception):  # absent from CPU builds
        found["architectures"] = (torch._C._cuda_getArchFlags() or "").split()
        found["nccl_version"] = list(torch.cuda.nccl.version()[:3])
    return found


def _count_gpus() -> dict[str, object]:
    with warnings.catch_warnings(record=True) as caught:  # torch only warns about a driver that it cannot use
        warnings.simplefilter("always")
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return {"status": "ok", "gpus": gpus, "error": " ".join(str(warning.message) for warning in caught)[:1000]}


def _take_device(gpu: int | None) -> Any:
    """Return the device to compute on. ROCm builds of torch also call their GPUs "cuda"."""
    if gpu is None:
        return torch.device("cpu")
    device = torch.device("cuda", gpu)
    torch.cuda.set_device(device)
    return device


def _run_rank(task: dict[str, Any], tell: Callable[[object], None]) -> dict[str, object]:
    """Join the process group, and run and check each collective."""
    ranks.take_on_environment(task)
    warnings.simplefilter("ignore", FutureWarning)  # newer releases of torch have renamed some of the calls
    rank = operations.TorchRank(task["rank"], task["world_size"], _take_device(task["gpu"]), task["sizes"])

    tell({"phase": "init_process_group"})
    if rank.number:
        ranks.connect_to_store(*task["store"]).close()
    # The deadline is enforced from outside; torch's own must not come first.
    dist.init_process_group(task["backend"], timeout=timedelta(seconds=2 * task["timeout"] + 60))
    return ranks.run_collectives(rank, task, tell)


def perform(task: dict[str, Any], tell: Callable[[object], None]) -> dict[str, object]:
    """Do one task and return its result. `tell` reports progress on the way."""
    if task.get("describe"):
        return {"status": "ok", "runtime": _describe_torch()}
    if task.get("count_gpus"):
        return _count_gpus()
    if task.get("product"):
        tell({"phase": "the matrix product"})
        return product.measure(task["product"], _take_device(task["gpu"]))
    return _run_rank(task, tell)
