"""Merge the diagnoses that share a code into one candidate, which its alternatives follow."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile
from typing import get_args

from preflight.causes import Code
from preflight.explain.candidate import Candidate
from preflight.explain.conclude.confirm import confirm_command
from preflight.explain.diagnose.diagnosis import Diagnosis
from preflight.explain.logs import JobLogs
from preflight.explain.signatures.topics import Topic
from preflight.model.report import Confidence, Severity
from preflight.redaction import hide, secret_values

_MOST_QUOTES = 6


def merge(diagnoses: Iterable[Diagnosis], severity: Severity, logs: JobLogs) -> list[Candidate]:
    """Return the candidates for each code: likeliest first, then earliest."""
    confidences = get_args(Confidence)
    by_code: dict[Code, list[Diagnosis]] = {}
    for diagnosis in sorted(diagnoses, key=lambda one: (confidences.index(one.meaning.confidence), one.line.order)):
        by_code.setdefault(diagnosis.code, []).append(diagnosis)
    return [candidate for alike in by_code.values() for candidate in _candidates(alike, severity, logs)]


def likeliest(candidates: list[Candidate]) -> list[Candidate]:
    """Return the first candidate, with its alternatives."""
    return [candidates[0], *takewhile(lambda candidate: candidate.is_alternative, candidates[1:])]


def _candidates(diagnoses: list[Diagnosis], severity: Severity, logs: JobLogs) -> list[Candidate]:
    first, meaning = diagnoses[0], diagnoses[0].meaning
    # A guess must not add nodes to a cause that other lines make sure.
    sure = (one for one in diagnoses if one.meaning.confidence == meaning.confidence)
    blamed = dict.fromkeys(node for one in sure for node in one.nodes)
    logged = [(line.get("name"), line.get("secret")) for line in logs.about(Topic.SECRET)]
    secrets = secret_values([*os.environ.items(), *logged])
    candidate = Candidate(
        cause=meaning.cause,
        values={name: hide(value, secrets) for name, value in {**first.line.groups, **first.values}.items()},
        confidence=meaning.confidence,
        severity=severity,
        nodes=[node for node in dict.fromkeys([*logs.nodes, *blamed]) if node and node in blamed],
        evidence=[hide(text, secrets) for text in (*_quotes(diagnoses), first.note) if text],
        confirm=confirm_command(diagnoses, logs),
    )
    other = replace(candidate, confidence="possible", is_alternative=True)
    return [candidate, *(replace(other, cause=cause) for cause in meaning.alternatives)]


def _quotes(diagnoses: list[Diagnosis]) -> list[str]:
    lines = [line for diagnosis in diagnoses[:_MOST_QUOTES] for line in (diagnosis.line, *diagnosis.support)]
    # Two signatures may match one line, and a long line is then quoted around each match.
    distinct = {(line.file, line.number, line.text[-40:]): line for line in lines}
    return [f"{line.file.name}:{line.number}: {line.text}" for line in list(distinct.values())[:_MOST_QUOTES]]
