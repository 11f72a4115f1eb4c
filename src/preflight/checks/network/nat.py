"""Nodes whose own address the others cannot use, because it is translated on the way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from preflight.causes.network.addresses import CONTAINER_NAT, HOST_NAT
from preflight.checks.fault import Fault
from preflight.checks.network.probes import cell_evidence
from preflight.checks.view import ClusterView
from preflight.model.addresses import is_loopback, same_subnet
from preflight.model.network import Endpoint, Probe
from preflight.model.node import NodeInfo
from preflight.model.topology import ProbedNetwork

_MAY_BE_CONTAINER = "The interface is a veth. If this is a container, start it with docker run --network host."


def _mostly_connect(probes: list[Probe]) -> bool:
    return sum(probe.connected for probe in probes) * 2 > len(probes)


def _sign_of_nat(
    info: NodeInfo, endpoint: Endpoint, network: ProbedNetwork, inbound: list[Probe], outbound: list[Probe]
) -> str:
    """Return what shows that a node is behind NAT, or "" where nothing does."""
    if not inbound or _mostly_connect(inbound):
        return ""
    if translated := [probe for probe in outbound if probe.connected and probe.seen != probe.source]:
        return f"it has {endpoint}, and other nodes see it as {translated[0].seen}"
    if _mostly_connect(outbound):
        return ""
    # A neighbour that answers ARP and then drops or refuses is behind a firewall, as on clouds with public addresses.
    failed = [probe for probe in inbound if not probe.connected]
    filtered = [probe for probe in failed if probe.outcome not in ("own-address", "no-route")]
    if any(probe.source and same_subnet(endpoint.ip, endpoint.prefix, probe.source) for probe in filtered):
        return ""
    outer, is_veth = info.reached_at, info.link(endpoint.interface).kind == "veth"
    is_unrouted = len(filtered) < len(failed)
    if outer and outer not in info.ips and not is_loopback(outer) and (is_veth or is_unrouted):
        return f"it was reached at {outer}, and has only {endpoint}"
    if info.facts.container and is_veth and is_unrouted and not outer and not network.is_alive:
        return f"it is a container with only {endpoint}"
    return ""


def nat_faults(view: ClusterView, network: ProbedNetwork) -> Iterator[Fault]:
    if len(network.working) == len(network.cells):
        return
    inbound, outbound = defaultdict(list), defaultdict(list)
    for (source, target), probe in network.cells.items():
        if source != target:
            inbound[target].append(probe)
            outbound[source].append(probe)
    signs: defaultdict[bool, dict[str, str]] = defaultdict(dict)
    for node, endpoint in network.members.items():
        info = view.jobs[node].info
        if sign := _sign_of_nat(info, endpoint, network, inbound[node], outbound[node]):
            signs[info.facts.container][node] = sign
    for in_container, nodes in signs.items():
        cells = [pair for pair, probe in network.cells.items() if pair[1] in nodes and not probe.ok]
        evidence = cell_evidence(network, cells, view.observations.hosts)
        # Not every container runtime leaves a mark, but they all use veth.
        if not in_container and any(view.jobs[n].info.link(network.members[n].interface).kind == "veth" for n in nodes):
            evidence.append(_MAY_BE_CONTAINER)
        yield Fault(cause=CONTAINER_NAT if in_container else HOST_NAT, nodes=nodes, evidence=evidence)
