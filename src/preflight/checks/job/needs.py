"""Paths and modules that the job needs and a node lacks, and a script that is not the same everywhere."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from preflight.causes.job.script import SCRIPT_DIFFERS
from preflight.causes.job.software import NO_FILE_OR_MODULE
from preflight.causes.storage import NO_ANSWER
from preflight.checks.fault import Fault
from preflight.hosts import brief
from preflight.model.frameworks import Script
from preflight.model.majority import split
from preflight.model.observations import Observations
from preflight.text import count


def _script_faults(observations: Observations) -> Iterator[Fault]:
    by_path = defaultdict[str, dict[str, Script]](dict)
    for node, own in observations.needs.scripts.items():
        for script in own if node in observations.nodes else ():
            if script.is_late:
                yield Fault(cause=NO_ANSWER, nodes={node: f"{script.path}: no answer"}, excludes=True)
            elif script.problem:
                yield Fault(cause=NO_FILE_OR_MODULE, nodes={node: f"{script.path}: {script.problem}"}, excludes=True)
            elif script.sha256:
                by_path[script.path][node] = script
    for path, scripts in by_path.items():  # under gate, the nodes may be given different scripts on purpose
        if sides := split({node: script.sha256 for node, script in scripts.items()}):
            shown = {n: f"{path} has {count(s.size, 'byte')}, SHA-256 {s.sha256[:12]}" for n, s in scripts.items()}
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
