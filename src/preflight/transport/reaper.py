"""End the ssh and launcher processes of a run if preflight is killed.

An ssh that is still logging in does not read its input, so it would not notice that preflight has gone.
"""

from __future__ import annotations

import subprocess
import sys
from contextlib import suppress

# Its input ends when preflight does, however that happens. The first pause lets agents leave by themselves.
_PROGRAM = """\
import os, signal, sys, time
patience = {}
for line in sys.stdin:
    group, seconds = line.split()
    patience[int(group)] = float(seconds)
groups, start = {group: signal.SIGTERM for group in patience if patience[group] >= 0}, time.monotonic()
while groups:
    time.sleep(0.7)
    for group, ending in list(groups.items()):
        is_due = time.monotonic() - start > patience[group]
        try:
            os.killpg(group, ending if is_due else 0)
        except OSError:
            del groups[group]
        else:
            if is_due and groups.pop(group) == signal.SIGTERM:
                groups[group] = signal.SIGKILL
"""


class Reaper:
    """One small process that knows the run's process groups. It starts with the first of them."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def watch(self, group: int, patience: float = 0) -> None:
        """End this group if it is still there `patience` seconds after preflight."""
        with suppress(OSError):  # the run can do without it
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _PROGRAM],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._send(group, patience)

    def forget(self, group: int) -> None:
        """Stop watching a group that has ended, since its number may be given to another."""
        self._send(group, -1)

    def _send(self, group: int, patience: float) -> None:
        if self._process and self._process.stdin and not self._process.stdin.closed:
            with suppress(OSError):
                self._process.stdin.write(b"%d %f\n" % (group, patience))

    def close(self) -> None:
        if self._process:
            self._process.communicate()
