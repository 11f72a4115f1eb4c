"""Whether a job that has failed may be started again: only where the evidence blames a node or a link."""

from __future__ import annotations

from preflight.advice.assess import Assessment
from preflight.causes.access import AGENT_LOST, SSH_UNREACHABLE
from preflight.checks.fault import Fault
from preflight.model.observations import EarlierFault

_REPAIRS = ("network", "reboot", "replace")


def _blames_the_cluster(fault: Fault) -> bool:
    is_sure = fault.confidence != "possible" and not fault.alternatives
    return fault.severity == "fail" and is_sure and (fault.cause.drains or fault.cause.action in _REPAIRS)


def is_final(failed: Assessment) -> bool:
    """Tell whether the failure is the program's or its owner's doing, whatever another check may find."""
    faults = [fault for fault in failed.faults_of_job if fault.severity == "fail"]
    is_own_doing = any(fault.cause.is_final and fault.confidence != "possible" for fault in faults)
    return not faults or (is_own_doing and not any(map(_blames_the_cluster, faults)))


def faults_to_remember(failed: Assessment) -> list[EarlierFault]:
    """Return the faults for which nodes stay on the drain list, even if they pass the next check."""
    return [
        EarlierFault(
            fault.cause, fault.values, {n: text for n, text in fault.nodes.items() if n in nodes}, fault.evidence
        )
        for fault in failed.faults_of_job
        if (nodes := failed.nodes_to_drain(fault))
    ]


def calls_for_restart(started: Assessment, failed: Assessment, checked_again: Assessment) -> bool:
    """Tell whether the failure, or a fault that the job's nodes have got since the start, lies in the cluster."""
    nodes = set(started.job_nodes)
    known = {(fault.code, node) for fault in started.faults if fault.severity == "fail" for node in fault.nodes}
    new = (f for f in checked_again.faults if any(n in nodes and (f.code, n) not in known for n in f.nodes))
    lost = checked_again.view.observations.lost
    is_gone = any(lost[node].cause.code in (SSH_UNREACHABLE, AGENT_LOST) for node in nodes & lost.keys())
    return is_gone or any(map(_blames_the_cluster, (*failed.faults_of_job, *new)))
