"""What changed between two reports. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from preflight.model.report import SEVERITY_ORDER, Finding, Report, Transfer, Verdict, best_transfers
from preflight.report.coverage import Coverage
from preflight.report.drift import CounterRise, Drift, counter_rises, drift

# Short TCP measurements on a cluster in use wander, so a link has slowed only below this share of its old rate.
SLOWED_BELOW = 0.7

_WHOLE_RUN = ""  # stands in for the node of a finding that names none


@dataclass(frozen=True, slots=True)
class VersionChange:
    """One component that went from `old` to `new` on `nodes`."""

    component: str
    old: str
    new: str
    nodes: list[str]


@dataclass(frozen=True, slots=True)
class SlowedLink:
    """One direction of a link, with its best rate in each report."""

    network: str
    source: str
    target: str
    old_gbps: float
    new_gbps: float


@dataclass(frozen=True, slots=True)
class Changes:
    """The outcome of `preflight diff`. Each finding lists only the nodes that changed in that way."""

    worse: bool
    old_verdict: Verdict
    new_verdict: Verdict
    new: list[Finding]  # absent before, or less severe
    mended: list[Finding]
    unchecked: list[Finding]  # gone, but the new run could not have seen them
    remaining: list[Finding]
    nodes_added: list[str]
    nodes_removed: list[str]
    versions: list[VersionChange]
    links_compared: int
    slowed: list[SlowedLink]  # the greatest loss first
    drift: list[Drift]
    counters: list[CounterRise]


def compare(old: Report, new: Report) -> Changes:
    before, after = _severities(old), _severities(new)
    appeared = {key for key, severity in after.items() if severity > before.get(key, -1)}
    vanished = before.keys() - after.keys()
    coverage = Coverage(old, new)
    mended = {
        (finding.code, name)
        for finding in old.findings
        for name in _places(finding)
        if (finding.code, name) in vanished and coverage.would_show(finding, name)
    }
    new_findings = _narrowed(new, appeared)
    links_compared, slowed = _slowed_links(old, new)
    counters = counter_rises(old, new)
    old_names, new_names = (dict.fromkeys(node.name for node in report.nodes) for report in (old, new))
    return Changes(
        worse=SEVERITY_ORDER[new.verdict] > SEVERITY_ORDER[old.verdict]
        or any(finding.severity != "info" for finding in new_findings)
        or bool(slowed or counters),
        old_verdict=old.verdict,
        new_verdict=new.verdict,
        new=new_findings,
        mended=_narrowed(old, mended),
        unchecked=_narrowed(old, vanished - mended),
        remaining=_narrowed(new, after.keys() - appeared),
        nodes_added=[name for name in new_names if name not in old_names],
        nodes_removed=[name for name in old_names if name not in new_names],
        versions=_version_changes(old, new),
        links_compared=links_compared,
        slowed=slowed,
        drift=drift(old, new),
        counters=counters,
    )


def _places(finding: Finding) -> list[str]:
    return finding.nodes or [_WHOLE_RUN]


def _severities(report: Report) -> dict[tuple[str, str], int]:
    """Return the worst severity of each code on each node."""
    worst: dict[tuple[str, str], int] = {}
    for finding in report.findings:
        for name in _places(finding):
            worst[finding.code, name] = max(worst.get((finding.code, name), 0), SEVERITY_ORDER[finding.severity])
    return worst


def _narrowed(report: Report, keys: set[tuple[str, str]]) -> list[Finding]:
    return [
        replace(finding, nodes=[name for name in names if name != _WHOLE_RUN])
        for finding in report.findings
        if (names := [name for name in _places(finding) if (finding.code, name) in keys])
    ]


def _version_changes(old: Report, new: Report) -> list[VersionChange]:
    before = {node.name: node.versions for node in old.nodes}
    nodes_by_change = defaultdict(list)
    for node in new.nodes:
        for component, version in node.versions.items():
            previous = before.get(node.name, {}).get(component)
            if previous and version and previous != version:
                nodes_by_change[component, previous, version].append(node.name)
    return [VersionChange(*change, nodes) for change, nodes in nodes_by_change.items()]


def _slowed_links(old: Report, new: Report) -> tuple[int, list[SlowedLink]]:
    """Return how many links both runs measured, and those that slowed."""
    before, after = _links(old), _links(new)
    shared = [(network, before[link][1], now) for link, (network, now) in after.items() if link in before]
    best_out, best_in = _best_by_end(after.values())

    def is_only_a_floor(transfer: Transfer) -> bool:
        """The CPU or the sweep's other transfers may have held it back. A node's best transfer still counts."""
        is_best = transfer.gbps >= min(best_out[transfer.source], best_in[transfer.target])
        return transfer.probe_limited or (transfer.shared and not is_best)

    slowed = [
        SlowedLink(network, now.source, now.target, then.gbps, now.gbps)
        for network, then, now in shared
        if 0 <= now.gbps < SLOWED_BELOW * then.gbps and not is_only_a_floor(now)
    ]
    return len(shared), sorted(slowed, key=lambda link: link.new_gbps / link.old_gbps)


def _best_by_end(links: Iterable[tuple[str, Transfer]]) -> tuple[dict[str, float], dict[str, float]]:
    """Return each node's best figure as a source, and as a target."""
    ordered = sorted((transfer for _, transfer in links), key=lambda transfer: transfer.gbps)
    return {t.source: t.gbps for t in ordered}, {t.target: t.gbps for t in ordered}


def _links(report: Report) -> dict[tuple[str, ...], tuple[str, Transfer]]:
    """Return the best transfers by the nodes and interfaces at both ends, as a network's name can change."""
    best: dict[tuple[str, ...], tuple[str, Transfer]] = {}
    for network in report.networks:
        interfaces = {name: member.interface for name, member in network.members.items()}
        for ends, transfer in best_transfers(network).items():
            link = (*ends, *(interfaces.get(name, network.name) for name in ends))
            if link not in best or transfer.gbps > best[link][1].gbps:
                best[link] = (network.name, transfer)
    return best
