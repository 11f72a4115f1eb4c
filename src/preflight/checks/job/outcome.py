"""What the failure of a job under `run -- COMMAND` showed."""

from __future__ import annotations

import re
from dataclasses import replace

from preflight.causes import access, logs
from preflight.checks.fault import Fault
from preflight.model.launch import JobOutcome

_ABSENCES = {"down": access.DOWN_IN_JOB, "killed": access.KILLED_IN_JOB, "disconnected": access.DISCONNECTED_FROM_JOB}
_PLACE_IN_EXCERPT = re.compile(r"^output:[\d,]+: ")  # the user has no such file


def _logged_faults(output: str) -> list[Fault]:
    # The signatures are slow to load, and a job that ends well needs none.
    from preflight.checks.logs import faults_from
    from preflight.explain import causes_in

    return faults_from(causes_in(output))


def _from_log(fault: Fault, first_failed: str) -> Fault:
    """Tie a fault to a node. Only a line that leaves no doubt, and names its node, takes that out of service."""
    is_proof = bool(fault.nodes) and fault.cause.drains and fault.confidence != "possible" and not fault.alternatives
    nodes = fault.nodes or {first_failed: ""}
    evidence = [_PLACE_IN_EXCERPT.sub("", line) for line in fault.evidence]
    return replace(
        fault, nodes=nodes, evidence=evidence, excludes=is_proof, spared=frozenset(() if is_proof else nodes)
    )


def outcome_faults(outcome: JobOutcome) -> list[Fault]:
    """Return the nodes that went missing or, if there are none, what the output shows."""
    absences = [
        Fault(
            cause=_ABSENCES[failure.absence],
            nodes={failure.node: failure.what},
            excludes=failure.absence != "disconnected",
        )
        for failure in outcome.failures
        if failure.absence
    ]
    if absences or not outcome.failures:  # the errors of the other nodes follow from an absence
        return absences
    first = outcome.failures[0]
    return [_from_log(fault, first.node) for fault in _logged_faults(outcome.output)] or [
        Fault(
            cause=logs.COMMAND_FAILED,
            nodes={first.node: first.what},
            evidence=[f"its last line: {first.last_line}" if first.last_line else "it printed nothing"],
        )
    ]
