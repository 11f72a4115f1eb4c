"""Which ports of a range to try, and from which nodes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from preflight.model.addresses import is_loopback
from preflight.model.gpu_use import visible_gpus
from preflight.model.network import Endpoint
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.model.ports import PortRange, PortScan

LEAST_CONNECTIONS = 32
_CONNECTIONS_PER_RANK = 8  # NCCL's bootstrap ring, its proxy, and a few channels
_MOST_CONNECTIONS = 128  # net.core.somaxconn before Linux 5.4

_LEAST_PORTS = 32  # on each address
_MOST_PORTS = 512  # on each node
_PORTS_IN_ALL = 2048  # small clusters get a finer grid, for no more work than a large one needs
_PORTS_PER_EDGE = 32
_EDGES_NARROWED = 6
_GOLDEN_RATIO = 0.618033988749895  # its multiples fill the gaps between earlier ones evenly


def ranks_on(info: NodeInfo, observations: Observations) -> int:
    return observations.options.gpus or len(visible_gpus(info)) or 1


def connections_for(info: NodeInfo, observations: Observations) -> int:
    """Return how many connections to hold open to a node at once."""
    return min(max(LEAST_CONNECTIONS, _CONNECTIONS_PER_RANK * ranks_on(info, observations)), _MOST_CONNECTIONS)


def spread(ports: Sequence[int], count: int) -> list[int]:
    """Return at most `count` evenly spaced items, with the first and the last among them."""
    if len(ports) <= count:
        return list(ports)
    return [ports[at * (len(ports) - 1) // (count - 1)] for at in range(count)]


def grid(within: PortRange, count: int, node_index: int) -> list[int]:
    """Return both ends of a range and evenly spaced ports between them.

    Each node's grid is shifted, so a rule that many nodes share is found even where it is narrower than the spacing.
    """
    size = within.high - within.low + 1
    count = max(1, min(count, size // 4))  # the node's own connections need ports too
    shift = node_index * _GOLDEN_RATIO % 1
    return sorted({within.low, within.high, *(within.low + int((at + shift) * size / count) for at in range(count))})


def grids(observations: Observations, ranges: Mapping[Endpoint, PortRange]) -> dict[Endpoint, list[int]]:
    """Return the first ports to try on each endpoint."""
    per_node = Counter(endpoint.node for endpoint in ranges)
    found = {}
    for endpoint, within in ranges.items():
        count = max(_LEAST_PORTS, min(_MOST_PORTS // per_node[endpoint.node], _PORTS_IN_ALL // len(ranges)))
        found[endpoint] = grid(within, count, observations.nodes[endpoint.node].index)
    return found


def around_edges(scan: PortScan) -> list[int]:
    """Return untried ports between each open port and the closed one next to it."""
    tried = sorted(scan.open | scan.closed.keys())
    gaps = [range(a + 1, b) for a, b in pairwise(tried) if (a in scan.open) != (b in scan.open)]
    return [port for gap in gaps[:_EDGES_NARROWED] for port in spread(gap, _PORTS_PER_EDGE)]


def scannable(observations: Observations, endpoints: Sequence[Endpoint]) -> list[Endpoint]:
    """Return the endpoints whose address is known to lead to their node, so that no scan meets another host."""
    owners = defaultdict(set)
    seen_as: set[tuple[str, str]] = set()
    for endpoint, probes in observations.mesh.items():
        if endpoint.node in observations.nodes:
            owners[endpoint.ip].add(observations.nodes[endpoint.node].network_stack)
            seen_as.update((source, probe.seen) for source, probe in probes.items() if source != endpoint.node)

    def is_verified(endpoint: Endpoint) -> bool:
        if endpoint.ip == observations.nodes[endpoint.node].reached_at or (endpoint.node, endpoint.ip) in seen_as:
            return True
        return any(probe.connected for source, probe in observations.mesh[endpoint].items() if source != endpoint.node)

    return [
        e
        for e in endpoints
        if e in observations.mesh and len(owners[e.ip]) == 1 and not is_loopback(e.ip) and is_verified(e)
    ]


def peers_of(observations: Observations, endpoint: Endpoint) -> list[str]:
    """Return the nodes that reached an endpoint or may have met a firewall, starting at the next in the host list."""
    infos, own = observations.nodes, observations.nodes[endpoint.node]
    peers = [
        source
        for source, probe in observations.mesh[endpoint].items()
        if source != endpoint.node and source in infos and (probe.connected or probe.may_be_filtered)
    ]
    return sorted(peers, key=lambda peer: (infos[peer].index - own.index) % len(observations.hosts))
