"""Paths that lose full-size packets, and MTUs that differ within a subnet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from preflight.causes.network.connections import MTU_BLACK_HOLE, MTUS_DIFFER
from preflight.checks.fault import Fault
from preflight.checks.network.patterns import Pattern
from preflight.checks.network.probes import cell_evidence
from preflight.checks.view import ClusterView
from preflight.hosts import brief
from preflight.model.addresses import Subnet, subnet_of
from preflight.model.majority import split
from preflight.model.network import Endpoint
from preflight.model.topology import ProbedNetwork
from preflight.text import quote

_STANDARD_MTU = 1500
_TUNNEL_MTU = 1400  # leaves room for the headers of the usual overlays


def _known_mtus(view: ClusterView, network: ProbedNetwork) -> dict[str, int]:
    links = {node: view.jobs[node].info.link(endpoint.interface) for node, endpoint in network.members.items()}
    return {node: link.mtu for node, link in links.items() if link.index}


def _set_command(endpoint: Endpoint, mtu: int) -> str:
    return f"sudo ip link set {quote(endpoint.device)} mtu {mtu}"


def black_hole_fault(view: ClusterView, network: ProbedNetwork, pattern: Pattern) -> Fault:
    """Report connections that open and then lose their full-size packets."""
    members, mtus = network.members, _known_mtus(view, network)
    lower = _STANDARD_MTU if any(mtus.get(node, 0) > _STANDARD_MTU for node in pattern.nodes) else _TUNNEL_MTU
    return Fault(
        cause=MTU_BLACK_HOLE,
        spared=frozenset(pattern.nodes if pattern.kind in ("pair", "everywhere") else ()),  # a switch does it
        nodes={n: f"{members[n].interface} has MTU {mtus[n]}" if n in mtus else "" for n in pattern.nodes},
        evidence=cell_evidence(network, pattern.cells, view.observations.hosts),
        commands={node: _set_command(members[node], lower) for node in members if mtus.get(node, lower + 1) > lower},
    )


def mismatch_faults(view: ClusterView, network: ProbedNetwork) -> Iterator[Fault]:
    """Report MTUs that differ in one subnet, where no router can say that a packet is too big. Only TCP copes."""
    by_subnet: defaultdict[Subnet, dict[str, int]] = defaultdict(dict)
    for node, mtu in _known_mtus(view, network).items():
        by_subnet[subnet_of(network.members[node])][node] = mtu
    for mtus in by_subnet.values():
        if sides := split(mtus):
            # With no majority, only the smallest is known to pass everywhere.
            wanted = mtus[sides.usual[0]] if sides.has_majority else min(mtus.values())
            yield Fault(
                cause=MTUS_DIFFER,
                severity="warn",
                nodes={node: f"{network.members[node].interface} has MTU {mtus[node]}" for node in sides.odd},
                evidence=[f"{brief(sides.usual)}: MTU {wanted}"] if sides.has_majority else [],
                commands={n: _set_command(network.members[n], wanted) for n, mtu in mtus.items() if mtu != wanted},
            )
