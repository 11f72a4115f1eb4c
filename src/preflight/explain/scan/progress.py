"""Tell the numbers that move as a job works from those that stand in its configuration."""

from __future__ import annotations

import re
from collections import defaultdict
from itertools import pairwise

from preflight.explain.scan.prefilter import Hit
from preflight.explain.signatures.progress import OTHER_COUNTER, PREPARATION

_MOST_NAMES = 1000
_STEPS_AHEAD = 2  # another node's log, which follows in the same file, may have come a little further
_NAME_START = re.compile(r"[\w/.-]{0,60}")
_COUNTER = re.compile(r"(?<![\w-])(?:global_step|step|iter(?:ation)?|epoch|batch)\W{1,4}\d", re.IGNORECASE)
_WORD = re.compile(r"[A-Za-z_]+")
_TAIL, _FEWEST_ROWS = 16_000, 4
_ROW = re.compile(r"^[^\n]{8,300}$", re.MULTILINE)
_NUMBER = re.compile(r" *(\d{1,18}(?:\.\d+(?:e[-+]?\d+)?)?)")
# Clocks, addresses and the numbers of ranks rise from line to line too.
_NO_COUNTER = re.compile(
    r"^ *\d+: |^\S+: |\d+(?:[:/-]\d+){2,}[\d.,]*|\d+(?:\.\d+){2,}(?::\d+)?"
    r"|(?:rank|gpu|device|worker|process|pid|node|cuda|tp|layers?)\W{0,3}\d+",
    re.IGNORECASE,
)
_NO_WORK = re.compile(r"warn|error|fail|time[d ]*out|nccl|\b[WEF]\d{4} |0x|MiB|throughput: 0\.0 ", re.IGNORECASE)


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


class Counters:
    """Follows the steps, batches and progress bars of one job. Each is known by the words before it."""

    def __init__(self) -> None:
        self._last: dict[object, int] = {}
        self._highest: dict[object, int] = {}
        self._at_the_end: dict[object, int] = {}
        self._went_back: set[object] = set()
        self.has_resumed = False

    def watch_for_a_resume(self, *, has_ended: bool) -> None:
        """A job that resumes goes back to its checkpoint, and then further than it had come. Nothing else does both."""
        self._at_the_end = dict(self._highest) if has_ended else {}
        self._went_back, self.has_resumed = set(), False

    def advances(self, kind: object, count: int, before: str) -> bool:
        name = (kind, *_WORD.findall(before[-40:])[-2:])
        if name not in self._last and len(self._last) >= _MOST_NAMES:
            self._last.clear()
            self._highest.clear()
        last, self._last[name] = self._last.get(name, count), count
        self._highest[name] = max(count, self._highest.get(name, 0))
        if name in self._went_back:
            self.has_resumed |= count > self._at_the_end[name] + _STEPS_AHEAD
        elif name in self._at_the_end and count < last:
            self._went_back.add(name)
        elif count > last:
            self._at_the_end.pop(name, None)
        return count > last


def counters_at_the_end(text: str) -> list[Hit]:
    """Find progress in any words: like lines in which a whole number rises beside a measured one."""
    alike: defaultdict[tuple[str, ...], list[tuple[re.Match[str], list[str]]]] = defaultdict(list)
    for row in _ROW.finditer(text, max(0, len(text) - _TAIL)):
        if not _NO_WORK.search(row[0]) and not PREPARATION.search(row[0]):
            parts = _NUMBER.split(_NO_COUNTER.sub("", row[0]))
            alike[tuple(parts[::2])].append((row, parts[1::2]))
    hits = []
    for words, rows in alike.items():
        columns = list(zip(*(numbers for _, numbers in rows), strict=True))
        has_total = "/" in words
        if any("." in column[0] and (has_total or len(set(column)) > 1) for column in columns):
            counter = next(filter(_rises, columns), ())
            first_with = {count: row for count, (row, _) in reversed(list(zip(counter, rows, strict=False)))}
            hits += [Hit(OTHER_COUNTER, row) for count, row in first_with.items() if count != counter[0]]
    return hits


def _rises(column: tuple[str, ...]) -> bool:
    """Return whether numbers count up. Each rank may print every one."""
    is_whole = all(map(str.isdigit, column))
    return is_whole and len(set(column)) >= _FEWEST_ROWS and all(int(a) <= int(b) for a, b in pairwise(column))
