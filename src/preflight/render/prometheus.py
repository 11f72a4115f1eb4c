"""A report as metrics for node_exporter's textfile collector.

No series names two nodes or holds prose, so their number grows with the nodes and not with the pairs.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median

from preflight.model.report import Network, Report, Transfer, best_transfers, machines_of, unix_time
from preflight.report.outcome import nodes_to_drain

_HELP = {
    "info": "The version and command that made the report.",
    "run_timestamp_seconds": "When the run started, in Unix time.",
    "run_duration_seconds": "How long the run took.",
    "stage_duration_seconds": "How long each stage took.",
    "run_interrupted": "1 if the run was stopped before its end.",
    "verdict": "1 for the verdict of the run, 0 for the others.",
    "nodes": "Nodes with each status.",
    "node_status": "0 pass, 1 warn, 2 fail, -1 skipped.",
    "node_machine": "1 for each node whose machine has another name, such as a pod.",
    "node_needs_attention": "1 for each node on the drain list.",
    "findings": "Findings of each severity.",
    "finding_nodes": "Nodes named by findings of this code and severity.",
    "node_finding": "1 for each warning or failure that names the node.",
    "collectives": "all_reduce attempts with each result.",
    "bus_bandwidth_bytes_per_second": "Bus bandwidth of the largest all_reduce across nodes.",
    "node_bus_bandwidth_bytes_per_second": "Bus bandwidth of the all_reduce within the node.",
    "network_used": "1 if the job would use the network as it is set up now.",
    "network_pairs": "Ordered pairs that were probed, by outcome.",
    "network_min_throughput_bytes_per_second": "TCP throughput of the slowest measured pair.",
    "node_failed_pairs": "Failed probes from (out) or to (in) the node.",
    "node_rtt_seconds": "Median round-trip time from the node to others.",
    "node_throughput_bytes_per_second": "Median TCP throughput from (out) or to (in) the node.",
    "node_retransmit_ratio": "Median retransmitted share of what the node sent (out) or was sent (in).",
    "node_probe_limited": "1 if most of the node's transfers were limited by the CPU and not by the link.",
    "rdma_pairs": "RDMA probes on each rail, by result.",
    "rdma_device_failed_pairs": "Failed RDMA probes from or to the device, on its own rail.",
    "rdma_device_throughput_bytes_per_second": "The best RDMA write bandwidth from the device.",
}
_STATUS_VALUES = {"pass": 0, "warn": 1, "fail": 2, "skipped": -1}
_BYTES_PER_GIGABIT = 1e9 / 8

_Sample = tuple[str, dict[str, str], float]


def render_prometheus(report: Report) -> str:
    samples = [*_run(report), *_findings(report), *_collectives(report), *_rdma(report)]
    for network in report.networks:
        samples += _network(network)
    # Keyed by labels, because one repeated series spoils the scrape.
    series: dict[str, dict[str, float]] = defaultdict(dict)
    for name, labels, value in samples:
        series[name][_label_set(labels)] = value
    lines = []
    for name in filter(series.__contains__, _HELP):
        lines += [f"# HELP preflight_{name} {_HELP[name]}", f"# TYPE preflight_{name} gauge"]
        lines += [f"preflight_{name}{labels} {value:.13g}" for labels, value in series[name].items()]
    return "\n".join(lines) + "\n"


def _label_set(labels: dict[str, str]) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    pairs = ",".join(f'{name}="{value.translate(escapes)}"' for name, value in labels.items())
    return f"{{{pairs}}}" if pairs else ""


def _run(report: Report) -> Iterator[_Sample]:
    yield "info", {"version": report.version, "command": report.command}, 1
    if (started := unix_time(report.started)) is not None:
        yield "run_timestamp_seconds", {}, started
    for stage, seconds in report.timings.items():
        if stage == "total":
            yield "run_duration_seconds", {}, seconds
        else:
            yield "stage_duration_seconds", {"stage": stage}, seconds
    yield "run_interrupted", {}, report.interrupted
    for verdict in ("pass", "warn", "fail"):
        yield "verdict", {"verdict": verdict}, verdict == report.verdict
    for status in _STATUS_VALUES:
        yield "nodes", {"status": status}, sum(node.status == status for node in report.nodes)
    for node in report.nodes:
        yield "node_status", {"node": node.name}, _STATUS_VALUES[node.status]
    for name, machine in machines_of(report.nodes).items():
        yield "node_machine", {"node": name, "machine": machine}, 1
    for name in nodes_to_drain(report):
        yield "node_needs_attention", {"node": name}, 1


def _findings(report: Report) -> Iterator[_Sample]:
    for severity in ("info", "warn", "fail"):
        findings = [finding for finding in report.findings if finding.severity == severity]
        yield "findings", {"severity": severity}, len(findings)
        named: dict[str, set[str]] = defaultdict(set)
        for finding in findings:
            named[finding.code].update(finding.nodes)
        for code, nodes in named.items():
            labels = {"code": code, "severity": severity}
            yield "finding_nodes", labels, len(nodes)
            if severity != "info":
                yield from (("node_finding", {"node": node, **labels}, 1) for node in sorted(nodes))


def _collectives(report: Report) -> Iterator[_Sample]:
    for (backend, status), number in Counter((c.backend, c.status) for c in report.collectives).items():
        yield "collectives", {"backend": backend, "status": status}, number
    # Of samples with the same labels the last one stays, so the largest world goes last.
    for collective in sorted(report.collectives, key=lambda collective: collective.world_size):
        if collective.bus_gigabytes_per_second is None:
            continue
        labels, bandwidth = {"backend": str(collective.backend)}, collective.bus_gigabytes_per_second * 1e9
        if len(collective.nodes) == 1:
            yield "node_bus_bandwidth_bytes_per_second", {"node": collective.nodes[0], **labels}, bandwidth
        else:
            yield "bus_bandwidth_bytes_per_second", labels, bandwidth


def _rdma(report: Report) -> Iterator[_Sample]:
    on_rails = [pair for pair in report.rdma_pairs if pair.rail]
    for (rail, status), number in Counter((pair.rail, pair.status) for pair in on_rails).items():
        yield "rdma_pairs", {"rail": rail, "status": status}, number
    failures, best = Counter[tuple[str, str]](), defaultdict[tuple[str, str], float](float)
    for pair in on_rails:
        source, target = (pair.source, pair.source_device), (pair.target, pair.target_device)
        for end in (source, target):
            failures[end] += pair.status == "fail"
        if pair.gbps is not None:
            best[source] = max(best[source], pair.gbps)
    for (node, device), number in failures.items():
        yield "rdma_device_failed_pairs", {"node": node, "device": device}, number
    for (node, device), gbps in best.items():
        yield "rdma_device_throughput_bytes_per_second", {"node": node, "device": device}, gbps * _BYTES_PER_GIGABIT


def _network(network: Network) -> Iterator[_Sample]:
    labels = {"network": network.name}
    yield "network_used", labels, network.used
    for outcome, number in Counter(pair.outcome for pair in network.pairs).items():
        yield "network_pairs", {**labels, "outcome": outcome}, number
    if network.used or network.recommended:
        yield from _probes_by_node(network)
    if network.transfers:
        yield from _transfers_by_node(network)


def _probes_by_node(network: Network) -> Iterator[_Sample]:
    failures: Counter[tuple[str, str]] = Counter()
    round_trips = defaultdict(list)
    for pair in network.pairs:
        failures[pair.source, "out"] += pair.outcome != "ok"
        failures[pair.target, "in"] += pair.outcome != "ok"
        if pair.rtt_ms is not None and pair.source != pair.target:
            round_trips[pair.source].append(pair.rtt_ms / 1000)
    for (node, direction), number in failures.items():
        yield "node_failed_pairs", {"network": network.name, "node": node, "direction": direction}, number
    for node, seconds in round_trips.items():
        yield "node_rtt_seconds", {"network": network.name, "node": node}, median(seconds)


def _transfers_by_node(network: Network) -> Iterator[_Sample]:
    best = best_transfers(network).values()
    slowest = min(transfer.gbps for transfer in best)
    yield "network_min_throughput_bytes_per_second", {"network": network.name}, slowest * _BYTES_PER_GIGABIT
    by_end: dict[tuple[str, str], list[Transfer]] = defaultdict(list)
    for transfer in best:
        by_end[transfer.source, "out"].append(transfer)
        by_end[transfer.target, "in"].append(transfer)
    for (node, direction), transfers in by_end.items():
        labels = {"network": network.name, "node": node, "direction": direction}
        yield "node_throughput_bytes_per_second", labels, median(t.gbps for t in transfers) * _BYTES_PER_GIGABIT
        yield "node_retransmit_ratio", labels, median(t.retransmit_ratio for t in transfers)
        yield "node_probe_limited", labels, 2 * sum(t.probe_limited for t in transfers) > len(transfers)
