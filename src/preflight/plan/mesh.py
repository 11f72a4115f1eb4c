"""Which addresses to listen on, and which node connects to which."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from preflight.model.addresses import is_link_local, is_loopback, same_subnet
from preflight.model.job import NodeJob
from preflight.model.network import Endpoint, Probe, first_addresses
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.model.topology import Pair
from preflight.options import Options

# Every peer takes an entry in the kernel's neighbour table for each network, and by default there are 1,024.
LARGEST_FULL_MESH = 256
_SUSPECTS_TOGETHER = 32
_MAX_DISTANCES = 8
_MAX_ENDPOINTS = 64
_PATHS_PER_ADDRESS = 16


def candidates(job: NodeJob) -> list[Endpoint]:
    """Return what the job would advertise, and each live interface's first routable address of each family."""
    first: dict[tuple[str, bool], Endpoint] = {}
    for address in job.info.facts.addresses:
        if address.running and not is_loopback(address.ip) and not is_link_local(address.ip):
            first.setdefault((address.interface, address.is_ipv6), job.info.endpoint(address))
    # Kubernetes nodes can have hundreds of virtual interfaces.
    others = list(first.values())[:_MAX_ENDPOINTS]
    return list(dict.fromkeys([*job.sockets, *job.gloo_endpoints, *job.framework_endpoints, *others]))


def usable_by_job(job: NodeJob) -> list[Endpoint]:
    """Return what the job would advertise, and what the name of an interface could select for it."""
    named = map(job.info.endpoint, first_addresses(job.info.facts.addresses).values())
    return list(dict.fromkeys([*job.sockets, *job.gloo_endpoints, *named]))


def is_sampled(options: Options, nodes: int) -> bool:
    return options.mesh == "sampled" or (options.mesh == "auto" and nodes > LARGEST_FULL_MESH)


def _distances(size: int, first: int) -> list[int]:
    """Return `first` and its doublings up to half the ring. Beyond a few, the later ones grow by a larger factor."""
    doublings = [first << power for power in range(size.bit_length()) if first << power <= size // 2]
    if len(doublings) <= _MAX_DISTANCES:
        return doublings
    factor = (doublings[-1] / doublings[1]) ** (1 / (_MAX_DISTANCES - 2))
    return [first, *(round(doublings[1] * factor**power) for power in range(_MAX_DISTANCES - 1))]


def _at_distances(nodes: list[str], chosen: Iterable[int], first: int) -> Iterator[Pair]:
    """Pair each chosen node, both ways, with a few near and far ones in the ring of all nodes."""
    size, distances = len(nodes), _distances(len(nodes), first)
    for position in chosen:
        for distance in distances:
            for peer in (nodes[(position + distance) % size], nodes[position - distance]):
                yield nodes[position], peer
                yield peer, nodes[position]


def pairs(nodes: list[str], sampled: bool) -> list[Pair]:
    """Return the pairs to probe, each node with itself too. All start at different peers, to spread the load."""
    if sampled:
        return list(dict.fromkeys([*zip(nodes, nodes, strict=True), *_at_distances(nodes, range(len(nodes)), 1)]))
    return [(node, nodes[(at + step) % len(nodes)]) for at, node in enumerate(nodes) for step in range(len(nodes))]


def widened(nodes: list[str], mesh: Mapping[Endpoint, Mapping[str, Probe]]) -> list[Pair]:
    """Return more pairs around the failures of a sample, and among the suspects, which may be an island."""
    failures: Counter[str] = Counter()
    everywhere = Counter(endpoint.interface for endpoint in mesh)
    dead = Counter(e.interface for e, probes in mesh.items() if not any(p.ok for s, p in probes.items() if s != e.node))
    for endpoint, probes in mesh.items():
        if dead[endpoint.interface] < everywhere[endpoint.interface]:  # more probes of every docker0 show nothing new
            failures.update(n for source, probe in probes.items() if not probe.ok for n in (source, endpoint.node))
    worst = [node for node, _ in failures.most_common(_SUSPECTS_TOGETHER)]
    around = _at_distances(nodes, [at for at, node in enumerate(nodes) if node in failures], 3)
    return list(dict.fromkeys([*around, *((source, target) for source in worst for target in worst)]))


def failed_paths(observations: Observations) -> dict[str, list[tuple[str, str]]]:
    """Return, for both ends of the failed probes, some pairs of the node's own address and the peer's."""
    paths: defaultdict[str, dict[tuple[str, str], None]] = defaultdict(dict)
    per_address: Counter[tuple[str, str]] = Counter()

    def add(node: str, own_ip: str, peer_ip: str) -> None:
        if (own_ip, peer_ip) not in paths[node] and per_address[node, own_ip] < _PATHS_PER_ADDRESS:
            per_address[node, own_ip] += 1
            paths[node][own_ip, peer_ip] = None

    for target, probes in observations.mesh.items():
        for source, probe in probes.items():
            if probe.outcome in ("ok", "own-address") or source not in observations.nodes:
                continue
            beside = (
                a.ip for a in observations.nodes[source].facts.addresses if same_subnet(a.ip, a.prefix, target.ip)
            )
            source_ip = probe.source or next(beside, "")
            add(source, source_ip, target.ip)
            if source_ip:
                add(target.node, target.ip, source_ip)
    return {node: list(own) for node, own in paths.items()}


def leads_back(source: NodeInfo, target: NodeInfo, ip: str) -> bool:
    """Tell whether the source would only reach itself at this address, perhaps at a port of some live job."""
    own = is_loopback(ip) or (ip in source.ips and not is_link_local(ip))
    return own and source.network_stack != target.network_stack


def payload_bytes(info: NodeInfo, endpoint: Endpoint) -> int:
    """Return a size that takes several full-size segments."""
    return min(max(4 * info.link(endpoint.interface).mtu, 16 << 10), 128 << 10)


def may_be_load(probe: Probe) -> bool:
    """Tell whether an overloaded node could give this outcome too."""
    return probe.outcome in ("dropped", "silent", "stalled", "closed", "error")
