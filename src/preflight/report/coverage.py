"""Whether a later run could have seen a finding again. What it could not have seen is not fixed."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable

from preflight.causes import CAUSES, CODES
from preflight.causes.cause import Test
from preflight.model.report import Check, Finding, Node, Report, Transfer, best_transfers
from preflight.model.speeds import LOSSY_RATIO, SLOW_SHARE
from preflight.report.outcome import columns_of

# In the other columns, one fault hides those behind it.
_INDEPENDENT_COLUMNS = ("host", "gpu", "rdma")
# These say all by themselves, whatever else failed or was skipped on the node.
_NEED_NO_COLUMN: set[Test] = {
    "any run",
    "throughput",
    "uplink",
    "retransmissions",
    "counters",
    "all_reduce",
    "gpu load",
}
_NOISE = 1.1  # a link that is less than so much faster has not changed

_Rates = dict[tuple[str, str], float]  # by source and target


def _tests_for(finding: Finding) -> set[Test]:
    """Return what a finding needs in order to be seen. A report keeps only the code and the column of its cause."""
    causes = [cause for cause in CAUSES if cause.code.name == finding.code]
    fitting = [c for c in causes if c.column == finding.column] or [c for c in causes if not c.column]
    of_code = CODES[finding.code].seen_by if finding.code in CODES else ()
    return {*of_code, *(test for cause in fitting for test in cause.seen_by)}


def _peers(pairs: Iterable[tuple[str, str]]) -> defaultdict[str, set[str]]:
    peers = defaultdict[str, set[str]](set)
    for source, target in pairs:
        if source != target:
            peers[source].add(target)
            peers[target].add(source)
    return peers


def _best_of(rates: _Rates, name: str, end: int) -> float:
    return max((gbps for ends, gbps in rates.items() if ends[end] == name), default=0.0)


def _is_fast_again(then: _Rates, now: _Rates, finding: Finding, name: str) -> bool:
    """Hold a node to the earlier run's usual speed, since a few nodes that are all slow show nothing by themselves."""
    best: defaultdict[str, float] = defaultdict(float)
    for ends, gbps in then.items():
        for node in ends:
            best[node] = max(best[node], gbps)
    least = SLOW_SHARE * statistics.median(best.values() or [0.0])
    if pair := [ends for ends in then if set(ends) == set(finding.nodes)]:
        return all(ends in now and now[ends] >= least for ends in pair)
    # A node that kept up with the others was only below --min-bandwidth, which the later run may not have been given.
    before, after = (min(_best_of(rates, name, end) for end in (0, 1)) for rates in (then, now))
    is_above_floor = finding.severity != "fail" or after > _NOISE * before
    return after > 0 and after >= least and is_above_floor


class _Run:
    """What one run tested."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.nodes = {node.name: node for node in report.nodes if node.status != "skipped"}
        probes = [pair for network in report.networks for pair in network.pairs]
        self.peers = _peers((pair.source, pair.target) for pair in probes)
        self.failed_with = _peers((pair.source, pair.target) for pair in probes if pair.outcome != "ok")
        self.rdma_peers = _peers((pair.source, pair.target) for pair in report.rdma_pairs)
        self.rdma_failed_with = _peers((p.source, p.target) for p in report.rdma_pairs if p.status == "fail")
        self.rdma_rates: dict[str, _Rates] = defaultdict(dict)  # by rail
        for pair in report.rdma_pairs:
            if pair.gbps is not None:
                self.rdma_rates[pair.rail][pair.source, pair.target] = pair.gbps
        self.transfers: dict[str, dict[tuple[str, str], Transfer]] = {}  # by interface, as a network's name can change
        for network in report.networks:
            if network.transfers:
                interface = statistics.mode([member.interface for member in network.members.values()] or [""])
                self.transfers[interface] = self.transfers.get(interface, {}) | best_transfers(network)
        self.rates = {name: {ends: t.gbps for ends, t in own.items()} for name, own in self.transfers.items()}


class Coverage:
    """What a new run looked at, of what an old one found."""

    def __init__(self, old: Report, new: Report) -> None:
        self._old, self._new = _Run(old), _Run(new)
        self._blamed = {name for finding in new.findings if finding.severity == "fail" for name in finding.nodes}
        # A pass with Gloo does not clear a failure with NCCL.
        needs_nccl = any(c.backend == "nccl" and c.status != "pass" for c in old.collectives)
        self._reduced = {
            name
            for collective in new.collectives
            if collective.status == "pass" and (collective.backend == "nccl" or not needs_nccl)
            if len(collective.nodes) > 1 or len(old.nodes) == 1
            for name in collective.nodes
        }
        launch_options = new.recommendation.options if new.recommendation else []
        self._ran: dict[Test, Callable[[Finding, Node], bool]] = {
            "any run": lambda finding, node: True,
            "comparison": self._was_compared,
            "throughput": self._is_fast,
            "uplink": self._crossed_an_uplink,
            "retransmissions": self._loses_nothing,
            "counters": lambda finding, node: bool(node.counters),
            "rdma peers": self._met_its_rdma_peers,
            "rdma throughput": self._is_fast_over_rdma,
            "torch": lambda finding, node: bool(node.versions.get("torch")),
            "all_reduce": lambda finding, node: node.name in self._reduced,
            "gpu load": lambda finding, node: (
                new.command == "sweep" and node.name in self._reduced and "torch" in node.versions
            ),
            "init file": lambda finding, node: node.checks.get("master") == Check("pass", "file"),
            "c10d": lambda finding, node: any("c10d" in line for line in launch_options),
            "frameworks": lambda finding, node: set(new.frameworks).issuperset(old.frameworks),
            "required": lambda finding, node: set(new.required).issuperset(old.required),
        }

    def would_show(self, finding: Finding, name: str) -> bool:
        """Tell whether the new run would have reported a finding, were it still so. With no name, on any node."""
        if self._new.report.interrupted:
            return False
        nodes = self._new.nodes
        return any(self._looked_for(finding, nodes[n]) for n in ([name] if name else nodes) if n in nodes)

    def _looked_for(self, finding: Finding, node: Node) -> bool:
        tests, code = _tests_for(finding), CODES.get(finding.code)
        if (not code or code.between_nodes) and not self._met_its_peers(finding, node):
            return False
        if tests & _NEED_NO_COLUMN:
            return all(self._ran[test](finding, node) for test in tests)
        # For a code of a later release, only a node that went through every check will do.
        columns = columns_of(finding) or tuple(node.checks)
        ran_through = bool(columns) and all(self._ran_through(node, column) for column in columns)
        return ran_through and all(self._ran[test](finding, node) for test in tests)

    def _ran_through(self, node: Node, column: str) -> bool:
        check = node.checks.get(column)
        if check is None or check.status == "skipped":
            return False
        return check.status != "fail" or column in _INDEPENDENT_COLUMNS or node.name not in self._blamed

    def _met_its_peers(self, finding: Finding, node: Node) -> bool:
        """A fault between certain nodes shows only with one of them."""
        failed, before = self._old.failed_with[node.name], self._old.peers[node.name]
        other_end = set(finding.nodes) - {node.name} if len(finding.nodes) == 2 and not failed else set()
        wanted, now = failed if failed != before else set(), self._new.peers[node.name]
        return not before or bool(now & (wanted or other_end or now))

    def _met_its_rdma_peers(self, finding: Finding, node: Node) -> bool:
        failed, before = self._old.rdma_failed_with[node.name], self._old.rdma_peers[node.name]
        now = self._new.rdma_peers[node.name]
        return not before or bool(now & (failed if failed and failed != before else now))

    def _was_compared(self, finding: Finding, node: Node) -> bool:
        """A difference shows only beside a node that does not share it."""
        reached = {name for name, other in self._new.nodes.items() if other.hostname}
        if self._old.nodes.keys() <= set(finding.nodes):
            return len(reached) >= min(2, len(self._old.nodes))
        return bool(reached - set(finding.nodes))

    def _is_fast_on_all(self, then: dict[str, _Rates], now: dict[str, _Rates], finding: Finding, name: str) -> bool:
        networks = [key for key, rates in then.items() if any(name in ends for ends in rates)] or list(now)
        return bool(networks) and all(
            _is_fast_again(then.get(key, {}), now.get(key, {}), finding, name) for key in networks
        )

    def _is_fast(self, finding: Finding, node: Node) -> bool:
        return self._is_fast_on_all(self._old.rates, self._new.rates, finding, node.name)

    def _is_fast_over_rdma(self, finding: Finding, node: Node) -> bool:
        return self._is_fast_on_all(self._old.rdma_rates, self._new.rdma_rates, finding, node.name)

    def _loses_nothing(self, finding: Finding, node: Node) -> bool:
        """Among two nodes a loss is the usual rate, and does not stand out."""
        transfers = [transfer for own in self._new.transfers.values() for transfer in own.values()]
        own = [transfer for transfer in transfers if node.name in (transfer.source, transfer.target)]
        has_others = len(own) < len(transfers)
        return bool(own) and (has_others or all(transfer.retransmit_ratio <= LOSSY_RATIO for transfer in own))

    def _crossed_an_uplink(self, finding: Finding, node: Node) -> bool:
        """The node must have been about as fast with another group as the groups were within themselves."""
        groups = [group for network in self._old.report.networks for group in network.groups]
        own_group = {name for group in groups if node.name in group for name in group}
        fastest = max((gbps for rates in self._old.rates.values() for gbps in rates.values()), default=0.0)
        return any(
            source == node.name and target not in own_group and gbps >= SLOW_SHARE * fastest
            for rates in self._new.rates.values()
            for (source, target), gbps in rates.items()
            if not groups or (own_group and any(target in group for group in groups))
        )
