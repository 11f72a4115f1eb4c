"""Scans of port ranges, and the node that each closed part or connection limit points to."""

from __future__ import annotations

import errno
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, NamedTuple

from preflight.model.network import Endpoint

Direction = Literal["inbound", "outbound"]

# What a drop or a reject gives. Any other error, such as having no free descriptor, says nothing of the port.
FILTER_ERRORS = frozenset(
    {errno.ETIMEDOUT, errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EACCES, errno.EPERM}
)
_BUNCHING = 5  # five scattered failures hardly ever have neighbouring source ports by chance


class PortRange(NamedTuple):
    low: int
    high: int
    ephemeral: bool = False  # the kernel picks from it, and so leaves out ip_local_reserved_ports

    def __str__(self) -> str:
        return str(self.low) if self.low == self.high else f"{self.low}-{self.high}"


class HoldRequest(NamedTuple):
    """Ports to listen on, in the order that the agent takes."""

    ip: str
    scope: int
    ports: list[int]
    within: PortRange


class ScanRequest(NamedTuple):
    """Ports to connect to, in the order that the agent takes."""

    ip: str
    scope: int
    ports: list[int]
    connections: int  # to hold open at once; 0 leaves that test out


@dataclass(frozen=True, slots=True)
class Capacity:
    """How many connections could be open at once."""

    wanted: int
    opened: int
    errno: int = 0

    @property
    def is_limited(self) -> bool:
        return self.opened < self.wanted and self.errno in FILTER_ERRORS


@dataclass(frozen=True, slots=True)
class ScanAnswer:
    errors: list[int]  # an errno for each port, or 0
    capacity: Capacity | None = None
    source_ports: list[int] = field(default_factory=list)  # of each attempt


def _closed_runs(open_ports: Collection[int], closed: Collection[int]) -> list[PortRange]:
    """Return each run of closed ports that no open port interrupts."""
    runs = groupby(sorted({*open_ports, *closed}), closed.__contains__)
    closed_runs = [list(ports) for is_closed, ports in runs if is_closed]
    return [PortRange(ports[0], ports[-1]) for ports in closed_runs]


@dataclass(slots=True)
class PortScan:
    """What one node found out about a range of ports at one address of another."""

    source: str
    source_ip: str
    target: Endpoint
    within: PortRange
    open: set[int] = field(default_factory=set)
    closed: dict[int, int] = field(default_factory=dict)  # the errno of each
    source_ports: dict[int, int] = field(default_factory=dict)  # of the first connection to each port, where known
    closed_sources: list[PortRange] = field(default_factory=list)  # the connecting node's own ports that fail
    capacity: Capacity | None = None

    @property
    def is_limited(self) -> bool:
        return self.capacity is not None and self.capacity.is_limited and not self.closed_sources

    @property
    def is_restricted(self) -> bool:
        return self.is_limited or self.is_partly_closed or bool(self.closed_sources)

    @property
    def is_partly_closed(self) -> bool:
        """Under a connection limit or with closed source ports, a failure says nothing of the target's port."""
        return bool(self.closed and self.open) and not self.is_limited and not self.closed_sources

    def closed_ranges(self) -> list[PortRange]:
        return _closed_runs(self.open, self.closed)

    @property
    def tried(self) -> set[int]:
        return self.open | self.closed.keys()

    def add(self, ports: list[int], answer: ScanAnswer) -> None:
        """Take in an answer. A port that has opened once is open."""
        for port, error in zip(ports, answer.errors, strict=True):
            if not error:
                self.open.add(port)
                self.closed.pop(port, None)
            elif error in FILTER_ERRORS and port not in self.open:
                self.closed[port] = error
        self.source_ports = dict(zip(ports, answer.source_ports, strict=False)) | self.source_ports
        self.capacity = answer.capacity or self.capacity

    def find_closed_sources(self) -> None:
        """Put the failures down to source ports, where they bunch up by those and scatter by target port."""
        opened, failed = ({self.source_ports.get(port, 0) for port in own} - {0} for own in (self.open, self.closed))
        by_source = _closed_runs(opened, failed)
        self.closed_sources = by_source if len(by_source) * _BUNCHING <= len(self.closed_ranges()) else []


@dataclass(frozen=True, slots=True)
class Restriction:
    """Closed ports or a connection limit, at the address of the node where it most likely is."""

    node: str
    ip: str
    direction: Direction
    scan: PortScan  # the one that shows it
    has_witness: bool  # a second node tried the same
    is_for_one_peer: bool = False  # both ends work with others, so the rule may be on either


def _is_cleared_by(scan: PortScan, witness: PortScan) -> bool:
    """Tell whether another node managed what this scan's source did not."""
    if scan.is_limited:
        return witness.capacity is not None and not witness.is_limited
    return not witness.closed and not witness.open.isdisjoint(scan.closed)


def _is_on_source(scan: PortScan, witnesses: list[PortScan]) -> bool:
    if scan.closed_sources:
        return not any(witness.closed for witness in witnesses)
    return any(_is_cleared_by(scan, witness) for witness in witnesses)


def _is_for_one_peer(scan: PortScan, from_source: list[PortScan]) -> bool:
    """Tell whether the source reaches every other node on the ports that it cannot reach on this one."""
    others = [other for other in from_source if other.target.node != scan.target.node]
    if not scan.is_partly_closed or any(other.closed for other in others):
        return False
    parts = scan.closed_ranges()
    return any(part.low <= port <= part.high for other in others for port in other.open for part in parts)


def _telling(scans: list[PortScan]) -> list[PortScan]:
    """Return the restricted scans, the most detailed first, less those whose failures have nothing to do with the port.

    A limit or closed source ports at either end fail any scan, and only a long one shows that.
    """
    at_random = [scan for scan in scans if scan.is_limited or scan.closed_sources]
    targets, sources = {s.target for s in at_random}, {(s.source, s.source_ip) for s in at_random}
    by_port = (
        s for s in scans if s.is_partly_closed and s.target not in targets and (s.source, s.source_ip) not in sources
    )
    return [*at_random, *sorted(by_port, key=lambda scan: -len(scan.open) - len(scan.closed))]


def restrictions(scans: Iterable[PortScan]) -> Iterator[Restriction]:
    """Blame the listening node, unless what other nodes found there points to the connecting one."""
    scans = list(scans)
    by_target, by_source = defaultdict(list), defaultdict(list)
    for scan in scans:
        by_target[scan.target, scan.within].append(scan)
        by_source[scan.source, scan.source_ip, scan.within].append(scan)
    inbound, pairs = set(), set()
    for scan in _telling(scans):
        target, alike = scan.target, by_target[scan.target, scan.within]
        if (target, scan.within) in inbound:
            continue
        witnesses = [other for other in alike if other is not scan]
        if not _is_on_source(scan, witnesses):
            inbound.add((target, scan.within))
            has_witness = any(witness.is_restricted for witness in witnesses)
            yield Restriction(target.node, target.ip, "inbound", scan, has_witness)
        elif not _is_for_one_peer(scan, by_source[scan.source, scan.source_ip, scan.within]):
            yield Restriction(scan.source, scan.source_ip, "outbound", scan, has_witness=bool(witnesses))
        elif (ends := frozenset((scan.source_ip, target.ip))) not in pairs:
            pairs.add(ends)
            yield Restriction(target.node, target.ip, "inbound", scan, has_witness=True, is_for_one_peer=True)
