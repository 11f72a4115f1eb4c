"""Links that work, but badly."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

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

_TRAFFIC = {
    "everywhere": "All traffic",
    "inbound": "Traffic to {this node|these nodes}",
    "outbound": "Traffic from {this node|these nodes}",
    "both": "Traffic to and from {this node|these nodes}",
    "some": "Traffic between {this node|these nodes} and some others",
    "pair": "Traffic between some of these nodes",
}
_JOB_ERROR = "No error: every collective runs at the speed of the slowest link"
_CHECK_THE_LINK = "Check the negotiated speed, the error counters, the cable and the switch port."
_GROUPS_SHOWN = 6


class _Rule(NamedTuple):
    code: str
    severity: Severity
    is_bad: Test
    predicate: str
    blames_link: bool = True


def _rules(speeds: Speeds) -> list[_Rule]:
    """Return the rules in order. A slow link overflows its queue, so its losses are a symptom."""
    floor = f"--min-bandwidth {speeds.floor:g}"
    return [
        _Rule("link.slow", "fail", lambda r: speeds.is_below_floor(r) and not r.cpu_bound, f"is below {floor}"),
        _Rule("link.slow", "warn", speeds.is_slow, "is much slower than usual in this cluster"),
        _Rule("link.loss", "warn", speeds.is_lossy, "is retransmitted much more than usual in this cluster"),
        _Rule(
            "link.slow",
            "warn",
            speeds.is_below_floor,
            f"measured below {floor}. It was limited by the CPU, so the link may be faster",
            blames_link=False,
        ),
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
    interfaces = {node: quote(speeds.network.members[node].interface) for node in pattern.nodes if rule.blames_link}
    return Fault(
        code=rule.code,
        severity=rule.severity,
        nodes=dict.fromkeys(pattern.nodes, ""),
        summary=f"{_TRAFFIC[pattern.kind]} {rule.predicate}.",
        evidence=_measurements(speeds, pattern.cells),
        fix=_CHECK_THE_LINK if rule.blames_link else "Raise --streams, or measure on idle nodes.",
        commands={node: f"ethtool {name}; ip -s link show {name}" for node, name in interfaces.items()},
        job_error=_JOB_ERROR,
        action=None if rule.blames_link else "retry",
    )


def _unconfirmed(speeds: Speeds, pattern: Pattern) -> Fault:
    return Fault(
        code="check.incomplete",
        severity="warn",
        nodes=dict.fromkeys(pattern.nodes, ""),
        summary="{This node was|These nodes were} slow, perhaps only because of an uplink.",
        evidence=_measurements(speeds, pattern.cells),
        fix="The sweep could not measure {it|each} alone with a sound node of its own rack. Sweep one rack at a time.",
        column="in",
    )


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
    yield Fault(
        code="link.uplink",
        severity="fail" if under_floor else "warn",
        nodes={},
        summary=f"Traffic is slow between {between}, and fine inside each group."
        + (f" It is below --min-bandwidth {speeds.floor:g}." if under_floor else ""),
        evidence=[*shorten([f"group: {name}" for name in names], _GROUPS_SHOWN), *_measurements(speeds, cells)],
        fix="Check the links between the switches of these groups. No node is at fault for this. "
        "Until it is fixed, keep each job inside one group.",
        job_error=_JOB_ERROR,
    )


def throughput_faults(view: ClusterView) -> Iterator[Fault]:
    for speeds in view.speeds:
        yield from _node_faults(speeds)
        yield from _uplink_faults(speeds)
