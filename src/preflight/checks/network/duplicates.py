"""Nodes that share an IP address or a MAC address."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from preflight.causes.network.addresses import SHARED_IP, SHARED_MAC
from preflight.checks.fault import Fault
from preflight.checks.view import ClusterView
from preflight.model.addresses import is_loopback
from preflight.model.topology import ProbedNetwork


def duplicate_faults(view: ClusterView, network: ProbedNetwork, explained: Collection[str]) -> Iterator[Fault]:
    members = network.members
    for nodes in network.duplicates:
        if not is_loopback(members[nodes[0]].ip) and any(node not in explained for node in nodes):
            yield Fault(cause=SHARED_IP, nodes={node: f"has {members[node]}" for node in nodes})
    for nodes in view.topology.shared_macs(network):
        mac = view.topology.mac_of(members[nodes[0]])
        yield Fault(cause=SHARED_MAC, nodes={n: f"{members[n].interface} has the MAC address {mac}" for n in nodes})
