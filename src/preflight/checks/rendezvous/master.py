"""Whether every node can resolve the master's name and connect to its port."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from preflight.checks.evidence import by_text, shorten
from preflight.checks.fault import Fault
from preflight.checks.network import firewall
from preflight.checks.network.ports import LIFT_THE_LIMIT, describe_limit
from preflight.checks.network.probes import describe
from preflight.checks.view import ClusterView
from preflight.model.network import Endpoint
from preflight.model.ports import PortRange
from preflight.model.rendezvous import MasterTrial
from preflight.text import quote

TIMED_OUT = "The client socket has timed out, after minutes of waiting"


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
    plan = trial.plan
    # With no intended master it may be a typing error, or another host's name.
    fix, commands = "Check its spelling. If it is to mean a listed node, add it to DNS or to /etc/hosts.", {}
    if view.intended_master and plan.node in view.main.members:
        entry = quote(f"{view.main.members[plan.node].ip} {plan.address}")
        fix, commands = (
            "Add it to DNS or to /etc/hosts.",
            dict.fromkeys(nodes, f"echo {entry} | sudo tee -a /etc/hosts"),
        )
    return Fault(
        code="master.unresolved",
        nodes=nodes,
        summary="The master's name does not resolve on {this node|these nodes}.",
        fix=fix,
        commands=commands,
        job_error=f"The IPv6 network addresses of ({plan.address}, {plan.port}) cannot be retrieved",
    )


def _port_taken_fault(view: ClusterView, trial: MasterTrial) -> Fault:
    plan, binding = trial.plan, trial.binding
    owner = f", held by {binding.owner}" if binding.owner else ""
    job_error = "The server socket has failed to listen on any local network address"
    if view.observations.options.rendezvous == "c10d":
        job_error = "RendezvousConnectionError or a hang: torchrun takes what holds the port for its store"
    return Fault(
        code="master.port-in-use",
        nodes={plan.node: f"port {plan.port}: {binding.error}{owner}"},
        summary="The master port cannot be bound. It may be a live job's, so no node connected to it.",
        fix="End the process if it is left over from an earlier job. This shows it.",
        commands={plan.node: f"ss -tanp 'sport = :{plan.port}'"},
        job_error=job_error,
    )


def _unreachable(trial: MasterTrial, failures: dict[str, str], is_masters: bool, summary: str, fix: str) -> Fault:
    """Name the master where the fault is the same for all, and otherwise the nodes that fail."""
    return Fault(
        code="master.unreachable",
        nodes={trial.plan.node: ""} if is_masters else failures,
        summary=summary,
        evidence=shorten(by_text(failures.items()), 4) if is_masters else [],
        fix=fix,
        job_error=TIMED_OUT,
    )


def _wrong_address_fault(view: ClusterView, trial: MasterTrial, astray: dict[str, str], everyone_fails: bool) -> Fault:
    # Where all agree on an address that is not the master's, the address is wrong and not the nodes.
    agreed = everyone_fails and len(set(trial.addresses.values())) == 1
    summary, fix = (
        "The master's address does not lead to the master.",
        "Correct it, or its entry in DNS and /etc/hosts.",
    )
    if not view.intended_master:
        summary = "The master's address belongs to no listed node. It may be a live job's, so no node connected to it."
        fix = "Correct MASTER_ADDR or --master-addr, which may be left over from another job, or list that host."
    if any(trial.probes[node].outcome == "other-host" for node in astray):
        fix += " A virtual IP that forwards to the master cannot be tested, so give the master's own address instead."
    return _unreachable(trial, astray, agreed, summary, fix)


def _client_endpoints(view: ClusterView, trial: MasterTrial) -> list[Endpoint]:
    """Return the addresses that the nodes connect to the master from."""
    own = (e for node, p in trial.probes.items() for e in view.topology.endpoints.get(node, []) if e.ip == p.source)
    return [e for e in own if e.node != trial.plan.node] or list(view.main.members.values())


def _blocked_fault(view: ClusterView, trial: MasterTrial, blocked: dict[str, str], everyone_fails: bool) -> Fault:
    master, port = trial.plan.node, trial.binding.port
    summary = "The master listens, and connections to its port do not arrive."
    fix = "Open the port to the other nodes, or name an address that all of them can reach."
    first = next(iter(blocked))
    if trial.probes[first].outcome == "dropped" and len(trial.resolved[first].as_tcpstore_tries) > 1:
        summary = "One of the master's addresses drops connections. TCPStore waits on it before it tries the next."
        fix = "Remove that address from the master's name in DNS and /etc/hosts, or open the port on it."
    blocks = firewall.address_blocks(_client_endpoints(view, trial))
    commands = {master: firewall.allow_commands(view, master, ["inbound"], blocks, [PortRange(port, port)])}
    if not everyone_fails:
        fix += " Other nodes get through, so the outbound rules of {this node|these nodes} may be the cause too."
    return replace(_unreachable(trial, blocked, everyone_fails, summary, fix), commands=commands)


def master_faults(view: ClusterView, trial: MasterTrial) -> Iterator[Fault]:
    """Report what keeps the nodes from meeting at the job's own master."""
    master = trial.plan.node
    if unresolved := unresolved_of(view, trial):
        yield _unresolved_fault(view, trial, unresolved)
    if trial.binding.error:
        yield _port_taken_fault(view, trial)
    if trial.capacity and trial.is_limited:
        yield Fault(
            code="master.unreachable",
            nodes={master: f"port {trial.binding.port}: {describe_limit(trial.capacity)}"},
            summary="A firewall limits the connections to the master port, and every rank needs one.",
            fix=LIFT_THE_LIMIT,
            commands={master: firewall.list_command(view, master)},
            job_error=TIMED_OUT,
        )
        return
    failures = failures_of(view, trial)
    everyone_fails = failures.keys() >= (trial.probes.keys() & view.jobs.keys()) - {master}
    misled = ("own-address", "other-host", "stranger", "wrong-node")
    if astray := {node: text for node, text in failures.items() if trial.probes[node].outcome in misled}:
        yield _wrong_address_fault(view, trial, astray, everyone_fails)
    if blocked := {node: text for node, text in failures.items() if node not in astray}:
        yield _blocked_fault(view, trial, blocked, everyone_fails)
