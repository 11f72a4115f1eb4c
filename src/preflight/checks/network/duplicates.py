"""Nodes that share an IP address or a MAC address."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from preflight.checks.fault import SYSTEM_ERROR, Fault
from preflight.checks.network.routes import mac_of
from preflight.checks.view import ClusterView
from preflight.model.addresses import is_loopback, subnet_of
from preflight.model.topology import Network


def _shared_ips(network: Network, explained: Collection[str]) -> Iterator[Fault]:
    for nodes in network.duplicates:
        if not is_loopback(network.members[nodes[0]].ip) and any(node not in explained for node in nodes):
            yield Fault(
                code="address.duplicate",
                nodes={node: f"has {network.members[node]}" for node in nodes},
                summary="Nodes share an address, so connections for one of them land on another.",
                fix="Give each node an address of its own.",
                job_error=SYSTEM_ERROR,
            )


def _shared_macs(view: ClusterView, network: Network) -> Iterator[Fault]:
    owners = defaultdict(list)
    for node, endpoint in network.members.items():
        if mac := mac_of(view, endpoint):
            owners[subnet_of(endpoint), mac].append(node)
    for (_, mac), nodes in owners.items():
        # ipvlan and some clouds give many nodes one MAC, and deliver by IP address. Those answer one another.
        between = [network.cells.get((nodes[0], other)) for other in nodes[1:]]
        is_ipvlan = view.jobs[nodes[0]].info.link(network.members[nodes[0]].interface).kind == "ipvlan"
        if between and not is_ipvlan and all(not p or p.outcome in ("dropped", "no-route") for p in between):
            yield Fault(
                code="address.duplicate",
                nodes={node: f"{network.members[node].interface} has the MAC address {mac}" for node in nodes},
                summary="Nodes share a MAC address, so the switch sends one's packets to another.",
                fix="Give each interface a MAC address of its own. Cloned virtual machines often share one, "
                "through their configuration or through /etc/machine-id.",
                job_error=SYSTEM_ERROR,
            )


def duplicate_faults(view: ClusterView, network: Network, explained: Collection[str]) -> Iterator[Fault]:
    yield from _shared_ips(network, explained)
    if len(network.working) < len(network.cells):
        yield from _shared_macs(view, network)
