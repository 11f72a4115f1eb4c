"""Ask NCCL's RAS service for the state of a running job's communicators."""

from __future__ import annotations

import mmap
import re
import socket

_VERSION = re.compile(rb"NCCL version (\d+)\.(\d+)\.(\d+)")
_MOST_BYTES = 8 << 20


def release(pid: int, library: str) -> list[int]:
    """Return the release that a process's libnccl names in its file, without loading it."""
    try:
        with open(f"/proc/{pid}/root{library}", "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            found = _VERSION.search(data)
            return [int(part) for part in found.groups()] if found else []
    except (OSError, ValueError):
        return []


def query(port: int, timeout: int) -> str:
    """Return the report, or why there is none. The service of a job listens on this node's loopback."""
    try:
        with socket.create_connection(("localhost", port), 2 * timeout) as connection:
            connection.sendall(f"TIMEOUT {timeout}\nSET FORMAT json\nVERBOSE STATUS\n".encode())
            with connection.makefile("rb") as reply:
                return reply.read(_MOST_BYTES).decode(errors="replace")
    except OSError as error:
        return str(error)
