"""One explanation of one line, before the explanations are weighed against each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from preflight.causes import Code
from preflight.explain.scan.lines import LogLine
from preflight.explain.signatures.signature import Meaning

MOST_COMPARED = 64  # a rule runs for many lines, so it looks at no more than this many others


@dataclass(frozen=True, slots=True)
class Diagnosis:
    meaning: Meaning
    line: LogLine
    nodes: Sequence[str] = ()  # where something must change
    support: Sequence[LogLine] = ()  # other lines that bear it out
    note: str = ""  # evidence in words: what the lines show together
    values: Mapping[str, str] = field(default_factory=dict)  # for the blanks that the line's groups do not fill

    @property
    def code(self) -> Code:
        return self.meaning.cause.code


def blame_writer(meaning: Meaning, line: LogLine, *support: LogLine, note: str = "") -> Diagnosis:
    """Return a diagnosis that blames the node that wrote the line."""
    return Diagnosis(meaning, line, [line.node], support, note)
