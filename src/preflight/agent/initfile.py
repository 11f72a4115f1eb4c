"""Test a file:// rendezvous path with a scratch file beside it."""

from __future__ import annotations

import errno
import fcntl
import os
import time
from contextlib import suppress
from functools import partial

from . import deadline, storage


def _inspect(path: str) -> dict[str, object]:
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        return {"unwritable": f"{folder} does not exist"}
    if os.path.isdir(path):
        return {"unwritable": f"{path} is a folder"}
    target = path if os.path.exists(path) else folder
    if not os.access(target, os.W_OK):
        return {"unwritable": f"{target} is not writable"}
    return {"size": os.path.getsize(path) if target == path else 0}


def inspect(path: str, timeout: float) -> object:
    return deadline.run_each({path: partial(_inspect, path)}, timeout).get(path, {"stalled": True})


def _plant(path: str) -> str:
    try:
        descriptor = storage.create(path)
    except OSError as error:
        return str(error)
    deadline.undo.callback(os.close, descriptor)  # NFS would keep an open file under another name
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return "unlockable"
    return "ok"


def plant(path: str, timeout: float) -> object:
    """Create the scratch file and lock it as FileStore does. Return "ok", "unlockable", or a write error."""
    return storage.keep({path: partial(_plant, path)}, timeout).get(path, storage.NO_ANSWER)


def _look(path: str, patience: float) -> str:
    end = time.monotonic() + patience
    while not os.path.exists(path):
        if time.monotonic() > end:
            return "unshared"
        time.sleep(0.1)
        with suppress(OSError):
            storage.refresh(os.path.dirname(path))
    try:
        with open(path, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno == errno.EWOULDBLOCK:
            return "ok"
        if error.errno == errno.EACCES:
            return str(error)
    return "unlockable"


def look(path: str, patience: float, timeout: float) -> object:
    """Look for another node's scratch file and test its lock. Return "ok", "unshared" or "unlockable"."""
    return deadline.run_each({path: partial(_look, path, patience)}, patience + timeout).get(path, storage.NO_ANSWER)
