"""Paths and modules that the job needs and a node lacks."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.causes.job.software import NO_FILE_OR_MODULE
from preflight.checks.fault import Fault
from preflight.model.observations import Observations


def missing_faults(observations: Observations) -> Iterator[Fault]:
    for node, problems in observations.needs.missing.items():
        for name, problem in problems.items() if node in observations.nodes else ():
            yield Fault(
                cause=NO_FILE_OR_MODULE,
                nodes={node: f"{name}: {problem}"},
                excludes=True,
            )
