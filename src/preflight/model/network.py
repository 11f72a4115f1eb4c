"""Interfaces, names and probes, as agents report them."""

from __future__ import annotations

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

# Other nodes connect to these, and an impossible one would fail them too.
Port = Annotated[int, Meta(ge=0, le=65535)]

PortOrErrno = Annotated[int, Meta(le=65535)]


@dataclass(frozen=True, slots=True)
class Address:
    """One entry of getifaddrs."""

    interface: str  # with its label, as in eth0:1
    ip: str
    prefix: int
    scope: int = 0  # the interface's index, for a link-local IPv6 address
    running: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self.prefix <= ipaddress.ip_address(self.ip).max_prefixlen:
            raise ValueError(f"/{self.prefix} is no prefix length for {self.ip}")
        if not 0 <= self.scope < 1 << 31:
            raise ValueError(f"{self.scope} is no interface index")

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.ip


def first_addresses(addresses: Sequence[Address]) -> dict[str, Address]:
    """Return the address that each interface's name selects."""
    return {address.interface: address for address in reversed(addresses)}


@dataclass(frozen=True, slots=True)
class Link:
    name: str
    index: int
    mtu: int
    state: str
    kind: str  # ethernet, infiniband, wireless, loopback, or the kernel's word for a virtual device
    speed_mbps: int = 0

    @property
    def is_wired(self) -> bool:
        """It leads out of the node, unlike a bridge or a tunnel, so a lack of carrier is a fault."""
        return self.kind in ("ethernet", "infiniband", "bond", "team", "vlan", "macvlan", "ipvlan", "veth")


@dataclass(frozen=True, slots=True)
class Resolution:
    addresses: list[str] = field(default_factory=list)
    local: list[str] = field(default_factory=list)  # those of them that the node can bind
    canonical: str = ""
    error: str = ""
    store_order: list[str] = field(default_factory=list)  # the addresses that TCPStore's client tries first

    @property
    def as_tcpstore_tries(self) -> list[str]:
        return list(dict.fromkeys([*self.store_order, *self.addresses]))


@dataclass(frozen=True, slots=True)
class Names:
    answers: dict[str, Resolution]
    fqdn: str


Outcome = Literal[
    "ok",
    "dropped",  # no answer to the SYN
    "refused",
    "no-route",
    "prohibited",  # by the connecting node itself, or by ICMPv6
    "silent",  # something accepted and said nothing
    "closed",  # something accepted and hung up
    "stranger",  # something that is not an agent of this run answered
    "wrong-node",
    "stalled",  # small segments passed and full ones did not
    "own-address",  # not tried: the connecting node has this address too, so it would reach itself
    "other-host",  # not tried: the address is not that of the node which listens
    "no-listener",  # not tried: the address could not be bound
    "error",
]


class Target(NamedTuple):
    """A listener to probe, in the order that the agent takes."""

    ip: str
    scope: int
    port: int
    node: int
    payload_bytes: int


@dataclass(frozen=True, slots=True)
class Probe:
    outcome: Outcome
    errno: int = 0
    rtt_us: int = 0
    source: str = ""  # the address that the kernel connected from
    seen: str = ""  # the address that the listener saw
    via: str = ""  # the interface that the route leads to
    answered_by: int | None = None

    @property
    def ok(self) -> bool:
        return self.outcome == "ok"

    @property
    def connected(self) -> bool:
        """The right node answered, whatever became of the payload."""
        return self.outcome in ("ok", "stalled")

    @property
    def may_be_filtered(self) -> bool:
        """A packet left the node, and what followed is what a firewall's drop or reject looks like."""
        return bool(self.source) and self.outcome in ("dropped", "refused", "prohibited", "no-route")


class Endpoint(NamedTuple):
    """An address that a node could advertise."""

    node: str
    interface: str
    ip: str
    prefix: int
    scope: int

    @property
    def device(self) -> str:
        """The interface without its label: eth0 for eth0:1."""
        return self.interface.partition(":")[0]

    def __str__(self) -> str:
        return f"{self.interface} ({self.ip})"
