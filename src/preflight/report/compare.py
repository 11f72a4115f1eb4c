"""What changed between two reports. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from preflight.model.report import SEVERITY_ORDER, Finding, Node, Report, Transfer, Verdict, best_transfers
from preflight.report.drift import CounterRise, Drift, counter_rises, drift
from preflight.report.outcome import columns_of

# Short TCP measurements on a cluster in use wander, so a link has slowed only below this share of its old rate.
SLOWED_BELOW = 0.7

_WHOLE_RUN = ""  # stands in for the node of a finding that names none

# In the other columns, one fault hides those behind it.
_INDEPENDENT_COLUMNS = ("host", "gpu", "rdma")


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
    before, after = _gravities(old), _gravities(new)
    appeared = {key for key, gravity in after.items() if gravity > before.get(key, -1)}
    vanished = before.keys() - after.keys()
    coverage = _Coverage(old, new)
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


def _gravities(report: Report) -> dict[tuple[str, str], int]:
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


class _Coverage:
    """What the new run looked at."""

    def __init__(self, old: Report, new: Report) -> None:
        self._interrupted = new.interrupted
        self._nodes = {node.name: node for node in new.nodes if node.status != "skipped"}
        self._blamed = {name for finding in new.findings if finding.severity == "fail" for name in finding.nodes}
        self._old_links, self._new_links = (
            {frozenset((t.source, t.target)) for network in report.networks for t in network.transfers}
            for report in (old, new)
        )
        self._measured = {name for link in self._new_links for name in link}
        self._is_sweep = new.command == "sweep"
        self._asked_as_before = {
            "framework": set(new.frameworks).issuperset(old.frameworks),
            "job": set(new.required).issuperset(old.required),
        }
        self._rdma_unprobed = {pair.source for pair in old.rdma_pairs} - {pair.source for pair in new.rdma_pairs}
        # A pass with Gloo does not clear a failure with NCCL.
        needs_nccl = any(c.backend == "nccl" and c.status != "pass" for c in old.collectives)
        self._reduced = {
            name
            for collective in new.collectives
            if collective.status == "pass" and (collective.backend == "nccl" or not needs_nccl)
            if len(collective.nodes) > 1 or len(new.nodes) == 1
            for name in collective.nodes
        }

    def would_show(self, finding: Finding, name: str) -> bool:
        """Tell whether the new run would have reported `finding` on this node, were it still so."""
        if self._interrupted:
            return False
        if finding.code == "run.interrupted":
            return True
        if name == _WHOLE_RUN:
            return any(self._looked_for(finding, node) for node in self._nodes.values())
        return name in self._nodes and self._looked_for(finding, self._nodes[name])

    def _looked_for(self, finding: Finding, node: Node) -> bool:
        family = finding.code.partition(".")[0]
        if finding.code in ("link.slow", "link.loss"):
            ends = frozenset(finding.nodes)
            return ends in self._new_links if ends in self._old_links else node.name in self._measured
        if finding.code == "link.uplink":
            return node.name in self._measured
        if finding.code in ("link.flapping", "rdma.errors"):
            return bool(node.counters)
        if finding.code in ("gpu.slow", "gpu.wrong-result"):
            return self._is_sweep and node.name in self._reduced
        if finding.code in ("rdma.path", "rdma.gid", "rdma.memory") and node.name in self._rdma_unprobed:
            return False
        if not self._asked_as_before.get(family, True):
            return False
        if family == "collective":
            return node.name in self._reduced
        if family in ("torch", "versions") and not node.versions.get("torch"):
            return False
        # For a code of a later release, only a node that went through every check will do.
        columns = columns_of(finding) or tuple(node.checks)
        return bool(columns) and all(self._ran_through(node, column) for column in columns)

    def _ran_through(self, node: Node, column: str) -> bool:
        check = node.checks.get(column)
        if check is None or check.status == "skipped":
            return False
        return check.status != "fail" or column in _INDEPENDENT_COLUMNS or node.name not in self._blamed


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
