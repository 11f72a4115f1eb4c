"""Who sends to whom in a sweep. No node is in two transfers at once."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from preflight.checks.view import ClusterView
from preflight.model.speeds import PAIRS_TO_CONFIRM, Speeds
from preflight.model.topology import Pair, ProbedNetwork
from preflight.options import Options

PARTNERS = 3
MIXING_ROUNDS = 8
_GROUPS_TRIED = 4  # for one ungrouped node
_MOST_ODD_PAIRS = 20

Round = list[Pair]


def networks_in_use(view: ClusterView) -> list[ProbedNetwork]:
    """Return the networks that the job would use, and those that are recommended."""
    endpoints = [e for job in view.jobs.values() for e in job.needed]
    endpoints += [e for chosen in view.chosen.values() for e in chosen]
    network_of = view.topology.network_of
    return [n for n in dict.fromkeys(network_of[e] for e in endpoints if e in network_of) if n.is_alive]


def tournament(nodes: list[str], all_pairs: bool) -> list[Round]:
    """Return rounds of the circle method, each followed by its reverse. Without `all_pairs`, only a few."""
    seats: list[str | None] = [*nodes, *[None] * (len(nodes) % 2)]
    total = len(seats) - 1
    wanted = total if all_pairs else min(total, PARTNERS + len(nodes) % 2)
    rounds = []
    for turn in (step * total // wanted for step in range(wanted)):
        couples = [(seats[turn], seats[total])]
        couples += [(seats[(turn + k) % total], seats[(turn - k) % total]) for k in range(1, len(seats) // 2)]
        forward = [(a, b) for a, b in couples if a and b]
        rounds += [forward, [(b, a) for a, b in forward]]
    return [pairs for pairs in rounds if pairs]


def first_rounds(nodes: list[str], all_pairs: bool) -> list[Round]:
    """Return the tournament, and rounds between neighbours in the host list, which often share a switch."""
    rounds = tournament(nodes, all_pairs)
    met = {pair for pairs in rounds for pair in pairs}
    for start in (0, 1):
        if forward := [pair for pair in zip(nodes[start::2], nodes[start + 1 :: 2], strict=False) if pair not in met]:
            rounds += [forward, [(target, source) for source, target in forward]]
    return rounds


def most_alone(nodes: int) -> int:
    """Return how many transfers may be made one at a time on a network of this size."""
    return min(max(60, 2 * nodes), 300)


def cost_note(rounds: list[Round], networks: Iterable[ProbedNetwork], options: Options) -> str:
    most = len(rounds) + sum(2 * MIXING_ROUNDS + most_alone(len(network.members)) for network in networks)
    usual, longest = (math.ceil(number * options.transfer_seconds) for number in (len(rounds), most))
    return (
        f"Measuring throughput loads the links for about {usual} s, or up to {longest} s if some must be measured "
        f"again. Each transfer stops after {options.transfer_seconds:g} s or {options.transfer_gigabytes:g} GB."
    )


def mixing_round(speeds: Speeds) -> Round:
    """Pair the nodes that fast transfers have not joined to the rest with nodes that they have not met.

    Slow ungrouped nodes meet one another first, as they may share a switch. Many small groups each meet the largest.
    """
    ungrouped, pairs = speeds.slow_ungrouped_nodes, []
    small = speeds.groups[1:] if len(speeds.groups) > _GROUPS_TRIED else []
    free = dict.fromkeys([*ungrouped, *(speeds.groups[0] if speeds.groups else [])])
    for node in ungrouped:
        if node in free:
            del free[node]
            if partner := next((other for other in free if (node, other) not in speeds.results), None):
                del free[partner]
                pairs.append((node, partner))
    for node, *_ in small:
        if partner := next((other for other in reversed(free) if (node, other) not in speeds.results), None):
            del free[partner]
            pairs.append((node, partner))
    return pairs


def _across(speeds: Speeds, ends: Iterable[tuple[int, int]]) -> Iterator[Pair]:
    """Yield pairs that show whether two groups are really apart, or their transfers only crowded each other."""
    for one, other in ends:
        for source, target in ((one, other), (other, one)):
            tried = speeds.between_groups.get((source, target), [])
            if len(tried) < PAIRS_TO_CONFIRM and all(speeds.always(speeds.is_slow, pair) for pair in tried):
                pairs = zip(speeds.groups[source], speeds.groups[target], strict=False)
                yield from (pair for pair in pairs if pair not in speeds.alone)


def _ungrouped_with_groups(speeds: Speeds) -> Iterator[Pair]:
    """Yield each slow ungrouped node both ways with each group, since one of them is its own."""
    place = {node: at for at, node in enumerate(speeds.nodes)}
    for node in speeds.slow_ungrouped_nodes:
        met = speeds.groups_met_alone(node)
        yield from (pair[::-1] for pair in sorted(speeds.alone) if node in pair)
        nearest = sorted(speeds.groups, key=lambda group: min(abs(place[node] - place[peer]) for peer in group))
        for group in nearest[:_GROUPS_TRIED]:
            if speeds.group_of[group[0]] not in met:
                yield node, max(group, key=speeds.best.__getitem__)


def _without_a_good_transfer(speeds: Speeds) -> Iterator[Pair]:
    """Yield one pair for each node whose transfers in one direction all stand out, and were none of them alone."""
    for end in (0, 1):
        by_node = defaultdict(list)
        for pair in speeds.results:
            by_node[pair[end]].append(pair)
        for pairs in by_node.values() if speeds.is_crowded else ():
            if speeds.alone.isdisjoint(pairs) and all(speeds.always(speeds.stands_out, pair) for pair in pairs):
                yield min(pairs, key=speeds.crosses_groups)


def _odd_pairs(speeds: Speeds) -> list[Pair]:
    """Return the pairs that still stand out, the slowest first. Past a few, more of them would show nothing new."""
    ungrouped = set(speeds.slow_ungrouped_nodes) if speeds.groups else set()
    odd = [pair for pair in speeds.results if ungrouped.isdisjoint(pair) and not speeds.crosses_groups(pair)]
    if sum(pair in speeds.alone for pair in odd) >= _MOST_ODD_PAIRS:
        return []
    return sorted((pair for pair in odd if speeds.always(speeds.stands_out, pair)), key=speeds.gbps)


def next_alone(speeds: Speeds) -> Pair | None:
    """Return the pair that is most worth measuring with the network to itself, or None when all is settled."""
    others = range(1, len(speeds.groups))
    candidates = itertools.chain(
        _across(speeds, ((0, other) for other in others[:_GROUPS_TRIED])),
        _ungrouped_with_groups(speeds),
        _across(speeds, ((0, other) for other in others)),
        _across(speeds, itertools.combinations(others, 2)),
        _without_a_good_transfer(speeds),
        _odd_pairs(speeds),
    )
    fresh = (pair for pair in candidates if pair not in speeds.alone)
    # Among two or three nodes every transfer is alone, and one measurement is still no finding.
    once = (pair for pair in _odd_pairs(speeds) if len(speeds.results[pair]) == 1)
    return next(fresh, None) or next(once, None)
