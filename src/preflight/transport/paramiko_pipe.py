"""A pipe through a paramiko channel."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import paramiko

from preflight.causes import access
from preflight.model.observations import Loss
from preflight.transport.failures import last_lines, shell_failure
from preflight.transport.paramiko_login import Login
from preflight.transport.pipe import KEPT_ERROR_BYTES, MAX_MESSAGE_BYTES, in_thread


class _LoopWaker(threading.Event):
    """Wakes the loop from paramiko's thread. Channel.fileno() would cost two descriptors for each node."""

    def __init__(self, on_data: Callable[[], None]) -> None:
        super().__init__()
        self._loop, self._on_data = asyncio.get_running_loop(), on_data

    def set(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._on_data)


class ParamikoPipe:
    def __init__(self, login: Login, channel: paramiko.Channel) -> None:
        self.reader = asyncio.StreamReader(MAX_MESSAGE_BYTES)
        self.peer_address = login.peer_address
        self._login, self._channel = login, channel
        self._errors = b""
        self._outgoing: list[bytes] = []
        self._writing: asyncio.Task[None] | None = None
        self._ended = asyncio.Event()
        for buffer in (channel.in_buffer, channel.in_stderr_buffer):
            buffer.set_event(_LoopWaker(self._drain))

    @classmethod
    async def start(cls, login: Login, command: str) -> ParamikoPipe:
        try:
            return cls(login, await in_thread(partial(login.open, command)))
        except BaseException:
            login.abort()
            raise

    def _drain(self) -> None:
        if self._ended.is_set():
            return
        channel = self._channel
        over = channel.eof_received or channel.closed  # read first: data may come between the two questions
        self._read_errors()
        # Reading makes paramiko send a window update, which fails on a connection that has just gone.
        with suppress(OSError, EOFError, paramiko.SSHException):
            if channel.recv_ready():
                self.reader.feed_data(channel.recv(MAX_MESSAGE_BYTES))
        if over:
            self._end()

    def _read_errors(self) -> None:
        with suppress(OSError, EOFError, paramiko.SSHException):
            if self._channel.recv_stderr_ready():
                self._errors = (self._errors + self._channel.recv_stderr(MAX_MESSAGE_BYTES))[-KEPT_ERROR_BYTES:]

    def _end(self) -> None:
        if not self._ended.is_set():
            self._ended.set()
            self.reader.feed_eof()

    def write(self, data: bytes) -> None:
        self._outgoing.append(data)
        if not self._writing or self._writing.done():
            self._writing = asyncio.create_task(self._flush())

    async def _flush(self) -> None:
        # A send blocks while a frozen node's buffers are full, so it cannot run on the loop.
        with suppress(OSError, EOFError, paramiko.SSHException):
            while self._outgoing:
                data, self._outgoing = b"".join(self._outgoing), []
                await in_thread(partial(self._channel.sendall, data))

    async def why_ended(self) -> Loss:
        await in_thread(partial(self._channel.status_event.wait, 2))  # the exit status follows the end of the output
        self._read_errors()
        if self._channel.exit_status < 0:
            return Loss(access.SSH_FAILED, last_lines(self._errors) or "the connection closed")
        return shell_failure(self._channel.exit_status, self._errors)

    async def close(self, gently: bool) -> None:
        if gently and not self._ended.is_set():
            with suppress(OSError, EOFError, paramiko.SSHException, asyncio.TimeoutError):
                await asyncio.wait_for(in_thread(self._channel.shutdown_write), 1)
                await asyncio.wait_for(self._ended.wait(), 2)
        self._end()
        self._login.abort()
