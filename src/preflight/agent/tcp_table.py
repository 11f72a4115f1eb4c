"""The kernel's table of TCP sockets, as `ss` reads it. Reading it sends no packet."""

from __future__ import annotations

import os
import socket
import struct
from contextlib import suppress
from typing import NamedTuple

from . import netlink, sockets
from .files import entries

_SOCK_DIAG, _BY_FAMILY, _INFO = 4, 20, 2
_SYN_SENT, _TIME_WAIT, _LISTEN = 2, 6, 10
_HEADER_BYTES = 72
_TCP_INFO = struct.Struct("2xBB48xI64xQQ")  # retransmits, probes, ms since data came, bytes acknowledged and received


class Socket(NamedTuple):
    address: str
    port: int
    peer: str
    peer_port: int
    is_listening: bool
    is_connecting: bool
    acknowledged: int
    received: int
    unanswered: int  # retransmissions in a row
    quiet_seconds: float


def _socket(family: int, reply: bytes) -> Socket:
    state, size = reply[1], 4 if family == socket.AF_INET else 16
    port, peer_port = struct.unpack_from("!HH", reply, 4)
    address, peer = (sockets.plain(socket.inet_ntop(family, reply[at : at + size])) for at in (8, 24))
    info = netlink.attributes(reply[_HEADER_BYTES:]).get(_INFO, b"").ljust(_TCP_INFO.size, b"\0")
    retransmits, probes, quiet, acknowledged, received = _TCP_INFO.unpack_from(info)
    # A packet that the node's own firewall drops is tried again as a probe. So is a keep-alive, with nothing queued.
    unanswered = max(retransmits, probes if struct.unpack_from("I", reply, 60)[0] else 0)
    flags = state == _LISTEN, state == _SYN_SENT
    return Socket(address, port, peer, peer_port, *flags, acknowledged, received, unanswered, quiet / 1000)


def read_table() -> dict[str, Socket]:
    """Return this network namespace's sockets, by what a descriptor of theirs links to. A sandbox may show none."""
    found = {}
    for family in (socket.AF_INET, socket.AF_INET6):
        request = struct.pack("BBBxI48x", family, socket.IPPROTO_TCP, 1 << (_INFO - 1), 0xFFF & ~(1 << _TIME_WAIT))
        with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
            for reply in netlink.ask(kernel, _BY_FAMILY, netlink.DUMP, request):
                found[f"socket:[{struct.unpack_from('I', reply, 68)[0]}]"] = _socket(family, reply)
    return found


def open_files(pid: int) -> list[str]:
    """Return what a process's descriptors link to. That touches no file, so a dead mount cannot block it."""
    targets = []
    for descriptor in entries(f"/proc/{pid}/fd"):
        with suppress(OSError):
            targets.append(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return targets
