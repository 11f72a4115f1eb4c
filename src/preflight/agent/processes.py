"""The processes of a job: all that are below this one. torchrun's workers have sessions of their own."""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import struct
import time
from contextlib import suppress

from .files import entries, link_target, read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# Slurm sends these to every process of a step, and so to preflight's too.
SCHEDULER_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)
_SET_CHILD_SUBREAPER = 36
_CREDENTIALS = struct.Struct("iII")
_TICK_SECONDS = 0.1
_FLUSH_SECONDS = 1.0
_KILL_SECONDS = 2.0  # a process that is stuck in a driver outlives SIGKILL, and is left behind


def adopt_orphans() -> None:
    """Keep a process that detaches itself below this one."""
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def user_of_peer(connection: socket.socket) -> int:
    return int(_CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[1])


def families(roots: list[int]) -> list[int]:
    """Return the living among these processes and all below them, parents first."""
    children: dict[int, list[int]] = {}
    alive = set()
    for pid in map(int, filter(str.isdigit, entries("/proc"))):
        fields = read(f"/proc/{pid}/stat").rpartition(")")[2].split()
        if fields:
            children.setdefault(int(fields[1]), []).append(pid)
            if fields[0] != "Z" or fields[17] != "1":  # with more threads, only the first has exited
                alive.add(pid)
    found = list(roots)
    for parent in found:
        found.extend(children.pop(parent, []))
    return [pid for pid in dict.fromkeys(found) if pid in alive]


def descendants() -> list[int]:
    return [pid for pid in families([os.getpid()]) if pid != os.getpid()]


def handles(pid: int, number: int) -> bool:
    """Tell whether a process has a handler for a signal, or waits for it."""
    lines = read(f"/proc/{pid}/status").splitlines()
    return any(int(line[7:], 16) >> (number - 1) & 1 for line in lines if line.startswith(("SigCgt:", "SigBlk:")))


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def _filters(pids: list[int]) -> set[int]:
    """Return those that pass on the output of another, as `tee` does, and would die of SIGTERM."""
    written = {link_target(f"/proc/{pid}/fd/{descriptor}") for pid in pids for descriptor in (1, 2)}
    pipes = {target for target in written if target.startswith("pipe:")}
    return {pid for pid in pids if link_target(f"/proc/{pid}/fd/0") in pipes and not handles(pid, signal.SIGTERM)}


def end_descendants(seconds: float) -> None:
    end_all(descendants, seconds)


def end_all(find: Callable[[], list[int]], seconds: float) -> None:
    """Send SIGTERM to all, and SIGKILL after `seconds`. What a handler starts meanwhile gets only the latter.

    A filter gets its SIGTERM after the process that writes to it has gone, so that a handler can still print.
    """
    deadline = time.monotonic() + seconds
    due = dict.fromkeys(find(), 0.0)
    while True:
        alive, now = find(), time.monotonic()
        if not alive or now > deadline + _KILL_SECONDS:
            return
        if due:
            filters = _filters(alive)
            due = {pid: now + _FLUSH_SECONDS if pid in filters else due[pid] for pid in alive if pid in due}
            send([pid for pid, when in due.items() if when <= now], signal.SIGTERM)
            due = {pid: when for pid, when in due.items() if when > now}
        if now > deadline:
            send(alive, signal.SIGKILL)
        time.sleep(_TICK_SECONDS)
