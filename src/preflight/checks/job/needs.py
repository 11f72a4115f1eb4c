"""Paths and modules that the job needs and a node lacks, and a script that is not the same everywhere."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.causes.job.script import SCRIPT_DIFFERS
from preflight.causes.job.software import NO_FILE_OR_MODULE
from preflight.checks.fault import Fault
from preflight.hosts import brief
from preflight.model.majority import split
from preflight.model.observations import Observations
from preflight.text import count, group_by


def _script_faults(observations: Observations) -> Iterator[Fault]:
    scripts = {node: script for node, script in observations.needs.scripts.items() if node in observations.nodes}
    if lacking := {node: f"{script.path}: {script.problem}" for node, script in scripts.items() if script.problem}:
        yield Fault(cause=NO_FILE_OR_MODULE, nodes=lacking, excludes=True)
    # Under gate, the nodes may be given different scripts on purpose.
    for path, nodes in group_by((n for n in scripts if scripts[n].sha256), lambda node: scripts[node].path).items():
        if sides := split({node: scripts[node].sha256 for node in nodes}):
            shown = {n: f"{path} has {count(scripts[n].size, 'byte')}, SHA-256 {scripts[n].sha256[:12]}" for n in nodes}
            yield Fault(
                cause=SCRIPT_DIFFERS,
                nodes={node: shown[node] for node in sides.odd},
                evidence=[f"{brief(sides.usual)}: {shown[sides.usual[0]]}"] if sides.has_majority else [],
                excludes=True,
                spared=frozenset(sides.usual),
            )


def missing_faults(observations: Observations) -> Iterator[Fault]:
    yield from _script_faults(observations)
    for node, problems in observations.needs.missing.items():
        for name, problem in problems.items() if node in observations.nodes else ():
            yield Fault(
                cause=NO_FILE_OR_MODULE,
                nodes={node: f"{name}: {problem}"},
                excludes=True,
            )
