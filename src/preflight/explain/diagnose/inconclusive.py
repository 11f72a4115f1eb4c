"""What to say of a log that shows a failure or a hang, and no cause."""

from __future__ import annotations

from dataclasses import replace

from preflight.causes import Cause
from preflight.causes import logs as causes
from preflight.causes.job.settings import RANKS_MISCOUNTED
from preflight.explain.diagnose.diagnosis import Diagnosis, blame_writer
from preflight.explain.diagnose.gpus import guess_from_peer_access
from preflight.explain.diagnose.network import guess_from_interfaces
from preflight.explain.logs import JobLogs
from preflight.explain.scan.lines import LogLine
from preflight.explain.signatures.signature import Meaning, Role, likely, possible
from preflight.explain.signatures.topics import Topic

_WARNINGS = (Topic.UNKNOWN_WARNING, Topic.CUDA_FAILURE)
_ENDINGS = {
    Topic.JOB_NOT_STARTED: causes.NOT_STARTED,
    Topic.STALL: causes.STALLED,
}


def failed_without_cause(failures: list[LogLine], logs: JobLogs) -> Diagnosis:
    """Quote the line that says most."""

    def unclear(cause: Cause) -> Meaning:
        return possible(causes.DESPITE_DEBUG_OUTPUT[cause] if logs.first(Topic.DEBUG_OUTPUT) else cause)

    first_of = {line.topic: line for line in reversed(failures)}
    last_errors = logs.about(Topic.LAST_ERROR)[:1]
    if warnings := _warnings_before_the_failure(failures):
        support = [warnings[0], *last_errors, *failures[:2]]
        return blame_writer(unclear(causes.UNKNOWN_NCCL_MESSAGE), warnings[-1], *support)
    if line := first_of.get(Topic.PEER_GONE):
        note = f"The peer is on {peer}." if (peer := line.get("peer")) else ""
        return Diagnosis(possible(causes.PEER_GONE), line, support=failures[:2], note=note)
    if line := first_of.get(Topic.NCCL_SYSTEM_ERROR) or first_of.get(Topic.NCCL_RESULT):
        if last_errors:
            return blame_writer(unclear(causes.UNKNOWN_NCCL_MESSAGE), last_errors[0], line)
        return Diagnosis(unclear(causes.BARE_NCCL_ERROR), line)
    for topic, cause in _ENDINGS.items():
        if topic in first_of:
            return Diagnosis(possible(cause), first_of[topic])
    first, *others = [line for line in failures if line.topic is not Topic.TRACEBACK] or failures
    return Diagnosis(possible(causes.NO_KNOWN_CAUSE), first, support=others[:2])


def outcome_unknown(errors: list[LogLine]) -> Diagnosis:
    return Diagnosis(possible(causes.OUTCOME_UNKNOWN), errors[0], support=errors[1:3])


def hang_in_start(step: LogLine, logs: JobLogs) -> Diagnosis:
    """Explain a log that stops inside NCCL's start-up. Its lists of interfaces are the only evidence."""
    listings = logs.about(Topic.SOCKETS) or logs.about(Topic.BOOTSTRAP)
    guess = guess_from_peer_access(step, logs) or guess_from_interfaces(step, logs)
    return guess or Diagnosis(possible(causes.HANG_IN_START), step, support=listings[:4])


def rank_taken_twice(logs: JobLogs) -> Diagnosis | None:
    """Find one rank that two of the launcher's tasks or nodes announce. Without labels, it may be one line twice."""
    if logs.first(Topic.READY, Topic.WORKING):
        return None
    first_of: dict[str, LogLine] = {}
    for line in logs.about(Topic.JOINING):
        if (rank := line.get("rank")) and (line.writer.task or line.writer.node):
            first = first_of.setdefault(rank, line)
            if (first.writer.task, first.writer.node) != (line.writer.task, line.writer.node):
                return Diagnosis(likely(RANKS_MISCOUNTED), line, [], [first], f"Two processes take rank {rank}.")
    return None


def silence_after(step: LogLine, logs: JobLogs) -> Diagnosis:
    """Say where a job would be stuck whose log ends in its start-up, with no error."""
    if logs.first(Topic.PROMISES_OUTPUT):
        note = "This program prints more when it goes on, so it most likely hangs."
    else:
        note = "The job hangs where its log ends, or it works and prints nothing."
    if guess := guess_from_peer_access(step, logs) or guess_from_interfaces(step, logs):
        return replace(guess, note=f"{note} If it is stuck: {guess.note}" if guess.note else note)
    if not logs.first(Topic.READY):
        cause = causes.SILENT_BEFORE_CONNECTING
    elif logs.first(Topic.ONE_NODE) and not logs.spans_nodes:
        cause = causes.SILENT_ON_ONE_NODE
    else:
        cause = causes.SILENT_AFTER_CONNECTING
    return Diagnosis(possible(cause), step, support=logs.about(Topic.NETWORK, Topic.SOCKETS)[:3], note=note)


def _warnings_before_the_failure(failures: list[LogLine]) -> list[LogLine]:
    """Return NCCL's unknown warnings up to the first fatal line. Stdout may lag behind stderr, so else all of them."""
    warnings = [line for line in failures if line.topic in _WARNINGS]
    fatal = next((line for line in failures if line.signature.role is Role.FATAL), failures[-1])
    return [line for line in warnings if line.order <= fatal.order] or warnings
