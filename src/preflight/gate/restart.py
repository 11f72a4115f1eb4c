"""Let a container that restarts in a pod which has passed go on as before. Node 0 no longer listens by then.

The outcome is kept in /dev/shm. That belongs to the pod and not to the container, and can be written even where the
root file system cannot and no volume is mounted.
"""

from __future__ import annotations

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from preflight.gate.member import Outcome, Setup
from preflight.model.report import Report

_FOLDER = Path("/dev/shm")


class _Record(msgspec.Struct):
    instance: str
    outcome: Outcome
    report: Report | None


def _path(setup: Setup) -> Path:
    """Another command line, or a pod whose network has been set up again, is checked anew."""
    assert setup.pod
    key = repr((setup.pod.container, setup.process.machine, setup.process.rank, sys.argv[1:]))
    return _FOLDER / f".preflight-passed-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def remember(setup: Setup, outcome: Outcome, report: Report | None) -> None:
    """Keep an outcome that lets the job start. Raises OSError."""
    if setup.pod:
        with open(_path(setup), "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(msgspec.json.encode(_Record(setup.pod.instance, outcome, report)))


def earlier_outcome(setup: Setup) -> tuple[Outcome, Report | None] | None:
    """Return the outcome that this container got before it restarted."""
    if not setup.pod:
        return None
    path = _path(setup)
    with suppress(OSError, msgspec.DecodeError):
        if path.lstat().st_uid == os.getuid():  # under hostIPC, the folder is the whole machine's
            record = msgspec.json.decode(path.read_bytes(), type=_Record)
            if record.instance != setup.pod.instance:
                return record.outcome, record.report
    with suppress(OSError):  # a script runs gate once more, and so wants new checks
        path.unlink()
    return None
