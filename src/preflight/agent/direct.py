"""The collectives through libnccl itself, for a node that has no torch."""

from __future__ import annotations

import ctypes
import socket
import threading
import time
from array import array
from contextlib import suppress
from typing import Any, Callable, Iterable

from . import native, ranks
from .listener import bind_like_tcpstore
from .native import FLOAT32, MAX, SUM
from .ranks import share

_ITEM_BYTES = 4
_PERIOD = 251  # of the data; a prime, so that a misplaced chunk shows
_PIECE_BYTES = 1 << 20  # copied at a time, so that a rank needs little of the host's memory

_library = ""


def load(path: str) -> None:
    """Load libnccl once, before the ranks are forked. That starts neither NCCL nor CUDA."""
    global _library
    _library = path
    ctypes.CDLL(path)


def _piece(values: Iterable[float], size: int) -> bytes:
    """Return the values as float32, repeated to the length that is copied at a time."""
    period = array("f", values).tobytes()
    return period * max(1, min(size, _PIECE_BYTES) // len(period))


class _Rank:
    """Each collective returns what is wrong with its result, if anything. Item i of an input is share + i % _PERIOD."""

    def __init__(self, task: dict[str, Any], gpu: native.CudaDevice, nccl: native.Communicator) -> None:
        self._number, self._world_size, self._sizes = task["rank"], task["world_size"], task["sizes"]
        self._gpu, self._nccl = gpu, nccl
        self._shares = [share(rank) for rank in range(self._world_size)]

    def _buffers(self, given: int, taken: int) -> tuple[int, int]:
        """Return this rank's input and a place for its result, with these numbers of items."""
        size = given * _ITEM_BYTES
        source, piece = self._gpu.allocate(size), _piece((share(self._number) + i for i in range(_PERIOD)), size)
        for at in range(0, size, len(piece)):
            self._gpu.write(source + at, piece[: size - at])
        return source, self._gpu.allocate(taken * _ITEM_BYTES)

    def _mistake(self, target: int, items: int, expected: Iterable[int]) -> str:
        """Wait for the result, and compare it with values that repeat."""
        self._nccl.wait()
        size = items * _ITEM_BYTES
        piece = _piece(expected, size)
        for at in range(0, size, len(piece)):
            due = piece[: size - at]
            if (found := self._gpu.read(target + at, len(due))) != due:
                got, right = next(pair for pair in zip(array("f", found), array("f", due)) if pair[0] != pair[1])
                return f"got {got:g} in place of {right:g}, in {size:,} bytes"
        return ""

    def _sums(self) -> list[int]:
        total = sum(self._shares)
        return [total + self._world_size * i for i in range(_PERIOD)]

    def _sum(self, items: int) -> str:
        source, target = self._buffers(items, items)
        self._nccl.enqueue("ncclAllReduce", source, target, items, FLOAT32, SUM)
        return self._mistake(target, items, self._sums())

    def all_reduce(self) -> str:
        mistakes = [self._sum(size // _ITEM_BYTES) for size in self._sizes]  # every size runs, or the others would wait
        return next(filter(None, mistakes), "")

    def broadcast(self) -> str:
        source, target = self._buffers(2, 2)
        self._nccl.enqueue("ncclBroadcast", source, target, 2, FLOAT32, 0)
        return self._mistake(target, 2, [share(0), share(0) + 1])

    def all_gather(self) -> str:
        source, target = self._buffers(1, self._world_size)
        self._nccl.enqueue("ncclAllGather", source, target, 1, FLOAT32)
        return self._mistake(target, self._world_size, self._shares)

    def reduce_scatter(self) -> str:
        source, target = self._buffers(self._world_size, 1)
        self._nccl.enqueue("ncclReduceScatter", source, target, 1, FLOAT32, SUM)
        return self._mistake(target, 1, [self._sums()[self._number % _PERIOD]])

    def all_to_all(self) -> str:
        source, target = self._buffers(self._world_size, self._world_size)
        self._nccl.call("ncclGroupStart")
        for peer in range(self._world_size):
            self._nccl.enqueue("ncclSend", source + peer * _ITEM_BYTES, 1, FLOAT32, peer)
            self._nccl.enqueue("ncclRecv", target + peer * _ITEM_BYTES, 1, FLOAT32, peer)
        self._nccl.call("ncclGroupEnd")
        return self._mistake(target, self._world_size, [own + self._number % _PERIOD for own in self._shares])

    def barrier(self) -> str:
        return self._sum(1)

    def _longest(self, seconds: float) -> float:
        """Return the longest of the ranks' times."""
        place = self._gpu.allocate(_ITEM_BYTES)
        self._gpu.write(place, array("f", [seconds]).tobytes())
        self._nccl.enqueue("ncclAllReduce", place, place, 1, FLOAT32, MAX)
        self._nccl.wait()
        return array("f", self._gpu.read(place, _ITEM_BYTES))[0]

    def timed_all_reduce(self, size: int) -> tuple[float, str]:
        """Return the mean time of an all_reduce of `size` bytes, and what is wrong with the sums."""
        items = size // _ITEM_BYTES
        source, target = self._buffers(items, items)

        def mean_seconds(iterations: int) -> float:
            start = time.perf_counter()
            for _ in range(iterations):
                self._nccl.enqueue("ncclAllReduce", source, target, items, FLOAT32, SUM)
            self._nccl.wait()
            return (time.perf_counter() - start) / iterations

        slowest = self._longest(mean_seconds(1))  # all ranks must agree on the number of iterations
        seconds = mean_seconds(max(1, min(ranks.MAX_ITERATIONS, int(ranks.BENCHMARK_SECONDS / slowest))))
        return seconds, self._mistake(target, items, self._sums())


def _hand_out(server: socket.socket, unique_id: bytes) -> None:
    while True:
        with server.accept()[0] as connection, suppress(ConnectionError):
            connection.sendall(unique_id)


def _unique_id(task: dict[str, Any], nccl: native.Communicator) -> bytes:
    """Make the id or fetch it. Rank 0 serves it where torch's store would listen."""
    if task["rank"]:
        size = ctypes.sizeof(native.UniqueId)
        with ranks.connect_to_store(*task["store"]) as store:
            if len(unique_id := store.recv(size, socket.MSG_WAITALL)) < size:
                raise ConnectionError("rank 0 closed the connection before it had sent NCCL's unique id")
        return unique_id
    unique_id, server = nccl.new_id(), bind_like_tcpstore(task["store"][1])
    server.listen(task["world_size"])
    threading.Thread(target=_hand_out, args=(server, unique_id), daemon=True).start()
    return unique_id


def _run_rank(task: dict[str, Any], tell: Callable[[object], None]) -> dict[str, object]:
    ranks.take_on_environment(task)
    gpu = native.CudaDevice(task["gpu"])
    nccl = native.Communicator(_library, gpu)
    tell({"phase": "ncclCommInitRank"})
    nccl.join(task["world_size"], _unique_id(task, nccl), task["rank"])
    return ranks.run_collectives(_Rank(task, gpu, nccl), task, tell)


def perform(task: dict[str, Any], tell: Callable[[object], None]) -> dict[str, object]:
    """Do one task and return its result. `tell` reports progress on the way."""
    try:
        if not task.get("describe"):
            return _run_rank(task, tell)
        native.load("libcuda.so.1", native.CUDA)
        native.load(_library, native.NCCL)
        return {"status": "ok", "runtime": {"backends": ["nccl"]}}
    except native.OwnCallFailed as error:
        return {"status": "untested", "error": str(error)}
    except native.CollectiveFailed as error:
        return {"status": "error", "error": str(error)}
