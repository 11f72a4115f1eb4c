"""Turn the causes that a log offers into faults."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from preflight.checks.fault import Fault

if TYPE_CHECKING:  # the signatures are slow to load, and a healthy run needs none
    from preflight.explain import Candidate


def faults_from(candidates: Iterable[Candidate]) -> list[Fault]:
    """Return a fault for the likeliest reading of each error, where no facts of a node can choose."""
    faults: list[Fault] = []
    for candidate in candidates:
        if candidate.is_alternative and faults:
            faults[-1] = replace(faults[-1], alternatives=[*faults[-1].alternatives, candidate.cause])
        else:
            faults.append(fault_from(candidate))
    return faults


def fault_from(candidate: Candidate) -> Fault:
    """Return the fault that one candidate stands for."""
    return Fault(
        cause=candidate.cause,
        values=candidate.values,
        severity=candidate.severity,
        nodes=dict.fromkeys(candidate.nodes, ""),
        evidence=list(candidate.evidence),
        confidence=candidate.confidence,
        confirm=candidate.confirm,
    )
