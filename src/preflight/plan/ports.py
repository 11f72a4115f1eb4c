"""Which ports of a range to try, and from which nodes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise

from preflight.model.addresses import is_loopback
from preflight.model.gpu_use import visible_gpus
from preflight.model.network import Endpoint
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.model.ports import PortRange, PortScan
from preflight.options import Options

MOST_TO_ONE_PEER = 128  # connections in a whole run, since guards against port scans ban a node for a burst of them
_FIRST_TO_ONE_PEER = 96  # the rest are for looking into what these find
_FOR_FRAMEWORKS = 16
_FOR_SAMPLES = 16  # two networks, each measured twice with four streams
RETRIES = 4  # what the agent adds to a test of a connection limit that fails

LEAST_CONNECTIONS = 32
_CONNECTIONS_PER_RANK = 8  # NCCL's bootstrap ring, its proxy, and a few channels
_MOST_CONNECTIONS = 64

FINE_GRID = 48  # the most ports that one peer tries at first on one address
_COARSE_GRID = 5  # the fewest, unless the nodes have many networks
_PORTS_FROM_ALL_PEERS = 384
_WEIGHT_OF_USED = 4  # an address that the job uses gets this many times the ports of a spare one
_SPARES_FOR_ALL_PEERS, _PEERS_OF_OTHER_SPARES = 2, 4
_LEAST_LISTENERS = 32  # on each address
_MOST_LISTENERS = 512  # on each node
_LISTENERS_IN_ALL = 2048  # small clusters get a finer grid, for no more work than a large one needs
_EDGES_NARROWED = 6
_PORTS_PER_EDGE = (15, 7, 3, 2)
_GOLDEN_RATIO = 0.618033988749895  # its multiples fill the gaps between earlier ones evenly


class Budget:
    """Counts the connections that each node opens to each other one, on all networks together."""

    def __init__(self) -> None:
        self._spent: Counter[tuple[str, str]] = Counter()
        self._limit = MOST_TO_ONE_PEER

    @contextmanager
    def holding_back(self, connections: int) -> Iterator[None]:
        self._limit -= connections
        yield
        self._limit += connections

    def left(self, source: str, target: str) -> int:
        return self._limit - self._spent[source, target]

    def spend(self, source: str, target: str, connections: int) -> None:
        self._spent[source, target] += connections

    def is_spare(self, source: str, target: str, connections: int) -> bool:
        """Tell whether this many more leave enough to look into a fault."""
        return self._spent[source, target] + connections <= _FIRST_TO_ONE_PEER


def needed_later(options: Options, endpoints: Sequence[Endpoint]) -> int:
    """Return the connections to keep for the ports of --framework, and for comparing several networks."""
    has_choice = len({e.node for e in endpoints}) < len(
        {(e.node, e.interface) for e in endpoints if not is_loopback(e.ip)}
    )
    return _FOR_FRAMEWORKS * bool(options.framework) + _FOR_SAMPLES * has_choice


def ranks_on(info: NodeInfo, observations: Observations) -> int:
    return observations.options.gpus or len(visible_gpus(info)) or 1


def connections_for(info: NodeInfo, observations: Observations) -> int:
    """Return how many connections to hold open to a node at once."""
    return min(max(LEAST_CONNECTIONS, _CONNECTIONS_PER_RANK * ranks_on(info, observations)), _MOST_CONNECTIONS)


def spread(ports: Sequence[int], count: int) -> list[int]:
    """Return at most `count` evenly spaced items, with the first and the last among them."""
    if len(ports) <= count or count < 2:
        return list(ports[: max(0, count)])
    return [ports[at * (len(ports) - 1) // (count - 1)] for at in range(count)]


def grid(within: PortRange, count: int, phase: int) -> list[int]:
    """Return evenly spaced ports of a range.

    Each phase shifts the grid, so many of them together find a closed part that is narrower than the spacing.
    """
    size = within.high - within.low + 1
    count, shift = min(count, size), phase * _GOLDEN_RATIO % 1
    return [within.low + int((at + shift) * size / count) for at in range(count)]


def _grid_sizes(endpoints: list[Endpoint], used: Collection[Endpoint], peers: int, connections: int) -> list[int]:
    """Share the connections that one peer may open between a node's addresses."""
    weights = [_WEIGHT_OF_USED if endpoint in used else 1 for endpoint in endpoints]
    wanted = min(max(_COARSE_GRID, _PORTS_FROM_ALL_PEERS // max(1, peers)), FINE_GRID)
    return [max(2, min(wanted, connections * weight // sum(weights))) for weight in weights]


def grids(
    observations: Observations, ranges: Mapping[Endpoint, PortRange], used: Collection[Endpoint]
) -> Iterator[tuple[str, Endpoint, list[int]]]:
    """Yield the first ports that each peer tries on each endpoint. Every peer's are from all over the range."""
    by_node = defaultdict(list)
    for endpoint in sorted(ranges, key=lambda endpoint: endpoint not in used):
        by_node[endpoint.node].append(endpoint)
    for node, endpoints in by_node.items():
        info, peers = observations.nodes[node], {endpoint: peers_of(observations, endpoint) for endpoint in endpoints}
        connections = _FIRST_TO_ONE_PEER - connections_for(info, observations) - RETRIES - 2 * len(endpoints)
        if not ranges[endpoints[0]].ephemeral:
            connections = _FOR_FRAMEWORKS
        # A sample stands for the whole cluster, whose pairs get the coarsest grid. Finer ones would only repeat ports.
        sharing = len(observations.nodes) - 1 if observations.sampled else max(map(len, peers.values()))
        counts = _grid_sizes(endpoints, used, sharing, connections)
        listeners = max(_LEAST_LISTENERS, min(_MOST_LISTENERS // len(endpoints), _LISTENERS_IN_ALL // len(ranges)))
        for_all_peers = sum(endpoint in used for endpoint in endpoints) + _SPARES_FOR_ALL_PEERS
        for at, (endpoint, count) in enumerate(zip(endpoints, counts, strict=True)):
            within, sources = (
                ranges[endpoint],
                peers[endpoint][: None if at < for_all_peers else _PEERS_OF_OTHER_SPARES],
            )
            most = max(1, (within.high - within.low + 1) // 4)  # the node's own connections need ports too
            phases = max(1, min(len(sources), min(listeners, most) // count))
            own = [grid(within, min(count, most), info.index * phases + phase) for phase in range(phases)]
            for turn, source in enumerate(sources):
                ends = () if turn else (within.low, within.high)
                yield source, endpoint, sorted({*own[turn % phases], *ends})


def around_edges(scan: PortScan, connections: int) -> list[int]:
    """Return untried ports between each open port and the closed one next to it.

    More of them take fewer rounds to find the edges, and more connections in all. It returns as many as these allow.
    """
    low, high = scan.within.low, scan.within.high
    tried = sorted(port for port in scan.tried if low <= port <= high)
    gaps = [range(a + 1, b) for a, b in pairwise(tried) if (a in scan.open) != (b in scan.open) and b - a > 1]
    del gaps[_EDGES_NARROWED:]

    def cost(ports: int) -> int:
        return sum(ports * math.ceil(math.log(len(gap) + 1, ports + 1)) for gap in gaps)

    count = next((ports for ports in _PORTS_PER_EDGE if cost(ports) <= connections), 1)
    ends = [
        end
        for end, last in zip((low, high), tried[:1] + tried[-1:], strict=False)
        if last in scan.closed.keys() - {end}
    ]
    return sorted({*ends, *(gap[len(gap) * part // (count + 1)] for gap in gaps for part in range(1, count + 1))})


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
