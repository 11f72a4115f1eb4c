"""Compare the interfaces that NCCL would use with what the mesh showed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from preflight.causes.network import connections, interfaces
from preflight.checks.fault import BY_NCCL_INTERFACE, Fault
from preflight.checks.network.blocked import path_faults
from preflight.checks.network.duplicates import duplicate_faults
from preflight.checks.network.links import dead_endpoints, link_faults, lone_link_faults
from preflight.checks.network.mtu import mismatch_faults
from preflight.checks.network.nat import nat_faults
from preflight.checks.network.nic_counts import nic_count_faults
from preflight.checks.network.ports import endpoint_of, port_faults
from preflight.checks.network.probes import probe_evidence
from preflight.checks.network.routes import detour_faults, route_faults
from preflight.checks.view import ClusterView
from preflight.model.job import NodeJob
from preflight.model.nccl.versions import spell
from preflight.model.network import Endpoint
from preflight.model.settings import NCCL_FAMILY, NCCL_IFNAME
from preflight.model.speeds import sampled_gbps
from preflight.model.topology import ProbedNetwork
from preflight.text import rate

_SLOW_FACTOR = 3


def _named(faults: Iterable[Fault]) -> set[str]:
    return {node for fault in faults for node in fault.nodes}


def _basis(job: NodeJob) -> str:
    """Say how NCCL's choice is known."""
    if job.confirmed:
        return f"{job.cite(NCCL_IFNAME)}; NCCL {spell(job.version)} itself gave its bootstrap interface"
    return f"{job.cite(NCCL_IFNAME)}; predicted from NCCL's rules"


def _no_match(view: ClusterView) -> Iterator[Fault]:
    for node, job in view.jobs.items():
        if not job.sockets:
            names = dict.fromkeys(
                a.interface if a.running else f"{a.interface} (down)" for a in job.info.facts.addresses
            )
            yield Fault(
                cause=interfaces.NO_INTERFACE,
                nodes={node: f"has {', '.join(list(names)[:8])}"},
                evidence=[_basis(job), job.cite(NCCL_FAMILY)] if NCCL_FAMILY in job.env else [_basis(job)],
                settings_fix=BY_NCCL_INTERFACE,
            )


def _unreachable(view: ClusterView, endpoints: list[Endpoint], among: Collection[str]) -> Iterator[Fault]:
    failures = [(s, e, probe) for e in endpoints for s, probe in view.topology.failures(e, among).items()]
    evidence = probe_evidence(failures, view.observations.hosts)
    for endpoint in endpoints:
        job = view.jobs[endpoint.node]
        kind = "loopback" if endpoint.interface == "lo" else job.info.link(endpoint.interface).kind
        role = "bootstrap" if endpoint == job.sockets[0] else "data"
        yield Fault(
            cause=interfaces.WRONG_INTERFACE,
            nodes={endpoint.node: f"takes {endpoint.interface} ({kind}) for {role}"},
            evidence=[*evidence, _basis(job)],
            settings_fix=BY_NCCL_INTERFACE,
        )


def _is_dead_end(view: ClusterView, network: ProbedNetwork, endpoint: Endpoint) -> bool:
    """Tell whether nothing passes either way, and the interface was never meant to be on this network.

    On a live network, a node that drops or refuses has a firewall. One whose ARP goes unanswered has a dead cable or
    switch port, unless the interface is a bridge inside the node.
    """
    if not network.is_alive:
        return True
    if endpoint.node not in view.chosen or view.topology.traffic(endpoint):
        return False
    outcomes = {probe.outcome for probe in view.topology.failures(endpoint, network.members).values()}
    is_wired = view.jobs[endpoint.node].info.link(endpoint.interface).is_wired
    return outcomes <= ({"no-listener"} if is_wired else {"no-route", "no-listener"})


def _side_networks(view: ClusterView) -> list[ProbedNetwork]:
    """Return the networks that the job would use beside the best one, or in its place."""
    on_main = set(view.main.members.values())
    used = dict.fromkeys(
        view.topology.network_of[e]
        for job in view.jobs.values()
        for e in job.needed
        if e in view.needed and e not in on_main
    )
    return [view.topology.network(e for e in network.members.values() if e not in on_main) for network in used]


def _side_faults(view: ClusterView, sides: list[ProbedNetwork], at_fault: set[str]) -> Iterator[Fault]:
    others = view.jobs.keys() - at_fault
    dead_ends: list[Endpoint] = []
    shared: dict[ProbedNetwork, list[Endpoint]] = {}
    for network in sides:
        faults = list(duplicate_faults(view, network, at_fault)) if network.is_alive else []
        explained = at_fault | _named(faults)
        used = [e for node, e in network.members.items() if e in view.needed and node not in explained]
        failing = [e for e in used if view.topology.failures(e, others)]
        dead = [e for e in failing if not view.topology.reached[e] and _is_dead_end(view, network, e)]
        dead_ends += dead
        explained |= {endpoint.node for endpoint in dead}
        faults += path_faults(view, network, explained, view.needed)
        yield from (replace(fault, settings_fix=BY_NCCL_INTERFACE) for fault in faults)
        shared[network] = [endpoint for endpoint in failing if endpoint.node not in explained]
    yield from _unreachable(view, dead_ends, view.jobs)
    # Nodes that are not on the network at all, unless their own dead end is why.
    for network, endpoints in shared.items():
        outsiders = view.chosen.keys() - network.members.keys() - at_fault - {e.node for e in dead_ends}
        cut_off = [e for e in endpoints if e.node in view.chosen and view.topology.failures(e, outsiders)]
        yield from _unreachable(view, cut_off, outsiders)


def _main_faults(view: ClusterView, at_fault: set[str]) -> Iterator[Fault]:
    faults = list(nat_faults(view, view.main))
    faults += duplicate_faults(view, view.main, at_fault | _named(faults))
    explained = at_fault | _named(faults)
    yield from faults
    yield from path_faults(view, view.main, explained, set(view.main.members.values()))


def _may_carry_data(view: ClusterView, endpoint: Endpoint) -> bool:
    """Tell whether NCCL's log names the interface as one that carries data, or names none."""
    log = view.job_logs.get(endpoint.node)
    return not log or not log.carriers or endpoint.interface in log.carriers


def _slow_choice(view: ClusterView, sides: list[ProbedNetwork]) -> Iterator[Fault]:
    best = sampled_gbps(view.main, view.observations.samples)
    for network in sides:
        if (
            best
            and (speed := sampled_gbps(network, view.observations.samples)) is not None
            and speed * _SLOW_FACTOR < best
        ):
            slow = [e for e in network.members.values() if e in view.needed and _may_carry_data(view, e)]
            if slow:
                yield Fault(
                    cause=interfaces.SLOW_INTERFACE,
                    severity="warn",
                    nodes={endpoint.node: f"takes {endpoint.interface}" for endpoint in slow},
                    evidence=[f"{network.name}: {rate(speed)}; {view.main.name}: {rate(best)}"],
                    values={"network": view.main.name},
                    settings_fix=None if NCCL_IFNAME in view.jobs[slow[0].node].env else BY_NCCL_INTERFACE,
                )


def _as_information(fault: Fault, network: ProbedNetwork) -> Fault:
    if fault.cause.code is connections.LINK_BLOCKED:
        values = {"direction": "to and from", **fault.values, "network": network.name}
        return replace(fault, cause=connections.UNUSED_NETWORK_BLOCKED, values=values, severity="info", commands={})
    unused = f"This is on {network.name}, which the job's TCP traffic does not use."
    return replace(fault, severity="info", evidence=[unused, *fault.evidence])


def _unused_networks(view: ClusterView, blamed: set[str]) -> Iterator[Fault]:
    on_main = set(view.main.members.values())
    for network in view.topology.networks:
        sound = (endpoint for node, endpoint in network.members.items() if node not in blamed)
        if network.is_alive and not any(e in view.needed or e in on_main for e in sound):
            faults = [*_own_faults(view, network), *duplicate_faults(view, network, blamed)]
            faults = [fault for fault in faults if not blamed.issuperset(fault.nodes)]
            explained = blamed | _named(faults)
            faults += path_faults(view, network, explained, set(network.members.values()))
            yield from (_as_information(fault, network) for fault in faults)


def _unexplained(view: ClusterView) -> Iterator[Fault]:
    """Report any failed probe of something that the job needs, so that it cannot pass for want of a rule."""
    failures = [(s, e, probe) for e in view.needed for s, probe in view.topology.failures(e, view.jobs).items()]
    if failures:
        yield Fault(
            cause=connections.UNREACHED,
            nodes={endpoint.node: "" for _, endpoint, _ in failures},
            evidence=probe_evidence(failures, view.observations.hosts),
        )


def _misconfigured(view: ClusterView) -> set[Endpoint]:
    """Return the endpoints on live networks that have a bad route or share an address."""
    found: set[Endpoint] = set()
    for network in view.topology.networks:
        if network.is_alive and len(network.working) < len(network.cells):
            faults = [*route_faults(view, network), *duplicate_faults(view, network, explained=())]
            found.update(network.members[node] for node in _named(faults))
    return found


def broken_endpoints(view: ClusterView) -> set[Endpoint]:
    """Return the endpoints with a fault of their own, which the grid of probes alone would miss or lay on a peer."""
    return (
        _misconfigured(view) | dead_endpoints(view) | {endpoint_of(view, found) for found in view.topology.restrictions}
    )


def _own_faults(view: ClusterView, network: ProbedNetwork) -> list[Fault]:
    """Return what the nodes' own links and routes show. A link that is down takes its routes with it."""
    down = list(link_faults(view, network))
    return [*down, *(fault for fault in route_faults(view, network) if _named(down).isdisjoint(fault.nodes))]


def network_faults(view: ClusterView) -> list[Fault]:
    """Judge the best network and those that the job would use. A fault on the latter is avoided by a setting."""
    found = [replace(fault, predicts="nccl") for fault in _no_match(view)]
    if not view.topology.probes:
        return found
    found += lone_link_faults(view)
    sides = _side_networks(view) if view.chosen else []
    on_main = _own_faults(view, view.main)
    on_sides = [replace(f, settings_fix=BY_NCCL_INTERFACE) for network in sides for f in _own_faults(view, network)]
    at_fault = _named(on_main)
    on_sides += _side_faults(view, sides, at_fault | _named(on_sides))
    on_main += _main_faults(view, at_fault)
    of_ports = list(port_faults(view, explained=_misconfigured(view) if view.topology.restrictions else ()))
    if not on_main and not on_sides and all(fault.severity != "fail" for fault in of_ports):
        on_sides += list(_unexplained(view)) or nic_count_faults(view)
    found += on_main + [replace(fault, predicts="nccl") for fault in on_sides]
    blamed = _named(fault for fault in on_main + on_sides if fault.cause is not interfaces.WRONG_INTERFACE)
    for network in (view.main, *sides):
        if network.is_alive and any(endpoint in view.needed for endpoint in network.members.values()):
            found += (*mismatch_faults(view, network), *detour_faults(view, network))
    return [*found, *of_ports, *_slow_choice(view, sides), *_unused_networks(view, blamed)]
