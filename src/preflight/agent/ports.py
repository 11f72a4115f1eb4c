"""Test many ports of a peer, and many connections at once.

The kernel completes each handshake by itself, so nothing is accepted and no byte is sent.
"""

from __future__ import annotations

import errno
import resource
import select
import socket
import time

from . import sockets
from .files import read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_BACKLOG = 512
_BATCH = 16
_BATCH_SECONDS = 0.02  # a port that is silent for longer does not hold up the next batch
_RECOUNT_SECONDS = 0.05  # a firewall goes on counting a closed connection for a few clock ticks
_RETRIES = 4  # plan/ports.py counts these too
_SHIFTS = (0, 1, -1, 2, -2, 3, -3, 4, -4)  # to a neighbour, where a port is in use

_open: list[socket.socket] = []


def release() -> None:
    """Close the listeners and the connections that earlier calls left open."""
    while _open:
        sockets.reset(_open.pop())


def _reserved() -> list[range]:
    """Return the ports that the kernel never picks, even inside its range."""
    parts = [part.split("-") for part in read("/proc/sys/net/ipv4/ip_local_reserved_ports").split(",") if part]
    return [range(int(ends[0]), int(ends[-1]) + 1) for ends in parts]


def _listen(ip: str, scope: int, port: int) -> bool:
    server = socket.socket(sockets.family_of(ip))
    try:
        server.bind(sockets.socket_address(ip, port, scope))
        server.listen(_BACKLOG)
    except OSError:
        server.close()
        return False
    _open.append(server)
    return True


def hold(requests: list[list[Any]]) -> list[list[int]]:
    """Listen on the wanted ports of each address in place of any earlier ones, and return those that were free."""
    release()
    spare_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4
    stride = 1 + sum(len(ports) for _, _, ports, _ in requests) // spare_files
    answers = []
    for ip, scope, ports, (low, high, ephemeral) in requests:
        reserved = _reserved() if ephemeral else []
        held = []
        for wanted in ports[::stride]:
            for shift in _SHIFTS:
                port = wanted + shift
                if low <= port <= high and not any(port in part for part in reserved) and _listen(ip, scope, port):
                    held.append(port)
                    break
        answers.append(held)
    return answers


class _Attempts:
    """Connections that are made at the same time. One that opens is closed at once, unless it is to be kept."""

    def __init__(self, keep: bool) -> None:
        self.errors: list[int] = []  # an errno for each attempt, or 0
        self.source_ports: list[int] = []
        self.kept: list[socket.socket] = []
        self._keep = keep
        self._poll = select.poll()
        self._pending: dict[int, tuple[int, socket.socket]] = {}

    def start(self, ip: str, scope: int, port: int) -> None:
        try:
            connection = socket.socket(sockets.family_of(ip), socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        except OSError as error:
            self.errors.append(error.errno or errno.EMFILE)
            self.source_ports.append(0)
            return
        status = connection.connect_ex(sockets.socket_address(ip, port, scope))
        self.source_ports.append(connection.getsockname()[1])
        if status in (0, errno.EINPROGRESS):
            self._pending[connection.fileno()] = (len(self.errors), connection)
            self._poll.register(connection, select.POLLOUT)
            self.errors.append(errno.ETIMEDOUT)
        else:
            connection.close()
            self.errors.append(status)
        if len(self.errors) % _BATCH == 0:
            self._wait(_BATCH_SECONDS, first=len(self.errors) - _BATCH)

    def _wait(self, seconds: float, first: int = 0) -> None:
        """Wait for the attempts from the one numbered `first` on."""
        deadline = time.monotonic() + seconds
        while any(at >= first for at, _ in self._pending.values()) and (
            ready := self._poll.poll(max(0, deadline - time.monotonic()) * 1000)
        ):
            for descriptor, _ in ready:
                self._poll.unregister(descriptor)
                index, connection = self._pending.pop(descriptor)
                self.errors[index] = connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                if self._keep and not self.errors[index]:
                    self.kept.append(connection)
                else:
                    sockets.reset(connection)

    def finish(self, timeout: float) -> None:
        self._wait(timeout)
        for _, connection in self._pending.values():
            connection.close()


def _open_many(ip: str, scope: int, port: int, count: int, timeout: float) -> tuple[list[socket.socket], int]:
    """Open `count` connections, and try a few more if some fail. Return them, and an errno if those fail too."""
    kept: list[socket.socket] = []
    for wanted, pause in ((count, 0.0), (_RETRIES, _RECOUNT_SECONDS)):
        time.sleep(pause)
        attempts = _Attempts(keep=True)
        for _ in range(wanted):
            attempts.start(ip, scope, port)
        attempts.finish(timeout)
        kept += attempts.kept
        if len(kept) >= count:
            return kept, 0
    return kept, max(attempts.errors)


def keep_connections(ip: str, scope: int, port: int, count: int, timeout: float) -> dict[str, int]:
    """Open `count` connections to one port, and keep them until `release`."""
    kept, error = _open_many(ip, scope, port, count, timeout)
    _open.extend(kept)
    return {"wanted": count, "opened": len(kept), "errno": error}


def scan(requests: list[list[Any]], timeout: float, capacity_timeout: float) -> list[dict[str, object]]:
    """Connect once to each port of each address. Then open the wanted number of connections to one open port."""
    attempts = _Attempts(keep=False)
    for ip, scope, ports, _ in requests:
        for port in ports:
            attempts.start(ip, scope, port)
    attempts.finish(timeout)
    answers: list[dict[str, object]] = []
    end = 0
    for ip, scope, ports, count in requests:
        start, end = end, end + len(ports)
        errors = attempts.errors[start:end]
        answers.append({"errors": errors, "source_ports": attempts.source_ports[start:end]})
        if count and 0 in errors:
            kept, error = _open_many(ip, scope, ports[errors.index(0)], count, capacity_timeout)
            answers[-1]["capacity"] = {"wanted": count, "opened": len(kept), "errno": error}
            for connection in kept:
                sockets.reset(connection)
    return answers
