"""What a sweep's transfers show of one network: its usual speed, and the groups of nodes that reach it."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from preflight.model.observations import Observations
from preflight.model.throughput import TcpTransfer, Throughput
from preflight.model.topology import Pair, ProbedNetwork, components

SLOW_SHARE = 0.6
# Above the limit for slow, so that a link on the borderline does not join two groups one night and part them the next.
FAST_SHARE = 0.75
_FAR_FASTER = 2.5
LOSSY_RATIO, LOSSY_FACTOR, LEAST_RETRANSMISSIONS = 0.01, 5, 10
PAIRS_TO_CONFIRM = 2  # one slow pair between two groups could be that pair's own fault

Test = Callable[[Throughput], bool]


def best_sample(network: ProbedNetwork, samples: Iterable[TcpTransfer]) -> Throughput | None:
    """Return the best brief transfer on a network, as noise only ever makes one slower."""
    own = (s.result for s in samples if network.members.get(s.target.node) == s.target and not s.result.error)
    return max(own, key=lambda result: result.gbps, default=None)


def sampled_gbps(network: ProbedNetwork, samples: Iterable[TcpTransfer]) -> float | None:
    return best.gbps if (best := best_sample(network, samples)) else None


def _usual_speed(best: Mapping[str, float], nominal: Mapping[str, int]) -> float:
    """Return the median of the nodes' best figures, unless nodes with the same NICs show that it is far too low."""
    if not best:
        return 0.0
    median, usual_nic = statistics.median(best.values()), statistics.mode(nominal[node] for node in best)
    far_faster = [gbps for node, gbps in best.items() if gbps > _FAR_FASTER * median and nominal[node] == usual_nic]
    return statistics.median(far_faster) if len(far_faster) > 1 else median


class Speeds:
    """Other traffic only ever slows a transfer. So a fast one clears its path, and a slow one may be crowding."""

    def __init__(
        self,
        network: ProbedNetwork,
        transfers: Iterable[TcpTransfer],
        floor: float | None,
        nominal: Mapping[str, int],
        earlier_gbps: float = 0.0,
    ) -> None:
        self.network, self.floor = network, floor or 0.0
        self.results: dict[Pair, list[Throughput]] = {}
        self.alone: set[Pair] = set()
        by_node = defaultdict(list)
        for transfer in transfers:
            if network.members.get(transfer.target.node) == transfer.target and transfer.source in network.members:
                pair = (transfer.source, transfer.target.node)
                self.results.setdefault(pair, []).append(transfer.result)
                if transfer.alone:
                    self.alone.add(pair)
                for node in pair:
                    by_node[node].append(transfer.result)
        self.nodes = [node for node in network.members if node in by_node]
        self.best = {node: max(result.gbps for result in by_node[node]) for node in self.nodes}
        # Medians over nodes and not over pairs: among few nodes, one bad node is in most of the pairs.
        self.usual_gbps = _usual_speed(self.best, nominal)
        self.earlier_gbps = earlier_gbps  # the usual speed of the last sweep
        least_losses = [min(result.retransmit_ratio for result in own) for own in by_node.values()]
        self.usual_retransmit_ratio = statistics.median(least_losses or [0.0])

    @property
    def is_one_pair(self) -> bool:
        """Of two nodes, a slow one is in every transfer, and so sets the usual speed."""
        return len(self.nodes) < 3

    @property
    def slower_than_before(self) -> list[Pair]:
        """The pairs that show that the usual speed itself has fallen since the last sweep."""
        limit = SLOW_SHARE * self.earlier_gbps
        slow = [p for p in self.results if self.always(lambda result: result.gbps < limit and not result.cpu_bound, p)]
        return slow if len(slow) == len(self.results) else []

    def is_slow(self, result: Throughput) -> bool:
        """A transfer that was limited by the CPU says nothing against the link."""
        return bool(result.error) or (result.gbps < SLOW_SHARE * self.usual_gbps and not result.cpu_bound)

    def is_below_floor(self, result: Throughput) -> bool:
        return result.gbps < self.floor

    def is_lossy(self, result: Throughput) -> bool:
        limit = max(LOSSY_RATIO, LOSSY_FACTOR * self.usual_retransmit_ratio)
        return result.retransmit_ratio > limit and result.retransmitted >= LEAST_RETRANSMISSIONS

    def stands_out(self, result: Throughput) -> bool:
        return self.is_slow(result) or self.is_below_floor(result) or self.is_lossy(result)

    def always(self, test: Test, pair: Pair) -> bool:
        return all(map(test, self.results[pair]))

    def gbps(self, pair: Pair) -> float:
        return max(result.gbps for result in self.results[pair])

    @cached_property
    def _clusters(self) -> list[list[str]]:
        """The sets of nodes that fast transfers join in both directions, the largest first."""
        fast = [pair for pair in self.results if self.gbps(pair) >= FAST_SHARE * self.usual_gbps]
        clusters = [[node] for node in self.nodes]
        while True:
            leader = {node: cluster[0] for cluster in clusters for node in cluster}
            links = {(leader[source], leader[target]) for source, target in fast}
            mutual = [link for link in links if link[::-1] in links]
            merged = components(self.nodes, [*leader.items(), *mutual])
            if len(merged) == len(clusters):
                return merged
            clusters = merged

    @cached_property
    def groups(self) -> list[list[str]]:
        """The sets of two or more nodes that are fast among themselves, as in a rack."""
        return [cluster for cluster in self._clusters if len(cluster) > 1]

    @cached_property
    def ungrouped_nodes(self) -> list[str]:
        """The nodes that are in no group, the slowest first."""
        return sorted((cluster[0] for cluster in self._clusters if len(cluster) == 1), key=self.best.__getitem__)

    @cached_property
    def slow_ungrouped_nodes(self) -> list[str]:
        suspects = {node for pair in self.results if self.always(self.is_slow, pair) for node in pair}
        return [node for node in self.ungrouped_nodes if node in suspects]

    @cached_property
    def group_of(self) -> dict[str, int]:
        return {node: at for at, group in enumerate(self.groups) for node in group}

    @cached_property
    def home_of(self) -> dict[str, int]:
        """Each node's group. One with none gets the group that it was fastest with, unless it was slow with all."""
        home = dict(self.group_of)
        ungrouped = set(self.ungrouped_nodes)
        for pair in sorted((pair for pair in self.results if not ungrouped.isdisjoint(pair)), key=self.gbps):
            for node, peer in (pair, pair[::-1]):
                if node in ungrouped and peer in self.group_of and self.gbps(pair) >= SLOW_SHARE * self.usual_gbps:
                    home[node] = self.group_of[peer]
        return home

    def crosses_groups(self, pair: Pair) -> bool:
        source, target = map(self.home_of.get, pair)
        return source is not None and target is not None and source != target

    @cached_property
    def is_crowded(self) -> bool:
        """Whether fast nodes had bad transfers too. Only what was measured alone can then be held against a node."""
        sound = self.group_of.keys()
        bad = (pair for pair, results in self.results.items() if self.stands_out(results[0]))
        return len(self.groups) > 1 or any(sound >= set(pair) for pair in bad)

    @cached_property
    def between_groups(self) -> dict[tuple[int, int], list[Pair]]:
        """The pairs that were measured alone, by the groups that they lead from and to."""
        found = defaultdict(list)
        for source, target in sorted(self.alone):
            if source in self.group_of and target in self.group_of and self.crosses_groups((source, target)):
                found[self.group_of[source], self.group_of[target]].append((source, target))
        return dict(found)

    def groups_met_alone(self, node: str) -> set[int]:
        peers = (peer for pair in self.alone if node in pair for peer in pair if peer != node)
        return {self.group_of[peer] for peer in peers if peer in self.group_of}


def speeds_of(network: ProbedNetwork, observations: Observations) -> Speeds:
    """Return what was measured on a network. A node that was lost spoils its transfers, so those are left out."""
    alive = (
        t for t in observations.transfers if t.source in observations.nodes and t.target.node in observations.nodes
    )
    nominal = {
        n: observations.nodes[n].link(e.interface).speed_mbps
        for n, e in network.members.items()
        if n in observations.nodes
    }
    earlier = observations.earlier_sweep.usual_gbps if observations.earlier_sweep else {}
    earlier_gbps = min(
        (earlier[key] for e in network.members.values() if (key := (e.node, e.interface)) in earlier), default=0.0
    )
    return Speeds(network, alive, observations.options.min_bandwidth, nominal, earlier_gbps)
