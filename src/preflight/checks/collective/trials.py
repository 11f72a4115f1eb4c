"""The trials that have run to explain one failed attempt, and the deadline for the next one."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from preflight.model.collective import Attempt, Change, Group, Slot

_MARGIN, _SPARE_SECONDS = 2.0, 8.0
_OUTDATED = 1.5  # a trial that was cut short runs again once its deadline has grown by this factor


def short_deadline(ranks: int, references: Iterable[Attempt], limit: float) -> float | None:
    """Return how long to wait for some ranks, given how long other attempts took. None means the whole limit.

    A start takes longer with more ranks, so the time of a smaller attempt is scaled up.
    """
    times = (each.active_seconds * math.sqrt(max(1.0, ranks / len(each.results))) for each in references)
    seconds = _MARGIN * max(times, default=limit) + _SPARE_SECONDS
    return seconds if seconds < limit else None


class NotYetRun(Exception):
    """A search cannot go on until these groups have run."""

    def __init__(self, groups: list[Group]) -> None:
        self.groups = groups


class NeedsAbsentNode(Exception):
    """A search asks for a trial on a node that can no longer run one."""


def _key(group: Group) -> object:
    return group.slots, frozenset(group.change.items()), group.is_repeat


class Trials:
    """Answers a search's questions from the recorded attempts, and raises NotYetRun where they do not suffice."""

    def __init__(self, place: int, failure: Attempt, done: list[Attempt], absent: Collection[str], limit: float):
        self.failure, self.absent = failure, absent
        self._place, self._limit = place, limit
        self._latest = {_key(attempt.group): attempt for attempt in (failure, *done)}
        # The failed attempt counts too: its ranks show how long the start took up to the point where it stuck.
        self._reference_attempts = [failure, *(attempt for attempt in done if attempt.ok)]
        self._deadlines: dict[int, float | None] = {}
        self._has_hung = failure.symptom == "timeout"
        self.failures_met = {failure}

    @property
    def has_a_pass(self) -> bool:
        return len(self._reference_attempts) > 1

    def group(self, purpose: str, slots: Iterable[Slot], change: Change | None = None) -> Group:
        """Return a trial that does what the failed attempt did, on other ranks or with changed variables."""
        return replace(
            self.failure.group,
            role="trial",
            purpose=purpose,
            slots=tuple(slots),
            as_job=False,
            change=change or {},
            deadline=None,
            diagnostics=(),
            explains=self._place,
        )

    def _deadline(self, ranks: int) -> float | None:
        if ranks not in self._deadlines:
            self._deadlines[ranks] = short_deadline(ranks, self._reference_attempts, self._limit)
        return self._deadlines[ranks]

    def _answer(self, group: Group) -> Attempt | None:
        attempt = self._latest.get(_key(group))
        if attempt and attempt.was_cut_short:
            had_enough_time = group.deadline and group.deadline <= _OUTDATED * (attempt.group.deadline or 0)
            return attempt if had_enough_time else None
        return attempt

    def run(self, groups: Sequence[Group], full_timeout: bool = False) -> list[Attempt]:
        """Return the attempt of each group. Once something has hung, only `full_timeout` gives the whole limit."""
        if self._has_hung and not full_timeout:
            groups = [replace(group, deadline=self._deadline(len(group.slots))) for group in groups]
        answers = [self._answer(group) for group in groups]
        if missing := [group for group, answer in zip(groups, answers, strict=True) if not answer]:
            if any(node in self.absent for group in missing for node in group.nodes):
                raise NeedsAbsentNode
            raise NotYetRun(_without_overlap(missing))
        attempts = [answer for answer in answers if answer]
        self.failures_met.update(attempt for attempt in attempts if not attempt.ok)
        # An error can come at once, so after one only a pass shows how long a start takes.
        self._has_hung |= self.has_a_pass and any(attempt.symptom == "timeout" for attempt in attempts)
        return attempts

    def passes_again(self, failure: Attempt) -> bool:
        """Repeat a failed attempt, and tell whether it passes this time."""
        group = replace(self.group("repeated to confirm the failure", failure.group.slots), is_repeat=True)
        return self.run([group])[0].ok


def _without_overlap(groups: list[Group]) -> list[Group]:
    """Return as many of the groups as can run at the same time."""
    taken: set[Slot] = set()
    chosen = []
    for group in groups:
        if taken.isdisjoint(group.slots):
            taken.update(group.slots)
            chosen.append(group)
    return chosen
