"""Nodes on which NCCL would not use their RDMA hardware, would not start, or would differ from the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from preflight.checks.fault import Fault, SettingsFix, removal
from preflight.checks.majority import Split, split
from preflight.checks.rdma.wording import (
    MIXED_TRANSPORTS,
    SLOW_JOB,
    SOCKETS_COST,
    advice_for,
    has_one_for_each_gpu,
    physical_infiniband,
    ports_of,
    why_sockets,
)
from preflight.hosts import brief
from preflight.model.job import Jobs, NodeJob
from preflight.model.nccl.transport import has_plugin, transport
from preflight.model.rdma import RdmaFacts

_NET, _HCA = "NCCL_NET", "NCCL_IB_HCA"
_MUCH_FASTER = 4
# The settings that undo an obstacle. An empty NCCL_IB_HCA admits every port, and also overrides a file.
_RESTORING = {"disabled": {"NCCL_IB_DISABLE": "0"}, "filtered": {_HCA: ""}}


def _restoring_remedy(jobs: Jobs, nodes: list[str]) -> SettingsFix | None:
    """Return settings that give all these nodes their RDMA back, where only a setting keeps it from them."""
    changes = {}
    for node in nodes:
        job = jobs[node]
        changes[node] = _RESTORING.get(job.transport.obstacle, {})
        restored = transport(job.info.rdma or RdmaFacts(), job.env | changes[node])
        if not changes[node] or not restored.is_rdma or restored.lacks_named_network:
            return None
    if all(own == _RESTORING["disabled"] for own in changes.values()):
        return SettingsFix(dict(_RESTORING["disabled"]))
    return SettingsFix(node_env=changes)


def _removing_remedy(jobs: Jobs) -> SettingsFix | None:
    """Return the removal of NCCL_NET, where it works on no node and all would then choose one transport."""
    names = {job.transport.name for job in jobs.values()}
    if len(names) > 1 or any(_NET in job.env and not job.transport.lacks_named_network for job in jobs.values()):
        return None
    if names != {"sockets"}:
        return removal(jobs, _NET, None)
    settings_fix = removal(jobs, _NET, "Socket")
    return settings_fix and replace(settings_fix, cost=SOCKETS_COST)


def _why_absent(job: NodeJob) -> tuple[str, str]:
    """Return why the network that NCCL_NET names cannot start on this node, and how to give it that network."""
    name, chosen = job.env[_NET].lower(), job.transport
    if not name:
        return "an empty name matches no network", f"Remove {_NET}."
    if chosen.obstacle:
        return why_sockets(job), advice_for(job).fix
    if name != "ib" and not (job.info.rdma and has_plugin(job.info.rdma)):
        fix = "NCCL itself has only IB and Socket. Correct the name, or put its plugin on LD_LIBRARY_PATH."
        return "no network plugin was found", fix
    if chosen.is_rdma:
        return f"without it NCCL would use {chosen.name}", f"Remove {_NET}."
    return advice_for(job).cause, f"Remove {_NET}, or run the job on nodes that have this network."


def named_network_faults(jobs: Jobs) -> Iterator[Fault]:
    """Report the nodes that lack the network that NCCL_NET names. NCCL then does not fall back to another."""
    lacking = [node for node, job in jobs.items() if job.transport.lacks_named_network]
    if not lacking:
        return
    settings_fix = _restoring_remedy(jobs, lacking) or _removing_remedy(jobs)
    for node in lacking:
        cause, fix = _why_absent(jobs[node])
        yield Fault(
            code="settings.suspect",
            nodes={node: f"{jobs[node].cite(_NET)}: {cause}"},
            summary=f"{_NET} names a network that {{this node does|these nodes do}} not have.",
            fix=fix if not settings_fix or (settings_fix.cost and jobs[node].transport.obstacle) else "",
            job_error="Failed to initialize any NET plugin, or Error: network not found",
            excludes=not settings_fix,
            settings_fix=settings_fix,
            predicts="nccl",
            column="rdma",
        )


def _all_on_sockets(jobs: Jobs) -> SettingsFix:
    """NCCL_NET selects by name, and so also turns off the plugins that ignore NCCL_IB_DISABLE."""
    sides = defaultdict(set)
    for node, job in jobs.items():
        sides[job.transport.name].add(node)
    return SettingsFix({_NET: "Socket"}, cost=SOCKETS_COST, between=tuple(map(frozenset, sides.values())))


def _mismatch(jobs: Jobs, sides: Split) -> Fault:
    on_sockets = [node for node, job in jobs.items() if not job.transport.is_rdma]
    most_have_rdma = sides.has_majority and jobs[sides.usual[0]].transport.is_rdma
    # Nodes that cannot use their RDMA hardware are at fault, however many they are.
    are_hindered = not most_have_rdma and all(jobs[node].transport.obstacle for node in on_sockets)
    if on_sockets and (are_hindered or not sides.has_majority):
        odd, others = on_sockets, [node for node, job in jobs.items() if job.transport.is_rdma]
    else:
        odd, others = sides.odd, sides.usual
    usual = jobs[others[0]].transport

    settings_fix = _restoring_remedy(jobs, on_sockets) if on_sockets else None
    if settings_fix and not set(on_sockets).issuperset(odd) and usual.is_rdma:
        settings_fix = None  # some of the odd nodes are on another kind of RDMA
    # Where most nodes have RDMA, turning it off would cost more than leaving the others out.
    if not settings_fix and not most_have_rdma:
        settings_fix = _all_on_sockets(jobs)

    if settings_fix and not settings_fix.cost:
        fix = ""
    elif on_sockets and (jobs[on_sockets[0]].transport.obstacle or not settings_fix):
        fix = advice_for(jobs[on_sockets[0]]).fix
    elif settings_fix:
        fix = "To keep RDMA, run the job only on nodes that share one kind of it."
    else:
        fix = "Leave {this node|these nodes} out, or choose ports of the others' kind with NCCL_IB_HCA."
    return Fault(
        code="rdma.mismatch",
        nodes={node: _describe_transport(jobs[node]) for node in odd},
        summary="Nodes would choose different transports. Those cannot talk to each other.",
        evidence=[] if others[0] in odd else [f"{brief(others)}: {_describe_transport(jobs[others[0]])}"],
        fix=fix,
        job_error=MIXED_TRANSPORTS,
        excludes=not settings_fix,
        settings_fix=settings_fix,
        predicts="nccl",
    )


def _describe_transport(job: NodeJob) -> str:
    return job.transport.name if job.transport.is_rdma else f"sockets: {why_sockets(job)}"


def _is_meant_to_work(job: NodeJob) -> bool:
    """Tell a fabric that is down from a verbs NIC that was never cabled, which many servers have."""
    ports = ports_of(job)
    if job.transport.hardware in ("Slingshot", "EFA") or any(port.physical == "LinkUp" for port in ports):
        return True
    return has_one_for_each_gpu(job, physical_infiniband(ports))


def _unused_faults(jobs: Jobs) -> Iterator[Fault]:
    for node, job in jobs.items():
        obstacle = job.transport.obstacle
        if not obstacle:
            continue
        if obstacle != "inactive" or _is_meant_to_work(job):
            advice = advice_for(job)
            yield Fault(
                code="rdma.unused",
                severity="warn",
                nodes={node: why_sockets(job)},
                summary=f"NCCL falls back to TCP sockets: {advice.cause}.",
                fix=advice.fix,
                job_error=SLOW_JOB,
                predicts="nccl",
            )


def _slow_choice_faults(jobs: Jobs) -> Iterator[Fault]:
    """Report an NCCL_IB_HCA that leaves only slow ports, as one copied from a machine with other numbering does."""
    for node, job in jobs.items():
        if _HCA not in job.env or not job.transport.is_verbs or not job.info.rdma:
            continue
        chosen = max(job.transport.ports, key=lambda port: port.gbps)
        fastest = max(transport(job.info.rdma, job.env | {_HCA: ""}).ports, key=lambda port: port.gbps)
        if 0 < chosen.gbps * _MUCH_FASTER <= fastest.gbps:
            rates = f"{chosen.name} has {chosen.gbps:g} Gb/s, and {fastest.name} has {fastest.gbps:g}"
            yield Fault(
                code="rdma.unused",
                severity="warn",
                nodes={node: f"{job.cite(_HCA)}: {rates}"},
                summary=f"{_HCA} leaves out the fast RDMA ports.",
                fix=f"Name the fast ports in {_HCA}, or remove it, unless they are left out on purpose.",
                commands={node: "ibstat"},
                job_error=SLOW_JOB,
            )


def transport_faults(jobs: Jobs) -> list[Fault]:
    if sides := split({node: job.transport.name for node, job in jobs.items()}):
        return [_mismatch(jobs, sides)]
    return [*_unused_faults(jobs), *_slow_choice_faults(jobs)]
