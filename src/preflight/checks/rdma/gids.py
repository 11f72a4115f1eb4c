"""RoCE ports on which NCCL would choose a GID that cannot reach the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from functools import lru_cache
from typing import NamedTuple, TypeVar

from preflight.causes.rdma import paths
from preflight.checks.fault import Fault, SettingsFix, removal
from preflight.model.job import Jobs, NodeJob
from preflight.model.nccl.gid import GID_INDEX, SEARCHES_SINCE, GidChoice, GidRule, gid_rule
from preflight.model.rails import Rail
from preflight.model.rdma import CACHED_NODES, ETHERNET, ROUTABLE_KINDS, Gid, RdmaFacts, RdmaPort, usual_kind
from preflight.text import quote

Port = TypeVar("Port")


def misfits(gids: Mapping[Port, Gid | None]) -> tuple[str, set[Port]]:
    """Return the usual kind of a rail's GIDs, and the ports whose GID is empty or is known to be of another kind."""
    kinds = {port: gid.kind for port, gid in gids.items() if gid and gid.type}
    usual = usual_kind(kinds.values())
    return usual, {port for port, gid in gids.items() if not gid or kinds.get(port, usual) != usual}


class _Wrong(NamedTuple):
    fails: bool  # otherwise it works, as long as no router is in the way
    port: RdmaPort
    choice: GidChoice
    wanted: str  # the kind of GID that would do


@lru_cache(maxsize=CACHED_NODES)
def _choices(facts: RdmaFacts, rule: GidRule) -> dict[str, GidChoice]:
    return {port.name: rule.choose(port) for port in facts.ports}


def _wrong_gids(jobs: Jobs, rails: list[Rail], changes: dict[str, str]) -> dict[str, list[_Wrong]]:
    """Return the ports of each node that would have a wrong GID, with these changes to the job's settings."""
    of_node = {
        node: _choices(job.info.rdma, gid_rule(job.env | changes, job.version))
        for node, job in jobs.items()
        if job.info.rdma
    }
    chosen = [{node: of_node[node][port.name] for node, port in rail.ports.items()} for rail in rails]
    compared = [misfits({node: choice.gid for node, choice in choices.items()}) for choices in chosen]
    some_are_routable = any(usual in ROUTABLE_KINDS for usual, _ in compared)
    wrong = defaultdict(list)
    for rail, choices, (usual, odd) in zip(rails, chosen, compared, strict=True):
        # Such a GID works within one switched network, so it takes a sign that there is more than that.
        is_routed = not rail.role.subnet and any(port.subnet for port in rail.ports.values())
        unroutable = usual not in ROUTABLE_KINDS and (is_routed or some_are_routable)
        for node, port in rail.ports.items():
            if node in odd or unroutable:
                wrong[node].append(
                    _Wrong(node in odd, port, choices[node], usual if node in odd else ROUTABLE_KINDS[0])
                )
    return wrong


def _automatic_choice(jobs: Jobs, rails: list[Rail]) -> SettingsFix | None:
    """Return the removal of the pinned index, where NCCL's own search would be right on every node."""
    if any(job.version < SEARCHES_SINCE for job in jobs.values()):
        return None
    return None if _wrong_gids(jobs, rails, {GID_INDEX: "-1"}) else removal(jobs, GID_INDEX, "-1")


def _right_index(job: NodeJob, kind: str) -> int | None:
    """Return an index that holds this kind of GID on all of the node's ports, since one value serves them all."""
    tables = [{gid.index for gid in port.gids if gid.kind == kind} for port in job.transport.data_ports]
    return min(set.intersection(*tables), default=None)


def _describe(wrong: _Wrong) -> str:
    where, gid = f"entry {wrong.choice.gid_index} of {wrong.port.name}", wrong.choice.gid
    if not gid:
        return f"{where} is empty"
    return f"{where} is {gid.kind}, not {wrong.wanted}"


def _fault(node: str, job: NodeJob, wrong: list[_Wrong], automatic: SettingsFix | None) -> Fault:
    first = max(wrong, key=lambda one: one.fails)
    index = _right_index(job, first.wanted)
    settings_fix = automatic or (None if index is None else SettingsFix(node_env={node: {GID_INDEX: str(index)}}))
    details = [job.cite(GID_INDEX)] if GID_INDEX in job.env else []
    netdevs = dict.fromkeys(one.port.netdev for one in wrong if one.port.netdev)
    command = "\n".join([*(f"ip address show dev {quote(name)}" for name in netdevs), "ibv_devinfo -v | grep GID"])
    return Fault(
        cause=(paths.WRONG_GID if settings_fix else paths.NO_USABLE_GID) if first.fails else paths.UNROUTABLE_GID,
        severity="fail" if first.fails else "warn",
        nodes={node: "; ".join([*details, *map(_describe, wrong)])},
        commands={} if settings_fix else {node: command},
        excludes=first.fails and not settings_fix,
        settings_fix=settings_fix,
        predicts="nccl",
    )


def _roce_rails(jobs: Jobs, rails: list[Rail]) -> Iterator[Rail]:
    """Yield the RoCE rails with only the ports that would carry the job's data. NCCL reads no other port's GID."""
    for rail in rails:
        ports = {node: port for node, port in rail.ports.items() if node in jobs and jobs[node].transport.carries(port)}
        if ports:
            yield Rail(rail.role, ports, rail.is_usual)


def gid_faults(jobs: Jobs, rails: list[Rail], probed: Set[str]) -> Iterator[Fault]:
    """Predict GID faults. On the `probed` nodes the probes have shown what happens, and they report it."""
    jobs = {node: job for node, job in jobs.items() if job.transport.name == "RoCE"}
    if jobs.keys() <= probed:
        return
    rails = list(_roce_rails(jobs, [rail for rail in rails if rail.role.link_layer == ETHERNET]))
    wrong = _wrong_gids(jobs, rails, {})
    automatic = _automatic_choice(jobs, rails) if wrong else None
    for node, own in wrong.items():
        if node not in probed:
            yield _fault(node, jobs[node], own, automatic)
