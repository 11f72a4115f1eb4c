"""Explain a failed collective from the trials that have run, and say which trial is needed next.

A search is a pure function of the recorded attempts. It is followed from its start at each assessment, and stops at
the first question that no attempt has answered yet. Settings are suspected first, and hardware last.
"""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from preflight.checks.collective.isolation import by_node, failing_alone, failing_gpus, failing_in_pairs
from preflight.checks.collective.logs import logged_cause
from preflight.checks.collective.switches import TransportSwitch, find_switches
from preflight.checks.collective.trials import NeedsAbsentNode, NotYetRun, Trials
from preflight.checks.collective.variables import BadSetting, JobVariables, bad_setting
from preflight.model.collective import Attempt, Group, Slot
from preflight.model.job import Jobs
from preflight.model.observations import Observations
from preflight.model.ranks import unable_nodes

_NODES_SEARCHED_FOR_GPUS = 4  # each takes rounds of its own
_ALONE = "isolation: each node alone"


@dataclass(frozen=True, slots=True)
class Suspect:
    """What a failure was narrowed down to. "once" is a failure that did not happen again."""

    kind: Literal["alone", "in company", "link", "everyone", "once", "unfinished"]
    nodes: list[str]
    attempt: Attempt  # the smallest one that shows the failure
    gpus: list[int] = field(default_factory=list)
    switch: TransportSwitch | None = None


@dataclass(slots=True)
class FailureSearch:
    """What is known of one failed attempt."""

    failure: Attempt
    suspects: list[Suspect] = field(default_factory=list)
    setting: BadSetting | None = None
    wanted: list[Group] = field(default_factory=list)  # the trials to run next; none once it is explained


class _Search:
    def __init__(self, trials: Trials, jobs: Jobs) -> None:
        self._trials, self._jobs = trials, jobs
        self.search = FailureSearch(trials.failure)

    def follow(self, without: set[str]) -> FailureSearch:
        """Explain the failure as far as the trials allow, on its nodes other than these."""
        failure: Attempt | None = self._trials.failure
        try:
            if without:
                failure = self._check_remaining(self._trials.failure, without, least=1)
            while failure and not failure.ok:
                failure = self._explain(failure)
        except NotYetRun as question:
            self.search.wanted = question.groups
        return self.search

    def _check_remaining(self, failure: Attempt, without: set[str], least: int) -> Attempt | None:
        slots = [slot for slot in failure.group.slots if slot.node not in without]
        if len(by_node(slots)) < least:
            return None
        group = replace(self._trials.group("on the remaining nodes", slots), as_job=self._trials.failure.group.as_job)
        return self._trials.run([group], full_timeout=True)[0]

    def _explain(self, failure: Attempt) -> Attempt | None:
        """Find the next cause. Return the attempt of the nodes that it leaves, where one is needed."""
        trials = self._trials
        # No setting can fix the whole group while a node fails both with the settings and without them.
        failed_bare = self._time_a_start(failure.group.slots) if failure.symptom == "timeout" else set()
        nodes = [ranks for ranks in by_node(failure.group.slots) if ranks[0].node in failed_bare]
        hopeless = {attempt for _, attempt in failing_alone(trials, nodes, _ALONE)}
        if not hopeless and self._blames_setting([failure]):
            return None
        found, failed_pairs = self._isolate(failure)
        if found:
            return self._go_on_without(found, failure, hopeless)
        if self._blames_setting(failed_pairs):
            return None
        if trials.failures_met == {failure} and trials.passes_again(failure):
            self.search.suspects.append(Suspect("once", failure.group.nodes, failure))
        else:
            self.search.suspects += self._examined([Suspect("everyone", failure.group.nodes, failure)])
        return None

    def _go_on_without(self, found: list[Suspect], failure: Attempt, hopeless: set[Attempt]) -> Attempt | None:
        """Accept the suspects, and return the attempt of the remaining nodes.

        A single suspect without which all is well needs no more trials. Otherwise there is more than one fault, so
        a suspect may have a bad setting that another fault kept from showing, or may only be slow.
        """
        left_out = {suspect.nodes[-1] for suspect in found}
        if len(found) == 1:
            examined = self._examined(found)
            remaining = self._check_remaining(failure, left_out, least=2)
            is_only_cause = remaining.ok if remaining else not JobVariables(failure.group).removed()
            if is_only_cause:
                self.search.suspects += examined
                return None
        if self._blames_setting([suspect.attempt for suspect in found if suspect.attempt not in hopeless]):
            self._keep_wrong_results(found)
            return None
        examined = self._examined(found)
        self._wait_for_slow_nodes(examined)
        self.search.suspects += examined
        return self._check_remaining(failure, left_out, least=2)

    def _time_a_start(self, slots: tuple[Slot, ...]) -> set[str]:
        """Run what is likeliest to pass, one rank alone with no settings, so that its time can set the deadlines.

        Return the nodes on which even that fails, while it passes on others.
        """
        trials = self._trials
        own = JobVariables(trials.failure.group)
        removed = own.removed()
        purpose = "one rank alone, to time a start" if removed or slots[0].gpu is not None else _ALONE
        groups = [trials.group(purpose, ranks[:1], removed) for ranks in by_node(slots)]
        attempts = trials.run(groups)
        if not any(attempt.ok for attempt in attempts):
            trials.run(groups, full_timeout=True)
            return set()
        # A node whose own settings could explain a hang must not be blamed in their place for being slow.
        odd = own.nodes_that_differ()
        trials.run([group for group in groups if group.nodes[0] in odd], full_timeout=True)
        return {attempt.group.nodes[0] for attempt in attempts if not attempt.ok}

    def _blames_setting(self, failures: list[Attempt]) -> bool:
        self.search.setting = bad_setting(self._trials, failures) if failures else None
        return self.search.setting is not None

    def _keep_wrong_results(self, found: list[Suspect]) -> None:
        """Keep the suspects with a wrong result that the setting does not explain. Other failures will show again."""
        if (setting := self.search.setting) and setting.failure.symptom != "wrong":
            self.search.suspects += [suspect for suspect in found if suspect.attempt.symptom == "wrong"]

    def _isolate(self, failure: Attempt) -> tuple[list[Suspect], list[Attempt]]:
        """Return the nodes or links that fail, or else the failed pairs where no pair passes."""
        nodes = by_node(failure.group.slots)
        if len(nodes) == 1 and self._trials.failures_met == {failure} and self._trials.passes_again(failure):
            return [], []
        if alone := failing_alone(self._trials, nodes, _ALONE):
            return [Suspect("alone", [ranks[0].node], attempt) for ranks, attempt in alone], []
        pairs = failing_in_pairs(self._trials, nodes)
        found = [Suspect("in company", [ranks[0].node], attempt) for ranks, attempt in pairs.failing]
        return found + [
            Suspect("link", attempt.group.nodes, attempt) for attempt in pairs.bad_links
        ], pairs.first_failures

    def _examined(self, suspects: list[Suspect]) -> list[Suspect]:
        """Add the GPU or the transport that fails, unless the log has already named the cause."""
        if self._trials.failure.backend != "nccl":
            return suspects
        unclear = [suspect for suspect in suspects if self._is_unclear(suspect.attempt)]
        within_node = [s.attempt for s in unclear if s.kind == "alone" and len(s.attempt.results) > 1]
        gpus = {attempt: failing_gpus(self._trials, attempt) for attempt in within_node[:_NODES_SEARCHED_FOR_GPUS]}
        switches = find_switches(self._trials, [suspect.attempt for suspect in unclear], self._jobs)
        return [replace(s, gpus=gpus.get(s.attempt, []), switch=switches.get(s.attempt)) for s in suspects]

    def _is_unclear(self, attempt: Attempt) -> bool:
        if any(node in self._trials.absent for node in attempt.group.nodes):
            return False
        logged = logged_cause(attempt, self._jobs)
        return not logged or logged.cause.code.vague_in_logs

    def _wait_for_slow_nodes(self, suspects: list[Suspect]) -> None:
        """Give the whole limit to suspects that were cut short, since any of them but one may only be slow.

        One that passes now has passed when the search is next followed, and is then no suspect.
        """
        if self._trials.has_a_pass:
            unsure = [s.attempt.group for s in suspects if s.attempt.was_cut_short and not s.switch]
            self._trials.run([replace(group, deadline=None) for group in unsure], full_timeout=True)


def _needs_search(attempt: Attempt) -> bool:
    """A failure under the job's own settings alone is explained by the difference, unless it is a wrong result."""
    role = attempt.group.role
    return not attempt.ok and (role in ("check", "bandwidth") or (role == "job" and attempt.symptom == "wrong"))


def _search(place: int, trials: list[Attempt], observations: Observations, jobs: Jobs) -> FailureSearch:
    """Follow a search on all its nodes, and without those that have left only if it still needs them."""
    failure = observations.attempts[place]
    nodes = set(failure.group.nodes)
    absent = [node for node in unable_nodes(observations) if node in nodes]
    for left in range(len(absent) + 1):
        with suppress(NeedsAbsentNode):
            recorded = Trials(place, failure, trials, set(absent), observations.options.collective_timeout)
            search = _Search(recorded, jobs).follow(without=set(absent[:left]))
            break
    still_there = [node for node in absent if node not in observations.lost]
    if still_there and not (search.suspects or search.setting or search.wanted):
        search.suspects.append(Suspect("unfinished", still_there, failure))
    return search


def failure_searches(observations: Observations, jobs: Jobs) -> list[FailureSearch]:
    """Return what is known of each attempt that should have passed and did not."""
    trials = defaultdict(list)
    for attempt in observations.attempts:
        trials[attempt.group.explains].append(attempt)
    failed = [place for place, attempt in enumerate(observations.attempts) if _needs_search(attempt)]
    return [_search(place, trials[place], observations, jobs) for place in failed]
