"""Many host names as one short expression."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

_NUMBER = re.compile(r"([0-9]{1,18})")
_IPV4_TEXTS = ("", ".", ".", ".", "")


class _Run(NamedTuple):
    """Consecutive numbers, as they are spelt."""

    first: str
    last: str


_Runs = tuple[_Run, ...]


class _Block(NamedTuple):
    """Every name made by putting one number of each slot between the texts."""

    texts: tuple[str, ...]
    slots: tuple[_Runs, ...]

    def spell(self) -> str:
        return self.texts[0] + "".join(
            _bracket(runs) + text for runs, text in zip(self.slots, self.texts[1:], strict=True)
        )

    def size(self) -> int:
        return math.prod(sum(int(run.last) - int(run.first) + 1 for run in runs) for runs in self.slots)


def fold(names: Iterable[str]) -> str:
    """Spell a set of names as `gpu[01-04,07],head`. Their order does not matter."""
    return ",".join(block.spell() for block in _blocks(frozenset(names)))


def brief(names: Iterable[str], limit: int = 60) -> str:
    """Fold names, and cut them to about `limit` characters with " and N more". One range always stays."""
    distinct = frozenset(names)
    whole = fold(distinct)
    if len(whole) <= limit:
        return whole
    room = limit - len(f" and {len(distinct):,} more")
    shown: list[_Block] = []
    for block in _blocks(distinct):
        part = _shorten(block, room)
        room -= len(part.spell()) + 1
        if room >= -1 or not shown:
            shown.append(part)
        if room <= 0 or part != block:
            break
    hidden = len(distinct) - sum(block.size() for block in shown)
    return ",".join(block.spell() for block in shown) + (f" and {hidden:,} more" if hidden else "")


def _shorten(block: _Block, room: int) -> _Block:
    # A run takes two characters at least, so no more than `room` of them can fit.
    block = block._replace(slots=tuple(runs[: max(room, 1)] for runs in block.slots))
    while len(block.spell()) > room and any(len(runs) > 1 for runs in block.slots):
        slots = list(block.slots)
        longest = slots.index(max(slots, key=len))
        slots[longest] = slots[longest][:-1]
        block = block._replace(slots=tuple(slots))
    return block


@lru_cache(maxsize=64)
def _blocks(names: frozenset[str]) -> tuple[_Block, ...]:
    families: defaultdict[tuple[str, ...], list[tuple[str, ...]]] = defaultdict(list)
    for name in names:
        # Brackets next to a colon would read as an IPv6 address or a port.
        pieces = [name] if ":" in name else _NUMBER.split(name)
        families[tuple(pieces[::2])].append(tuple(pieces[1::2]))

    def place(texts: tuple[str, ...]) -> tuple[object, ...]:
        """The first number counts before the text after it, which in a pod's name, such as train-0-x7k2p, is random."""
        return texts[0], min([(len(number), number) for number in own[:1]] for own in families[texts]), texts

    return tuple(block for texts in sorted(families, key=place) for block in _fold_family(texts, families[texts]))


def _fold_family(texts: tuple[str, ...], numbers: list[tuple[str, ...]]) -> list[_Block]:
    """Fold names that differ only in their numbers, starting with the number that varies most."""
    columns = [set(column) for column in zip(*numbers, strict=True)]
    varying = [index for index, column in enumerate(columns) if len(column) > 1]
    if texts == _IPV4_TEXTS:
        varying = [3]
    single = {number: (_Run(number, number),) for column in columns for number in column}
    rows: list[tuple[_Runs, ...]] = [tuple([single[number] for number in row]) for row in numbers]
    for index in sorted(varying, key=lambda index: (len(columns[index]), index), reverse=True):
        groups: defaultdict[tuple[_Runs, ...], list[str]] = defaultdict(list)
        for row in rows:
            groups[row[:index] + row[index + 1 :]].append(row[index][0].first)
        rows = [(*rest[:index], _runs(members), *rest[index:]) for rest, members in groups.items()]
    rows.sort(key=lambda row: [_numeric_order(runs[0].first) for runs in row])
    return [_Block(texts, row) for row in rows]


def _numeric_order(number: str) -> tuple[int, str]:
    return len(number), number


def _runs(numbers: list[str]) -> _Runs:
    first, *others = sorted(numbers, key=_numeric_order)
    last = first
    runs = []
    for number in others:
        if number != str(int(last) + 1).zfill(len(first)):
            runs.append(_Run(first, last))
            first = number
        last = number
    return (*runs, _Run(first, last))


def _bracket(runs: _Runs) -> str:
    text = ",".join(first if first == last else f"{first}-{last}" for first, last in runs)
    return text if text.isdigit() else f"[{text}]"
