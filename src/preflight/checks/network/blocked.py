"""Connections that fail within one network, when no address, route or translation explains it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import get_args

from preflight.causes import Cause
from preflight.causes.network import connections
from preflight.checks.fault import Fault
from preflight.checks.network import firewall
from preflight.checks.network.mtu import black_hole_fault
from preflight.checks.network.patterns import Pattern, patterns
from preflight.checks.network.probes import cell_evidence, has_no_route
from preflight.checks.network.routes import route_between
from preflight.checks.view import ClusterView
from preflight.model.network import Endpoint
from preflight.model.ports import Direction
from preflight.model.topology import Pair, ProbedNetwork
from preflight.text import quote

_INTERCEPTED = ("silent", "closed", "stranger", "wrong-node")
_WHY_SPLIT = {
    connections.FIREWALL: "a firewall is the likely cause",
    connections.NO_ROUTE: "a route is missing",
    connections.INTERCEPTED: "a proxy or another host takes the connections",
    connections.NO_ARP_REPLY: "ARP or neighbour discovery gets no reply",
}


def _may_block_master_port(view: ClusterView, pattern: Pattern) -> bool:
    """Tell whether the job's master is behind the firewall, and its port was not seen to be open."""
    observations, master = view.observations, view.intended_master
    sources = [source for source, target in pattern.cells if target == master]
    if not (master and sources and observations.options.checks_master):
        return False
    return not any(trial.plan.node == master and trial.works_for([master, *sources]) for trial in observations.master)


def _filtered_networks(view: ClusterView, network: ProbedNetwork, pattern: Pattern) -> set[ProbedNetwork]:
    """Return this network, and each other one that the job uses and on which the same pairs fail."""
    found = {network}
    for source, target in pattern.cells:
        job = view.jobs[target]
        for endpoint in (*job.needed, *job.gloo_endpoints):
            probe = view.topology.probes.get(endpoint, {}).get(source)
            if probe and probe.may_be_filtered and source in (other := view.topology.network_of[endpoint]).members:
                found.add(other)
    return found


def _firewall_sides(view: ClusterView, pattern: Pattern) -> dict[str, set[Direction]]:
    """Return where the rules must be. The grid tells that, and where it leaves both ends open, their rules may."""
    sides: defaultdict[str, set[Direction]] = defaultdict(set)
    for source, target in pattern.cells:
        is_source_blamed = pattern.kind in ("outbound", "both") and source in pattern.nodes
        only_source_filters = not firewall.may_filter(view, target, "inbound") and firewall.may_filter(
            view, source, "outbound"
        )
        if is_source_blamed or (only_source_filters and pattern.kind not in ("inbound", "both")):
            sides[source].add("outbound")
        else:
            sides[target].add("inbound")
    return sides


def _open_firewall(view: ClusterView, network: ProbedNetwork, pattern: Pattern) -> tuple[dict[str, str], list[str]]:
    """Return the commands for each node, and the evidence of what must be open."""
    targets = (target for _, target in pattern.cells)
    ports = firewall.ports_to_open(view, targets, with_master=_may_block_master_port(view, pattern))
    networks = _filtered_networks(view, network, pattern)
    blocks = firewall.address_blocks(endpoint for each in networks for endpoint in each.members.values())
    sides = _firewall_sides(view, pattern)
    commands = {node: firewall.allow_commands(view, node, sorted(ways), blocks, ports) for node, ways in sides.items()}
    return commands, [f"The job needs TCP {','.join(map(str, ports))} between the nodes."]


def _likeliest(view: ClusterView, network: ProbedNetwork, pattern: Pattern) -> tuple[Cause, dict[str, str], list[str]]:
    """Name the cause, its commands and further evidence, from how the probes failed and from the neighbour tables."""
    probes = {pair: network.cells[pair] for pair in pattern.cells}
    if unrouted := {source: network.members[target].ip for (source, target), p in probes.items() if has_no_route(p)}:
        return connections.NO_ROUTE, {node: f"ip route get {address}" for node, address in unrouted.items()}, []
    if Counter(probe.outcome for probe in probes.values()).most_common(1)[0][0] in _INTERCEPTED:
        return connections.INTERCEPTED, {node: firewall.list_command(view, node) for node in pattern.nodes}, []
    routes = [route for source, target in pattern.cells if (route := route_between(view, network, source, target))]
    if routes and all(route.is_unanswered for route in routes):
        devices = {node: quote(network.members[node].device) for node in pattern.nodes}
        return connections.NO_ARP_REPLY, {node: f"ip neighbour show dev {name}" for node, name in devices.items()}, []
    return connections.FIREWALL, *_open_firewall(view, network, pattern)


def _spared(view: ClusterView, pattern: Pattern, cause: Cause) -> frozenset[str]:
    """Of a bad pair, at most one end goes to an admin: the one with firewall rules, or else the one left out."""
    if pattern.kind != "pair":
        return frozenset(pattern.nodes if pattern.kind == "everywhere" else ())
    ruleless = [n for n in pattern.nodes if not any(firewall.may_filter(view, n, way) for way in get_args(Direction))]
    if cause is connections.FIREWALL and len(ruleless) == 1:
        return frozenset(ruleless)
    return frozenset([node for node in pattern.nodes if node in view.chosen] or pattern.nodes)


def _blocked_fault(view: ClusterView, network: ProbedNetwork, pattern: Pattern) -> Fault:
    cause, commands, further = _likeliest(view, network, pattern)
    evidence = [*cell_evidence(network, pattern.cells, view.observations.hosts), *further]
    if pattern.kind == "everywhere" and any(trial.works_for(pattern.nodes) for trial in view.observations.master):
        evidence.append("The master port is open, so the rendezvous would succeed and NCCL would then hang.")
    return Fault(
        cause=connections.PARTITION if pattern.kind == "partition" else cause,
        values={"direction": pattern.direction, "reason": _WHY_SPLIT[cause]},
        nodes=dict.fromkeys(pattern.nodes, ""),
        evidence=evidence,
        commands=commands,
        side=pattern.side,
        spared=_spared(view, pattern, cause),
    )


def _own_address_fault(view: ClusterView, network: ProbedNetwork, node: str) -> Fault:
    own = network.members[node]
    if view.jobs[node].info.link("lo").state == "down":
        command = "sudo ip link set lo up"
    else:
        ports = [firewall.ephemeral_ports(view, [node])]
        command = firewall.allow_commands(view, node, ["inbound", "outbound"], [own.ip], ports)
    return Fault(
        cause=connections.OWN_ADDRESS_BLOCKED,
        nodes={node: ""},
        evidence=cell_evidence(network, [(node, node)], view.observations.hosts),
        commands={node: command},
    )


def _met_closed_port(view: ClusterView, network: ProbedNetwork) -> set[Pair]:
    """Return the failed connections that a closed band of ports or a connection limit accounts for.

    Such a rule says nothing of a connection that opened, of the other direction, or of a node with no open port.
    """
    topology, members = view.topology, network.members
    own = [found for found in topology.restrictions if found.node in members and members[found.node].ip == found.ip]
    if not own:
        return set()
    scans = [scan for scan in topology.scans if members.get(scan.target.node) == scan.target]
    shut_in = {s.target.node for s in scans if s.closed} - {s.target.node for s in scans if s.open}
    shut_out = {s.source for s in scans if s.closed} - {s.source for s in scans if s.open}
    restricted = {(scan.source, scan.target.node) for scan in scans if scan.is_restricted}
    at_random = {found.node for found in own if not found.scan.is_partly_closed}
    sources = at_random | {found.node for found in own if found.direction == "outbound"}
    # All peers probe one port of a node, so a band that holds it stops them all.
    inbound = {found.node for found in own if found.direction == "inbound"}
    targets = at_random | {node for node in inbound if not topology.reached[members[node]] or node in sources}

    def is_accounted_for(source: str, target: str) -> bool:
        if source == target:
            return target in sources or target in inbound
        by_source = source in sources and target not in shut_in
        by_target = target in targets and source not in shut_out
        return by_source or by_target or (source, target) in restricted

    return {pair for pair, probe in network.cells.items() if not probe.connected and is_accounted_for(*pair)}


def path_faults(
    view: ClusterView, network: ProbedNetwork, explained: Collection[str], targets: Collection[Endpoint]
) -> Iterator[Fault]:
    """Report the failed probes of `targets`. The grid is read without the nodes whose trouble is `explained`."""
    if len(network.working) == len(network.cells):
        return
    nodes = [node for node in network.members if node not in explained]
    by_ports = _met_closed_port(view, network)
    cells = {
        (source, target): probe
        for (source, target), probe in network.cells.items()
        if source not in explained and target not in explained and network.members[target] in targets
        if (source, target) not in by_ports
    }
    tested = [(source, target) for source, target in cells if source != target]
    blocked = patterns(nodes, tested, [pair for pair in tested if not cells[pair].connected])
    yield from (_blocked_fault(view, network, pattern) for pattern in blocked)
    connected = [pair for pair in tested if cells[pair].connected]
    stalled = patterns(nodes, connected, [pair for pair in connected if not cells[pair].ok])
    yield from (black_hole_fault(view, network, pattern) for pattern in stalled)
    blamed = {node for pattern in blocked + stalled for node in pattern.nodes}
    for node in nodes:
        if node not in blamed and (own := cells.get((node, node))) and not own.ok:
            yield _own_address_fault(view, network, node)
