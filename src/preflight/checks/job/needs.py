"""Paths and modules that the job needs and a node lacks."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.checks.fault import Fault
from preflight.model.observations import Observations


def missing_faults(observations: Observations) -> Iterator[Fault]:
    for node, problems in observations.needs.missing.items():
        for name, problem in problems.items() if node in observations.nodes else ():
            yield Fault(
                code="job.missing",
                nodes={node: f"{name}: {problem}"},
                summary="{This node lacks|These nodes lack} a path or a module that the job needs.",
                fix="Copy or mount the path, or install the module for the job's interpreter (--python).",
                job_error="FileNotFoundError or ImportError there, while the other ranks wait",
                excludes=True,
            )
