"""RDMA ports that work, but much more slowly than their like."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from preflight.causes.network import quality
from preflight.checks.fault import Fault
from preflight.checks.view import ClusterView
from preflight.model.rdma_speeds import SlowPort, slow_ports
from preflight.text import quote, rate


def _figure(port: SlowPort) -> str:
    verb = "sends" if port.sends else "receives"
    if not port.gbps:
        return f"{port.end.label} {verb} nothing under load"
    return f"{port.end.label} {verb} {rate(port.gbps)} at best, where others of its rate reach {rate(port.usual)}"


def bandwidth_faults(view: ClusterView) -> Iterator[Fault]:
    """Report the slow ports of a sweep."""
    by_node = defaultdict(list)
    for port in slow_ports(view.observations.rdma, view.jobs):
        by_node[port.end.node].append(port)
    for node, ports in by_node.items():
        folder = quote(f"/sys/class/infiniband/{ports[0].end.device}")
        yield Fault(
            cause=quality.SLOW_RDMA_PORT,
            severity="warn",
            nodes={node: "; ".join(map(_figure, ports))},
            commands={node: f"cd {folder}\ngrep . device/current_link_* ports/{ports[0].end.port}/counters/*err*"},
        )
