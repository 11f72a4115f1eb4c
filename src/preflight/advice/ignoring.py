"""`--ignore CODE[:NODE]`: such a fault is still reported, and has no other effect."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from preflight.advice.symptoms import without_symptoms
from preflight.checks.fault import Fault
from preflight.checks.view import ClusterView
from preflight.errors import InputError
from preflight.hosts import HostList, brief
from preflight.hosts.ranges import HostPattern, split_list
from preflight.hosts.values import located
from preflight.model.network import Endpoint


def _nodes_of(rule: str) -> set[str]:
    """Return the nodes that a rule is limited to, if any."""
    with located(f"--ignore {rule}"):
        return {name for word in split_list(rule.partition(":")[2]) for name in HostPattern.parse(word).expand()}


def require_listed_nodes(rules: Sequence[str], hosts: HostList | None) -> None:
    """Refuse a node that is mistyped. Where a scheduler chooses the nodes, a rule may name any. Raises InputError."""
    for rule in rules:
        nodes = _nodes_of(rule)
        if hosts and not hosts.scheduler and (unknown := nodes - {host.name for host in hosts.hosts}):
            listed = brief(host.name for host in hosts.hosts)
            raise InputError(f"--ignore {rule}: no host matches {brief(unknown)}; the hosts are {listed}")


def _split(fault: Fault, rules: Sequence[str]) -> Iterator[Fault]:
    """Yield the part of a fault that is ignored, and the part that stands."""
    scopes = [_nodes_of(rule) for rule in rules if rule.partition(":")[0] == fault.code.name]
    ignored = {node: text for node, text in fault.nodes.items() if any(not own or node in own for own in scopes)}
    if ignored or not all(scopes):
        yield replace(fault, nodes=ignored, severity="info", excludes=False, settings_fix=None, is_ignored=True)
        if len(ignored) == len(fault.nodes):
            return
    yield replace(fault, nodes={node: text for node, text in fault.nodes.items() if node not in ignored})


def with_ignored(faults: list[Fault], rules: Sequence[str]) -> list[Fault]:
    """Turn the ignored faults into information. Their symptoms go first, or those would take their place."""
    if not rules:
        return faults
    return [
        part
        for fault in without_symptoms(faults)
        for part in ([fault] if fault.severity == "info" else _split(fault, rules))
    ]


def readmitted(view: ClusterView, faults: list[Fault]) -> dict[str, list[Endpoint]]:
    """Return the nodes that only ignored faults keep off the chosen network, each with its endpoint there."""
    excused = {node for fault in faults if fault.is_ignored for node in fault.nodes}
    excused -= {node for fault in faults if fault.severity == "fail" for node in fault.nodes}
    members = view.main.members if excused and view.topology.probes else {}
    absent = {node: [endpoint] for node, endpoint in members.items() if node in excused and node not in view.chosen}
    # Where no network was chosen, the job keeps the interfaces that it would take by itself.
    return absent if view.chosen else {node: view.jobs[node].needed or own for node, own in absent.items()}
