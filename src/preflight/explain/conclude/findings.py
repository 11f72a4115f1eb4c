"""Merge the diagnoses that share a code into one finding."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import get_args

from preflight.explain.conclude.confirm import confirm_command
from preflight.explain.diagnose.diagnosis import Diagnosis
from preflight.explain.job import Job
from preflight.explain.signatures.signature import Confidence
from preflight.explain.signatures.topics import Topic
from preflight.model.report import Finding, Severity
from preflight.redaction import hide, secret_values

_MOST_QUOTES = 6


def build_findings(diagnoses: Iterable[Diagnosis], severity: Severity, job: Job) -> list[Finding]:
    """Return one finding for each code: likeliest first, then earliest."""
    confidences = get_args(Confidence)
    by_code: dict[str, list[Diagnosis]] = {}
    for diagnosis in sorted(diagnoses, key=lambda one: (confidences.index(one.cause.confidence), one.line.order)):
        by_code.setdefault(diagnosis.cause.code, []).append(diagnosis)
    return [_finding(alike, severity, job) for alike in by_code.values()]


def _finding(diagnoses: list[Diagnosis], severity: Severity, job: Job) -> Finding:
    cause = diagnoses[0].cause
    # A guess must not add nodes to a finding that other lines make sure.
    blamed = dict.fromkeys(node for one in diagnoses if one.cause.confidence == cause.confidence for node in one.nodes)
    return Finding(
        code=cause.code,
        severity=severity,
        nodes=[node for node in dict.fromkeys([*job.nodes, *blamed]) if node and node in blamed],
        summary=cause.summary,
        evidence=_quotes(diagnoses, job),
        fix=cause.fix,
        confidence=cause.confidence,
        confirm=confirm_command(diagnoses, job),
        action=cause.action if severity != "info" else None,
    )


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
