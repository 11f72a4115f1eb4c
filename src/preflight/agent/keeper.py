"""The parent of a job on its node. It outlives any one connection to the login node, whose requests it answers."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import threading
import time
from contextlib import suppress

from . import peers, processes
from .attendance import Attendance
from .boot import ABANDONED_SECONDS
from .channel import Channel
from .spool import RESERVE_BYTES, USUAL_BYTES, Spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_REQUESTS = ("start", "read", "wait", "signal", "end", "ask_peers", "release")
_CANNOT_RUN = 126
_TICK_SECONDS, _ASKING_SECONDS = 0.1, 1.0
_FLUSH_SECONDS = 1.0  # for a log writer to pass on the error of a COMMAND that has failed


class Keeper:
    def __init__(self, name: str, token: str, node: int, env: dict[str, str], file_limit: tuple[int, int]) -> None:
        self._token, self._env, self._file_limit = token, env, file_limit
        self._peers: list[dict[str, Any]] = []
        self._needs_every_peer = False
        self._last_asked = time.monotonic()
        self._timeouts: dict[str, float] = {"disconnect": ABANDONED_SECONDS, "node": ABANDONED_SECONDS, "stop": 0}
        self._spool = Spool()
        self._job: subprocess.Popen[bytes] | None = None
        self._status: int | None = None  # as a shell would give it
        self._starting = threading.Lock()
        self._exited, self._over, self._ending = threading.Event(), threading.Event(), threading.Event()
        self._signals_sent = 0
        self._is_ordered_to_end = self._is_released = False
        self._login = Attendance(name, self._find)
        self.port = peers.serve(token, node, self._standing)

    def _find(self, call: str) -> Any:
        name = call.partition(".")[2]
        if name not in _REQUESTS:
            raise LookupError(f"unknown request {call}")
        return getattr(self, name)

    def _standing(self) -> str:
        self._last_asked = time.monotonic()
        if self._is_ordered_to_end:
            return peers.ENDING
        return peers.ATTENDED if self._login.is_present else peers.UNATTENDED

    # The login node repeats a request whose answer it did not get, so none of these may act twice.

    def start(
        self,
        command: list[str],
        env: dict[str, str],
        unset: list[str],
        peers: list[dict[str, Any]],
        timeouts: dict[str, float],
        needs_every_peer: bool,
    ) -> None:
        with self._starting:
            if self._job or self._over.is_set():
                return
            self._peers, self._timeouts, self._needs_every_peer = peers, timeouts, needs_every_peer
            inherited = {name: value for name, value in self._env.items() if name not in unset}
            resource.setrlimit(resource.RLIMIT_NOFILE, self._file_limit)
            readers, writers = zip(os.pipe(), os.pipe())
            for stream, descriptor in enumerate(readers):
                self._spool.collect(stream, descriptor)
            try:
                self._job = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=writers[0],
                    stderr=writers[1],
                    env={**inherited, **env},
                    start_new_session=True,
                )
            except OSError as error:
                os.write(writers[1], os.fsencode(f"cannot run {command[0]}: {error.strerror}\n"))
                self._status = _CANNOT_RUN
                self._exited.set()
                self._over.set()
            else:
                threading.Thread(target=self._reap, args=(self._job.pid,), daemon=True).start()
                threading.Thread(target=self._end_when_due, daemon=True).start()
            for descriptor in writers:
                os.close(descriptor)

    def read(self, received: list[int], most: int, timeout: float) -> dict[str, object]:
        output = self._spool.read(received, most, timeout)
        # A process that was left running, or cannot be killed, may hold the streams open for ever.
        patience = 0 if self._status else self._timeouts["stop"]
        is_idle = self._spool.is_empty and time.monotonic() - self._spool.last_output > patience
        return {**output, "is_held_open": self._over.is_set() and is_idle and not output["is_last"]}

    def wait(self, for_all: bool, timeout: float) -> list[int | None]:
        """Return COMMAND's status once it has exited or, with `for_all`, once nothing is left to end."""
        return [self._status] if (self._over if for_all else self._exited).wait(timeout) else []

    def signal(self, name: str, serial: int) -> None:
        """Signal the processes that handle the signal. It would kill a shell or a torchrun that stands above them."""
        if self._job and self._status is None and serial > self._signals_sent:
            self._signals_sent, number = serial, getattr(signal, name)
            handling = [pid for pid in processes.descendants() if processes.handles(pid, number)]
            processes.send(handling or [self._job.pid], number)

    def end(self) -> float:
        """Return how long ago another node last heard from this one that the job goes on."""
        self._is_ordered_to_end = True
        self._ending.set()
        return time.monotonic() - self._last_asked

    def ask_peers(self, asked: list[dict[str, Any]]) -> list[str]:
        return peers.ask(asked, self._token)

    def release(self) -> None:
        """Note that the login node is about to hang up for good."""
        self._is_released = True

    def _reap(self, job: int) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == job and self._status is None:
                    self._status = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                    self._spool.last_output = time.monotonic()
                    self._exited.set()

    def _end_when_due(self) -> None:
        """End all processes when told to, or when COMMAND fails. What a successful COMMAND leaves is left alone."""
        while not (self._exited.wait(_TICK_SECONDS) or self._ending.is_set()):
            pass
        if self._status and processes.descendants():
            time.sleep(_FLUSH_SECONDS)
        if self._status != 0:
            self._ending.set()
            processes.end_descendants(self._timeouts["stop"])
        if not self._exited.wait(1):
            self._status = 128 + signal.SIGKILL
            self._exited.set()
        self._over.set()

    def _await_abandonment(self) -> None:
        """Return when preflight has exited or has long been silent, or when this node is cut off from the others."""
        login, last_present, next_asking = self._login, time.monotonic(), 0.0
        last_answers: dict[int, float] = {}
        while not (login.is_dismissed or (login.hung_up and (self._is_released or not self._job))):
            time.sleep(_TICK_SECONDS)
            now = time.monotonic()
            self._spool.set_room(USUAL_BYTES if login.is_present and not self._ending.is_set() else RESERVE_BYTES)
            if login.is_present:
                last_present = now
                continue
            if now >= next_asking and not self._is_released:
                answers = peers.ask(self._peers, self._token)
                next_asking = time.monotonic() + _ASKING_SECONDS
                if peers.ENDING in answers:
                    self.end()
                for at, answer in enumerate(answers):
                    if answer not in (peers.SILENT, peers.REFUSED):
                        last_answers[at] = time.monotonic()
            # A job that will be restarted must not live on in a rack that is cut off as a whole.
            contacts = [max(last_present, last_answers.get(at, 0)) for at in range(len(self._peers))] or [now]
            is_cut_off = now - (min if self._needs_every_peer else max)(contacts) > self._timeouts["node"]
            if not login.is_present and (is_cut_off or login.silence > self._timeouts["disconnect"]):
                return

    def run(self) -> None:
        for number in processes.SCHEDULER_SIGNALS:
            signal.signal(number, lambda *_: None)  # the job would inherit SIG_IGN
        signal.signal(signal.SIGTERM, lambda *_: self._ending.set())
        self._await_abandonment()
        self._spool.set_room(None)
        self._is_ordered_to_end |= self._login.is_dismissed
        self._ending.set()
        if self._job:
            self._over.wait()
        self._login.dismiss_agents()
        # What was left running would die of SIGPIPE at its next line of output.
        while self._status == 0 and self._spool.open_streams:
            time.sleep(_TICK_SECONDS)


def main() -> None:
    channel = Channel.from_standard_streams()
    processes.adopt_orphans()
    keeper = Keeper(**channel.receive(None))
    channel.send(keeper.port)
    keeper.run()
    os._exit(0)  # a thread may be stuck in a write to a dead connection
