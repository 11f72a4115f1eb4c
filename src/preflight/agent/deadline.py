"""Work on paths under a deadline.

A call on a dead mount can outlast even SIGKILL, and a process with such a thread never closes its sockets and pipes.
So the work runs in a fork that holds none of the agent's. The fork also undoes what it made, however the agent ends.
"""

from __future__ import annotations

import gc
import os
import signal
import threading
import time
from contextlib import ExitStack, suppress

from .channel import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, NoReturn

    Tasks = Mapping[str, Callable[[], object]]

_UNDO_SECONDS = 20
# A task puts here what must be undone when its fork ends. It is never used in the agent itself.
undo = ExitStack()
_is_writing = False


def about_to_write() -> None:
    """Have the fork wait for this task before it ends, so that a write which is only slow is undone too."""
    global _is_writing
    _is_writing = True


def _serve(tasks: Tasks, ending: int, answers: int) -> NoReturn:
    def run(name: str) -> None:
        try:
            reply = {"name": name, "result": tasks[name]()}
        except Exception as error:
            reply = {"name": name, "error": f"{type(error).__name__}: {error}"}
        with suppress(OSError):
            channel.send(reply)

    try:
        gc.disable()  # it would close descriptors by numbers that are used again
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {ending, answers}:
            with suppress(OSError):
                os.close(descriptor)
        channel = Channel(ending, answers)
        threads = [threading.Thread(target=run, args=(name,), daemon=True) for name in tasks]
        for thread in threads:
            thread.start()
        os.read(ending, 1)
        signal.alarm(_UNDO_SECONDS)
        for thread in threads if _is_writing else ():
            thread.join(2)
        undo.close()
    finally:
        os._exit(0)


class Fork:
    """Runs tasks at the same time. `results` lacks those that did not finish. What they made stays until `end`."""

    def __init__(self, tasks: Tasks, timeout: float) -> None:
        (ending, self._ending), (self._answers, answers) = os.pipe(), os.pipe()
        self._pid = os.fork()
        if not self._pid:
            _serve(tasks, ending, answers)
        os.close(ending)
        os.close(answers)
        channel = Channel(self._answers, self._ending)
        self.results: dict[str, Any] = {}
        deadline = time.monotonic() + timeout
        try:
            while len(self.results) < len(tasks):
                reply = channel.receive(deadline - time.monotonic())
                if "error" in reply:
                    raise RuntimeError(reply["error"])
                self.results[reply["name"]] = reply["result"]
        except TimeoutError:
            pass
        except BaseException:
            self.end()
            raise

    def end(self, timeout: float = 0) -> None:
        """Let the fork undo its work and exit, and wait up to `timeout` for that."""
        os.close(self._ending)
        reaper = threading.Thread(target=self._reap, daemon=True)
        reaper.start()
        reaper.join(timeout)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)
        os.close(self._answers)


def run_each(tasks: Tasks, timeout: float) -> dict[str, Any]:
    """Return the result of each task that finishes in time."""
    fork = Fork(tasks, timeout)
    fork.end()
    return fork.results
