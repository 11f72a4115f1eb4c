"""Which node the master's address means, and which trial of it worked."""

from __future__ import annotations

from collections import Counter

from preflight.model.addresses import is_loopback
from preflight.model.gloo import hosts_c10d_store
from preflight.model.network import Resolution
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.model.rendezvous import MasterTrial


def address_owner(observations: Observations, address: str) -> str | None:
    """Return the node that most nodes resolve the address to, or else the one of that name."""
    votes: Counter[str] = Counter()
    by_ip = {ip: name for name, info in reversed(observations.nodes.items()) for ip in info.ips if not is_loopback(ip)}
    for info in observations.nodes.values():
        votes.update({by_ip[ip] for ip in info.resolution(address).addresses if ip in by_ip})
    names = {m.facts.hostname: name for name, m in reversed(observations.nodes.items())} | {
        name: name for name in observations.hosts
    }
    names |= {info.reached_at: name for name, info in observations.nodes.items()}
    named = names.get(address) or names.get(address.partition(".")[0])
    named = observations.aliases.get(named or "", named)
    return max(votes, key=lambda node: (votes[node], node == named, -observations.nodes[node].index), default=named)


def takes_endpoint(observations: Observations, info: NodeInfo, address: str, resolved: Resolution) -> bool:
    """Tell whether torchrun on this node would start the c10d store."""
    if info.name in observations.options.is_host:
        return observations.options.is_host[info.name]
    hostname = info.facts.hostname
    return hosts_c10d_store(address, resolved, hostname, info.resolution(hostname))


def working_trial(observations: Observations, nodes: list[str]) -> MasterTrial | None:
    return next(
        (trial for trial in observations.master if trial.plan.role != "rank 0" and trial.works_for(nodes)), None
    )
