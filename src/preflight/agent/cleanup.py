"""What must be undone before the agent leaves."""

from __future__ import annotations

import os
import signal
import threading
from contextlib import suppress

from .files import entries, read

process_groups: set[int] = set()
starting_child = threading.Lock()  # held from the start of a child until it is in process_groups


def kill_group(leader: int) -> None:
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    process_groups.discard(leader)


def remove_nccl_files(rank: int | str) -> None:
    """Remove the files that a rank has open in /dev/shm. When it is killed NCCL leaves them, and they hold memory."""
    for descriptor in entries(f"/proc/{rank}/fd"):
        with suppress(OSError):
            if (path := os.readlink(f"/proc/{rank}/fd/{descriptor}")).startswith("/dev/shm/nccl-"):
                os.unlink(path)


def run() -> None:
    """End the children of the checks."""
    for leader in list(process_groups):
        for child in read(f"/proc/{leader}/task/{leader}/children").split():
            remove_nccl_files(child)
        kill_group(leader)
