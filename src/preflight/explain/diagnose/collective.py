"""Why a collective timed out or met the wrong size, and which rank never arrived or called another one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from preflight.causes import Cause, collective
from preflight.explain.diagnose.diagnosis import MOST_COMPARED, Diagnosis
from preflight.explain.diagnose.gpus import guess_from_peer_access
from preflight.explain.diagnose.network import guess_from_interfaces
from preflight.explain.logs import JobLogs
from preflight.explain.scan.lines import LogLine
from preflight.explain.signatures.progress import PREPARATION
from preflight.explain.signatures.signature import Meaning, likely, possible
from preflight.explain.signatures.topics import Topic
from preflight.model.report import Confidence

_FIRST_COLLECTIVES = 2  # DDP starts with two small ones, which may pass on a network that large ones do not
# Ranks may rightly differ in these, since each sends and receives its own share.
_PAIRWISE = ("SEND", "RECV", "COALESCED", "ALLTOALL", "ALLTOALL_BASE")
_EQUAL_SIZED = ("ALLREDUCE", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")


def timeout(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Suspect the cluster where the first collective hangs, and the program where earlier ones passed."""
    numbers = [int(other.get("number")) for other in logs.about(Topic.WAITING_COLLECTIVE)[:MOST_COMPARED]]
    is_late = max(numbers, default=0) > _FIRST_COLLECTIVES or bool(logs.first(Topic.WORKING))
    if not is_late and (guess := guess_from_peer_access(line, logs) or guess_from_interfaces(line, logs)):
        return guess
    if silent := _silent_ranks(logs):
        note = f"{_name_ranks(silent).capitalize()} printed no timeout, and may never have called it."
    else:
        note = "Every waiting rank prints this, so it does not show which one was late."
    cause = collective.LATE_TIMEOUT if is_late else collective.EARLY_TIMEOUT
    return Diagnosis(possible(cause, secondary=True), line, note=note)


def odd_rank(logs: JobLogs) -> Diagnosis | None:
    """Name the rank that the others waited for, where torch's lines show it."""
    return (
        _other_collective(logs) or _exited_rank(logs) or _slow_rank(logs) or _late_rank(logs) or _extra_collective(logs)
    )


def _slow_rank(logs: JobLogs) -> Diagnosis | None:
    """Find a progress bar that moves after a timeout, or one of some preparation that never came to its end."""
    if not (waited := logs.first(Topic.TIMEOUT)):
        return None
    for bar in logs.about(Topic.BAR):
        moves_on = bar.file is waited.file and bar.order > waited.order and bar.count > 2
        if (PREPARATION.search(bar.text) and "100%" not in bar.text and bar.steps == bar.file.steps) or moves_on:
            note = "This progress bar was still moving when the others gave up."
            return Diagnosis(likely(collective.SLOW_RANK, secondary=True), waited, [bar.node], [bar], note)
    return None


def _silent_ranks(logs: JobLogs) -> list[int]:
    """Return the ranks missing from the numbers of those that timed out, if they are the fewer."""
    waiting = {_rank(line) for line in logs.about(Topic.WAITING_COLLECTIVE)}
    highest = max(waiting, default=0)
    if len(waiting) < 2 or highest + 1 >= 2 * len(waiting):
        return []
    return [rank for rank in range(highest) if rank not in waiting]


def _name_ranks(ranks: Iterable[int]) -> str:
    numbers = [str(rank) for rank in sorted(set(ranks))]
    if len(numbers) == 1:
        return f"rank {numbers[0]}"
    if len(numbers) > 5:
        return f"ranks {', '.join(numbers[:4])} and {len(numbers) - 4:,} more"
    return f"ranks {', '.join(numbers[:-1])} and {numbers[-1]}"


def _other_collective(logs: JobLogs) -> Diagnosis | None:
    """Find ranks that wait in different collectives under one number."""
    by_number: defaultdict[str, defaultdict[str, list[LogLine]]] = defaultdict(lambda: defaultdict(list))
    for line in _waiting_in_one_group(logs):
        call = line.get("operation")
        if call in _EQUAL_SIZED and line.get("size"):
            call += f" of size {int(line.get('size')):,}"
        by_number[line.get("number")][call].append(line)
    for number, calls in by_number.items():
        if len(calls) > 1:
            (usual, many), (odd, few), *_ = sorted(calls.items(), key=lambda call: -len(call[1]))
            note = (
                f"{_named(few).capitalize()} called {odd}, and {_named(many)} called {usual}, as collective {number}."
            )
            return _diagnosis(collective.ODD_CALL, "likely", note, few, many, logs)
    return None


def _exited_rank(logs: JobLogs) -> Diagnosis | None:
    """Find a rank that left the program without an error while others were in a collective."""
    waiting = logs.about(Topic.WAITING_COLLECTIVE)
    failed = {line.get("rank") for line in waiting} | {line.writer.rank for line in logs.lines if line.raised}
    exited = [line for line in logs.about(Topic.RANK_EXITED) if line.writer.rank and line.writer.rank not in failed]
    if not waiting or not exited:
        return None
    note = f"{_named(exited).capitalize()} left the program while {_named(waiting)} still waited."
    return _diagnosis(collective.RANK_LEFT, "likely", note, exited, waiting, logs)


def _late_rank(logs: JobLogs) -> Diagnosis | None:
    """Find a rank that has finished all of its collectives, and has not called the one in which others wait."""
    by_group: defaultdict[str, list[LogLine]] = defaultdict(list)
    for line in logs.about(Topic.COLLECTIVE_COUNTS):
        by_group[line.get("group")].append(line)
    for lines in by_group.values():
        waiting = [line for line in lines if _count(line, "called") > _count(line, "completed")]
        number = min((_count(line, "completed") + 1 for line in waiting), default=0)
        if late := [line for line in lines if _count(line, "called") < number]:
            note = f"{_named(late).capitalize()} never called collective {number}, and {_named(waiting)} waited."
            return _diagnosis(collective.RANK_LATE, "likely", note, late, waiting, logs)
    return None


def _extra_collective(logs: JobLogs) -> Diagnosis | None:
    """Find a rank that counts one call under a higher number than others do, where NCCL saw sizes that differ."""
    if not logs.first(Topic.SIZES_DIFFER):
        return None
    waiting = _waiting_in_one_group(logs)
    highest = max((_count(line, "number") for line in waiting), default=0)
    ahead = [line for line in waiting if _count(line, "number") == highest]
    behind = [
        line
        for line in waiting
        if _count(line, "number") < highest and all(line.get(key) == ahead[0].get(key) for key in ("operation", "size"))
    ]
    if not behind or len(ahead) > len(behind):
        return None
    note = (
        f"The same {ahead[0].get('operation')} is number {highest} on {_named(ahead)}, and number "
        f"{behind[0].get('number')} on {_named(behind[:1])}."
    )
    return _diagnosis(
        collective.ODD_CALL, "possible", note, ahead, [*behind[:1], *logs.about(Topic.SIZES_DIFFER)], logs
    )


def _waiting_in_one_group(logs: JobLogs) -> list[LogLine]:
    """Each process group counts its own ranks and collectives, so lines of several groups cannot be compared."""
    waiting = [line for line in logs.about(Topic.WAITING_COLLECTIVE) if line.get("operation") not in _PAIRWISE]
    groups = {line.get("group") for line in logs.about(Topic.COLLECTIVE_COUNTS)}
    is_subgroup = any(line.writer.rank not in ("", line.get("rank")) for line in waiting)
    return [] if len(groups) > 1 or is_subgroup else waiting


def _diagnosis(
    cause: Cause, confidence: Confidence, note: str, odd: list[LogLine], others: list[LogLine], logs: JobLogs
) -> Diagnosis:
    meaning = Meaning(cause if logs.first(Topic.TIMEOUT) else collective.DIFFERENT_CALLS, confidence, secondary=True)
    return Diagnosis(meaning, odd[0], [line.node for line in odd], others[:2], note, {"ranks": _named(odd)})


def _rank(line: LogLine) -> int:
    """Return the global rank, which torch puts in front of a line, or else the rank within the process group."""
    return int(line.writer.rank or line.get("rank"))


def _named(lines: list[LogLine]) -> str:
    return _name_ranks(map(_rank, lines))


def _count(line: LogLine, group: str) -> int:
    return max(int(line.get(group)), 0)  # torch prints -1 before the first collective
