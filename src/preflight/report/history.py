"""What a series of saved reports shows: nodes that fail again and again, and links that lose speed."""

from __future__ import annotations

import itertools
import os
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from preflight.errors import InputError
from preflight.model.report import Finding, Member, RdmaPair, Status, Transfer, unix_time
from preflight.saved import load_as
from preflight.text import one_line

LOSING_BELOW = 0.85  # of a link's best stretch; `diff` only sees a fall to 70% from one night to the next
_STILL_FAST = 0.95
_SHORTEST_STRETCH, _LONGEST_STRETCH = 2, 7  # sweeps whose median is taken, so that one noisy night decides nothing


@dataclass(frozen=True, slots=True)
class _Node:
    name: str
    status: Status


@dataclass(frozen=True, slots=True)
class _Network:
    members: dict[str, Member]
    transfers: list[Transfer] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Saved:
    """The fields that are parsed. A report's probes and facts, which are most of it, are skipped."""

    nodes: list[_Node]
    findings: list[Finding]
    command: str = "run"
    name: str = ""
    started: str = ""
    networks: list[_Network] = field(default_factory=list)
    rdma_pairs: list[RdmaPair] = field(default_factory=list)


class _Link(NamedTuple):
    """A node's interface or RDMA device, or with a `peer`, the path from that interface to another node."""

    node: str
    interface: str
    peer: str = ""


@dataclass(frozen=True, slots=True)
class _Sweep:
    started: str
    time: float
    name: str
    statuses: dict[str, Status]
    codes: dict[str, set[str]]  # of the warnings and failures, by node
    gbps: dict[_Link, float]
    loaded: set[str]  # the nodes whose throughput was measured


@dataclass(frozen=True, slots=True)
class NodeHistory:
    """One node. `statuses` and `gbps` have an entry for each report: None where it has nothing on the node."""

    name: str
    statuses: list[Status | None]
    gbps: list[float | None]  # of its slowest measured link
    reports_with_findings: int
    codes: dict[str, int]  # in how many reports each one named the node
    first: str  # when a finding first named it, and last
    last: str
    since: str  # the start of an unbroken run of findings up to the node's latest report, if there is one
    healthy_since: str  # or else the first report that could have shown its last findings, and did not


@dataclass(frozen=True, slots=True)
class Decline:
    """A link that has lost speed. With no `peer`, it is the node's own link, whoever it sends to."""

    node: str
    interface: str
    peer: str
    best_gbps: float
    recent_gbps: float
    since: str  # when it was last at its best


@dataclass(frozen=True, slots=True)
class History:
    """The outcome of `preflight history`."""

    name: str
    reports: list[str]  # when each one started, oldest first
    nodes: list[NodeHistory]
    repeat_offenders: list[str]  # named by findings in two or more reports, the most often first
    declines: list[Decline]  # the greatest loss first
    skipped: list[str]  # why each file that was not used was not


def _speeds(saved: _Saved) -> dict[_Link, float]:
    """Return each link's best figure in its slower direction. One that the CPU limited says nothing of the link."""
    best: dict[tuple[_Link, str], float] = {}

    def note(link: _Link, direction: str, gbps: float) -> None:
        best[link, direction] = max(gbps, best.get((link, direction), gbps))

    for network in saved.networks:
        interfaces = {node: sys.intern(member.interface) for node, member in network.members.items()}
        for transfer in network.transfers:
            if not transfer.probe_limited and transfer.source in interfaces and transfer.target in interfaces:
                source, target = sys.intern(transfer.source), sys.intern(transfer.target)
                note(_Link(source, interfaces[source]), "out", transfer.gbps)
                note(_Link(target, interfaces[target]), "in", transfer.gbps)
                if not transfer.shared:
                    note(_Link(source, interfaces[source], target), "out", transfer.gbps)
    for pair in saved.rdma_pairs:
        if pair.gbps is not None:
            note(_Link(sys.intern(pair.source), sys.intern(pair.source_device)), "out", pair.gbps)
            note(_Link(sys.intern(pair.target), sys.intern(pair.target_device)), "in", pair.gbps)
    speeds: dict[_Link, float] = {}
    for (link, _), gbps in best.items():
        speeds[link] = min(gbps, speeds.get(link, gbps))
    return speeds


def _load(path: Path) -> _Sweep:
    saved = load_as(path, _Saved)
    if saved.command == "explain":
        raise InputError(f"{one_line(str(path))} is about a log, and not a cluster")
    if (time := unix_time(saved.started)) is None:
        raise InputError(f"{one_line(str(path))} does not say when it was made")
    codes = defaultdict(set)
    for finding in saved.findings:
        for node in finding.nodes if finding.severity != "info" else ():
            codes[node].add(finding.code)
    statuses = {node.name: node.status for node in saved.nodes}
    loaded = {node for network in saved.networks for t in network.transfers for node in (t.source, t.target)}
    return _Sweep(saved.started, time, saved.name, statuses, dict(codes), _speeds(saved), loaded)


def _files(paths: Iterable[str]) -> list[Path]:
    """Return the files, and the JSON files in the folders. One that a link also leads to counts once."""
    found = [file for path in map(Path, paths) for file in (sorted(path.glob("*.json")) if path.is_dir() else [path])]
    return list({os.path.realpath(file): file for file in reversed(found)}.values())[::-1]


def _healthy_since(node: str, sweeps: list[_Sweep], last_named: _Sweep) -> str:
    """A node that was slow, and has since been too busy to measure, has not been seen to recover."""
    later = itertools.dropwhile(lambda sweep: sweep is not last_named, sweeps)
    passed = (sweep for sweep in later if node not in sweep.codes and sweep.statuses.get(node, "skipped") != "skipped")
    return next((sweep.started for sweep in passed if node in sweep.loaded or node not in last_named.loaded), "")


def _node_history(node: str, sweeps: list[_Sweep], links: list[_Link]) -> NodeHistory:
    named = [sweep for sweep in sweeps if node in sweep.codes]
    checked = (s for s in reversed(sweeps) if node in s.codes or s.statuses.get(node, "skipped") != "skipped")
    unbroken = list(itertools.takewhile(lambda sweep: node in sweep.codes, checked))
    return NodeHistory(
        name=node,
        statuses=[sweep.statuses.get(node) for sweep in sweeps],
        gbps=[min((sweep.gbps[link] for link in links if link in sweep.gbps), default=None) for sweep in sweeps],
        reports_with_findings=len(named),
        codes=dict(Counter(code for sweep in named for code in sorted(sweep.codes[node])).most_common()),
        first=named[0].started if named else "",
        last=named[-1].started if named else "",
        since=unbroken[-1].started if unbroken else "",
        healthy_since=_healthy_since(node, sweeps, named[-1]) if named else "",
    )


def _decline(link: _Link, sweeps: list[_Sweep]) -> Decline | None:
    """Compare a link's latest sweeps with its best stretch of sweeps."""
    measured = [sweep for sweep in sweeps if link in sweep.gbps]
    figures = [sweep.gbps[link] for sweep in measured]
    stretch = max(_SHORTEST_STRETCH, min(_LONGEST_STRETCH, len(figures) // 3))
    if len(figures) < 2 * stretch or max(figures[-stretch:]) >= _STILL_FAST * max(figures):
        return None
    best = max(statistics.median_low(figures[at : at + stretch]) for at in range(len(figures) - 2 * stretch + 1))
    recent = statistics.median_high(figures[-stretch:])
    if recent >= LOSING_BELOW * best or max(figures[-stretch:]) >= _STILL_FAST * best:
        return None
    since = next(sweep.started for sweep in reversed(measured) if sweep.gbps[link] >= _STILL_FAST * best)
    return Decline(link.node, link.interface, link.peer, best, recent, since)


def _declines(links: Iterable[_Link], sweeps: list[_Sweep]) -> list[Decline]:
    found = [decline for link in links if (decline := _decline(link, sweeps))]
    slow_nodes = {decline.node for decline in found if not decline.peer}
    causes = [decline for decline in found if not decline.peer or slow_nodes.isdisjoint((decline.node, decline.peer))]
    return sorted(causes, key=lambda decline: decline.recent_gbps / decline.best_gbps)


def history(paths: Sequence[str]) -> History:
    """Read reports and folders of reports. A file that cannot be read is named, and the others are still used."""
    sweeps, skipped = [], []
    for file in _files(paths):
        try:
            sweeps.append(_load(file))
        except InputError as error:
            skipped.append(str(error))
    if not sweeps:
        raise InputError(skipped[0] if skipped else f"no .json report in {', '.join(map(one_line, paths))}")
    sweeps.sort(key=lambda sweep: sweep.time)
    links = dict.fromkeys(link for sweep in sweeps for link in sweep.gbps)
    own_links = defaultdict(list)
    for link in links:
        if not link.peer:
            own_links[link.node].append(link)
    names = dict.fromkeys(node for sweep in reversed(sweeps) for node in sweep.statuses)
    nodes = [_node_history(node, sweeps, own_links[node]) for node in names]
    offenders = sorted((n for n in nodes if n.reports_with_findings > 1), key=lambda n: -n.reports_with_findings)
    return History(
        name=sweeps[-1].name,
        reports=[sweep.started for sweep in sweeps],
        nodes=nodes,
        repeat_offenders=[node.name for node in offenders],
        declines=_declines(links, sweeps),
        skipped=skipped,
    )
