"""A pipe through a child process."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from preflight.causes import access
from preflight.model.observations import Loss
from preflight.transport.pipe import KEPT_ERROR_BYTES, MAX_MESSAGE_BYTES, NodeLost
from preflight.transport.reaper import Reaper

_EXIT_SECONDS = 2.0

Classifier = Callable[[int | None, bytes], Loss]


class ProcessPipe(asyncio.SubprocessProtocol):
    _transport: asyncio.SubprocessTransport

    def __init__(self, classify: Classifier, reaper: Reaper) -> None:
        self.reader = asyncio.StreamReader(MAX_MESSAGE_BYTES)
        self.peer_address = ""
        self._classify, self._reaper = classify, reaper
        self._errors = b""
        self._exited = asyncio.Event()

    @classmethod
    async def start(
        cls, command: list[str], classify: Classifier, reaper: Reaper, env: Mapping[str, str] | None = None
    ) -> ProcessPipe:
        """Run a command. `classify` explains its end from its exit status and its error output."""
        pipe = cls(classify, reaper)
        try:
            # In a session of its own it gets no Ctrl-C, and so lives to pass on the end of input.
            pipe._transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: pipe, *command, env=env, start_new_session=True
            )
        except OSError as error:
            raise NodeLost(access.SSH_FAILED, f"cannot run {command[0]}: {error.strerror}") from None
        return pipe

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        self._reaper.watch(transport.get_pid())

    def outlive_preflight(self, seconds: float) -> None:
        """Give the process this long to exit by itself if preflight is killed."""
        self._reaper.watch(self._transport.get_pid(), seconds)

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if fd == 1:
            self.reader.feed_data(data)
        else:
            self._errors = (self._errors + data)[-KEPT_ERROR_BYTES:]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.reader.feed_eof()

    def process_exited(self) -> None:
        self._exited.set()

    @property
    def _stdin(self) -> asyncio.WriteTransport:
        stdin = self._transport.get_pipe_transport(0)
        assert isinstance(stdin, asyncio.WriteTransport)
        return stdin

    def write(self, data: bytes) -> None:
        if not self._stdin.is_closing():
            self._stdin.write(data)

    async def _exits_within(self, seconds: float) -> bool:
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._exited.wait(), seconds)
        return self._exited.is_set()

    async def why_ended(self) -> Loss:
        await self._exits_within(_EXIT_SECONDS)
        return self._classify(self._transport.get_returncode(), self._errors)

    async def close(self, gently: bool) -> None:
        self._stdin.close()
        if not gently and (stdout := self._transport.get_pipe_transport(1)):
            stdout.close()
        if not await self._exits_within(_EXIT_SECONDS if gently else 0.1):
            await self._end_tree()
        self._transport.close()
        self._reaper.forget(self._transport.get_pid())

    async def _end_tree(self) -> None:
        """End the process and its descendants. SIGTERM comes first, since srun can pass only that on to its task."""
        import psutil  # slow to import, and most processes end by themselves

        tree = []
        with suppress(psutil.Error):
            root = psutil.Process(self._transport.get_pid())
            tree = [root, *root.children(recursive=True)]
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in tree:
                with suppress(psutil.Error):
                    end(process)
            await self._exits_within(1)
