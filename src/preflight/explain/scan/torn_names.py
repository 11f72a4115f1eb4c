"""Repair the names of nodes in lines that ranks wrote into one another, as in "cuda12.4gpu1" or "u1"."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from preflight.explain.scan.prefixes import Writer

_RARE = 2


def whole_names(writers: Iterable[tuple[Writer, int]]) -> dict[str, str]:
    """Map each torn name to its node, given who wrote NCCL's lines and how much each line weighs.

    A torn name is the end of a better attested one, or ends in it. It shares a pid with that one, or is rare.
    """
    weight: Counter[str] = Counter()
    pids: defaultdict[str, set[str]] = defaultdict(set)
    for writer, count in writers:
        weight[writer.node] += count
        pids[writer.node].add(writer.pid)
    whole: dict[str, str] = {}
    for longer in weight:
        for shorter in filter(weight.__contains__, (longer[cut:] for cut in range(1, len(longer)))):
            torn, sound = (shorter, longer) if weight[shorter] < weight[longer] else (longer, shorter)
            is_odd = weight[torn] <= _RARE < weight[sound]
            if (is_odd or (pids[torn] & pids[sound] and weight[torn] < weight[sound])) and (
                weight[sound] > weight[whole.get(torn, "")] or pids[torn] & pids[sound]
            ):
                whole[torn] = sound
    return {torn: whole.get(sound, sound) for torn, sound in whole.items()}
