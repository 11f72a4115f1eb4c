"""Python stacks from py-spy, which runs from memory. It only copies from the process, and never pauses it."""

from __future__ import annotations

import base64
import json
import os
import time
import zlib
from contextlib import suppress

from . import children

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TRIES = 3  # a stack can change while it is copied
_DUMP_SECONDS = 3.0
_MOST_FRAMES = 100

_program = ""


def install(packed: str) -> None:
    """Keep py-spy in a file that has no name, and that ends with this process."""
    global _program
    descriptor = os.memfd_create("py-spy")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(zlib.decompress(base64.b64decode(packed)))
    _program = f"/proc/{os.getpid()}/fd/{descriptor}"


def _main_thread(pid: int) -> list[dict[str, Any]]:
    status, output = children.run([_program, "dump", "--json", "--nonblocking", "--pid", str(pid)], _DUMP_SECONDS)
    threads = [] if status else json.loads(output)
    named = [thread for thread in threads if thread["os_thread_id"] == pid or thread["thread_name"] == "MainThread"]
    frames: list[dict[str, Any]] = next((thread["frames"] for thread in named or threads[-1:]), [])
    return [{key: frame[key] for key in ("name", "filename", "line")} for frame in frames[:_MOST_FRAMES]]


def read(pids: list[int], seconds: float) -> list[list[dict[str, Any]]]:
    """Return the frames of each process's main thread, innermost first. They are empty where that failed."""
    deadline = time.monotonic() + seconds
    stacks: dict[int, list[dict[str, Any]]] = {pid: [] for pid in pids}
    for pid in pids * _TRIES:
        if not stacks[pid] and time.monotonic() < deadline:
            with suppress(OSError, ValueError):
                stacks[pid] = _main_thread(pid)
    return [stacks[pid] for pid in pids]
