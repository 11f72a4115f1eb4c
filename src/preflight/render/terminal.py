"""A report as lines for a terminal. It ends with the verdict and what to paste."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator

from rich.text import Text

from preflight.hosts import brief
from preflight.model.report import Collective, RdmaPair, Report, best_transfers
from preflight.render import grids
from preflight.render.ending import ending
from preflight.render.findings import information
from preflight.render.heading import heading
from preflight.render.job_ranks import rank_lines
from preflight.render.lines import WIDTH, shortened, wrapped
from preflight.text import count, group_by, rate

_SETTINGS_SHOWN = 12
_BACKENDS = {"nccl": "NCCL", "gloo": "Gloo"}


def _settings(report: Report, width: int) -> Iterator[Text]:
    nodes = defaultdict(list)
    for node in report.nodes:
        for setting in node.settings:
            nodes[setting].append(node.name)
    if nodes:
        yield Text("Settings as they are now", "bold")
    for setting, names in list(nodes.items())[:_SETTINGS_SHOWN]:
        yield from wrapped(
            f"{setting.name}={shortened(setting.value, 200)} from {setting.source}, on {brief(names, 30)}",
            width,
            "  ",
            "    ",
        )
    if len(nodes) > _SETTINGS_SHOWN:
        yield Text(f"  and {len(nodes) - _SETTINGS_SHOWN:,} more; --format json has them all")


def _attempts(purpose: str, attempts: list[Collective]) -> str:
    first, passed = attempts[0], [attempt for attempt in attempts if attempt.status == "pass"]
    name = f"{_BACKENDS[first.backend]} all_reduce, {purpose}"
    if speeds := [speed for attempt in attempts if (speed := attempt.bus_gigabytes_per_second) is not None]:
        lowest = f", lowest {min(speeds):.3g}" if len(speeds) > 1 else ""
        return f"{name}: bus bandwidth {statistics.median(speeds):.3g} GB/s{lowest}"
    if len(attempts) > 1:
        return f"{name}: {len(passed)} of {len(attempts)} passed"
    used = [text for rank in first.ranks for text in (rank.interface, *rank.transport.split(", ")) if text]
    over = f", over {', '.join(list(dict.fromkeys(used))[:6])}" if used else ""
    return f"{name}: {'passed' if passed else 'failed'} on {count(first.world_size, 'rank')}{over}"


def _rdma_summary(pairs: list[RdmaPair]) -> str:
    on_rails = [pair for pair in pairs if pair.rail] or pairs
    text = f"RDMA writes: {sum(pair.status == 'pass' for pair in on_rails):,} of {len(on_rails):,} probes passed"
    if speeds := [pair.gbps for pair in pairs if pair.gbps is not None]:
        text += f"; median {rate(statistics.median(speeds))}, lowest {rate(min(speeds))}"
    return text


def _measured(report: Report) -> Iterator[str]:
    by_purpose = group_by((c for c in report.collectives if c.status != "skipped"), lambda attempt: attempt.purpose)
    yield from (_attempts(purpose, attempts) for purpose, attempts in by_purpose.items())
    for network in report.networks:
        if speeds := [transfer.gbps for transfer in best_transfers(network).values()]:
            round_trip = statistics.median(transfer.rtt_ms for transfer in network.transfers)
            yield (
                f"TCP on {network.name}: median {rate(statistics.median(speeds))}, lowest {rate(min(speeds))}, "
                f"round trip {round_trip:.2f} ms, over {count(len(speeds), 'ordered pair')}"
            )
        elif network.gbps is not None:
            yield f"TCP on {network.name}: about {rate(network.gbps)} in a brief sample"
    if report.rdma_pairs:
        yield _rdma_summary(report.rdma_pairs)
    if skipped := grids.skipped_checks(report):
        yield f"Skipped: {skipped}."
    yield from report.notes


def report_lines(report: Report, width: int = WIDTH) -> list[Text]:
    blocks = [heading(report, width)]
    if report.command == "inspect":
        blocks.append(rank_lines(report, width))
    elif report.command != "explain":
        blocks.append(grids.matrix(report, width))
        blocks += [
            grids.network_grid(report, network, width)
            for network in report.networks
            if network.used or network.recommended
        ]
        blocks += grids.rail_grids(report, width)
        blocks.append(list(_settings(report, width)))
    blocks.append([line for text in _measured(report) for line in wrapped(text, width)])
    blocks += [information(finding, width) for finding in report.findings if finding.severity == "info"]
    blocks += ending(report, width)
    return [line for block in blocks if block for line in (Text(), *block)][1:]


def render_text(report: Report) -> str:
    return "".join(f"{line.plain}\n" for line in report_lines(report))
