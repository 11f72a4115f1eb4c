"""Connections that fail within one network, when no address, route or translation explains it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from preflight.checks.fault import SYSTEM_ERROR, Fault
from preflight.checks.network import firewall
from preflight.checks.network.mtu import black_hole_fault
from preflight.checks.network.patterns import Kind, Pattern, patterns
from preflight.checks.network.probes import cell_evidence, has_no_route
from preflight.checks.network.routes import route_between
from preflight.checks.view import ClusterView
from preflight.model.network import Endpoint
from preflight.model.ports import Direction
from preflight.model.topology import Network

_WHO: dict[Kind, str] = {
    "everywhere": "No node can connect to another",
    "inbound": "No other node can connect to {this one|these}",
    "outbound": "{This node|These nodes} can connect to no other",
    "both": "{This node|These nodes} and the others cannot connect either way",
    "partition": "These nodes work among themselves, but not with the rest",
    "some": "{This node fails|These nodes fail} with only some of the others",
    "pair": "These nodes fail only with one another",
}
_INTERCEPTED = ("silent", "closed", "stranger", "wrong-node")


class _Cause(NamedTuple):
    words: str
    fix: str
    commands: dict[str, str]


def _may_block_master_port(view: ClusterView, pattern: Pattern) -> bool:
    """Tell whether the job's master is behind the firewall, and its port was not seen to be open."""
    observations, master = view.observations, view.intended_master
    sources = [source for source, target in pattern.cells if target == master]
    if not (master and sources and observations.options.checks_master):
        return False
    return not any(trial.plan.node == master and trial.works_for([master, *sources]) for trial in observations.master)


def _filtered_networks(view: ClusterView, network: Network, pattern: Pattern) -> set[Network]:
    """Return this network, and each other one that the job uses and on which the same pairs fail."""
    found = {network}
    for source, target in pattern.cells:
        job = view.jobs[target]
        for endpoint in (*job.needed, *job.gloo_endpoints):
            probe = view.topology.probes.get(endpoint, {}).get(source)
            if probe and probe.may_be_filtered and source in (other := view.topology.network_of[endpoint]).members:
                found.add(other)
    return found


def _firewall(view: ClusterView, network: Network, pattern: Pattern) -> _Cause:
    targets = (target for _, target in pattern.cells)
    ports = firewall.ports_to_open(view, targets, with_master=_may_block_master_port(view, pattern))
    networks = _filtered_networks(view, network, pattern)
    blocks = firewall.address_blocks(endpoint for each in networks for endpoint in each.members.values())
    directions: defaultdict[str, set[Direction]] = defaultdict(set)
    for source, target in pattern.cells:
        if pattern.kind in ("outbound", "both") and source in pattern.nodes:
            directions[source].add("outbound")
        else:
            directions[target].add("inbound")
    return _Cause(
        "a firewall is the likely cause",
        f"Allow TCP {','.join(map(str, ports))} between the nodes, in their firewalls and in any security group. "
        "NCCL listens on ports that the kernel picks, so the master port is not enough.",
        {node: firewall.allow_commands(view, node, sorted(ways), blocks, ports) for node, ways in directions.items()},
    )


def _cause(view: ClusterView, network: Network, pattern: Pattern) -> _Cause:
    """Name the most likely cause, from how the probes failed and from the nodes' own neighbour tables."""
    probes = {pair: network.cells[pair] for pair in pattern.cells}
    if unrouted := {source: network.members[target].ip for (source, target), p in probes.items() if has_no_route(p)}:
        commands = {node: f"ip route get {address}" for node, address in unrouted.items()}
        return _Cause(
            "a route is missing", "Add a route to the other nodes' subnet. This shows what there is.", commands
        )
    if Counter(probe.outcome for probe in probes.values()).most_common(1)[0][0] in _INTERCEPTED:
        return _Cause(
            "a proxy or another host takes the connections",
            "Exempt traffic between the nodes from the proxy, service mesh or redirect. This shows the rules.",
            {node: firewall.list_command(view, node) for node in pattern.nodes},
        )
    routes = [route for source, target in pattern.cells if (route := route_between(view, network, source, target))]
    if routes and all(route.is_unanswered for route in routes):
        return _Cause(
            "ARP or neighbour discovery gets no reply",
            "Check the cables, the switch ports and their VLANs. A filter on ARP or ICMPv6 looks the same.",
            {node: f"ip neighbour show dev {network.members[node].device}" for node in pattern.nodes},
        )
    cause = _firewall(view, network, pattern)
    if any(probe.outcome == "refused" for probe in probes.values()):
        return cause
    return cause._replace(fix=f"{cause.fix} If no firewall is on, check the switch or router between the nodes.")


def _blocked_fault(view: ClusterView, network: Network, pattern: Pattern) -> Fault:
    cause, evidence = _cause(view, network, pattern), cell_evidence(network, pattern.cells, view.observations.hosts)
    if pattern.kind == "everywhere" and any(trial.works_for(pattern.nodes) for trial in view.observations.master):
        evidence.append("The master port is open, so the rendezvous would succeed and NCCL would then hang.")
    return Fault(
        code="link.partition" if pattern.kind == "partition" else "link.blocked",
        nodes=dict.fromkeys(pattern.nodes, ""),
        summary=f"{_WHO[pattern.kind]}: {cause.words}.",
        evidence=evidence,
        fix=cause.fix,
        commands=cause.commands,
        job_error=SYSTEM_ERROR,
    )


def _own_address_fault(view: ClusterView, network: Network, node: str) -> Fault:
    return Fault(
        code="link.blocked",
        nodes={node: ""},
        summary="{This node cannot connect to its own address, as its|"
        "These nodes cannot connect to their own addresses, as their} ranks must.",
        evidence=cell_evidence(network, [(node, node)], view.observations.hosts),
        fix="Let loopback traffic through.",
        commands={node: "sudo ip link set lo up\nsudo iptables -I INPUT -i lo -j ACCEPT"},
        job_error=SYSTEM_ERROR,
    )


def path_faults(
    view: ClusterView, network: Network, explained: Collection[str], targets: Collection[Endpoint]
) -> Iterator[Fault]:
    """Report the failed probes of `targets`, between nodes whose trouble is not `explained` yet."""
    if len(network.working) == len(network.cells):
        return
    nodes = [node for node in network.members if node not in explained]
    cells = {
        (source, target): probe
        for (source, target), probe in network.cells.items()
        if source not in explained and target not in explained and network.members[target] in targets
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
