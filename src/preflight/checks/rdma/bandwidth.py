"""RDMA ports that work, but much more slowly than their like."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from preflight.checks.fault import Fault
from preflight.checks.view import ClusterView
from preflight.plan.rdma_sweep import SlowPort, slow_ports
from preflight.text import quote, rate


def _figure(port: SlowPort) -> str:
    verb = "sends" if port.sends else "receives"
    if not port.gbps:
        return f"{port.end.label} {verb} nothing under load"
    return f"{port.end.label} {verb} {rate(port.gbps)} at best, where like ports reach {rate(port.usual)}"


def bandwidth_faults(view: ClusterView) -> Iterator[Fault]:
    """Report the slow ports of a sweep."""
    by_node = defaultdict(list)
    for port in slow_ports(view.observations.rdma, view.jobs):
        by_node[port.end.node].append(port)
    for node, ports in by_node.items():
        device = quote(f"/sys/class/infiniband/{ports[0].end.device}")
        yield Fault(
            code="link.slow",
            severity="warn",
            nodes={node: "; ".join(map(_figure, ports))},
            summary="An RDMA port is much slower than others of its link layer and rate.",
            fix="Check the NIC's PCIe link and its error counters, then the cable and the switch port.",
            commands={node: f"grep . {device}/device/current_link_* {device}/ports/{ports[0].end.port}/counters/*err*"},
            job_error="No error: every collective runs at the speed of the slowest link",
            column="rdma",
        )
