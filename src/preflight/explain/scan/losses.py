"""Tell a loss that a job has measured from one that stands in its configuration."""

from __future__ import annotations

import re

_MOST_NAMES = 1000
_NAME_START = re.compile(r"[\w/.-]{0,60}")
_COUNTER = re.compile(r"(?<![\w-])(?:global_step|step|iter(?:ation)?|epoch|batch)\W{1,4}\d", re.IGNORECASE)


class Losses:
    """Follows the losses of one job. A configuration repeats its values, and training changes them."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        self._first_values: set[str] = set()
        self._has_changed = False

    def is_measured(self, value: str, before: str, after: str) -> bool:
        """Return whether a loss has changed, or is no round number and stands beside the number of a step."""
        if self._has_changed and value not in self._first_values:  # most lines of a long log
            return True
        name = found[0] if (found := _NAME_START.match(before[::-1])) else ""
        if len(self._first) < _MOST_NAMES:
            self._first_values.add(self._first.setdefault(name, value))
        if self._first.get(name, value) != value:
            self._has_changed = True
            return True
        digits = value.partition("e")[0].replace(".", "").strip("0")
        return len(digits) > 1 and _COUNTER.search(before + after) is not None
