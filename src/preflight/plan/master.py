"""Which node, address and port to try for the rendezvous, first as the job would and then in search of a fix."""

from __future__ import annotations

import math
from collections.abc import Callable

from preflight.model.addresses import is_loopback
from preflight.model.master import address_owner, takes_endpoint, working_trial
from preflight.model.network import Probe, Resolution
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.model.rendezvous import MasterPlan
from preflight.plan.mesh import leads_back
from preflight.plan.ports import LEAST_CONNECTIONS, ranks_on

_MAX_FALLBACKS = 6
_STORE_CLIENTS = 16


def _guesses(observations: Observations, info: NodeInfo, address: str) -> list[str]:
    """Return the addresses to try. The host name comes first where c10d would not recognise the address."""
    if observations.options.rendezvous == "c10d" and not takes_endpoint(observations, info, address, Resolution()):
        return [info.facts.hostname, address]
    return [address]


def untried_reason(observations: Observations, source: str, master: str, ip: str) -> Probe | None:
    """Return why a node must not connect to this address: there the port may be that of some live job."""
    own = observations.nodes[master]
    if leads_back(observations.nodes[source], own, ip):
        return Probe("own-address")
    if ip in own.ips or is_loopback(ip):
        return None
    # A cloud's public address is on no interface. One that several nodes are reached at is a gateway's.
    if ip == own.reached_at and sum(info.reached_at == ip for info in observations.nodes.values()) == 1:
        return None
    return Probe("other-host")


def deciding_address(probes: dict[str, Probe]) -> str:
    """Return the address at which TCPStore's client would stop. It goes on to the next only after a prompt error."""
    prompt_errors = ("refused", "no-route", "prohibited", "own-address", "error")
    return next(
        (address for address, probe in probes.items() if probe.outcome not in prompt_errors), next(iter(probes))
    )


def store_connections(observations: Observations, clients: list[str]) -> dict[str, int]:
    """Share out the connections to hold open to the master port: one for each rank and one for each torchrun."""
    least = math.ceil(LEAST_CONNECTIONS / min(len(clients), _STORE_CLIENTS))
    return {node: max(least, ranks_on(observations.nodes[node], observations) + 1) for node in clients[:_STORE_CLIENTS]}


def job_plan(observations: Observations, nodes: list[str], address_of: Callable[[str], str]) -> MasterPlan | None:
    """Return the job's own rendezvous, or the next guess at it. None when it was tried or its node is gone."""
    options, tried = observations.options, [trial for trial in observations.master if trial.plan.role == "job"]
    if options.master_addr:
        node = address_owner(observations, options.master_addr) or next(iter(nodes or observations.nodes))
        return (
            None
            if tried or node not in observations.nodes
            else MasterPlan("job", node, options.master_addr, options.port)
        )
    info = observations.nodes[next(iter(nodes or observations.nodes))]
    address = address_of(info.name) if nodes else info.reached_at or info.facts.hostname
    guesses = _guesses(observations, info, address)
    if len(tried) >= len(guesses) or (tried and (tried[-1].binding.error or tried[-1].works_for(nodes))):
        return None
    return MasterPlan("job", info.name, guesses[len(tried)], options.port)


def fallback_plan(observations: Observations, nodes: list[str], address_of: Callable[[str], str]) -> MasterPlan | None:
    """Return another address if that was at fault, or else another port, and at last one that the kernel picks."""
    trials = [trial for trial in observations.master if trial.plan.role != "rank 0"]
    if not nodes or working_trial(observations, nodes) or len(trials) > _MAX_FALLBACKS:
        return None
    node = next((trial.plan.node for trial in trials if trial.plan.node in nodes), nodes[0])
    here, port = [trial for trial in trials if trial.plan.node == node], observations.options.port
    taken = [trial.plan.port for trial in here if trial.binding.error]
    for address in _guesses(observations, observations.nodes[node], address_of(node)):
        probed = [trial for trial in here if trial.plan.address == address and not trial.binding.error]
        if any(not found.addresses for trial in probed for found in trial.resolved.values()):
            continue
        closed = [trial.plan.port for trial in probed]
        nearby = range(port, port + 2) if closed else range(port, port + 4)  # a firewall seldom closes just one
        if untried := [p for p in (*nearby, 0) if p not in (*closed, *taken) and p <= 65535]:
            return MasterPlan("fallback", node, address, untried[0])
    return None


def rank_zero_plan(observations: Observations, nodes: list[str]) -> MasterPlan | None:
    """Return where c10d sends the workers: to a new port of the node whose full name sorts first."""
    names = {node: found.fqdn for node in nodes if (found := observations.nodes[node].names)}
    names |= {node: address for node, address in observations.options.local_addr.items() if node in nodes}
    if observations.options.rendezvous != "c10d" or not names:
        return None
    node = min(names, key=names.__getitem__)
    return MasterPlan("rank 0", node, names[node], 0)
