"""What Gloo would advertise. Most NCCL jobs make a Gloo group too, for CPU tensors or barriers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from preflight.causes import Cause
from preflight.causes.network import interfaces
from preflight.checks.fault import BY_GLOO_INTERFACE, Fault
from preflight.checks.network.probes import probe_evidence
from preflight.checks.view import ClusterView
from preflight.model.addresses import is_loopback
from preflight.model.gloo import never_connected_to
from preflight.model.job import NodeJob
from preflight.model.majority import split
from preflight.model.settings import GLOO_IFNAME

_LUCKY = "It works only because this node has the highest address, so no other connects to it."


def _origin(job: NodeJob) -> str:
    hostname = job.info.facts.hostname
    if job.gloo.by_name:
        return f"{job.cite(GLOO_IFNAME)} gives {job.gloo_endpoints[0].ip}"
    if job.info.resolution(hostname).local:
        return f"its host name resolves to {job.gloo_endpoints[0].ip}"
    return "its host name resolves to no address of its own, so Gloo takes loopback"


def _fault(cause: Cause, job: NodeJob, detail: str, evidence: Iterable[str] = ()) -> Fault:
    return Fault(cause=cause, nodes={job.info.name: detail}, evidence=list(evidence), settings_fix=BY_GLOO_INTERFACE)


def _faults(view: ClusterView, explained: Collection[str]) -> Iterator[Fault]:
    families = {}
    several_nodes = len({job.info.network_stack for job in view.jobs.values()}) + len(view.observations.lost) > 1
    reachers = view.chosen.keys() - explained
    for node, job in view.jobs.items():
        if job.gloo.unknown:
            detail = f"{job.cite(GLOO_IFNAME)}: there is no {job.gloo.unknown[0]!r}"
            yield replace(_fault(interfaces.GLOO_NO_INTERFACE, job, detail), values={"interface": job.gloo.unknown[0]})
        elif several_nodes and job.info.names:
            failures = [
                (s, e, probe) for e in job.gloo_endpoints for s, probe in view.topology.failures(e, reachers).items()
            ]
            loopback = any(is_loopback(endpoint.ip) for endpoint in job.gloo_endpoints)
            if loopback or (failures and node in reachers):
                evidence = [] if loopback else probe_evidence(failures, view.observations.hosts, 2)
                cause = interfaces.GLOO_WRONG_INTERFACE if job.gloo.by_name else interfaces.GLOO_WRONG_HOSTNAME
                yield _fault(cause, job, _origin(job), evidence)
            else:
                families[node] = ":" in job.gloo_endpoints[0].ip
    if sides := split(families):
        for job in map(view.jobs.__getitem__, sides.odd):
            cause = interfaces.GLOO_WRONG_INTERFACE if job.gloo.by_name else interfaces.GLOO_MIXED_FAMILIES
            yield _fault(cause, job, _origin(job), ["Gloo cannot mix IPv4 and IPv6."] if job.gloo.by_name else [])


def _is_lucky(view: ClusterView, fault: Fault) -> bool:
    """Tell whether the job starts all the same, because no rank connects to the one bad address."""
    if view.as_job and view.as_job.backend == "gloo" and not view.as_job.ok:
        return False
    return never_connected_to({node: job.gloo for node, job in view.jobs.items()}) in fault.nodes


def gloo_faults(view: ClusterView, explained: Collection[str]) -> list[Fault]:
    """Report what would keep a Gloo group from forming. `explained` are the nodes whose links fail anyway."""
    faults = list(_faults(view, explained))
    if len(faults) == 1 and _is_lucky(view, faults[0]):
        return [replace(faults[0].as_warning(), evidence=[*faults[0].evidence, _LUCKY])]
    # Whoever names an interface for Gloo means to use Gloo, and with a wrong name every group raises at once.
    return [f if view.needs_gloo or f.cause is interfaces.GLOO_NO_INTERFACE else f.as_warning() for f in faults]
