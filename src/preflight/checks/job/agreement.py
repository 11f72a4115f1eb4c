"""NCCL settings that differ between nodes, and nodes that NCCL cannot tell apart."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator

from preflight.causes.gpus.use import NODES_LOOK_ALIKE
from preflight.causes.job import settings
from preflight.checks.fault import Fault, SettingsFix, removal
from preflight.checks.job.settings import fatal_names, intended_name
from preflight.model.gpu_use import visible_gpus
from preflight.model.job import Jobs, NodeJob
from preflight.model.majority import split
from preflight.model.nccl import tuning, variables
from preflight.redaction import is_secret

_HOST_ID = "NCCL_HOSTID"
_CHANNELS_FOR_A_NIC = 2


def _should_be_equal(name: str) -> bool:
    has_its_own_check = name in ("NCCL_COMM_ID", "NCCL_NET") or intended_name(name)
    return variables.is_read_by_nccl(name) and not (has_its_own_check or variables.may_differ(name) or is_secret(name))


def _stops_the_job(name: str, jobs: Jobs) -> bool:
    """Tell whether the nodes' values differ in what they do, and not only in how they are written."""
    nics = max(len(job.transport.data_ports or job.sockets) for job in jobs.values())
    has_ll128 = all(
        job.transport.is_rdma and any(gpu.state.links for gpu in visible_gpus(job.info)) for job in jobs.values()
    )
    release = min(job.version for job in jobs.values())  # releases that differ have a finding of their own
    channels = _CHANNELS_FOR_A_NIC * max(1, nics)
    return len({tuning.effect(name, job.env, release, channels, has_ll128) for job in jobs.values()}) > 1


def _made_equal(name: str, jobs: Jobs) -> SettingsFix | None:
    """Give every node the value that most have. Where no value has the majority, NCCL's default wins."""
    usual, nodes = Counter(job.env.get(name) for job in jobs.values()).most_common(1)[0]
    if usual is not None and 2 * nodes > len(jobs):
        return SettingsFix({name: usual})
    return removal(jobs, name, tuning.neutral(name, min(job.version for job in jobs.values())))


def _difference_faults(jobs: Jobs) -> Iterator[Fault]:
    jobs = {node: job for node, job in jobs.items() if "conf_files" not in job.info.unread}  # the others are unknown
    names = {name for job in jobs.values() for name in job.env}
    for name in filter(_should_be_equal, sorted(names - {name for job in jobs.values() for name in fatal_names(job)})):
        if sides := split({node: job.env.get(name) for node, job in jobs.items()}):
            is_fatal = variables.must_agree(name) and _stops_the_job(name, jobs)
            yield Fault(
                cause=settings.RANKS_DISAGREE if is_fatal else settings.DIFFERS,
                severity="fail" if is_fatal else "warn",
                nodes={node: jobs[node].cite(name) for node in sides.odd},
                evidence=[f"most nodes: {jobs[sides.usual[0]].cite(name)}"] if sides.has_majority else [],
                settings_fix=_made_equal(name, jobs) if is_fatal else None,
                predicts="nccl",
            )


def _twins(jobs: Jobs, marks: Callable[[NodeJob], list[Hashable]]) -> list[str]:
    """Return the nodes that share a mark with another."""
    holders = defaultdict(set)
    for node, job in jobs.items():
        for mark in marks(job):
            holders[mark].add(node)
    shared = {node for nodes in holders.values() if len(nodes) > 1 for node in nodes}
    return [node for node in jobs if node in shared]


def _gpu_identities(job: NodeJob) -> list[Hashable]:
    """Return what NCCL knows each GPU by. Containers on one machine that have different GPUs work together."""
    facts = job.info.facts
    return [(facts.hostname, facts.boot_id, gpu.bus_id) for gpu in visible_gpus(job.info)]


def _identity_faults(jobs: Jobs) -> Iterator[Fault]:
    alike = _twins(jobs, _gpu_identities)
    # Every node gets one, since the empty value that the others would be given is an id too.
    own_ids = SettingsFix(node_env={node: {_HOST_ID: node} for node in jobs})
    if twins := _twins(jobs, lambda job: [job.env[_HOST_ID]] if _HOST_ID in job.env else []):
        yield Fault(
            cause=settings.SHARED_HOST_ID,
            nodes={node: jobs[node].cite(_HOST_ID) for node in twins},
            settings_fix=own_ids if alike else removal(jobs, _HOST_ID, None) or own_ids,
        )
    if twins := _twins({node: jobs[node] for node in alike if _HOST_ID not in jobs[node].env}, _gpu_identities):
        facts = {node: jobs[node].info.facts for node in twins}
        yield Fault(
            cause=NODES_LOOK_ALIKE,
            nodes={node: f"host name {own.hostname}, boot id {own.boot_id}" for node, own in facts.items()},
            settings_fix=own_ids,
            predicts="nccl",
        )


def agreement_faults(jobs: Jobs) -> Iterator[Fault]:
    """Report what must be equal on all nodes and is not, and what must differ and does not."""
    yield from _identity_faults(jobs)
    yield from _difference_faults(jobs)
