"""Listeners that answer this run's probes and nothing else."""

from __future__ import annotations

import errno
import os
import resource
import select
import socket
import threading
import time
from contextlib import suppress

from . import sockets
from .files import entries, link_target, read
from .sockets import HELLO, WELCOME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .sockets import Task

_PATIENCE_SECONDS = 15.0  # the client's deadline decides; this only frees what a stranger holds open
_BACKLOG = 4096
_MAX_UNVERIFIED = 2048

_held: list[socket.socket] = []
_servers: list[socket.socket] = []
_master: list[socket.socket] = []


def _make_room(unverified: dict[socket.socket, None]) -> None:
    """Drop the oldest connection without a token, so that strangers cannot use up the file descriptors."""
    if len(unverified) >= min(_MAX_UNVERIFIED, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4):
        oldest = next(iter(unverified))
        del unverified[oldest]
        with suppress(OSError):
            oldest.shutdown(socket.SHUT_RDWR)  # its task then wakes and closes it


def _serve(
    connection: socket.socket, peer: str, token: bytes, node: int, unverified: dict[socket.socket, None]
) -> Task[None]:
    _make_room(unverified)
    unverified[connection] = None
    try:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        offered, mode, size = HELLO.unpack((yield from sockets.receive(connection, HELLO.size, _PATIENCE_SECONDS)))
        if offered != token or size > sockets.MAX_ECHO_BYTES:
            return
        unverified.pop(connection, None)
        connection.send(WELCOME.pack(token[::-1], node, sockets.plain(peer).encode()))
        if mode == sockets.SINK:
            from .transfer import discard

            threading.Thread(target=discard, args=(socket.socket(fileno=connection.detach()),), daemon=True).start()
            return
        payload = yield from sockets.receive(connection, size, _PATIENCE_SECONDS)
        yield from sockets.send(connection, payload, _PATIENCE_SECONDS)
        yield connection, select.POLLIN, _PATIENCE_SECONDS, 0  # the client closes first
    except (OSError, EOFError):
        pass
    finally:
        unverified.pop(connection, None)
        sockets.reset(connection)


def _accept(
    loop: sockets.Loop, server: socket.socket, token: bytes, node: int, unverified: dict[socket.socket, None]
) -> Task[None]:
    while server.fileno() >= 0:
        yield server, select.POLLIN, float("inf"), 0
        try:
            connection, peer = server.accept()
        except OSError as error:
            if error.errno == errno.EINVAL:  # shut down by _close
                return
            time.sleep(0.01)  # out of descriptors, or the peer has gone already
        else:
            loop.advance(_serve(connection, peer[0], token, node, unverified))


def _start_serving(servers: list[socket.socket], token: str, node: int) -> None:
    def serve() -> None:
        loop = sockets.Loop()
        unverified: dict[socket.socket, None] = {}  # connections that have shown no token yet, oldest first
        for server in servers:
            server.setblocking(False)
            loop.advance(_accept(loop, server, bytes.fromhex(token), node, unverified))
        while loop.waiting:
            loop.turn(1)

    threading.Thread(target=serve, daemon=True).start()


def listen(addresses: list[tuple[str, int]], token: str, node: int) -> list[int]:
    """Listen as NCCL does, on a kernel-chosen port of each address. Return each port, or the negated errno."""
    servers, ports = [], []
    for address, scope in addresses:
        try:
            server = socket.socket(sockets.family_of(address))
            server.bind(sockets.socket_address(address, 0, scope))
            server.listen(_BACKLOG)
        except OSError as error:
            ports.append(-(error.errno or errno.EINVAL))
        else:
            servers.append(server)
            ports.append(server.getsockname()[1])
    _servers.extend(servers)
    _start_serving(servers, token, node)
    return ports


def bind_like_tcpstore(port: int) -> socket.socket:
    try:
        server = socket.socket(socket.AF_INET6)
        server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    except OSError:
        server = socket.socket(socket.AF_INET)
    try:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind(("", port))
    except OSError:
        server.close()
        raise
    return server


def _port_owner(port: int) -> str:
    """Find the process that holds a port without connecting to it, since it may be a live job's."""
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/net/{table}") as lines:
            rows = [row for row in map(str.split, lines) if row[1].endswith(f":{port:04X}")]
            for row in sorted(rows, key=lambda row: row[3] != "0A"):  # listeners first
                for pid in filter(str.isdigit, entries("/proc")):
                    if any(
                        link_target(f"/proc/{pid}/fd/{fd}") == f"socket:[{row[9]}]" for fd in entries(f"/proc/{pid}/fd")
                    ):
                        return f"{read(f'/proc/{pid}/comm')} (pid {pid}, uid {row[7]})"
                return f"a process of uid {row[7]}"
    return ""


def _take_turn(port: int, timeout: float) -> None:
    """Wait for other runs to let the port go. An abstract socket is a lock that needs no file and dies with us."""
    lock, deadline = socket.socket(socket.AF_UNIX), time.monotonic() + timeout
    _master.append(lock)
    while time.monotonic() < deadline:
        try:
            return lock.bind(f"\0preflight-master-{port}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                break
            time.sleep(0.05)
    return None


def hold_master(port: int, token: str, node: int, timeout: float) -> dict[str, object]:
    """Listen on the master port as TCPStore would. Return the port, or the error and who holds the port."""
    if port:
        _take_turn(port, timeout)
    try:
        server = bind_like_tcpstore(port)
        _master.append(server)
        server.listen(_BACKLOG)
    except OSError as error:
        return {"error": os.strerror(error.errno or errno.EINVAL), "owner": _port_owner(port)}
    _start_serving([server], token, node)
    return {"port": server.getsockname()[1]}


def _close(open_sockets: list[socket.socket]) -> None:
    while open_sockets:
        held = open_sockets.pop()
        with suppress(OSError):
            held.shutdown(socket.SHUT_RDWR)  # close alone leaves it listening while another thread polls it
        held.close()


def release_master() -> None:
    _close(_master)


def close_all() -> None:
    """Close every listener and reserved port, so that a job can have them."""
    for open_sockets in (_master, _servers, _held):
        _close(open_sockets)


def reserve_port() -> int:
    """Return a port for a collective's store. While it is bound and not listening, only TCPStore will take it."""
    _held.append(bind_like_tcpstore(0))
    return int(_held[-1].getsockname()[1])
