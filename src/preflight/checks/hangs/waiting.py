"""Who waits for whom, in a job where no data moves."""

from __future__ import annotations

from collections.abc import Mapping

from preflight.causes import hangs
from preflight.checks.fault import Fault
from preflight.checks.hangs.blame import minority, spell_ranks
from preflight.checks.hangs.ranks import RankActivity, fault_of
from preflight.model.live import stacks
from preflight.model.live.observations import JobObservations
from preflight.text import group_by


def waiting_ranks(observations: JobObservations, ranks: list[RankActivity]) -> set[RankActivity]:
    """Return the ranks that wait for others."""
    present = [rank for rank in ranks if not rank.is_gone and not rank.is_stopped]
    waiting = {rank for rank in present if (rank.collective if rank.stack else rank.looks_waiting)}
    # `work.wait()` and `loss.item()` leave no frame of torch's. They show as a line at which most ranks stand.
    unsure = [rank for rank in present if rank.stack and not rank.collective]
    on_gpus, none_known = observations.job.uses_gpus, not waiting
    for group in group_by(unsure, lambda rank: stacks.place(rank.stack)).values():
        is_usual = 2 * len(group) > len(present)
        if is_usual and on_gpus and none_known and not stacks.waits_for_loader(group[0].stack):
            waiting.update(group)  # a GPU's driver may spin, sleep or poll
        elif is_usual or (on_gpus and len(group) > 1) or (none_known and len(present) == 2):
            waiting.update(rank for rank in group if rank.looks_waiting)
    # Until a late rank has connected, the others wait in the store, which the kernel shows in several ways.
    connected = {rank for rank in present if rank.member.process.peers or rank.member.process.threads}
    if len(connected) < len(present):
        waiting = (waiting | {rank for rank in connected if not rank.stack}) & connected or waiting
    return waiting


def _mismatch(blamed: list[RankActivity], ranks: list[RankActivity], *more: str) -> Fault:
    cause = hangs.OTHER_COLLECTIVE if len(blamed) < len(ranks) else hangs.DIFFERENT_COLLECTIVES
    return fault_of(cause, blamed, ranks, "fail" if more else "warn", *more)


def stack_fault(ranks: list[RankActivity], waiting: set[RankActivity]) -> Fault | None:
    """Name the ranks that are elsewhere or, if all wait, those that wait in another call than the rest."""
    if not waiting:
        return None
    if elsewhere := [rank for rank in ranks if rank not in waiting]:
        return fault_of(hangs.RANK_ELSEWHERE, elsewhere, ranks, "warn")
    known = [rank for rank in ranks if rank.stack]
    if not any(rank.collective for rank in known):
        return None
    odd = minority(known, lambda rank: rank.collective) or minority(known, lambda rank: stacks.place(rank.stack))
    return _mismatch(odd, known) if odd else None


def _launches(counts: Mapping[str, int], kinds: list[str]) -> str:
    return ", ".join(f"{counts.get(kind, 0):,} {kind}" for kind in kinds)


def ras_fault(observations: JobObservations, ranks: list[RankActivity]) -> Fault | None:
    """Compare how many collectives the ranks have launched. One that leads in any communicator only waits there."""
    by_process = {rank.member.key: rank for rank in ranks}
    behind: dict[RankActivity, str] = {}
    ahead: set[RankActivity] = set()
    for communicator in observations.ras[-1].communicators if observations.ras else []:
        counts = {
            rank: own.collective_counts
            for own in communicator.ranks
            if (rank := by_process.get((observations.addresses.node_of(own.host, ranks[0].member.node) or "", own.pid)))
        }
        most = {kind: max(own.get(kind, 0) for own in counts.values()) for kind in next(iter(counts.values()), {})}
        kinds = [kind for kind in most if any(own.get(kind, 0) != most[kind] for own in counts.values())]
        leading = {rank for rank, own in counts.items() if own == most}
        if kinds and not leading:  # no rank can catch up with another by launching more
            groups = group_by(counts, {rank: _launches(own, kinds) for rank, own in counts.items()}.__getitem__)
            lines = [f"RAS: {spell_ranks(r.member.rank for r in own)} launched {text}" for text, own in groups.items()]
            odd = {rank for group in groups.values() if 2 * len(group) <= len(counts) for rank in group}
            return _mismatch([rank for rank in ranks if rank in odd], ranks, *lines)
        if kinds:
            ahead |= leading
            for rank in counts.keys() - leading:
                behind[rank] = f"launched {_launches(counts[rank], kinds)}, and others {_launches(most, kinds)}"
    blamed = [rank for rank in ranks if rank in behind and rank not in ahead]
    groups = group_by(blamed, behind.__getitem__)
    lines = [f"RAS: {spell_ranks(rank.member.rank for rank in own)} {text}" for text, own in groups.items()]
    return fault_of(hangs.RANK_ELSEWHERE, blamed, ranks, "warn", *lines) if blamed else None
