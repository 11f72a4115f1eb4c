"""Nodes whose own address the others cannot use, because it is translated on the way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from preflight.checks.fault import SYSTEM_ERROR, Fault
from preflight.checks.network.probes import cell_evidence
from preflight.checks.view import ClusterView
from preflight.model.addresses import is_loopback, same_subnet
from preflight.model.network import Endpoint, Probe
from preflight.model.node import NodeInfo
from preflight.model.topology import Network

_IN_CONTAINER = (
    "{This container has an address that is private to its host|These containers have addresses that are private to "
    "their hosts}. NCCL advertises that address, and other nodes cannot reach it."
)
_CONTAINER_FIX = (
    "Start the container with docker run --network host, with hostNetwork: true in Kubernetes, or on an overlay "
    "network. Publishing ports cannot help, since NCCL picks them at random."
)
_ON_HOST = (
    "{This node is|These nodes are} behind NAT. NCCL advertises the private address, and other nodes cannot reach it."
)
_HOST_FIX = (
    "Put the nodes in one VPC or private network, peer their networks, or join them with a VPN such as WireGuard and "
    "name its interface in NCCL_SOCKET_IFNAME. A public or elastic IP cannot help, since it is on no interface. If the "
    "nodes share a VPC already, allow all TCP between them in the security group."
)


def _mostly_connect(probes: list[Probe]) -> bool:
    return sum(probe.connected for probe in probes) * 2 > len(probes)


def _sign_of_nat(
    info: NodeInfo, endpoint: Endpoint, network: Network, inbound: list[Probe], outbound: list[Probe]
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


def nat_faults(view: ClusterView, network: Network) -> Iterator[Fault]:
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
        fix = _CONTAINER_FIX if in_container else _HOST_FIX
        # Not every container runtime leaves a mark, but they all use veth.
        if not in_container and any(view.jobs[n].info.link(network.members[n].interface).kind == "veth" for n in nodes):
            fix += " In a container, use the host's network: docker run --network host."
        yield Fault(
            code="link.nat",
            nodes=nodes,
            summary=_IN_CONTAINER if in_container else _ON_HOST,
            evidence=cell_evidence(network, cells, view.observations.hosts),
            fix=f"{fix} For a host that is itself behind NAT, as between clouds, use a VPN." if in_container else fix,
            job_error=SYSTEM_ERROR,
        )
