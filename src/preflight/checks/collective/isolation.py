"""Narrow a failed collective down to nodes or GPUs, in a number of rounds that does not grow with the cluster."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from preflight.checks.collective.trials import Trials
from preflight.model.collective import Attempt, Slot

Ranks = list[Slot]  # what passes or fails as one: the ranks of a node, or the rank on one GPU

_ROUNDS_BESIDE_GOOD = 3


class Failing(NamedTuple):
    ranks: Ranks
    attempt: Attempt


@dataclass(frozen=True, slots=True)
class PairResults:
    failing: list[Failing] = field(default_factory=list)  # those that fail even beside a good partner
    bad_links: list[Attempt] = field(default_factory=list)  # failed pairs whose ends both work with others
    first_failures: list[Attempt] = field(default_factory=list)  # those of the first round, which share no rank


def by_node(slots: Iterable[Slot]) -> list[Ranks]:
    ranks: dict[str, Ranks] = {}
    for slot in slots:
        ranks.setdefault(slot.node, []).append(slot)
    return list(ranks.values())


def failing_alone(trials: Trials, parts: list[Ranks], purpose: str) -> list[Failing]:
    """Run each part by itself, and return those that fail."""
    attempts = trials.run([trials.group(purpose, ranks) for ranks in parts])
    return [Failing(ranks, attempt) for ranks, attempt in zip(parts, attempts, strict=True) if not attempt.ok]


def failing_in_pairs(trials: Trials, parts: list[Ranks]) -> PairResults:
    """Find pairs that pass, and then try every other part beside a member of one."""
    good: set[int] = set()
    failed: dict[tuple[int, int], Attempt] = {}

    def try_pairs(pairs: list[tuple[int, int]], purpose: str) -> None:
        attempts = trials.run([trials.group(purpose, [*parts[min(pair)], *parts[max(pair)]]) for pair in pairs])
        for pair, attempt in zip(pairs, attempts, strict=True):
            if attempt.ok:
                good.update(pair)
            else:
                failed[pair] = attempt

    size = len(parts)
    if size < 3:
        return PairResults()
    # Neighbours, then the other neighbours, then the two ends: one bad part among three or more leaves a good pair.
    neighbours, other_neighbours = ([(at, at + 1) for at in range(first, size - 1, 2)] for first in (0, 1))
    for pairs in (neighbours, other_neighbours, [(0, size - 1)]):
        if not good:
            try_pairs(pairs, "isolation: in pairs")
    if not good:
        return PairResults(first_failures=[failed[pair] for pair in neighbours])

    examined: set[int] = set()
    for _ in range(_ROUNDS_BESIDE_GOOD):
        doubtful = [at for at in range(size) if at not in good and at not in examined]
        pairs = list(zip(doubtful, sorted(good), strict=False))
        examined.update(at for at, _ in pairs)
        try_pairs(pairs, "isolation: beside a good one")
    beside_good = {at: attempt for (at, partner), attempt in failed.items() if at not in good and partner in good}
    return PairResults(
        failing=[Failing(parts[at], attempt) for at, attempt in sorted(beside_good.items())],
        bad_links=[attempt for pair, attempt in failed.items() if good.issuperset(pair)],
    )


def failing_gpus(trials: Trials, failure: Attempt) -> list[int]:
    """Return the GPUs to which a failure within one node comes down."""
    parts = [[slot] for slot in failure.group.slots]
    failing = failing_alone(trials, parts, "isolation: each GPU alone") or failing_in_pairs(trials, parts).failing
    if len(failing) == len(parts):  # then the cause is the node's, and no GPU's
        return []
    return [slot.gpu for ranks, _ in failing for slot in ranks if slot.gpu is not None]
