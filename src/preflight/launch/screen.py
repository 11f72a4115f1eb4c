"""preflight's stdout and stderr while a job writes to them. Their readers may be slow, or stop reading."""

from __future__ import annotations

import asyncio
import os
import select
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from preflight.launch.log_files import LogFiles
from preflight.launch.relay import Labeller, Stream
from preflight.redaction import redact
from preflight.text import printable
from preflight.transport.pipe import in_thread

STDOUT, STDERR = 1, 2
_SLICE_BYTES = 1 << 16


class _Outlet:
    """One file or pipe, with one write under way at a time."""

    def __init__(self, complain: Callable[[OSError], None]) -> None:
        self.labeller = Labeller()
        self._complain = complain
        self._turn = asyncio.Lock()
        self._unwritten = memoryview(b"")
        self._last_progress = 0.0
        self._spare_file: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    def _drain(self, descriptor: int) -> None:
        while self._unwritten and not self._spare_file.done():
            try:
                self._unwritten = self._unwritten[os.write(descriptor, self._unwritten[:_SLICE_BYTES]) :]
                self._last_progress = time.monotonic()
            except BlockingIOError:
                select.select([], [descriptor], [])

    async def write(self, descriptor: int, data: bytes) -> None:
        """Write all of it. The job goes on when its output has nowhere to go."""
        async with self._turn:
            self._unwritten, self._last_progress = memoryview(data), time.monotonic()
            # On the loop, a full pipe would stop the heartbeats.
            draining = asyncio.ensure_future(in_thread(lambda: self._drain(descriptor)))
            either: list[asyncio.Future[None] | asyncio.Future[int]] = [draining, self._spare_file]
            try:
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if self._spare_file.done():
                    os.write(self._spare_file.result(), self._unwritten)
                else:
                    draining.result()
            except OSError as error:
                if not isinstance(error, BrokenPipeError):
                    self._complain(error)
            finally:
                draining.cancel()

    def divert_if_stalled(self, seconds: float) -> str | None:
        if self._spare_file.done() or not self._turn.locked() or time.monotonic() - self._last_progress < seconds:
            return None
        try:
            descriptor, path = tempfile.mkstemp(prefix="preflight-output-", suffix=".log")
        except OSError:  # so it waits for the reader
            return None
        self._spare_file.set_result(descriptor)
        return path


class Screen:
    def __init__(self, job_stdout: int = STDOUT) -> None:
        """The job's stdout goes to STDERR where stdout is kept for the report."""
        self._job_stdout = job_stdout
        self._outlets = {descriptor: _Outlet(partial(self._complain, "its output")) for descriptor in (STDOUT, STDERR)}
        self._logs: dict[str, int] = {}
        self._complaints: set[str] = set()
        with suppress(OSError):
            if os.path.sameopenfile(STDOUT, STDERR):
                self._outlets[STDERR] = self._outlets[STDOUT]
        self._own = Stream("preflight", STDERR)
        self._writes: set[asyncio.Task[None]] = set()
        self.last_output = time.monotonic()  # of the job

    def _complain(self, what: str, error: OSError) -> None:
        if what not in self._complaints:
            self._complaints.add(what)
            self.say(f"The job goes on, but {what} cannot be written: {error.strerror}.")

    def open_log(self, node: str, files: LogFiles) -> None:
        complain = partial(self._complain, "a file of --log-dir")
        try:
            self._logs[node] = files.open(node)
        except OSError as error:
            complain(error)
        else:
            self._outlets[self._logs[node]] = _Outlet(complain)

    def close_logs(self) -> None:
        for descriptor in self._logs.values():
            with suppress(OSError):
                os.close(descriptor)

    @property
    def is_busy(self) -> bool:
        return bool(self._writes)

    def _write(self, descriptor: int, data: bytes) -> asyncio.Task[None]:
        """Writes take place in the order of the calls, which is the order in which their lines were labelled."""
        task = asyncio.create_task(self._outlets[descriptor].write(descriptor, data))
        self._writes.add(task)
        task.add_done_callback(self._writes.discard)
        return task

    def show(self, stream: Stream, text: bytes) -> list[asyncio.Task[None]]:
        if stream is not self._own:
            self.last_output = time.monotonic()
        descriptor = self._job_stdout if stream.descriptor == STDOUT else STDERR
        writes = [self._write(descriptor, self._outlets[descriptor].labeller.label(stream, text))]
        if stream is not self._own and stream.node in self._logs:
            writes.append(self._write(self._logs[stream.node], text))
        return writes

    def say(self, sentence: str) -> None:
        """Print a remark of preflight's own, without waiting for it to be read."""
        self.show(self._own, f"{printable(redact(sentence))}\n".encode(errors="replace"))

    def end_lines(self) -> None:
        for descriptor, outlet in self._outlets.items():
            if line_end := outlet.labeller.end_line():
                self._write(descriptor, line_end)

    def divert_stalled(self, seconds: float) -> list[str]:
        """Send to a file all further output whose reader has taken nothing for so long. Return the new files."""
        return [path for outlet in self._outlets.values() if (path := outlet.divert_if_stalled(seconds))]
