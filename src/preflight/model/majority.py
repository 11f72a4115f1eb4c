"""Find the nodes that differ from the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

Value = TypeVar("Value", bound=Hashable)


@dataclass(frozen=True, slots=True)
class Split:
    """How nodes disagree on a value."""

    odd: list[str]  # the minority, or every node where there is no majority
    usual: list[str]  # the largest side; among equals, the first node's

    @property
    def has_majority(self) -> bool:
        return self.usual[0] not in self.odd


def split(values: Mapping[str, Value]) -> Split | None:
    """Return how the nodes disagree, or None when all agree."""
    counts = Counter(values.values()).most_common(2)
    if len(counts) < 2:
        return None
    usual = [node for node, value in values.items() if value == counts[0][0]]
    tie = counts[0][1] == counts[1][1]
    return Split([node for node, value in values.items() if tie or value != counts[0][0]], usual)
