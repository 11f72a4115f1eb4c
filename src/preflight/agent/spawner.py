"""Load torch or libnccl once, then fork a child for each rank of each attempt: NCCL reads its settings only once."""

from __future__ import annotations

import ctypes
import gc
import importlib
import json
import os
import re
import resource
import select
import signal
import sys
import time
import traceback
from contextlib import suppress
from typing import Any, NoReturn

from .channel import Channel
from .cleanup import remove_nccl_files

_GRACE_SECONDS = 3.0  # after one rank has failed, the others have this long to give their own errors
_DAY_SECONDS = 86400
_LOG_LINES, _LINE_BYTES = 100, 1000
_ERROR_END_CHARACTERS = 2000
_TELLING = re.compile(
    r"Using |NCCL version|Selected [pP]rovider| via |WARN|virtual device|libibverbs|No device found|NCCL DIAG"
    r"|INFO P2P (?:write|read) mismatch"
    r"|what\(\): "  # why torch's watchdog aborted; the stack trace after it would push it out of the tail
)
_SET_PARENT_DEATH_SIGNAL, _UNBUFFERED = 1, 2

_worker: Any = None  # the module that performs the tasks


class _Child:
    """One forked task, with its output and its progress."""

    def __init__(self, task: dict[str, Any], private: list[int]) -> None:
        self.output, output_end = os.pipe()
        self.progress, progress_end = os.pipe()
        self._started = time.monotonic()
        self.pid = os.fork()
        if not self.pid:
            _run_task(task, output_end, progress_end, private)
        os.close(output_end)
        os.close(progress_end)
        self.result: dict[str, Any] = {"phase": "start"}
        self._partial = {self.output: b"", self.progress: b""}
        self._telling: dict[str, str] = {}
        self._tail: list[str] = []

    def read(self, descriptor: int) -> bool:
        """Take what has arrived, and tell whether more can come."""
        data = os.read(descriptor, 1 << 16)
        *lines, rest = (self._partial[descriptor] + (data or b"\n")).split(b"\n")
        self._partial[descriptor] = rest[: 1 << 16]
        for line in filter(None, lines):
            if descriptor == self.progress:
                self.result = {**self.result, **json.loads(line), **self._first_mistake()}
                self._note_progress()
            else:
                self._keep(line[:_LINE_BYTES].decode(errors="replace"))
        if not data and descriptor == self.progress and "status" not in self.result:
            self.result.update(status="error", error=self._cause_of_death())
        return bool(data)

    def _first_mistake(self) -> dict[str, Any]:
        return {"mistake": self.result["mistake"]} if "mistake" in self.result else {}

    def _note_progress(self) -> None:
        self.result["active_seconds"] = time.monotonic() - self._started

    def _keep(self, line: str) -> None:
        """Keep the last lines, and the earlier ones that show a choice of NCCL's or a problem."""
        self._tail = [*self._tail[-19:], line]
        if not _TELLING.search(line):
            return
        if "WARN" not in line:  # a rank that is stuck can go on warning
            self._note_progress()
        if len(self._telling) < _LOG_LINES:
            # There is a "via" line for each channel and peer, and only its end differs in ways that matter.
            self._telling.setdefault(line.partition(" via ")[2] or line, line)

    def _cause_of_death(self) -> str:
        time.sleep(0.05)
        ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended and ended.si_code != os.CLD_EXITED:
            return f"the process was killed by signal {ended.si_status} ({signal.strsignal(ended.si_status)})"
        return f"the process exited with status {ended.si_status}" if ended else "the process stopped reporting"

    def summary(self, unfinished: str) -> dict[str, Any]:
        """Return how the task ended. A wrong result outranks whatever happened to the rank after it."""
        lines = list(self._telling.values())
        if self.result.get("status") != "ok":
            lines += [line for line in self._tail if line not in lines]
        summary = {"status": unfinished, **self.result, "log": lines}
        summary.update(summary.pop("mistake", {}))
        address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
        if address_space != resource.RLIM_INFINITY:
            summary["address_space"] = address_space
        return summary

    def end(self) -> None:
        remove_nccl_files(self.pid)
        os.kill(self.pid, signal.SIGKILL)
        os.close(self.output)
        os.close(self.progress)


def _error_text(error: BaseException) -> str:
    """Return an exception's message. A long one loses its middle, since torch puts NCCL's cause at the end."""
    text = "".join(traceback.format_exception_only(type(error), error))
    if len(text) <= 2 * _ERROR_END_CHARACTERS:
        return text
    return f"{text[:_ERROR_END_CHARACTERS]} ... {text[-_ERROR_END_CHARACTERS:]}"


def _run_task(task: dict[str, Any], output: int, progress: int, private: list[int]) -> NoReturn:
    """Perform a task in the forked child, and then wait to be ended."""
    try:
        libc = ctypes.CDLL(None)
        libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        for descriptor in private:
            os.close(descriptor)
        os.dup2(output, 1)
        os.dup2(output, 2)
        # NCCL logs through C's stdout and never flushes it, so a rank that hangs or aborts would lose its log.
        libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _UNBUFFERED, ctypes.c_size_t(0))
        tell = Channel(-1, progress).send
        try:
            result = _worker.perform(task, tell)
        except BaseException as error:
            result = {"status": "error", "error": _error_text(error)}
        sys.stdout.flush()
        tell(result)
        while True:  # leaving now would break the connections of ranks that are still at work
            signal.pause()
    finally:
        os._exit(1)


def _watch(children: list[_Child], channel: Channel, timeout: float, related: bool) -> list[dict[str, Any]]:
    """Wait until the children have finished, the time is up or the agent speaks. Return how each ended."""
    owners = {descriptor: child for child in children for descriptor in (child.output, child.progress)}
    poll = select.poll()
    for descriptor in (channel.incoming, *owners):
        poll.register(descriptor, select.POLLIN)
    deadline, unfinished = time.monotonic() + timeout, "timeout"
    while time.monotonic() < deadline:
        statuses = {child.result.get("status") for child in children}
        if related and statuses - {None, "ok"} and unfinished == "timeout":
            deadline, unfinished = min(deadline, time.monotonic() + _GRACE_SECONDS), "stopped"
        ready = dict(poll.poll(0 if None not in statuses else max(0, deadline - time.monotonic()) * 1000))
        if channel.incoming in ready or channel.has_line:
            unfinished = "stopped"
            break
        if not ready:
            break
        for descriptor in ready:
            if not owners[descriptor].read(descriptor):
                poll.unregister(descriptor)
    return [child.summary(unfinished) for child in children]


def _reap(children: list[_Child]) -> None:
    """Give the children a moment to free their GPUs. One that is stuck in the driver is left behind."""
    deadline = time.monotonic() + 5
    for child in children:
        while not os.waitpid(child.pid, os.WNOHANG)[0] and time.monotonic() < deadline:
            time.sleep(0.005)


def _load(channel: Channel, libnccl: str) -> Any:
    """Load this libnccl, or else torch. A child describes it: even a question here could bar CUDA in later forks."""
    global _worker
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # as torchrun does; a thread pool would not survive the fork
    gc.disable()  # the import makes no garbage to speak of, and the collector would walk its objects again and again
    try:
        _worker = importlib.import_module(".direct" if libnccl else ".worker", __package__)
        if libnccl:
            _worker.load(libnccl)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"[:1000]}
    gc.freeze()  # or each fork would copy the pages that its collector touches
    gc.enable()
    child = _Child({"describe": True}, [channel.incoming, channel.outgoing])
    (result,) = _watch([child], channel, _DAY_SECONDS, related=False)  # the agent keeps the import's deadline
    child.end()
    _reap([child])
    return result.get("runtime") or {"error": result.get("error", "the library did not describe itself")}


def main() -> None:
    channel = Channel.from_standard_streams()
    children: list[_Child] = []
    with suppress(EOFError, BrokenPipeError):
        request = channel.receive(None)
        resource.setrlimit(resource.RLIMIT_NOFILE, request["file_limit"])
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        channel.send(_load(channel, request.get("libnccl", "")))
        while True:
            request = channel.receive(None)
            for child in children:
                child.end()
            _reap(children)
            children = [_Child(task, [channel.incoming, channel.outgoing]) for task in request.get("tasks", [])]
            if request:
                channel.send(_watch(children, channel, request["timeout"], request["related"]))
    os.killpg(0, signal.SIGKILL)
