"""Failures that a node's own routes, rules and neighbour entries explain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from preflight.causes import Cause
from preflight.causes.network import addresses
from preflight.checks.fault import Fault
from preflight.checks.network.probes import cell_evidence
from preflight.checks.view import ClusterView
from preflight.model.addresses import is_link_local, same_subnet
from preflight.model.network import Endpoint, Probe
from preflight.model.routes import Route
from preflight.model.topology import Pair, ProbedNetwork
from preflight.text import quote


class _Blame(NamedTuple):
    """What is wrong on one node, on its path to one peer."""

    cause: Cause
    detail: str
    command: str


def route_between(view: ClusterView, network: ProbedNetwork, node: str, peer: str) -> Route | None:
    """Return the node's route from its own address on a network to the peer's, where it was read."""
    routing = view.observations.routing.get(node)
    return routing.route(network.members[node].ip, network.members[peer].ip) if routing else None


def _ip(endpoint: Endpoint) -> str:
    return "ip -6" if ":" in endpoint.ip else "ip"


def _leaves_by_wrong_interface(
    view: ClusterView, source: str, target: Endpoint, probe: Probe, working: Collection[tuple[str, str]]
) -> bool:
    """Tell whether the route avoids an interface that is on the target's subnet, and no firewall fits as well."""
    if probe.outcome not in ("dropped", "no-route") or probe.via in ("", "lo") or is_link_local(target.ip):
        return False
    own, topology = view.jobs[source].info.facts.addresses, view.topology
    candidates = (a for a in own if a.running and a.interface.partition(":")[0] != probe.via)
    if not any(same_subnet(address.ip, address.prefix, target.ip) for address in candidates):
        return False
    if (source, probe.via) in working:
        return any(p.ok for e in topology.endpoints[target.node] if (p := topology.probes[e].get(source)))
    return probe.outcome == "no-route" or topology.reached[target] > 0


def _overlap(target: Endpoint, probe: Probe) -> _Blame:
    detail = f"packets for {target.ip} leave by {probe.via}, and get nowhere"
    return _Blame(addresses.OVERLAPPING_SUBNETS, detail, f"ip route get {target.ip}")


def _discarding_route(view: ClusterView, network: ProbedNetwork, node: str, peer: str) -> _Blame | None:
    """A route that is wider than the peer's subnet only catches what has no route, so deleting it would not help."""
    route, target = route_between(view, network, node, peer), network.members[peer]
    if not (route and (found := route.discarded_by)) or found.prefix < target.prefix:
        return None
    detail = f"it has the route {found}, which holds {peer} ({target.ip})"
    return _Blame(addresses.DISCARDING_ROUTE, detail, f"sudo {_ip(target)} route del {found}")


def _is_detour(own: Endpoint, route: Route) -> bool:
    """Tell whether packets for a neighbour on the node's own subnet go to a gateway, or by a rule to another link."""
    elsewhere = bool(route.gateway) or (route.is_chosen_by_rule and route.interface != own.device)
    return elsewhere and same_subnet(own.ip, own.prefix, route.peer)


def _bad_route(view: ClusterView, network: ProbedNetwork, node: str, peer: str) -> _Blame | None:
    own, route = network.members[node], route_between(view, network, node, peer)
    if not route or is_link_local(own.ip):
        return None
    back = route_between(view, network, peer, node)
    peer_works = view.topology.traffic(network.members[peer]) > 0
    if not route.interface:
        # Without a rule this is a missing route. With no route back either, the nodes are not on one network.
        if not (
            view.observations.routing[node].has_rules and (peer_works or same_subnet(own.ip, own.prefix, route.peer))
        ):
            return None
        where = "have no route, or a rule discards them"
    elif route.gateway and route.is_unanswered and (peer_works or _is_detour(own, route)):
        where = f"go to the gateway {route.gateway}, which does not answer"
    elif _is_detour(own, route) and back and not _is_detour(network.members[peer], back):
        if any(network.cells.get(pair) and network.cells[pair].ok for pair in ((node, peer), (peer, node))):
            return None  # every connection needs the route in both directions, so it works
        if not peer_works and len(network.members) > 2:
            return None
        where = f"go to the gateway {route.gateway}" if route.gateway else f"leave by {route.interface}"
        where += ", though the peer is on the same subnet"
    else:
        return None
    detail, show = f"packets from {own.ip} to {route.peer} {where}", f"ip route get {route.peer} from {own.ip}"
    if route.interface and not route.is_chosen_by_rule:
        return _Blame(addresses.WRONG_ROUTE, detail, show)
    if route.interface:
        detail, show = f"{detail} (table {route.table})", f"{_ip(own)} route show table {route.table}"
    return _Blame(addresses.WRONG_RULE, detail, f"{_ip(own)} rule show\n{show}")


def _learned_mac(view: ClusterView, network: ProbedNetwork, node: str, peer: str) -> str:
    route = route_between(view, network, node, peer)
    return route.next_hop.mac if route and route.next_hop and not route.gateway else ""


def _stale_neighbour(view: ClusterView, network: ProbedNetwork, node: str, peer: str) -> _Blame | None:
    route, learned = route_between(view, network, node, peer), _learned_mac(view, network, node, peer)
    own, real = network.members[node], view.topology.mac_of(network.members[peer])
    if not (route and route.next_hop and learned and real) or learned == real or route.interface != own.device:
        return None
    # Some clouds answer every ARP request themselves. There the entry in the other direction differs too.
    if route.next_hop.state != "permanent" and _learned_mac(view, network, peer, node) != view.topology.mac_of(own):
        return None
    return _Blame(
        addresses.STALE_NEIGHBOUR,
        f"its {route.next_hop.state} entry for {route.peer} is {learned}, and {peer} has {real}",
        f"sudo ip neighbour del {route.peer} dev {quote(route.interface)}",
    )


def _blames(view: ClusterView, network: ProbedNetwork, failing: list[Pair]) -> Iterator[tuple[str, Pair, _Blame]]:
    """Yield the node at fault for each failed probe that one of its two ends can explain."""
    probes = view.topology.probes.items()
    working = {(source, p.via) for e, own in probes for source, p in own.items() if p.ok and source != e.node}
    sharing = {node for nodes in network.duplicates for node in nodes}
    for pair in failing:
        (source, target), probe = pair, network.cells[pair]
        if _leaves_by_wrong_interface(view, source, network.members[target], probe, working):
            yield source, pair, _overlap(network.members[target], probe)
        elif probe.outcome in ("dropped", "no-route", "prohibited") and sharing.isdisjoint(pair):
            for node, peer in (pair, (target, source)):
                readings = (
                    read(view, network, node, peer) for read in (_discarding_route, _bad_route, _stale_neighbour)
                )
                if blame := next(filter(None, readings), None):
                    yield node, pair, blame


def route_faults(view: ClusterView, network: ProbedNetwork) -> Iterator[Fault]:
    failing = [(s, t) for (s, t), probe in network.cells.items() if not probe.connected and s != t]
    if not failing:
        return
    found: defaultdict[tuple[str, Cause], dict[Pair, _Blame]] = defaultdict(dict)
    for node, pair, blame in _blames(view, network, failing):
        found[node, blame.cause][pair] = blame
    for (node, cause), cells in found.items():
        first = next(iter(cells.values()))
        # One look at the routes will do, but every bad entry must be deleted.
        deletes = cause in (addresses.DISCARDING_ROUTE, addresses.STALE_NEIGHBOUR)
        commands = dict.fromkeys(blame.command for blame in cells.values()) if deletes else [first.command]
        yield Fault(
            cause=cause,
            nodes={node: first.detail},
            evidence=cell_evidence(network, cells, view.observations.hosts),
            commands={node: "\n".join(commands)},
        )


def detour_faults(view: ClusterView, network: ProbedNetwork) -> Iterator[Fault]:
    """Report traffic that arrives, but by an interface that the job did not choose."""
    found = {}
    for (source, target), probe in network.cells.items():
        own, job = network.members[source], view.jobs[source]
        if probe.via == own.interface or not probe.ok or probe.via in ("", "lo") or source in found:
            continue
        chosen = {endpoint.device for endpoint in job.sockets}
        on_link = same_subnet(own.ip, own.prefix, network.members[target].ip)
        if on_link and own in view.needed and probe.via not in chosen and not job.transport.is_rdma:
            found[source] = f"NCCL listens on {own}, and its packets leave by {probe.via}"
    if found:
        yield Fault(cause=addresses.DETOUR, severity="warn", nodes=found)
