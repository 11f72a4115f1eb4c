"""A node's own view of the paths on which its connections failed."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass, field
from typing import Literal

Firewall = Literal["ufw", "firewalld", "iptables", "iptables-legacy", "nft"]

_MAIN_TABLE = 254


@dataclass(frozen=True, slots=True)
class Neighbour:
    """An entry of the ARP or IPv6 neighbour table."""

    state: Literal["learned", "permanent", "unanswered"]
    mac: str = ""


@dataclass(frozen=True, slots=True)
class DiscardingRoute:
    kind: Literal["blackhole", "unreachable", "prohibit"]
    network: str
    prefix: int
    table: int = _MAIN_TABLE

    def __post_init__(self) -> None:
        ipaddress.ip_network((self.network, self.prefix))  # it goes into a command

    def __str__(self) -> str:
        """Spell the route as `ip route` does."""
        return f"{self.kind} {self.network}/{self.prefix}" + f" table {self.table}" * (self.table != _MAIN_TABLE)


@dataclass(frozen=True, slots=True)
class FilterChain:
    """A base chain of nftables from which a packet can be dropped or rejected. iptables keeps its rules there too."""

    family: Literal["inet", "ip", "ip6"]
    table: str
    name: str
    direction: Literal["inbound", "outbound"]


@dataclass(frozen=True, slots=True)
class Route:
    """What `ip route get PEER from SOURCE` shows."""

    source: str
    peer: str
    interface: str = ""  # empty where there is no route
    gateway: str = ""
    table: int = _MAIN_TABLE
    next_hop: Neighbour | None = None  # the gateway, or without one the peer
    discarded_by: DiscardingRoute | None = None

    @property
    def is_chosen_by_rule(self) -> bool:
        return bool(self.interface) and self.table != _MAIN_TABLE

    @property
    def is_unanswered(self) -> bool:
        return self.next_hop is not None and self.next_hop.state == "unanswered"


@dataclass(frozen=True, slots=True)
class Routing:
    routes: list[Route] = field(default_factory=list)
    macs: dict[str, str] = field(default_factory=dict)  # by interface
    has_rules: bool = False  # `ip rule` shows more than the kernel's own
    firewalls: list[Firewall] = field(default_factory=list)  # the manager that is on, or else the installed tools
    chains: list[FilterChain] | None = None  # None where the rules cannot be read, which takes root
    has_legacy_rules: bool = False  # iptables-legacy has a filter table

    def route(self, source: str, peer: str) -> Route | None:
        return next((route for route in self.routes if route.source == source and route.peer == peer), None)
