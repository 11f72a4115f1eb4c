"""What `explain` hands on: the causes that a log offers, for others to weigh and to word."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from preflight.causes import Cause, Place
from preflight.model.report import Confidence, Severity


@dataclass(frozen=True, slots=True, kw_only=True)
class Candidate:
    """One cause that would bring about some lines of a log."""

    cause: Cause
    values: Mapping[str, str]  # for the blanks in the cause's texts
    confidence: Confidence
    severity: Severity  # "warn" where the log does not show that the job failed on it, and "info" where it went on
    nodes: Sequence[str]  # where something must change, as far as the log names them
    evidence: Sequence[str]  # the lines, each after its file and number, and what they show together
    confirm: str = ""  # a command that would confirm it
    is_alternative: bool = False  # it is a less likely reading of the same lines as the candidate before it


@dataclass(frozen=True, slots=True, kw_only=True)
class LogReading:
    """What the logs of one job show."""

    candidates: Sequence[Candidate]  # the worst first, then the likeliest, each followed by its alternatives
    nodes: Sequence[str]
    place: Place
    made_progress: bool
    notes: Sequence[str] = ()  # on the files that were read

    @property
    def shows_failure(self) -> bool:
        return any(candidate.severity == "fail" for candidate in self.candidates)
