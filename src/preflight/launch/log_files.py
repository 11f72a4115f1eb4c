"""`--log-dir`: a file for each node's output."""

from __future__ import annotations

import itertools
import os
from contextlib import suppress

from preflight.errors import InputError


class LogFiles:
    def __init__(self, folder: str) -> None:
        """Make the folder, so that a mistake shows before the checks. Raises InputError."""
        self._folder = folder
        self._started: set[str] = set()
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"--log-dir: cannot make the folder {folder}: {reason}") from None
        if not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"--log-dir: cannot write in {folder}")

    def open(self, node: str) -> int:
        """Return a descriptor. A restart appends, and the log of an earlier job is renamed. Raises OSError."""
        path = os.path.join(self._folder, f"{node.replace(os.sep, '_')}.log")
        if node not in self._started and os.path.isfile(path) and os.path.getsize(path):
            names = (f"{path}.{number}" for number in itertools.count(1))
            with suppress(OSError):  # then it is appended to
                os.rename(path, next(name for name in names if not os.path.lexists(name)))
        self._started.add(node)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
