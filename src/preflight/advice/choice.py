"""Choose the network that joins the most nodes, then the fastest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from preflight.model.addresses import is_link_local, is_loopback
from preflight.model.job import Jobs, NodeJob
from preflight.model.network import Endpoint, first_addresses
from preflight.model.settings import NCCL_FAMILY
from preflight.model.speeds import sampled_gbps
from preflight.model.throughput import TcpTransfer
from preflight.model.topology import ProbedNetwork, Topology

_EQUAL_SHARE = 0.5  # a brief sample is this rough
_SAMPLED_PAIRS = 3


@dataclass(frozen=True, slots=True)
class CandidateNetworks:
    """The networks that join the same, largest, set of nodes. The likeliest comes first."""

    nodes: list[str]
    networks: list[ProbedNetwork]


def selectable(jobs: Jobs) -> set[Endpoint]:
    """Return the endpoints that a setting can select: an interface's first address, and no alias such as eth0:1."""
    found: set[Endpoint] = set()
    for job in jobs.values():
        first = first_addresses(job.info.facts.addresses)
        found.update(e for e in (*map(job.info.endpoint, first.values()), *job.sockets) if ":" not in e.interface)
    return found


def _leaves_by_own_interface(network: ProbedNetwork) -> bool:
    strays = sum(p.via not in ("", "lo", network.members[source].interface) for (source, _), p in network.cells.items())
    return strays * 2 < len(network.cells)


def nominal_speed(network: ProbedNetwork, jobs: Jobs) -> int:
    speeds = Counter(jobs[node].info.link(e.interface).speed_mbps for node, e in network.members.items())
    return max(filter(None, speeds), key=speeds.__getitem__, default=0)  # a link that is down has no speed


def fits_family(job: NodeJob, endpoint: Endpoint) -> bool:
    """Tell whether the job's NCCL_SOCKET_FAMILY lets NCCL take this endpoint."""
    return job.env.get(NCCL_FAMILY) != ("AF_INET" if ":" in endpoint.ip else "AF_INET6")


class _Merit(NamedTuple):
    """What makes one network better than another, whatever their speed. Earlier fields count first."""

    fit_nodes: int
    nodes: int
    is_one_network: bool
    fits_family: bool
    is_routable: bool
    leaves_by_own_interface: bool


def candidate_networks(
    topology: Topology, jobs: Jobs, fit: Collection[str], broken: set[Endpoint], without: Collection[str] = ()
) -> CandidateNetworks | None:
    """Return the best networks, or None where no two nodes work together. Unfit nodes count only to break ties."""
    usable = {endpoint for endpoint in selectable(jobs) - broken if endpoint.node not in without}
    networks = [n for n in topology.networks if any(e in usable for e in n.members.values())]
    # With asymmetric routes no group holds every node, and yet each node has an address that all can reach.
    mixed = [endpoint for node in jobs if (endpoint := topology.best_endpoint(node, usable))]
    if not any(len(n.members) == len(jobs) and len(n.working) == len(n.cells) for n in networks if n.is_alive):
        networks.append(topology.network(mixed))
    joined = {n: n.joins({node for node, e in n.members.items() if e in usable}) for n in networks}

    merits = {
        network: _Merit(
            fit_nodes=sum(node in fit for node in nodes),
            nodes=len(nodes),
            is_one_network=network in topology.networks,
            fits_family=all(fits_family(jobs[node], network.members[node]) for node in nodes),
            is_routable=not any(is_loopback(e.ip) or is_link_local(e.ip) for e in network.members.values()),
            leaves_by_own_interface=_leaves_by_own_interface(network),
        )
        for network, nodes in joined.items()
    }

    def preference(network: ProbedNetwork) -> tuple[_Merit, int, int]:
        in_use = sum(network.members[node] in jobs[node].sockets[:1] for node in joined[network])
        return merits[network], in_use, nominal_speed(network, jobs)

    networks.sort(key=preference, reverse=True)
    best = networks[0]
    if len(joined[best]) < min(2, len(jobs) - len(without)):
        return None
    return CandidateNetworks(
        joined[best], [n for n in networks if joined[n] == joined[best] and merits[n] == merits[best]]
    )


def rdma_carries_data(jobs: Jobs, nodes: Collection[str]) -> bool:
    return all(jobs[node].transport.is_rdma for node in nodes)


def sample_round(network: ProbedNetwork, nodes: list[str]) -> list[tuple[str, Endpoint]]:
    """Return a few transfers between these nodes that can run at the same time."""
    few = nodes[: 2 * _SAMPLED_PAIRS]
    return [(source, network.members[target]) for source, target in zip(few[::2], few[1::2], strict=False)]


def speed_samples(candidates: CandidateNetworks, jobs: Jobs, idle: Collection[str]) -> list[list[tuple[str, Endpoint]]]:
    """Return rounds of transfers that compare the networks. Each round measures one network."""
    nodes = [node for node in candidates.nodes if node in idle]
    if len(candidates.networks) < 2 or len(nodes) < 2 or rdma_carries_data(jobs, candidates.nodes):
        return []
    return [sample_round(network, nodes) for network in candidates.networks]


def fastest(candidates: CandidateNetworks, jobs: Jobs, samples: list[TcpTransfer]) -> list[ProbedNetwork]:
    """Return the fastest network, with its equals. Nominal speed separates links that are all faster than the probe."""
    speeds = {network: speed for network in candidates.networks if (speed := sampled_gbps(network, samples))}
    if not speeds:  # so nothing speaks against any that the job uses
        used = [n for n in candidates.networks if all(n.members[x] in jobs[x].needed for x in candidates.nodes)]
        return used or candidates.networks[:1]
    quick = [network for network, speed in speeds.items() if speed >= _EQUAL_SHARE * max(speeds.values())]
    nominal = {network: nominal_speed(network, jobs) for network in quick}
    rails = [network for network in quick if nominal[network] == max(nominal.values())]
    first = candidates.nodes[0]
    # One interface can be on an IPv4 and an IPv6 network, and mixed families do not work together.
    return [n for n in rails if (":" in n.members[first].ip) == (":" in rails[0].members[first].ip)]


def chosen_endpoints(
    candidates: CandidateNetworks, jobs: Jobs, samples: list[TcpTransfer]
) -> dict[str, list[Endpoint]]:
    """Return each joined node's endpoints on the winning networks."""
    networks = fastest(candidates, jobs, samples)
    return {node: [network.members[node] for network in networks] for node in candidates.nodes}
