"""Nodes on which NCCL would not use their RDMA hardware, would not start, or would differ from the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from preflight.causes.job.settings import NO_SUCH_NETWORK
from preflight.causes.rdma import transports
from preflight.checks.fault import Fault, SettingsFix, removal
from preflight.checks.rdma.obstacles import obstacle_of, physical_infiniband, ports_of, why_sockets
from preflight.hosts import brief
from preflight.model.job import Jobs, NodeJob
from preflight.model.majority import Split, split
from preflight.model.nccl.settings import integer
from preflight.model.nccl.transport import has_plugin, transport
from preflight.model.rdma import RdmaFacts

_NET, _HCA = "NCCL_NET", "NCCL_IB_HCA"
_MUCH_FASTER = 4
_SOCKETS_COST = "This puts the job on TCP sockets, which are several times slower than RDMA."
# The settings that undo an obstacle. An empty NCCL_IB_HCA admits every port, and also overrides a file.
_RESTORING = {"disabled": {"NCCL_IB_DISABLE": "0"}, "filtered": {_HCA: ""}}


def _restoring_fix(jobs: Jobs, nodes: list[str]) -> SettingsFix | None:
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


def _removing_fix(jobs: Jobs) -> SettingsFix | None:
    """Return the removal of NCCL_NET, where it works on no node and all would then choose one transport."""
    names = {job.transport.name for job in jobs.values()}
    if len(names) > 1 or any(_NET in job.env and not job.transport.lacks_named_network for job in jobs.values()):
        return None
    if names != {"sockets"}:
        return removal(jobs, _NET, None)
    settings_fix = removal(jobs, _NET, "Socket")
    return settings_fix and replace(settings_fix, cost=_SOCKETS_COST)


def _why_absent(job: NodeJob) -> str:
    """Return why the network that NCCL_NET names cannot start on this node."""
    name, chosen = job.env[_NET].lower(), job.transport
    if not name:
        return "an empty name matches no network"
    if not chosen.obstacle and name != "ib" and not (job.info.rdma and has_plugin(job.info.rdma)):
        return "no network plugin was found"
    return f"without it NCCL would use {chosen.name}" if chosen.is_rdma else why_sockets(job)


def named_network_faults(jobs: Jobs) -> Iterator[Fault]:
    """Report the nodes that lack the network that NCCL_NET names. NCCL then does not fall back to another."""
    lacking = [node for node, job in jobs.items() if job.transport.lacks_named_network]
    if not lacking:
        return
    settings_fix = _restoring_fix(jobs, lacking) or _removing_fix(jobs)
    for node in lacking:
        job = jobs[node]
        yield Fault(
            cause=transports.due_to(NO_SUCH_NETWORK, obstacle_of(job) if job.env[_NET] else None),
            nodes={node: f"{job.cite(_NET)}: {_why_absent(job)}"},
            excludes=not settings_fix,
            settings_fix=settings_fix,
            predicts="nccl",
        )


def _all_on_sockets(jobs: Jobs) -> SettingsFix:
    """NCCL_NET selects by name, and so also turns off the plugins that ignore NCCL_IB_DISABLE."""
    sides = defaultdict(set)
    for node, job in jobs.items():
        sides[job.transport.name].add(node)
    return SettingsFix({_NET: "Socket"}, cost=_SOCKETS_COST, between=tuple(map(frozenset, sides.values())))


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

    settings_fix = _restoring_fix(jobs, on_sockets) if on_sockets else None
    if settings_fix and not set(on_sockets).issuperset(odd) and usual.is_rdma:
        settings_fix = None  # some of the odd nodes are on another kind of RDMA
    # Where most nodes have RDMA, turning it off would cost more than leaving the others out.
    if not settings_fix and not most_have_rdma:
        settings_fix = _all_on_sockets(jobs)

    cause = transports.FABRICS_DIFFER
    if on_sockets:
        cause = transports.due_to(transports.SOME_ON_SOCKETS, obstacle_of(jobs[on_sockets[0]]))
    return Fault(
        cause=cause,
        nodes={node: _describe_transport(jobs[node]) for node in odd},
        evidence=[] if others[0] in odd else [f"{brief(others)}: {_describe_transport(jobs[others[0]])}"],
        excludes=not settings_fix,
        settings_fix=settings_fix,
        predicts="nccl",
    )


def _describe_transport(job: NodeJob) -> str:
    return job.transport.name if job.transport.is_rdma else f"sockets: {why_sockets(job)}"


def _is_meant_to_work(job: NodeJob) -> bool:
    """Tell a fabric that is down from an Ethernet socket that was never cabled, which many servers have."""
    ports = ports_of(job)
    if job.transport.hardware in ("Slingshot", "EFA") or any(port.physical == "LinkUp" for port in ports):
        return True
    does_without = integer(job.env.get("NCCL_IB_DISABLE", ""), 0) or job.env.get(_NET, "").lower() == "socket"
    return bool(physical_infiniband(ports)) and not does_without


def _unused_faults(jobs: Jobs) -> Iterator[Fault]:
    for node, job in jobs.items():
        if (cause := obstacle_of(job)) and (cause is not transports.NO_ACTIVE_PORT or _is_meant_to_work(job)):
            yield Fault(cause=cause, severity="warn", nodes={node: why_sockets(job)}, predicts="nccl")


def _slow_choice_faults(jobs: Jobs) -> Iterator[Fault]:
    """Report an NCCL_IB_HCA that leaves only slow ports, as one copied from a machine with other numbering does."""
    for node, job in jobs.items():
        if _HCA not in job.env or not job.transport.is_verbs or not job.info.rdma:
            continue
        chosen = max(job.transport.ports, key=lambda port: port.gbps)
        fastest = max(transport(job.info.rdma, job.env | {_HCA: ""}).ports, key=lambda port: port.gbps)
        if 0 < chosen.gbps * _MUCH_FASTER <= fastest.gbps:
            rates = f"{chosen.name} has {chosen.gbps:g} Gb/s, and {fastest.name} has {fastest.gbps:g}"
            yield Fault(cause=transports.ONLY_SLOW_PORTS, severity="warn", nodes={node: f"{job.cite(_HCA)}: {rates}"})


def transport_faults(jobs: Jobs) -> list[Fault]:
    if sides := split({node: job.transport.name for node, job in jobs.items()}):
        return [_mismatch(jobs, sides)]
    return [*_unused_faults(jobs), *_slow_choice_faults(jobs)]
