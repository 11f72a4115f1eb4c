"""RoCE ports on which NCCL would choose a GID that cannot reach the others, where no probe has tried it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Set
from functools import lru_cache
from typing import Literal, NamedTuple

from preflight.checks.fault import Fault, SettingsFix, removal
from preflight.model.job import Jobs, NodeJob
from preflight.model.nccl.gid import GID_INDEX, SEARCHES_SINCE, GidChoice, GidRule, gid_rule
from preflight.model.rails import Rail
from preflight.model.rdma import CACHED_NODES, ETHERNET, ROUTABLE_KINDS, RdmaFacts, RdmaPort, usual_kind
from preflight.text import quote

_Trouble = Literal["empty", "differs", "unroutable"]
_SUMMARIES: dict[_Trouble, str] = {
    "empty": "The GID index that NCCL would use is empty on {this node|these nodes}.",
    "differs": "NCCL would use another kind of GID on {this node|these nodes} than on the others.",
    "unroutable": "NCCL would use a GID that cannot cross a router.",
}


class _Wrong(NamedTuple):
    trouble: _Trouble
    port: RdmaPort
    choice: GidChoice
    wanted: str  # the kind of GID that would do


@lru_cache(maxsize=CACHED_NODES)
def _choices(facts: RdmaFacts, rule: GidRule) -> dict[tuple[str, int], tuple[GidChoice, str]]:
    """Return the choice on each port, and its kind. The kind is empty where the entry or its type is not there."""
    choices = {(port.device, port.port): rule.choose(port) for port in facts.ports}
    return {key: (one, one.gid.kind if one.gid and one.gid.type else "") for key, one in choices.items()}


def _wrong_gids(jobs: Jobs, rails: list[Rail], changes: dict[str, str]) -> dict[str, list[_Wrong]]:
    """Return the ports of each node that would have a wrong GID, with these changes to the job's settings."""
    of_node = {
        node: _choices(job.info.rdma, gid_rule(job.env | changes, job.version))
        for node, job in jobs.items()
        if job.info.rdma
    }
    chosen = [[of_node[node][port.device, port.port] for node, port in rail.ports.items()] for rail in rails]
    usual_kinds = [usual_kind(kind for _, kind in own if kind) for own in chosen]
    wrong = defaultdict(list)
    for rail, choices, usual in zip(rails, chosen, usual_kinds, strict=True):
        # Such a GID works within one switched network, so it takes a sign that there is more than that.
        is_routed = not rail.role.subnet and any(port.subnet for port in rail.ports.values())
        unroutable = usual not in ROUTABLE_KINDS and (is_routed or any(kind in ROUTABLE_KINDS for kind in usual_kinds))
        for (node, port), (choice, kind) in zip(rail.ports.items(), choices, strict=True):
            if not choice.gid:
                wrong[node].append(_Wrong("empty", port, choice, usual))
            elif kind and kind != usual:
                wrong[node].append(_Wrong("differs", port, choice, usual))
            elif unroutable:
                wrong[node].append(_Wrong("unroutable", port, choice, ROUTABLE_KINDS[0]))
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
    first = min(wrong, key=lambda one: one.trouble == "unroutable")
    fails = first.trouble != "unroutable"
    index = _right_index(job, first.wanted)
    settings_fix = automatic or (None if index is None else SettingsFix(node_env={node: {GID_INDEX: str(index)}}))
    details = [job.cite(GID_INDEX)] if GID_INDEX in job.env else []
    netdevs = dict.fromkeys(one.port.netdev for one in wrong if one.port.netdev)
    command = "; ".join([*(f"ip address show dev {quote(name)}" for name in netdevs), "ibv_devinfo -v | grep GID"])
    return Fault(
        code="rdma.gid",
        severity="fail" if fails else "warn",
        nodes={node: "; ".join([*details, *map(_describe, wrong)])},
        summary=_SUMMARIES[first.trouble],
        fix="" if settings_fix else "Give each RoCE interface an IPv4 address, or leave its port out with NCCL_IB_HCA.",
        commands={} if settings_fix else {node: command},
        job_error="Call to ibv_modify_qp failed, or Got completion with error 12",
        excludes=fails and not settings_fix,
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
