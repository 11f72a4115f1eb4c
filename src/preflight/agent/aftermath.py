"""End a job through a new login: when preflight has been killed, and before the job is started again."""

from __future__ import annotations

import os
import socket
from contextlib import suppress

from . import processes
from .attendance import DISMISSAL
from .files import entries

_MARGIN_SECONDS = 5.0


def dismiss_keeper(name: str, stop_timeout: float) -> None:
    """Tell the keeper, if there is one, that preflight will not come back. Return once it has ended the job."""
    with socket.socket(socket.AF_UNIX) as keeper, suppress(OSError):
        keeper.settimeout(stop_timeout + _MARGIN_SECONDS)
        keeper.connect(f"\0{name}")
        keeper.sendall(DISMISSAL)
        keeper.recv(1)


def _has_variable(pid: str, assignment: bytes) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        return assignment in file.read().split(b"\0")
    return False


def end_attempt(name: str, mark: str, stop_timeout: float) -> None:
    """Also end what no keeper ends: what COMMAND left running, and the job of a keeper that was killed.

    `mark` is a variable, with its value, that only this attempt's processes have inherited.
    """
    dismiss_keeper(name, stop_timeout)
    known: list[int] = []

    def remaining() -> list[int]:
        marked = [int(pid) for pid in entries("/proc") if pid.isdigit() and _has_variable(pid, os.fsencode(mark))]
        known[:] = processes.families([*known, *marked])  # a child may have dropped its variables, and then its parent
        return list(known)

    processes.end_all(remaining, stop_timeout)
