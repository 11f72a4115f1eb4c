"""From/to maps of a network or an RDMA rail, for the HTML report."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from math import ceil
from statistics import median
from typing import NamedTuple

from preflight.model.report import Network, RdmaPair, Report, Transfer, best_transfers
from preflight.text import count, group_by, rate

_MAP_SIDE = 32  # rows that fit a screen with a figure in every cell
_SINGLED_OUT = 8  # further rows, for nodes that stand out

# Where each darker shade starts, as a multiple of the median.
_LATENCY_STEPS = (3, 5, 10, 30)  # wide, since the worst of a block of healthy pairs is well above the median
_LEAST_THROUGHPUT_STEP = 1.3  # the factor between two shades; a wide spread of figures makes it larger
_LATENCY_FLOOR_MS = 0.1  # below this, differences come from scheduling and not from the network
_STANDS_OUT, _DARKEST = 3, 4


class _Sample(NamedTuple):
    """One ordered pair on a heat map. Of two samples the greater is the worse."""

    shade: int
    badness: float
    source: str
    target: str
    figure: str  # short enough for a cell
    detail: str


@dataclass(frozen=True, slots=True)
class HeatMap:
    title: str
    summary: str
    legend: list[tuple[int, str, str]]  # shade, figure, meaning
    axis: list[list[str]]  # the nodes of each row, and of each column
    cells: dict[tuple[int, int], list[_Sample]]  # worst first; absent where nothing was probed
    outliers: list[_Sample]  # worst first


def network_maps(network: Network, report: Report) -> list[HeatMap]:
    # A node with no address on the network may still have probed it.
    involved = dict.fromkeys(network.members)
    involved.update((name, None) for pair in network.pairs for name in (pair.source, pair.target))
    involved.update((name, None) for transfer in network.transfers for name in (transfer.source, transfer.target))
    names = [name for name in {**dict.fromkeys(node.name for node in report.nodes), **involved} if name in involved]
    group_of = {name: at for at, group in enumerate(network.groups) for name in group}
    names.sort(key=lambda name: group_of.get(name, len(network.groups)))
    maps = (
        _reachability({(p.source, p.target): p.outcome for p in network.pairs}, names),
        _latency(network, names),
        _throughput(network, names),
    )
    return [heat_map for heat_map in maps if heat_map]


def _reachability(outcomes: dict[tuple[str, str], str], names: list[str]) -> HeatMap | None:
    if not outcomes:
        return None
    samples = [
        _Sample(0, 0, *ends, "✓", "ok") if outcome == "ok" else _Sample(_DARKEST, 1, *ends, "✕", outcome)
        for ends, outcome in outcomes.items()
    ]
    tally = ", ".join(f"{number:,} {outcome}" for outcome, number in Counter(outcomes.values()).most_common())
    summary = f"{count(len(samples), 'pair')} probed: {tally}."
    return _lay_out("Reachability", summary, [(0, "✓", "ok"), (_DARKEST, "✕", "failed")], names, samples)


def _latency(network: Network, names: list[str]) -> HeatMap | None:
    # Round trips under load include queueing, so they only stand in where no idle one was taken.
    idle = {(p.source, p.target): p.rtt_ms for p in network.pairs if p.rtt_ms and p.source != p.target}
    round_trips = idle or {(t.source, t.target): t.rtt_ms for t in network.transfers if t.rtt_ms}
    if not round_trips:
        return None
    usual = median(round_trips.values())
    steps = [step * max(usual, _LATENCY_FLOOR_MS) for step in _LATENCY_STEPS]
    samples = [
        _Sample(bisect_left(steps, ms), ms, *ends, _figure(ms), f"{ms:.3f} ms") for ends, ms in round_trips.items()
    ]
    legend = [(0, "", f"up to {_figure(steps[0])}")]
    legend += [(shade, "", f"over {_figure(step)}") for shade, step in enumerate(steps, 1)]
    summary = f"Median round trip {usual:.3f} ms{'' if idle else ', under load'}."
    return _lay_out("Latency, ms", summary, legend, names, samples)


def rail_maps(pairs: list[RdmaPair], report: Report) -> list[HeatMap]:
    """Map one RDMA rail. Where two nodes meet on several ports of it, the worst result shows."""
    involved = {name for pair in pairs for name in (pair.source, pair.target)}
    names = [node.name for node in report.nodes if node.name in involved]
    outcomes = {
        (p.source, p.target): "ok" if p.status == "pass" else f"{p.source_device} to {p.target_device} failed"
        for p in sorted(pairs, key=lambda pair: pair.status == "fail")
    }
    writes = [Transfer(pair.source, pair.target, pair.gbps) for pair in pairs if pair.gbps is not None]
    maps = (_reachability(outcomes, names), _throughput(Network("", {}, transfers=writes), names))
    return [heat_map for heat_map in maps if heat_map]


def _throughput_steps(figures: list[float]) -> list[float]:
    """Return where each darker shade starts. The steps are equal factors down from the best figure."""
    top, low = max(figures), min((gbps for gbps in figures if gbps > 0), default=1.0)
    factor = max(_LEAST_THROUGHPUT_STEP, (top / low) ** (1 / (_DARKEST + 1)))
    return [top / factor**shade for shade in range(1, _DARKEST + 1)]


def _throughput(network: Network, names: list[str]) -> HeatMap | None:
    tries = group_by(network.transfers, lambda transfer: (transfer.source, transfer.target))
    best = best_transfers(network)
    if not best:
        return None
    figures = [transfer.gbps for transfer in best.values()]
    unit, scale = ("Gb/s", 1) if median(figures) >= 1 else ("Mb/s", 1000)
    steps = _throughput_steps(figures)
    samples = [
        _Sample(
            sum(transfer.gbps < step for step in steps),
            -transfer.gbps,
            *ends,
            ("≥" if transfer.probe_limited else "") + _figure(transfer.gbps * scale),
            "; then ".join(map(_describe, tries[ends])),
        )
        for ends, transfer in best.items()
    ]
    legend = [(0, "", f"{_figure(steps[0] * scale)} or more")]
    legend += [(shade, "", f"under {_figure(step * scale)}") for shade, step in enumerate(steps, 1)]
    summary = f"Median {rate(median(figures))} over {count(len(best), 'pair')}."
    if network.groups:
        summary += " Nodes are in the order of their groups. Transfers between groups share an uplink."
    if limited := sum(transfer.probe_limited for transfer in best.values()):
        summary += f" {limited:,} of them (≥) were limited by the CPU, so the link may be faster."
    return _lay_out(f"Throughput, {unit}", summary, legend, names, samples)


def _describe(transfer: Transfer) -> str:
    limit = ", limited by the CPU" if transfer.probe_limited else ""
    return f"{rate(transfer.gbps)}, {transfer.retransmit_ratio:.2%} retransmitted{limit}"


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def _lay_out(
    title: str, summary: str, legend: list[tuple[int, str, str]], names: list[str], samples: list[_Sample]
) -> HeatMap:
    samples = sorted(samples, key=lambda sample: (-sample.shade, -sample.badness))
    outliers = [sample for sample in samples if sample.shade >= _STANDS_OUT]
    axis = _axis(names, outliers)
    index = {name: position for position, group in enumerate(axis) for name in group}
    cells = group_by(samples, lambda sample: (index[sample.source], index[sample.target]))
    return HeatMap(title, summary, legend, axis, dict(cells), outliers)


def _axis(names: list[str], outliers: list[_Sample]) -> list[list[str]]:
    """Return a row for each node, or where those do not fit, for each that stands out and each block of others."""
    if len(names) <= _MAP_SIDE:
        return [[name] for name in names]
    suspects = _suspects(outliers, len(names))
    # Blocks keep their bounds whoever is taken out, so that maps and runs can be compared.
    size = ceil(len(names) / _MAP_SIDE)
    blocks = [[n for n in names[start : start + size] if n not in suspects] for start in range(0, len(names), size)]
    return [[name] for name in names if name in suspects] + [block for block in blocks if block]


def _suspects(outliers: list[_Sample], node_count: int) -> set[str]:
    """Return the few nodes that account for most outliers. Evenly spread trouble, as in a partition, has none."""
    suspects: set[str] = set()
    while outliers and len(suspects) < _SINGLED_OUT:
        ends = Counter(name for sample in outliers for name in (sample.source, sample.target))
        name, share = ends.most_common(1)[0]
        if share <= 3 * ends.total() / node_count:
            break
        own = [sample for sample in outliers if name in (sample.source, sample.target)]
        involved = {end for sample in own for end in (sample.source, sample.target)}
        suspects |= involved if len(involved) == 2 else {name}  # one bad link has two suspects
        outliers = [sample for sample in outliers if sample.source not in suspects and sample.target not in suspects]
    return suspects
