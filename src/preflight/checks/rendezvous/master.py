"""Whether every node can resolve the master's name and connect to its port."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from preflight.causes import Cause, rendezvous
from preflight.checks.evidence import by_text, shorten
from preflight.checks.fault import Fault
from preflight.checks.network import firewall
from preflight.checks.network.ports import describe_limit
from preflight.checks.network.probes import describe
from preflight.checks.view import ClusterView
from preflight.model.network import Endpoint
from preflight.model.ports import PortRange
from preflight.model.rendezvous import MasterTrial
from preflight.text import quote

_VIRTUAL_IP = "A virtual IP that forwards to the master cannot be tested, so give the master's own address instead."
_OTHERS_GET_THROUGH = "Other nodes get through, so the cause may also be an outbound rule on the nodes that fail."


def failures_of(view: ClusterView, trial: MasterTrial) -> dict[str, str]:
    """Describe each failed probe. A node that the network does not join fails anyway, and is left out."""
    failures = {}
    for node, probe in trial.probes.items():
        if not probe.ok and node in view.chosen:
            address = trial.addresses[node]
            where = address if address == trial.plan.address else f"{trial.plan.address} is {address}"
            failures[node] = f"{where}, port {trial.binding.port}: {describe(probe, view.observations.hosts)}"
    return failures


def unresolved_of(view: ClusterView, trial: MasterTrial) -> dict[str, str]:
    return {
        node: f"{trial.plan.address}: {found.error}"
        for node, found in trial.resolved.items()
        if not found.addresses and node in view.jobs
    }


def _unresolved_fault(view: ClusterView, trial: MasterTrial, nodes: dict[str, str]) -> Fault:
    plan, commands = trial.plan, {}
    # With no intended master it may be a typing error, or another host's name.
    if view.intended_master and plan.node in view.main.members:
        entry = quote(f"{view.main.members[plan.node].ip} {plan.address}")
        hosts = [node for node in nodes if view.jobs[node].info.facts.place != "pod"]
        commands = dict.fromkeys(hosts, f"echo {entry} | sudo tee -a /etc/hosts")
    values = {"host": plan.address, "port": str(plan.port)}
    return Fault(cause=rendezvous.UNRESOLVED, values=values, nodes=nodes, commands=commands)


def _port_taken_fault(trial: MasterTrial) -> Fault:
    plan, binding = trial.plan, trial.binding
    owner = f", held by {binding.owner}" if binding.owner else ""
    return Fault(
        cause=rendezvous.PORT_TAKEN,
        nodes={plan.node: f"port {plan.port}: {binding.error}{owner}"},
        evidence=["It may be a live job's port, so no node connected to it."],
        commands={plan.node: f"ss -tanp 'sport = :{plan.port}'"},
    )


def _unreachable(cause: Cause, trial: MasterTrial, failures: dict[str, str], is_masters: bool) -> Fault:
    """Name the master where the fault is the same for all, and otherwise the nodes that fail."""
    if is_masters:
        return Fault(cause=cause, nodes={trial.plan.node: ""}, evidence=shorten(by_text(failures.items()), 4))
    return Fault(cause=cause, nodes=failures)


def _wrong_address_fault(view: ClusterView, trial: MasterTrial, astray: dict[str, str], everyone_fails: bool) -> Fault:
    # Where all agree on an address that is not the master's, the address is wrong and not the nodes.
    agreed = everyone_fails and len(set(trial.addresses.values())) == 1
    cause = rendezvous.WRONG_ADDRESS if view.intended_master else rendezvous.UNLISTED_ADDRESS
    fault = _unreachable(cause, trial, astray, agreed)
    if any(trial.probes[node].outcome == "other-host" for node in astray):
        return replace(fault, evidence=[*fault.evidence, _VIRTUAL_IP])
    return fault


def _client_endpoints(view: ClusterView, trial: MasterTrial) -> list[Endpoint]:
    """Return the addresses that the nodes connect to the master from."""
    own = (e for node, p in trial.probes.items() for e in view.topology.endpoints.get(node, []) if e.ip == p.source)
    return [e for e in own if e.node != trial.plan.node] or list(view.main.members.values())


def _blocked_fault(view: ClusterView, trial: MasterTrial, blocked: dict[str, str], everyone_fails: bool) -> Fault:
    master, port = trial.plan.node, trial.binding.port
    first = next(iter(blocked))
    has_others = trial.probes[first].outcome == "dropped" and len(trial.resolved[first].as_tcpstore_tries) > 1
    cause = rendezvous.DEAD_ADDRESS_FIRST if has_others else rendezvous.PORT_BLOCKED
    fault = _unreachable(cause, trial, blocked, everyone_fails)
    blocks = firewall.address_blocks(_client_endpoints(view, trial))
    commands = {master: firewall.allow_commands(view, master, ["inbound"], blocks, [PortRange(port, port)])}
    return replace(fault, commands=commands, evidence=fault.evidence if everyone_fails else [_OTHERS_GET_THROUGH])


def master_faults(view: ClusterView, trial: MasterTrial) -> Iterator[Fault]:
    """Report what keeps the nodes from meeting at the job's own master."""
    master = trial.plan.node
    if unresolved := unresolved_of(view, trial):
        yield _unresolved_fault(view, trial, unresolved)
    if trial.binding.error:
        yield _port_taken_fault(trial)
    if trial.capacity and trial.is_limited:
        yield Fault(
            cause=rendezvous.CONNECTIONS_LIMITED,
            nodes={master: f"port {trial.binding.port}: {describe_limit(trial.capacity)}"},
            commands={master: firewall.list_command(view, master)},
        )
        return
    failures = failures_of(view, trial)
    everyone_fails = failures.keys() >= (trial.probes.keys() & view.jobs.keys()) - {master}
    misled = ("own-address", "other-host", "stranger", "wrong-node")
    if astray := {node: text for node, text in failures.items() if trial.probes[node].outcome in misled}:
        yield _wrong_address_fault(view, trial, astray, everyone_fails)
    if blocked := {node: text for node, text in failures.items() if node not in astray}:
        yield _blocked_fault(view, trial, blocked, everyone_fails)
