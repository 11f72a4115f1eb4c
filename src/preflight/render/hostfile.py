"""The usable nodes, or those that need attention, as a host file."""

from __future__ import annotations

from collections.abc import Sequence

from preflight.hosts import Host
from preflight.model.report import Report
from preflight.report.outcome import good_nodes, nodes_to_drain, reason


def _entry(host: Host) -> str:
    words = [f"{host.user}@{host.target}" if host.user else host.target]
    if host.slots:
        words.append(f"slots={host.slots}")
    if host.port:
        words.append(f"port={host.port}")
    return " ".join(words)


def render_good_hosts(report: Report, hosts: Sequence[Host]) -> str:
    good = good_nodes(report)
    return "".join(f"{_entry(host)}\n" for host in hosts if host.name in good)


def render_bad_hosts(report: Report, hosts: Sequence[Host]) -> str:
    """List the nodes that need attention, each with its reason as a comment."""
    reasons = nodes_to_drain(report)
    return "".join(f"{_entry(host)}  # {reason(reasons[host.name])}\n" for host in hosts if host.name in reasons)
