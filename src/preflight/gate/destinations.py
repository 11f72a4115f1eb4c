"""Where a node lets node 0 send its probes, when no token shows that node 0 is the job's own."""

from __future__ import annotations

import ipaddress
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from preflight.agent import interfaces

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_MOST_ADDRESSES, _MOST_OF_AN_INTERFACE = 512, 8  # kube-proxy puts every Service's address on one interface
_FIRST_UNPRIVILEGED_PORT = 1024
# Clouds serve credentials here, and no node has such an address.
_METADATA = tuple(
    map(
        ipaddress.ip_network,
        ("169.254.169.0/24", "169.254.170.0/24", "fd00:ec2::/32", "100.100.100.200/32", "168.63.129.16/32"),
    )
)


def _parse(text: str) -> Address | None:
    """Return None for anything but a plain address, since the resolver would take "0" or "127.1" for loopback too."""
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_this_machine(text: str) -> bool:
    """Tell whether an address leads to whichever machine uses it."""
    address = _parse(text)
    return address is not None and (address.is_loopback or address.is_unspecified)


def own_addresses() -> list[str]:
    """Return the addresses at which other nodes may probe this one."""
    found, counts = [], Counter[object]()
    with suppress(OSError):
        for address in interfaces.addresses():
            ip = str(address["ip"])
            counts[kind := (address["interface"], ":" in ip)] += 1
            if counts[kind] <= _MOST_OF_AN_INTERFACE and not is_this_machine(ip):
                found.append(ip)
    return sorted(found, key=lambda ip: ip.startswith("fe80:"))[:_MOST_ADDRESSES]


class Destinations:
    """The addresses of the job's members, and the listeners that this node's own agent has opened."""

    def __init__(self, members: Iterable[str], master_port: int, node_zero_is_here: bool) -> None:
        self._members = set(members)
        self._master_port = master_port
        self.node_zero_is_here = node_zero_is_here  # and so reaches this machine's loopback without any help
        self._own_listeners: set[tuple[str, int]] = set()

    def add_own_listeners(self, listeners: Iterable[tuple[str, int]]) -> None:
        """An empty address stands for all of the node's."""
        self._own_listeners.update(listeners)

    def objection(self, ip: str, port: int) -> str:
        """Return why this node does not connect there, or nothing."""
        address = _parse(ip)
        if is_this_machine(ip):
            is_own = not self._own_listeners.isdisjoint({(ip, port), ("", port)})
            return "" if is_own or self.node_zero_is_here else "it is this node's own loopback"
        if address is None or address.is_multicast or any(address in network for network in _METADATA):
            return "no node can have that address"
        if ip.partition("%")[0] not in self._members:
            return "no node of the job has that address"
        if port < _FIRST_UNPRIVILEGED_PORT and port != self._master_port:
            return "no check uses that port"
        return ""
