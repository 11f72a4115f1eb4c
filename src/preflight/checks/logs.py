"""Turn the causes that a log offers into faults."""

from __future__ import annotations

from collections.abc import Iterable

from preflight.checks.fault import Fault
from preflight.explain import Candidate


def faults_from(candidates: Iterable[Candidate]) -> list[Fault]:
    """Return a fault for the likeliest reading of each error, where no facts of a node can choose."""
    return [_fault(candidate) for candidate in candidates if not candidate.is_alternative]


def _fault(candidate: Candidate) -> Fault:
    return Fault(
        cause=candidate.cause,
        values=candidate.values,
        severity=candidate.severity,
        nodes=dict.fromkeys(candidate.nodes, ""),
        evidence=list(candidate.evidence),
        confidence=candidate.confidence,
        confirm=candidate.confirm,
    )
