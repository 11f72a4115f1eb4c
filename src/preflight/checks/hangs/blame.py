"""Name ranks in a fault."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby
from typing import TypeVar

from preflight.text import group_by

T = TypeVar("T")

_RANGES_SHOWN = 6


def spell_ranks(ranks: Iterable[int]) -> str:
    """Return a phrase such as "rank 2" or "ranks 0-1,3", which stays short however many there are."""
    numbers = sorted(set(ranks))
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    shown = ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:_RANGES_SHOWN])
    more = sum(map(len, runs[_RANGES_SHOWN:]))
    return f"rank{'' if len(numbers) == 1 else 's'} {shown}{f' and {more:,} more' if more else ''}"


def minority(items: Sequence[T], key: Callable[[T], Hashable]) -> list[T]:
    """Return the items outside the largest group, or all of them where several groups are the largest."""
    groups = sorted(group_by(items, key).values(), key=len, reverse=True)
    if len(groups) > 1 and len(groups[0]) == len(groups[1]):
        return list(items)
    return [item for group in groups[1:] for item in group]
