"""Find the NCCL_* variables without which a failed collective passes."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from preflight.checks.collective.trials import Trials
from preflight.model.collective import Attempt, Change, Group
from preflight.model.nccl import variables
from preflight.model.nccl.errors import cause_line
from preflight.model.nccl.settings import comes_from_file
from preflight.model.report import Setting

# A value in nccl.conf can only be overridden. NCCL takes an empty number for unset, but not an empty list.
_NEUTRAL_LISTS = {"NCCL_ALGO": "Ring,Tree", "NCCL_PROTO": "LL,Simple"}


@dataclass(frozen=True, slots=True)
class BadSetting:
    """The smallest change of variables under which a failed attempt passes."""

    change: Change
    failure: Attempt
    passed: Attempt


class JobVariables:
    """The job's own variables in a failed attempt, and the changes to them that are worth a trial."""

    def __init__(self, group: Group) -> None:
        self._group, self._nodes = group, group.nodes
        self._settings: dict[str, dict[str, Setting]] = {}
        for node in group.nodes:
            recommended = group.recommended.env.get(node, {})
            for name, setting in group.job_settings[node].items():
                is_in_force = (
                    name not in group.recommended.unset and recommended.get(name, setting.value) == setting.value
                )
                if is_in_force and variables.can_be_suspected(name):
                    self._settings.setdefault(name, {})[node] = setting
        # The likeliest come first, since a trial that passes is quicker than one that hangs.
        self._names = sorted(self._settings, key=lambda name: (not variables.must_agree(name), name))

    def _removal(self, name: str) -> str | None:
        in_a_file = any(map(comes_from_file, self._settings[name].values()))
        return _NEUTRAL_LISTS.get(name, "") if in_a_file else None

    def removed(self) -> Change:
        return {name: self._removal(name) for name in self._names}

    def made_equal(self) -> Change:
        """Return the value of most nodes for each variable that differs. In a tie, not setting it wins."""
        change = {}
        for name in self._names:
            values = Counter(setting.value for setting in self._settings[name].values())
            usual, count = values.most_common(1)[0]
            if count < len(self._nodes) and not variables.may_differ(name):
                change[name] = usual if count > len(self._nodes) - values.total() else self._removal(name)
        return change

    def nodes_that_differ(self) -> set[str]:
        """Return the nodes that differ from the rest in a variable."""
        return {node for name, value in self.made_equal().items() for node in holders(self._group, name, value)}

    def named_by(self, failure: Attempt) -> Change:
        """Return the removal of the variables that the error itself mentions."""
        words = set(re.findall(r"NCCL_\w+", " ".join(cause_line(result) for _, result in failure.witnesses)))
        return {name: value for name, value in self.removed().items() if name in words}

    def changes(self, failure: Attempt) -> list[Change]:
        """Return the changes to try, from the mildest. A cluster may need its choice of hardware, so that goes last."""
        removed = self.removed()
        tuning = {name: value for name, value in removed.items() if not variables.chooses_hardware(name)}
        return [change for change in (self.made_equal(), self.named_by(failure), tuning, removed) if change]


def _purpose(change: Change) -> str:
    if len(change) > 2:
        return f"with {len(change)} NCCL settings changed"
    steps = [f"without {name}" if value is None else f"with {name}={value}" for name, value in change.items()]
    return " and ".join(steps)


def _narrowed(trials: Trials, failure: Attempt, change: Change) -> BadSetting:
    """Halve a change under which the attempt passes, until every variable in it is needed."""

    def attempt_with(names: list[str]) -> Attempt:
        part = {name: value for name, value in change.items() if name in names}
        return trials.run([trials.group(_purpose(part), failure.group.slots, part)])[0]

    def needed(kept: list[str], names: list[str]) -> list[str]:
        if len(names) == 1:
            return names
        first, second = names[: len(names) // 2], names[len(names) // 2 :]
        for half in (first, second):
            if attempt_with([*kept, *half]).ok:
                return needed(kept, half)
        of_first = needed([*kept, *second], first)
        return [*of_first, *needed([*kept, *of_first], second)]

    passed = attempt_with(needed([], list(change)))
    return BadSetting(passed.group.change, failure, passed)


def _is_chance(trials: Trials, found: BadSetting, own: JobVariables) -> bool:
    """Tell whether the failure goes away even with the settings as they were."""
    if found.failure.symptom != "wrong":  # a GPU that miscomputes now and then must never be taken for a setting
        expected = {*own.named_by(found.failure), *filter(variables.must_agree, own.made_equal())}
        if len(trials.failures_met) > 1 or expected.issuperset(found.change):
            return False
    return trials.passes_again(found.failure)


def bad_setting(trials: Trials, failures: list[Attempt]) -> BadSetting | None:
    """Retry the failed attempts with the settings made equal, and then without them."""
    own = JobVariables(trials.failure.group)
    for change in own.changes(failures[0]):
        # A change to variables that none of an attempt's nodes has would only repeat that attempt.
        affected = [failure for failure in failures if _changes_anything(change, failure.group)]
        retries = trials.run([trials.group(_purpose(change), failure.group.slots, change) for failure in affected])
        for failure, retry in zip(affected, retries, strict=True):
            if retry.ok and not _is_chance(trials, found := _narrowed(trials, failure, change), own):
                return found
    return None


def holders(group: Group, name: str, value: str | None) -> list[str]:
    """Return the nodes of a group on which giving a variable this value, or with None unsetting it, changes it."""

    def is_changed(setting: Setting | None) -> bool:
        if setting:
            return setting.value != value
        return value not in (None, "", _NEUTRAL_LISTS.get(name))

    return [node for node in group.nodes if is_changed(group.job_settings[node].get(name))]


def _changes_anything(change: Change, group: Group) -> bool:
    return any(holders(group, name, value) for name, value in change.items())
