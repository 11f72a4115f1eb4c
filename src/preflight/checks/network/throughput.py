"""Links that work, but badly."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from preflight.causes import Cause
from preflight.causes.incomplete import NO_USUAL_SPEED, SLOW_BEHIND_UPLINK
from preflight.causes.network import quality
from preflight.checks.evidence import shorten
from preflight.checks.fault import Fault
from preflight.checks.network.patterns import Pattern, patterns
from preflight.checks.view import ClusterView
from preflight.hosts import brief
from preflight.model.report import Severity
from preflight.model.speeds import PAIRS_TO_CONFIRM, SLOW_SHARE, Speeds, Test
from preflight.model.throughput import Throughput
from preflight.model.topology import Pair
from preflight.text import quote, rate

_GROUPS_SHOWN = 6


class _Rule(NamedTuple):
    cause: Cause
    severity: Severity
    is_bad: Test


def _rules(speeds: Speeds) -> list[_Rule]:
    """Return the rules in order. A slow link overflows its queue, so its losses are a symptom."""
    return [
        _Rule(quality.BELOW_MIN_BANDWIDTH, "fail", lambda r: speeds.is_below_floor(r) and not r.cpu_bound),
        _Rule(quality.SLOW_LINK, "warn", speeds.is_slow),
        _Rule(quality.RETRANSMITS, "warn", speeds.is_lossy),
        _Rule(quality.CPU_BOUND, "warn", speeds.is_below_floor),
    ]


def _measurements(speeds: Speeds, cells: list[Pair]) -> list[str]:
    def shown(result: Throughput) -> str:
        note = ", limited by the CPU" if result.cpu_bound else ""
        return result.error or f"{rate(result.gbps)} ({result.retransmit_ratio:.1%} retransmitted{note})"

    lines = [
        f"{pair[0]} -> {pair[1]}{', alone' if pair in speeds.alone else ''}: {shown(speeds.results[pair][-1])}"
        for pair in sorted(cells, key=lambda pair: pair not in speeds.alone)
    ]
    return [f"a node's best on {speeds.network.name} is usually {rate(speeds.usual_gbps)}", *lines]


def _is_own_fault(speeds: Speeds, pattern: Pattern) -> bool:
    """Tell whether neither crowding nor a slow uplink can explain what the pattern's nodes measured."""
    if speeds.is_crowded and speeds.alone.isdisjoint(pattern.cells):
        return False
    node = pattern.nodes[0]
    if len(speeds.groups) < 2 or node in speeds.home_of:
        return True
    uplinks = [speeds.gbps(pair) for pairs in speeds.between_groups.values() for pair in pairs]
    if speeds.best[node] < SLOW_SHARE * min(uplinks, default=0.0):
        return True
    # It is as fast as an uplink allows, so it must have met every node that could be in its rack, and no slower one.
    others = [other for other in speeds.slow_ungrouped_nodes if other != node and other not in speeds.home_of]
    cleared = all((node, o) in speeds.results and speeds.best[o] >= SLOW_SHARE * speeds.best[node] for o in others)
    return cleared and len(speeds.groups_met_alone(node)) == len(speeds.groups)


def _link_fault(speeds: Speeds, rule: _Rule, pattern: Pattern) -> Fault:
    blamed = [] if rule.cause is quality.CPU_BOUND else pattern.nodes
    interfaces = {node: quote(speeds.network.members[node].interface) for node in blamed}
    return Fault(
        cause=rule.cause,
        values={"direction": pattern.direction, "floor": f"{speeds.floor:g}"},
        severity=rule.severity,
        nodes=dict.fromkeys(pattern.nodes, ""),
        evidence=_measurements(speeds, pattern.cells),
        commands={node: f"ethtool {name}; ip -s link show {name}" for node, name in interfaces.items()},
        side=pattern.side,
    )


def _unconfirmed(speeds: Speeds, pattern: Pattern) -> Fault:
    nodes, evidence = dict.fromkeys(pattern.nodes, ""), _measurements(speeds, pattern.cells)
    return Fault(cause=SLOW_BEHIND_UPLINK, severity="warn", nodes=nodes, evidence=evidence)


def _node_faults(speeds: Speeds) -> Iterator[Fault]:
    """Report what showed in every measurement of a pair, and in at least two measurements in all."""
    tested = [pair for pair in speeds.results if not speeds.crosses_groups(pair)]
    for rule in _rules(speeds):
        bad = [pair for pair in tested if speeds.always(rule.is_bad, pair)]
        settled: set[str] = set()
        for pattern in patterns(speeds.nodes, tested, bad, partitions=False):
            if sum(len(speeds.results[pair]) for pair in pattern.cells) < 2:
                continue
            if _is_own_fault(speeds, pattern):
                yield _link_fault(speeds, rule, pattern)
            elif pattern.kind in ("inbound", "outbound", "both"):
                yield _unconfirmed(speeds, pattern)
            else:
                continue
            settled.update(pattern.nodes)
        tested = [pair for pair in tested if settled.isdisjoint(pair)]


def _uplink_faults(speeds: Speeds) -> Iterator[Fault]:
    def is_bad(result: Throughput) -> bool:
        return speeds.is_slow(result) or (speeds.is_below_floor(result) and not result.cpu_bound)

    slow = {
        ends: pairs
        for ends, pairs in speeds.between_groups.items()
        if len(pairs) >= PAIRS_TO_CONFIRM and all(speeds.always(is_bad, pair) for pair in pairs)
    }
    if not slow:
        return
    cells = [pair for pairs in slow.values() for pair in pairs]
    names = [brief(speeds.groups[at]) for at in sorted({at for ends in slow for at in ends})]
    between = " and ".join(names) if len(names) == 2 else f"{len(names)} groups of nodes"
    under_floor = any(speeds.always(speeds.is_below_floor, pair) for pair in cells)
    floor = [f"the speed is below --min-bandwidth {speeds.floor:g}"] if under_floor else []
    groups = shorten([f"group: {name}" for name in names], _GROUPS_SHOWN)
    yield Fault(
        cause=quality.SLOW_UPLINK,
        values={"groups": between},
        severity="fail" if under_floor else "warn",
        nodes={},
        evidence=[*floor, *groups, *_measurements(speeds, cells)],
    )


def _faults_of_the_usual_speed(speeds: Speeds) -> Iterator[Fault]:
    """Where all links are slow no node stands out, and only an earlier sweep or --min-bandwidth shows it."""
    if cells := speeds.slower_than_before:
        yield Fault(
            cause=quality.SLOWER_THAN_BEFORE,
            severity="warn",
            nodes=dict.fromkeys(speeds.nodes, ""),
            evidence=[
                f"in the earlier sweep the usual speed was {rate(speeds.earlier_gbps)}",
                *_measurements(speeds, cells),
            ],
        )
    elif speeds.is_one_pair and speeds.nodes and not (speeds.floor or speeds.earlier_gbps):
        measured = {node: f"{rate(speeds.best[node])} on {speeds.network.name}" for node in speeds.nodes}
        yield Fault(cause=NO_USUAL_SPEED, severity="info", nodes=measured)


def throughput_faults(view: ClusterView) -> Iterator[Fault]:
    for speeds in view.speeds:
        yield from _node_faults(speeds)
        yield from _uplink_faults(speeds)
        yield from _faults_of_the_usual_speed(speeds)
