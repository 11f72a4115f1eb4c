"""The ranks that the others waited for, from flight recorder dumps.

Most ranks of a hung job wait, often behind other ranks that wait too. So a rank is blamed only where its own dump
shows that nobody held it up.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from preflight.causes import Cause, hangs
from preflight.checks.fault import Fault
from preflight.checks.hangs.blame import minority, spell_ranks
from preflight.model.dumps import Dump, RecordedCall
from preflight.model.live import stacks
from preflight.model.report import Confidence
from preflight.text import group_by

_ROOTED = ("broadcast", "reduce", "gather", "scatter")  # some ranks can finish these without the rest
_EQUAL_SIZES = ("all_reduce", "broadcast", "reduce", "_all_gather_base", "_reduce_scatter_base")
_PEER = re.compile(r" \d+(?:->|<-)(\d{1,9})$")


def _described(entry: RecordedCall) -> str:
    number = "" if entry.is_p2p else f" number {entry.collective_seq_id}"
    purpose = "" if entry.process_group[1] in ("", "undefined") else f" ({entry.process_group[1]})"
    place = f" at {stacks.place(entry.frames)}" if entry.frames else ""
    return f"{entry.operation}{number} of group {entry.group}{purpose}{place}"


def _signature(entry: RecordedCall) -> str:
    """Return what must be the same on all ranks."""
    if entry.operation not in _EQUAL_SIZES:
        return entry.operation
    return f"{entry.operation} of {', '.join(map(str, [*entry.input_sizes[:3], *entry.input_dtypes[:1]]))}"


def _fault(cause: Cause, ranks: Collection[int], texts: Mapping[int, str], confidence: Confidence) -> Fault:
    groups = group_by(sorted(texts, key=lambda rank: (rank not in ranks, rank)), texts.__getitem__)
    return Fault(
        cause=cause,
        values={"ranks": spell_ranks(ranks)},
        nodes={},
        ranks=sorted(ranks),
        evidence=[f"{spell_ranks(own)}: {text}" for text, own in groups.items()],
        confidence=confidence,
    )


class _Job:
    def __init__(self, dumps: Mapping[int, Dump]) -> None:
        self.dumps = dumps
        self.pending = {rank: [entry for entry in dump.entries if entry.is_pending] for rank, dump in dumps.items()}
        # By group, rank and number. Coalesced calls share a number, and the last entry stands for them.
        self.collectives: defaultdict[str, dict[int, dict[int, RecordedCall]]] = defaultdict(dict)
        seen_in: defaultdict[str, set[int]] = defaultdict(set)
        for rank, dump in dumps.items():
            for entry in dump.entries:
                seen_in[entry.group].add(rank)
                if not entry.is_p2p:
                    self.collectives[entry.group].setdefault(rank, {})[entry.collective_seq_id] = entry
        configs = {name: config for dump in dumps.values() for name, config in dump.pg_config.items()}
        self.members = {
            group: (configs[group].members if group in configs else []) or sorted(ranks)
            for group, ranks in seen_in.items()
        }
        # Gloo does not list its groups by name. The default one has every rank.
        if "0" in seen_in and not ("0" in configs and configs["0"].members):
            self.members["0"] = sorted(
                {*dumps, *range(min(max(dumps), 2 * len(dumps))), *(configs[""].members if "" in configs else [])}
            )

    def first_pending(self, group: str) -> dict[int, RecordedCall]:
        """Return the oldest collective that each member of a group has not finished."""
        found = ((rank, [e for e in own.values() if e.is_pending]) for rank, own in self.collectives[group].items())
        return {rank: entries[0] for rank, entries in found if entries}

    def has_called(self, rank: int, entry: RecordedCall) -> bool:
        """Tell whether a rank has made the call that another rank's entry stands for."""
        if own := self.collectives[entry.group].get(rank):
            return max(own) >= entry.collective_seq_id
        # A dump of only the pending entries has just the counters, which do not name their groups.
        status = self.dumps[rank].pg_status.get(str(entry.pg_id))
        is_filtered = len(self.pending[rank]) == len(self.dumps[rank].entries)
        return (
            is_filtered and status is not None and 0 <= status.last_completed_collective - entry.collective_seq_id < 100
        )

    def mismatch(self) -> Fault | None:
        """Find ranks that made another call than their group, at a number where one of them has stopped."""
        for group, by_rank in self.collectives.items():
            ends = {entry.collective_seq_id for entry in self.first_pending(group).values()}
            for number in sorted(ends | {max(own) for own in by_rank.values()}):
                calls = {rank: own[number] for rank, own in by_rank.items() if number in own}
                signatures = {rank: _signature(entry) for rank, entry in calls.items()}
                if odd := minority(list(calls), signatures.__getitem__):
                    texts = {
                        rank: _described(e).replace(e.operation, f"{signatures[rank]},", 1) for rank, e in calls.items()
                    }
                    cause = hangs.OTHER_COLLECTIVE if len(odd) < len(calls) else hangs.DIFFERENT_COLLECTIVES
                    return _fault(cause, odd, texts, "certain")
        return None

    def unfinished(self) -> Iterator[tuple[int, str]]:
        """Yield the ranks that never finished a collective which others of their group did, as after a GPU error."""
        for group in self.collectives:
            oldest = self.first_pending(group)
            newest = max((entry.collective_seq_id for entry in oldest.values()), default=0)
            idle = [rank for rank in self.members[group] if rank in self.dumps and rank not in oldest]
            for rank, entry in oldest.items():
                is_passed = entry.collective_seq_id < newest or any(self.has_called(other, entry) for other in idle)
                if is_passed and entry.operation not in _ROOTED:
                    yield rank, f"never finished {_described(entry)}, although others did"

    def awaited(self) -> Iterator[tuple[int, RecordedCall]]:
        """Yield each rank that has not joined a pending call, with that call."""
        for group in self.collectives:
            for entry in {entry.collective_seq_id: entry for entry in self.first_pending(group).values()}.values():
                absent = (
                    rank for rank in self.members[group] if rank not in self.dumps or not self.has_called(rank, entry)
                )
                yield from ((rank, entry) for rank in absent)
        for entry in (entry for entries in self.pending.values() for entry in entries if entry.is_p2p):
            members, peer = self.members[entry.group], _PEER.search(entry.profiling_name)
            if peer and int(peer[1]) < len(members):
                yield members[int(peer[1])], entry

    def one_call_behind(self) -> dict[int, str]:
        """Gloo retires a call that has timed out, so then only the counts show who did not come."""
        behind: dict[int, str] = {}
        ahead: set[int] = set()
        for group, by_rank in self.collectives.items():
            last = {rank: max(own) for rank, own in by_rank.items()}
            leader = max(last, key=last.__getitem__, default=0)
            if late := [rank for rank in self.members[group] if last.get(rank) == last.get(leader, 0) - 1]:
                ahead |= {rank for rank in last if last[rank] == last[leader]}
                behind |= dict.fromkeys(late, f"never called {_described(by_rank[leader][last[leader]])}")
        return {rank: text for rank, text in behind.items() if rank not in ahead}


def dump_fault(dumps: Mapping[int, Dump], unreadable: Collection[int] = ()) -> Fault | None:
    """Return what held the job up, or nothing if the dumps show no rank waiting."""
    job = _Job(dumps)
    if mismatch := job.mismatch():
        return mismatch
    awaited = dict(reversed(list(job.awaited())))
    blamed = {
        rank: f"never joined {_described(entry)}" for rank, entry in awaited.items() if job.pending.get(rank) == []
    }
    blamed |= dict(reversed(list(job.unfinished())))
    waits = {rank: f"waited in {_described(entries[0])}" for rank, entries in job.pending.items() if entries}
    if blamed:
        return _fault(hangs.RANK_ELSEWHERE, blamed, waits | blamed, "likely")
    # A rank that was killed or stopped writes no dump. Where most are missing, they were just not collected.
    absent = [rank for rank in awaited if rank not in dumps]
    if absent and len(absent) <= len(dumps) and not set(absent) & set(unreadable):
        blamed = {rank: f"left no dump, and is a member of group {awaited[rank].group}" for rank in absent}
        return _fault(hangs.RANK_ELSEWHERE, blamed, waits | blamed, "possible")
    if not waits:
        blamed = job.one_call_behind()
        return _fault(hangs.RANK_ELSEWHERE, blamed, blamed, "possible") if blamed else None
    if absent:
        waits |= dict.fromkeys(absent, "no dump was read, so the cause may be there")
    elif awaited:  # every rank waits, each for one that waits in another group
        odd = minority(list(waits), lambda rank: job.pending[rank][0].group) or list(waits)
        return _fault(
            hangs.OTHER_COLLECTIVE if len(odd) < len(waits) else hangs.DIFFERENT_COLLECTIVES, odd, waits, "likely"
        )
    return _fault(hangs.NO_RANK_STANDS_OUT, [], waits, "likely")
