"""What every transport offers."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol, TypeVar

from preflight.causes import Cause
from preflight.hosts import Host
from preflight.model.observations import Loss

T = TypeVar("T")

MAX_MESSAGE_BYTES = 8 << 20  # a full mesh of 4,096 nodes on ten networks answers with about 5 MiB
KEPT_ERROR_BYTES = 4000


class NodeLost(Exception):
    """A node cannot be reached, or no longer answers. This is a result for that node only."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(detail)
        self.loss = Loss(cause, detail)


class Pipe(Protocol):
    reader: asyncio.StreamReader
    peer_address: str  # empty where the connection is not direct

    def write(self, data: bytes) -> None:
        """Send without blocking or failing. A broken pipe shows as the end of `reader`."""

    async def why_ended(self) -> Loss:
        """Return why the shell never ran, or has gone."""

    async def close(self, gently: bool) -> None:
        """End the other side. `gently` gives it a moment to finish by itself."""


Connect = Callable[[Host], Awaitable[Pipe]]


async def in_thread(work: Callable[[], T]) -> T:
    """Run `work` in a thread. Unlike with asyncio.to_thread, the process can exit while it has not returned."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def deliver(result: T | None, error: Exception | None) -> None:
        if not future.done():
            if error:
                future.set_exception(error)
            else:
                future.set_result(result)  # type: ignore[arg-type]

    def run() -> None:
        result, error = None, None
        try:
            result = work()
        except Exception as raised:
            error = raised
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(deliver, result, error)

    threading.Thread(target=run, daemon=True).start()
    return await future
