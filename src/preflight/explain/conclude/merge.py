"""Merge the diagnoses that share a code into one candidate."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import get_args

from preflight.causes import CODES, Action, Cause, Fix
from preflight.explain.candidate import Candidate
from preflight.explain.conclude.confirm import confirm_command
from preflight.explain.diagnose.diagnosis import Diagnosis
from preflight.explain.job import Job
from preflight.explain.signatures.signature import Confidence
from preflight.explain.signatures.topics import Topic
from preflight.model.report import Severity
from preflight.redaction import hide, secret_values

_MOST_QUOTES = 6


def merge(diagnoses: Iterable[Diagnosis], severity: Severity, job: Job) -> list[Candidate]:
    """Return one candidate for each code: likeliest first, then earliest."""
    confidences = get_args(Confidence)
    by_code: dict[str, list[Diagnosis]] = {}
    for diagnosis in sorted(diagnoses, key=lambda one: (confidences.index(one.cause.confidence), one.line.order)):
        by_code.setdefault(diagnosis.cause.code, []).append(diagnosis)
    return [candidate for alike in by_code.values() for candidate in _candidates(alike, severity, job)]


def likeliest(candidates: list[Candidate]) -> list[Candidate]:
    """Return the first candidate, with its alternatives."""
    return [candidates[0], *takewhile(lambda candidate: candidate.is_alternative, candidates[1:])]


def _candidates(diagnoses: list[Diagnosis], severity: Severity, job: Job) -> list[Candidate]:
    cause = diagnoses[0].cause
    # A guess must not add nodes to a finding that other lines make sure.
    blamed = dict.fromkeys(node for one in diagnoses if one.cause.confidence == cause.confidence for node in one.nodes)
    first = Candidate(
        cause=_typed(cause.code, cause.action),
        values={"summary": cause.summary, "fix": cause.fix},
        confidence=cause.confidence,
        severity=severity,
        nodes=[node for node in dict.fromkeys([*job.nodes, *blamed]) if node and node in blamed],
        evidence=_quotes(diagnoses, job),
        confirm=confirm_command(diagnoses, job),
    )
    others = [
        replace(
            first,
            cause=_typed(other.code, other.action),
            values={"summary": other.summary, "fix": other.fix},
            confidence="possible",
            is_alternative=True,
        )
        for other in diagnoses[0].alternatives
    ]
    return [first, *others]


@cache
def _typed(code: str, action: Action | None) -> Cause:
    """TRANSITIONAL: the signatures will name the constants of causes/."""
    return Cause(CODES[code], "{summary}", action or CODES[code].action, Fix("{fix}"))


def _quotes(diagnoses: list[Diagnosis], job: Job) -> list[str]:
    lines = [line for diagnosis in diagnoses[:_MOST_QUOTES] for line in (diagnosis.line, *diagnosis.support)]
    if diagnoses[0].cause.code == "ifname.no-match":
        lines[1:1] = [line for line in job.about(Topic.INTERFACE_FILTER) if line.node == lines[0].node][:1]
    # Two signatures may match one line, and a long line is then quoted around each match.
    distinct = {(line.file, line.number, line.text[-40:]): line for line in lines}
    logged = [(line.get("name"), line.get("secret")) for line in job.about(Topic.SECRET)]
    secrets = secret_values([*os.environ.items(), *logged])
    quoted = list(distinct.values())[:_MOST_QUOTES]
    return [f"{line.file.name}:{line.number}: {hide(line.text, secrets)}" for line in quoted]
