"""The collectives that DDP and FSDP start with, each with a check of its result."""

from __future__ import annotations

import time
from typing import Any

import torch
import torch.distributed as dist

from .ranks import BENCHMARK_SECONDS, MAX_ITERATIONS, share

_BROADCAST_VALUE = 0x0123456789ABCDEF


def _difference(found: list[float], expected: list[int]) -> str:
    return next((f"got {got} in place of {due}" for got, due in zip(found, expected) if got != due), "")


def _stray_value(values: Any, expected: int, size: int) -> str:
    wrong = values[values != expected]
    return f"got {wrong[0].item():g} in place of {expected}, in {size:,} bytes" if wrong.numel() else ""


class TorchRank:
    """One member of the process group. Each collective returns what is wrong with its result, if anything."""

    def __init__(self, number: int, world_size: int, device: Any, all_reduce_sizes: list[int]) -> None:
        self.number, self._world_size, self._device, self._sizes = number, world_size, device, all_reduce_sizes
        self._everyone = range(world_size)

    def _tensor(self, values: list[int], dtype: Any) -> Any:
        return torch.tensor(values, dtype=dtype, device=self._device)

    def _sum(self, size: int) -> str:
        """Sum `size` bytes, in which even elements count the ranks and odd ones tell them apart."""
        tensor = torch.ones(size // 4, dtype=torch.float32, device=self._device)
        tensor[1::2] = share(self.number)
        dist.all_reduce(tensor)
        total = sum(map(share, self._everyone))
        return _stray_value(tensor[0::2], self._world_size, size) or _stray_value(tensor[1::2], total, size)

    def all_reduce(self) -> str:
        mistakes = [self._sum(size) for size in self._sizes]  # every size runs, or the other ranks would wait
        return next(filter(None, mistakes), "")

    def broadcast(self) -> str:
        tensor = self._tensor([0 if self.number else _BROADCAST_VALUE], torch.int64)
        dist.broadcast(tensor, 0)
        return _difference(tensor.tolist(), [_BROADCAST_VALUE])

    def all_gather(self) -> str:
        parts = [self._tensor([0], torch.uint8) for _ in self._everyone]
        dist.all_gather(parts, self._tensor([share(self.number)], torch.uint8))
        return _difference(torch.cat(parts).tolist(), [share(rank) for rank in self._everyone])

    def reduce_scatter(self) -> str:
        """Give each rank a share from its neighbour only, since bfloat16 would round a sum over many ranks."""
        neighbour = (self.number + 1) % self._world_size
        shares = self._tensor([share(rank) if rank == neighbour else 0 for rank in self._everyone], torch.bfloat16)
        output = self._tensor([0], torch.bfloat16)
        call = getattr(dist, "reduce_scatter_tensor", None) or dist.reduce_scatter_single
        call(output, shares)
        return _difference(output.tolist(), [share(self.number)])

    def all_to_all(self) -> str:
        def label(source: int, target: int) -> int:
            return share(source) * 1000 + share(target)

        output = self._tensor([0] * self._world_size, torch.int32)
        dist.all_to_all_single(output, self._tensor([label(self.number, to) for to in self._everyone], torch.int32))
        return _difference(output.tolist(), [label(source, self.number) for source in self._everyone])

    def barrier(self) -> str:
        dist.barrier(device_ids=[self._device.index] if self._device.type == "cuda" else None)
        return ""

    def timed_all_reduce(self, size: int) -> tuple[float, str]:
        """Return the mean time of an all_reduce of `size` bytes, and what is wrong with the sums."""
        start = time.perf_counter()
        mistake = self._sum(size)
        slowest = torch.tensor([time.perf_counter() - start], device=self._device)
        dist.all_reduce(slowest, op=dist.ReduceOp.MAX)  # all ranks must agree on the number of iterations
        iterations = max(1, min(MAX_ITERATIONS, int(BENCHMARK_SECONDS / slowest.item())))

        tensor = torch.zeros(size // 4, dtype=torch.float32, device=self._device)
        tensor[0].item()  # waits for the device, so that allocating is not timed
        start = time.perf_counter()
        for _ in range(iterations):
            dist.all_reduce(tensor)
        tensor[0].item()  # waits for the device
        return (time.perf_counter() - start) / iterations, mistake or _stray_value(tensor, 0, size)
