"""What it costs to avoid a fault by moving the job to another network."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from preflight.advice.choice import nominal_speed, rdma_carries_data, sample_round
from preflight.checks.fault import BY_NCCL_INTERFACE, Fault
from preflight.checks.network.interfaces import broken_endpoints
from preflight.checks.view import ClusterView
from preflight.model.addresses import is_link_local, is_loopback, subnet_of
from preflight.model.job import NodeJob
from preflight.model.nccl import selection
from preflight.model.network import Endpoint
from preflight.model.settings import GLOO_IFNAME, NCCL_IFNAME, Settings
from preflight.model.speeds import best_sample
from preflight.model.topology import ProbedNetwork
from preflight.text import rate

_SLOWER_BELOW = 0.5
_SAMPLES = 2  # of each network, since one disturbed sample would hold a job back
_CONTAINER_BRIDGES = ("docker", "virbr", "podman")


class Slowdown(NamedTuple):
    """Speed that the settings give up."""

    cost: str  # a sentence
    because_of: set[str]  # the others keep their speed without these nodes; empty where no nodes stand out


def _nccl_endpoints(job: NodeJob) -> list[Endpoint]:
    """Return what NCCL takes, or what it would take if the links that the user named were up."""
    if job.sockets:
        return job.needed
    as_if_up = [replace(address, running=True) for address in job.info.facts.addresses]
    return [job.info.endpoint(address) for address in selection.socket_interfaces(as_if_up, job.env, job.version)]


def _data_endpoints(view: ClusterView) -> Iterator[tuple[str, Endpoint]]:
    """Yield the endpoints that would carry the job's data now, each with the variable that selects it."""
    uses_nccl = view.observations.options.backend != "gloo" and not rdma_carries_data(view.jobs, view.chosen)
    for job in map(view.jobs.__getitem__, view.chosen):
        if uses_nccl:
            yield from ((NCCL_IFNAME, endpoint) for endpoint in _nccl_endpoints(job))
        if view.backend == "gloo":
            yield from ((GLOO_IFNAME, endpoint) for endpoint in job.gloo_endpoints)


def _counterparts(view: ClusterView, network: ProbedNetwork) -> dict[Endpoint, bool]:
    """Return all nodes' addresses that belong with a dead network, by name or subnet, and whether each link is up."""
    names = {endpoint.interface for endpoint in network.members.values()}
    subnets = set(map(subnet_of, network.members.values()))
    routable = (
        (job.info.endpoint(address), address.running)
        for job in view.jobs.values()
        for address in job.info.facts.addresses
        if not is_link_local(address.ip)
    )
    return {e: is_up for e, is_up in routable if e.interface in names or subnet_of(e) in subnets}


def _is_shared(view: ClusterView, network: ProbedNetwork) -> bool:
    """Tell a dead network that is meant to join the nodes from one that each has for itself, such as docker0."""
    first = next(iter(network.members.values()))
    if is_loopback(first.ip) or is_link_local(first.ip) or first.interface.startswith(_CONTAINER_BRIDGES):
        return False
    link = view.jobs[first.node].info.link(first.interface)
    others = [endpoint for endpoint in _counterparts(view, network) if endpoint.node != first.node]
    if not link.is_wired:  # a bridge has a speed only where something is plugged into it
        return bool(link.speed_mbps) and any(e.ip != first.ip and subnet_of(e) == subnet_of(first) for e in others)
    if others:
        return any(endpoint.ip != first.ip for endpoint in others)
    # NetworkManager takes the address off a link that has lost its carrier.
    return any(job.info.link(first.interface).kind == link.kind for n, job in view.jobs.items() if n != first.node)


def _joined(view: ClusterView, network: ProbedNetwork, nodes: Collection[str]) -> list[str]:
    broken = broken_endpoints(view)
    return network.joins({node for node in nodes if network.members.get(node) not in broken})


def abandoned_networks(view: ClusterView) -> list[ProbedNetwork]:
    """Return the shared networks that would carry the job's data now, and that the choice avoids for a fault."""
    chosen = {endpoint for endpoints in view.chosen.values() for endpoint in endpoints}
    alive: dict[ProbedNetwork, None] = {}
    dead: defaultdict[str, dict[Endpoint, None]] = defaultdict(dict)
    for _, endpoint in _data_endpoints(view) if len(view.chosen) > 1 else ():
        if endpoint in chosen:
            continue
        if (network := view.topology.network_of.get(endpoint)) and network.is_alive:
            alive[network] = None
        else:
            dead[endpoint.interface][endpoint] = None
    return [
        *(n for n in alive if len(_joined(view, n, view.chosen)) < len(view.chosen)),
        *(n for n in map(view.topology.network, dead.values()) if _is_shared(view, n)),
    ]


def _sample_of(view: ClusterView, network: ProbedNetwork, idle: Collection[str]) -> list[tuple[str, Endpoint]]:
    """Where no two nodes are free of the fault, any direction that works still shows the network's speed."""
    ends = sorted(pair for pair in network.working if pair[0] != pair[1] and all(node in idle for node in pair))
    return sample_round(network, _joined(view, network, idle)) or sample_round(network, list(ends[0]) if ends else [])


def moving_samples(view: ClusterView, idle: Collection[str]) -> list[list[tuple[str, Endpoint]]]:
    """Return rounds of transfers that compare the chosen network with those that the job would give up."""
    abandoned = abandoned_networks(view)
    networks = [view.main, *abandoned] if abandoned else []
    return [transfers for n in networks if (transfers := _sample_of(view, n, idle))] * _SAMPLES


def _replacement(view: ClusterView, old: ProbedNetwork) -> ProbedNetwork:
    """Return the chosen endpoints that are not on the old network. They set the pace, even if some nodes stay."""
    return view.topology.network(e for node, e in view.main.members.items() if old.members.get(node) != e)


def _speeds(view: ClusterView, old: ProbedNetwork) -> tuple[tuple[float, str], tuple[float, str]]:
    """Return the old and the new network's Gb/s, or 0 where it is unknown, each with the word for how it is known."""
    samples = [*view.observations.samples, *view.observations.moving_samples]
    new = _replacement(view, old)
    before, after = best_sample(old, samples), best_sample(new, samples)
    old_rating, new_rating = (nominal_speed(network, view.jobs) / 1000 for network in (old, new))
    # A sample that the CPU limited says only that the link is at least so fast.
    if not after or (after.cpu_bound and old_rating and new_rating):
        return (old_rating, "rated at"), (new_rating, "rated at")
    if before and not (before.cpu_bound and not after.cpu_bound and old_rating > before.gbps):
        return (before.gbps, "measured at"), (after.gbps, "measured at")
    return (old_rating, "rated at"), (after.gbps, "measured at")


def _cost(view: ClusterView, old: ProbedNetwork) -> str:
    """Return a sentence where leaving a network costs speed. Unknown speeds may hide any loss, so they count too."""
    (before, how_before), (after, how_after) = _speeds(view, old)
    new = _replacement(view, old)
    if not before or not after:
        return f"This moves the job from {old.name} to {new.name}, which may be slower: no speeds could be compared."
    if after >= _SLOWER_BELOW * before:
        return ""
    return (
        f"This moves the job from {old.name} ({how_before} {rate(before)}) to {new.name} "
        f"({how_after} {rate(after)}), which is about {before / after:.0f} times slower."
    )


def _cut_off(view: ClusterView, old: ProbedNetwork, nodes: Collection[str]) -> set[str]:
    """Return the nodes without which the job could stay on a network."""
    rest = set(_joined(view, old, nodes))
    if len(rest) < 2:  # the probes cannot tell which end is at fault, but a link that is down can
        broken = broken_endpoints(view)
        rest = {
            endpoint.node for endpoint, is_up in _counterparts(view, old).items() if is_up and endpoint not in broken
        }
        if len(rest) > 1:
            return set()
    return set(nodes) - rest


def slowdowns_of_moving(view: ClusterView, nodes: Collection[str], settings: Settings) -> Iterable[Slowdown]:
    """Return what it costs that these settings take the job off the networks that it would use."""
    left = {
        endpoint
        for name, endpoint in _data_endpoints(view)
        if endpoint.node in nodes and settings.env[endpoint.node][name] != view.jobs[endpoint.node].env.get(name)
    }
    networks = (network for network in abandoned_networks(view) if not left.isdisjoint(network.members.values()))
    return [Slowdown(cost, _cut_off(view, network, nodes)) for network in networks if (cost := _cost(view, network))]


def with_cost_of_moving(view: ClusterView, faults: list[Fault]) -> list[Fault]:
    """State the loss of speed on each fault that the choice of interface removes."""
    if not any(fault.settings_fix == BY_NCCL_INTERFACE for fault in faults):
        return faults
    cost = next(filter(None, (_cost(view, network) for network in abandoned_networks(view))), "")
    priced = replace(BY_NCCL_INTERFACE, cost=cost)
    return [
        replace(fault, settings_fix=priced) if fault.settings_fix == BY_NCCL_INTERFACE else fault for fault in faults
    ]
