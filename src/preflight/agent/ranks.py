"""What a rank does alike with torch and without it."""

from __future__ import annotations

import os
import socket
import time
from contextlib import suppress
from typing import Any, Callable

from .children import traceless_environment

BENCHMARK_SECONDS, MAX_ITERATIONS = 2.0, 20
# With error handling at 1 or 2 torch aborts the communicator, and the unfinished sum would pass for a wrong one.
_NOT_FOR_A_TEST = ("TORCHELASTIC_USE_AGENT_STORE", "TORCH_NCCL_ASYNC_ERROR_HANDLING", "NCCL_ASYNC_ERROR_HANDLING")


def share(rank: int) -> int:
    """Return a number that tells ranks apart. It is exact in uint8 and bfloat16, and so are its sums in float32."""
    return rank % 251 + 1


def connect_to_store(address: str, port: int) -> socket.socket:
    """Wait until rank 0 listens. TCPStore's own retries start at half a second, which is most of a small attempt."""
    pause = 0.01
    while True:
        with suppress(ConnectionRefusedError):
            return socket.create_connection((address, port))
        time.sleep(pause)
        pause = min(0.5, pause * 1.3)


def take_on_environment(task: dict[str, Any]) -> None:
    for name in task["unset"]:
        os.environ.pop(name, None)
    os.environ.update(task["env"])
    for name in _NOT_FOR_A_TEST:
        os.environ.pop(name, None)
    os.environ.update(traceless_environment(), TORCH_NCCL_DUMP_ON_TIMEOUT="0")  # the job's files are not ours to write
    os.environ.update(RANK=str(task["rank"]), WORLD_SIZE=str(task["world_size"]))
    os.environ.update(MASTER_ADDR=task["store"][0], MASTER_PORT=str(task["store"][1]))
    os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,BOOTSTRAP,ENV,NET,DIAG")


def run_collectives(rank: Any, task: dict[str, Any], tell: Callable[[object], None]) -> dict[str, object]:
    """Run and check each collective. `rank` has a method for each, which returns what is wrong with its result."""
    # A wrong result is told at once, in case the rank hangs later. The rank goes on, or the others would wait for it.
    for name in task["operations"]:
        tell({"phase": name})
        mistake = getattr(rank, name)()
        if mistake:
            tell({"mistake": {"status": "wrong", "phase": name, "error": mistake}})
    seconds = 0.0
    if task["benchmark"]:
        tell({"phase": "all_reduce"})
        seconds, mistake = rank.timed_all_reduce(task["benchmark"])
        if mistake:
            tell({"mistake": {"status": "wrong", "phase": "all_reduce", "error": mistake}})
    return {"status": "ok", "phase": "done", "seconds": seconds}
