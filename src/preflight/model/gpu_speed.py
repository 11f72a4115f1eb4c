"""The speed of each GPU, and of the links between a node's GPUs, beside that of their like."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

from preflight.model.collective import Slot
from preflight.model.gpu_use import idle_nodes
from preflight.model.observations import Observations

Subject = TypeVar("Subject", bound=Hashable)

MEASUREMENTS = 2  # nothing is called slow on the word of one
_LEAST_PEERS = 3  # with fewer, the median does not say which one is odd
_SLOW_GPU, _SLOW_BUS = 0.8, 0.7  # shares of the median
_SLOW_CPU = 0.2  # a CPU is shared with other programs, and its model is not known


class Slowness(NamedTuple):
    best: float
    median: float
    peers: int
    measurements: int


def _slow(speeds: Iterable[tuple[Hashable, Subject, float]], share: float) -> Iterator[tuple[Subject, Slowness]]:
    """Compare each subject's best speed with the median of its kind. Noise only ever makes a measurement slower."""
    by_kind: defaultdict[Hashable, defaultdict[Subject, list[float]]] = defaultdict(lambda: defaultdict(list))
    for kind, subject, speed in speeds:
        by_kind[kind][subject].append(speed)
    for peers in by_kind.values():
        median = statistics.median(map(max, peers.values()))
        for subject, own in peers.items():
            if len(peers) >= _LEAST_PEERS and max(own) < share * median:
                yield subject, Slowness(max(own), median, len(peers), len(own))


def _undisturbed(observations: Observations) -> set[str]:
    """Return the nodes whose GPUs no job is using. --use-busy-gpus tests the others too, but not for speed."""
    return set(idle_nodes(replace(observations, options=replace(observations.options, use_busy_gpus=False))))


def slow_gpus(observations: Observations) -> dict[Slot, Slowness]:
    """Return the GPUs whose matrix product is much slower than that of their model, in TFLOP/s."""
    if not observations.products:
        return {}
    idle = _undisturbed(observations)
    speeds = [
        (result.model, slot, 2 * size**3 / result.seconds / 1e12)
        for slot, size, result in observations.products
        if result.status == "ok" and result.seconds > 0 and slot.node in idle
    ]
    return dict(_slow(speeds, _SLOW_CPU if observations.products[0].slot.gpu is None else _SLOW_GPU))


def slow_nodes(observations: Observations) -> dict[str, Slowness]:
    """Return the nodes whose own bus bandwidth is far below that of nodes with the same GPUs, in GB/s."""
    models = {product.slot: product.result.model for product in observations.products if product.result.model}
    if not models:
        return {}
    idle = _undisturbed(observations)
    speeds = []
    for attempt in observations.attempts:
        (node, *others), gpus = attempt.group.nodes, tuple(map(models.get, attempt.group.slots))
        if (speed := attempt.bus_gigabytes_per_second) and not others and node in idle and all(gpus):
            speeds.append((gpus, node, speed))
    return dict(_slow(speeds, _SLOW_BUS))
