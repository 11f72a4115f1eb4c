"""What the failure of a job under `run -- COMMAND` showed."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from preflight.causes import Cause, access, host, logs, pods
from preflight.checks.fault import Fault
from preflight.checks.refutation import is_refuted
from preflight.model.job import Jobs
from preflight.model.launch import JobOutcome, NodeFailure
from preflight.model.observations import EarlierFault

_ABSENCES = {"down": access.DOWN_IN_JOB, "killed": access.KILLED_IN_JOB, "disconnected": access.DISCONNECTED_FROM_JOB}
_BY_SIGNAL: dict[int, Cause] = {signal.SIGKILL: logs.KILLED, signal.SIGTERM: logs.CANCELLED}
_PLACE_IN_EXCERPT = re.compile(r"^output:[\d,]+: ")  # the user has no such file


def _logged_faults(output: str, jobs: Jobs) -> list[Fault]:
    """Read the output. Where a line has several readings, the nodes' facts choose among them."""
    # The signatures are slow to load, and a job that ends well needs none.
    from preflight.checks.logs import faults_from
    from preflight.explain import Candidate, causes_in

    def is_ruled_out(candidate: Candidate) -> bool:
        could_be_new = candidate.cause is host.SHM_FULL  # the job itself may have filled it
        return not could_be_new and all(is_refuted(candidate.cause, jobs.get(n)) for n in candidate.nodes or jobs)

    readings: list[list[Candidate]] = []
    # The nodes' output stands one after another, so one node's steps say nothing of what another outlived.
    by_node = groupby(output.splitlines(keepends=True), key=lambda line: line.partition(": ")[0])
    for candidate in causes_in(*("".join(lines) for _, lines in by_node)):
        if candidate.is_alternative and readings:
            readings[-1].append(candidate)
        else:
            readings.append([candidate])
    # A line that has no other reading stands, since the job may have changed its own limits or variables.
    possible = ([candidate for candidate in own if not is_ruled_out(candidate)] or own for own in readings)
    return [fault for own in possible for fault in faults_from(own)]


def _from_log(fault: Fault, first_failed: str) -> Fault:
    """Tie a fault to a node. Only a line that leaves no doubt, and names its node, takes that out of service."""
    is_proof = bool(fault.nodes) and fault.cause.drains and fault.confidence != "possible" and not fault.alternatives
    nodes = fault.nodes or {first_failed: ""}
    evidence = [_PLACE_IN_EXCERPT.sub("", line) for line in fault.evidence]
    return replace(
        fault, nodes=nodes, evidence=evidence, excludes=is_proof, spared=frozenset(() if is_proof else nodes)
    )


def _absence_cause(failure: NodeFailure, jobs: Jobs) -> Cause:
    """A pod that is deleted or evicted falls silent too, and its machine is well."""
    in_pod = failure.node in jobs and jobs[failure.node].info.facts.place == "pod"
    return pods.POD_GONE if in_pod and failure.absence == "down" else _ABSENCES[failure.absence or ""]


def outcome_faults(outcome: JobOutcome, jobs: Jobs) -> list[Fault]:
    """Return the nodes that went missing or, if there are none, what the output shows."""
    absences = [
        Fault(
            cause=_absence_cause(failure, jobs),
            nodes={failure.node: failure.what},
            excludes=failure.absence != "disconnected",
        )
        for failure in outcome.failures
        if failure.absence
    ]
    if absences or not outcome.failures:  # the errors of the other nodes follow from an absence
        return absences
    first = outcome.failures[0]
    return [_from_log(fault, first.node) for fault in _logged_faults(outcome.output, jobs)] or [
        Fault(
            cause=_BY_SIGNAL.get(first.status - 128, logs.COMMAND_FAILED),
            nodes={first.node: first.what},
            evidence=[f"its last line: {first.last_line}" if first.last_line else "it printed nothing"],
        )
    ]


def earlier_faults(earlier: Sequence[EarlierFault]) -> list[Fault]:
    """Return what ended the job before a restart. Such a node still needs repair, though it may pass the checks now."""
    return [
        Fault(cause=fault.cause, values=fault.values, nodes=fault.nodes, evidence=fault.evidence, severity="warn")
        for fault in earlier
    ]
