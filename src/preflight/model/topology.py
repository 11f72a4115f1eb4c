"""Group endpoints into networks, and find the nodes that each network joins."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from preflight.model.addresses import is_link_local, is_loopback, subnet_of
from preflight.model.network import Endpoint, Probe
from preflight.model.observations import Observations
from preflight.model.ports import PortScan, Restriction, restrictions

Pair = tuple[str, str]

Item = TypeVar("Item", bound=Hashable)


def components(items: Iterable[Item], edges: Iterable[tuple[Item, Item]]) -> list[list[Item]]:
    """Connected groups, the largest first. Among equals, and inside each, the order of `items` is kept."""
    parent = {item: item for item in items}

    def root(item: Item) -> Item:
        while parent[item] != item:
            parent[item] = item = parent[parent[item]]
        return item

    for one, other in edges:
        parent[root(one)] = root(other)
    groups = defaultdict(list)
    for item in parent:
        groups[root(item)].append(item)
    return sorted(groups.values(), key=len, reverse=True)


def islands(nodes: Iterable[str], working: Collection[Pair]) -> list[list[str]]:
    """Groups that are held together by pairs which work both ways."""
    inside = dict.fromkeys(nodes)
    return components(
        inside, ((a, b) for a, b in working if a < b and (b, a) in working and a in inside and b in inside)
    )


def fewest_to_drop(nodes: list[str], conflicts: Iterable[Pair]) -> set[str]:
    """A greedy vertex cover. On a tie the later node goes, so the first host stays the master."""
    place, enemies = {node: at for at, node in enumerate(nodes)}, defaultdict[str, set[str]](set)
    for one, other in conflicts:
        enemies[one].add(other)
        enemies[other].add(one)
    left = {node: len(others) for node, others in enemies.items()}
    queue = sorted((-degree, -place[node], node) for node, degree in left.items())
    dropped: dict[str, None] = {}
    while queue:
        degree, _, node = heapq.heappop(queue)
        if degree and node not in dropped and -degree == left[node]:
            dropped[node] = None
            for other in enemies[node] - dropped.keys():
                left[other] -= 1
                heapq.heappush(queue, (-left[other], -place[other], other))
    for node in list(dropped):
        if enemies[node] <= dropped.keys():
            del dropped[node]
    return set(dropped)


@dataclass(frozen=True, eq=False)
class ProbedNetwork:
    """One endpoint for each member, and the probes between them."""

    members: dict[str, Endpoint]
    cells: dict[Pair, Probe]
    duplicates: list[list[str]]  # members that have one address

    @cached_property
    def name(self) -> str:
        interface = Counter(endpoint.interface for endpoint in self.members.values()).most_common(1)[0][0]
        subnets = sorted({str(subnet_of(endpoint)) for endpoint in self.members.values()})
        return f"{interface} {subnets[0]}" + " and others" * (len(subnets) > 1)

    @cached_property
    def working(self) -> set[Pair]:
        return {pair for pair, probe in self.cells.items() if probe.ok}

    @cached_property
    def is_alive(self) -> bool:
        return any(probe.connected for (source, target), probe in self.cells.items() if source != target)

    def joins(self, among: Collection[str]) -> list[str]:
        """The most nodes that all reach one another."""
        doubtful = {node for group in self.duplicates for node in group}  # which one answers can change any moment
        nodes = [n for n in self.members if n in among and (n, n) in self.working and n not in doubtful]
        if len(self.working) == len(self.cells) and len(nodes) ** 2 == len(self.cells):
            return nodes
        best: list[str] = []
        for island in islands(nodes, self.working):
            if len(island) > len(best):
                inside = set(island)
                failing = (pair for pair in self.cells if pair not in self.working and inside.issuperset(pair))
                dropped = fewest_to_drop(island, failing)
                best = max(best, [node for node in island if node not in dropped], key=len)
        return best


class Topology:
    """The mesh, less the nodes that have been lost since."""

    def __init__(self, observations: Observations) -> None:
        self._nodes = alive = observations.nodes
        self.probes = {
            endpoint: {source: probe for source, probe in probes.items() if source in alive}
            for endpoint, probes in observations.mesh.items()
            if endpoint.node in alive
        }
        self._routing = observations.routing
        self._scans = [scan for scan in observations.port_scans if scan.source in alive and scan.target.node in alive]
        self.endpoints: dict[str, list[Endpoint]] = {node: [] for node in alive}
        self.reached: Counter[Endpoint] = Counter()  # by how many other nodes
        self.left_by: Counter[tuple[str, str]] = Counter()  # connections made from each node and source address
        for endpoint, probes in self.probes.items():
            self.endpoints[endpoint.node].append(endpoint)
            for source, probe in probes.items():
                if source != endpoint.node and probe.connected:
                    self.reached[endpoint] += 1
                    self.left_by[source, probe.source] += 1

    def mac_of(self, endpoint: Endpoint) -> str:
        routing = self._routing.get(endpoint.node)
        return routing.macs.get(endpoint.device, "") if routing else ""

    def shared_macs(self, network: ProbedNetwork) -> list[list[str]]:
        """Return the groups of members that have one MAC address, and fail for it."""
        if len(network.working) == len(network.cells):
            return []
        owners = defaultdict(list)
        for node, endpoint in network.members.items():
            if (mac := self.mac_of(endpoint)) and self._nodes[node].link(endpoint.interface).kind != "ipvlan":
                owners[subnet_of(endpoint), mac].append(node)

        def is_cut(pair: Pair) -> bool:
            return pair not in network.cells or network.cells[pair].outcome in ("dropped", "no-route")

        # ipvlan and some clouds give many nodes one MAC, and deliver by IP address. Those answer one another.
        return [[first, *rest] for first, *rest in owners.values() if rest and all(is_cut((first, n)) for n in rest)]

    @cached_property
    def scans(self) -> list[PortScan]:
        """The scans that say something of ports. Packets for a shared address go astray at random, at either end."""
        shared = {
            (node, network.members[node].ip)
            for network in (self.networks if self._scans else ())
            for group in (*network.duplicates, *self.shared_macs(network))
            for node in group
        }
        return [s for s in self._scans if shared.isdisjoint([(s.source, s.source_ip), (s.target.node, s.target.ip)])]

    @cached_property
    def restrictions(self) -> list[Restriction]:
        return list(restrictions(self.scans))

    def traffic(self, endpoint: Endpoint) -> int:
        return self.reached[endpoint] + self.left_by[endpoint.node, endpoint.ip]

    def failures(self, endpoint: Endpoint, among: Collection[str]) -> dict[str, Probe]:
        return {s: probe for s, probe in self.probes.get(endpoint, {}).items() if not probe.ok and s in among}

    def works(self, endpoint: Endpoint, among: Collection[str]) -> bool:
        return endpoint in self.probes and not self.failures(endpoint, among)

    def network(self, endpoints: Iterable[Endpoint]) -> ProbedNetwork:
        members = {e.node: e for e in sorted(endpoints, key=lambda e: self._nodes[e.node].index)}
        cells = {
            (source, node): probe
            for node, endpoint in members.items()
            for source, probe in self.probes.get(endpoint, {}).items()
            if source in members
        }
        owners = defaultdict(list)
        for node, endpoint in members.items():
            owners[endpoint.ip].append(node)
        shared = [nodes for nodes in owners.values() if len({self._nodes[n].network_stack for n in nodes}) > 1]
        return ProbedNetwork(members, cells, shared)

    def _neighbours(self) -> Iterable[tuple[Endpoint, Endpoint]]:
        """Endpoints whose routes lead to each other, or that share a subnet. Names play no part.

        Routes count even where the probe failed, so that a blocked node stays a member of its network.
        """
        by_source = {(endpoint.node, endpoint.ip): endpoint for endpoint in self.probes}
        first_in_subnet: dict[object, Endpoint] = {}
        for endpoint, probes in self.probes.items():
            key = (subnet_of(endpoint), endpoint.scope)
            yield endpoint, first_in_subnet.setdefault(key, endpoint)
            for source, probe in probes.items():
                if source < endpoint.node and (own := by_source.get((source, probe.source))):
                    back = self.probes[own].get(endpoint.node)
                    if back and back.source == endpoint.ip:
                        yield endpoint, own

    @cached_property
    def networks(self) -> list[ProbedNetwork]:
        """Where a node has several endpoints in one group, the best form one network and the rest the next."""
        found: list[ProbedNetwork] = []
        for group in components(self.probes, self._neighbours()):
            popularity = Counter(map(subnet_of, group))
            group.sort(key=lambda e: (-self.reached[e], -popularity[subnet_of(e)], -self.traffic(e)))
            layers, depth = defaultdict(list), Counter[str]()
            for endpoint in group:
                layers[depth[endpoint.node]].append(endpoint)
                depth[endpoint.node] += 1
            found += map(self.network, layers.values())
        return found

    @cached_property
    def network_of(self) -> dict[Endpoint, ProbedNetwork]:
        return {endpoint: network for network in self.networks for endpoint in network.members.values()}

    def best_endpoint(self, node: str, usable: Collection[Endpoint] | None = None) -> Endpoint | None:
        """The node's most promising endpoint, whatever network it is on."""
        info = self._nodes[node]

        def promise(e: Endpoint) -> tuple[object, ...]:
            routable = not is_loopback(e.ip) and not is_link_local(e.ip)
            return routable, self.traffic(e), e.ip == info.reached_at, info.link(e.interface).kind != "bridge"

        return max((e for e in self.endpoints[node] if usable is None or e in usable), key=promise, default=None)
