"""What must be undone before the agent leaves."""

from __future__ import annotations

import os
import signal
import threading
from contextlib import suppress

process_groups: set[int] = set()
starting_child = threading.Lock()  # held from the start of a child until it is in process_groups


def kill_group(leader: int) -> None:
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    process_groups.discard(leader)


def run() -> None:
    """End the children of the checks."""
    for leader in list(process_groups):
        kill_group(leader)
