"""One explanation of one line, before the explanations are weighed against each other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from preflight.explain.scan.lines import Line
from preflight.explain.signatures.signature import Cause

MOST_COMPARED = 64  # a rule runs for many lines, so it looks at no more than this many others


@dataclass(frozen=True, slots=True)
class Diagnosis:
    cause: Cause
    line: Line
    nodes: Sequence[str] = ()  # where something must change
    support: Sequence[Line] = ()  # other lines that bear it out
    alternatives: Sequence[Cause] = ()  # what else the line can mean, likeliest first


def blame_writer(cause: Cause, line: Line, *support: Line) -> Diagnosis:
    """Return a diagnosis that blames the node that wrote the line."""
    return Diagnosis(cause, line, [line.node], support)
