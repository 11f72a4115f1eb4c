"""The usable nodes, or those that need attention, as a host file."""

from __future__ import annotations

from collections.abc import Sequence

from preflight.hosts import Host
from preflight.model.report import Report, machines_of
from preflight.report.outcome import good_nodes, nodes_to_drain, reason


def _entry(host: Host) -> str:
    words = [f"{host.user}@{host.target}" if host.user else host.target]
    if host.slots:
        words.append(f"slots={host.slots}")
    if host.port:
        words.append(f"port={host.port}")
    if host.python:
        words.append(f"python={host.python}")
    return " ".join(words)


def render_good_hosts(report: Report, hosts: Sequence[Host]) -> str:
    good = good_nodes(report)
    return "".join(f"{_entry(host)}\n" for host in hosts if host.name in good)


def render_bad_hosts(report: Report, hosts: Sequence[Host]) -> str:
    """List the machines that need attention, each with its reason as a comment.

    A host keeps its entry, so that the list can be given to --hosts and --exclude. A pod is listed by its machine.
    """
    reasons, machines = nodes_to_drain(report), machines_of(report.nodes)
    pods = {node.name: node.machine for node in report.nodes if node.in_pod}
    lines: dict[str, str] = {}
    for host in (host for host in hosts if host.name in reasons):
        why, machine = reason(reasons[host.name]), machines.get(host.name)
        if host.name not in pods:
            lines[_entry(host)] = f"{why} (machine {machine})" if machine else why
        elif pods[host.name]:
            lines.setdefault(machine or host.name, f"{why} (pod {host.name})" if machine else why)
        else:
            lines[f"# the machine of pod {host.name}"] = why
    return "".join(f"{entry}  # {why}\n" for entry, why in lines.items())
