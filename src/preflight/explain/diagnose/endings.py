"""How a job ended: by an exception, a signal, the OOM killer or its scheduler. Other errors follow from that."""

from __future__ import annotations

import re

from preflight.causes import host, storage
from preflight.causes import logs as causes
from preflight.causes.job import software
from preflight.explain.diagnose.diagnosis import MOST_COMPARED, Diagnosis, blame_writer
from preflight.explain.diagnose.errors import general_meaning, points_elsewhere
from preflight.explain.diagnose.network import guess_from_interfaces
from preflight.explain.logs import JobLogs
from preflight.explain.scan.last_words import COMPLAINT, GIVING_UP
from preflight.explain.scan.lines import LogFile, LogLine
from preflight.explain.signatures.endings import SIGNAL_OF
from preflight.explain.signatures.signature import Meaning, Role, likely, possible
from preflight.explain.signatures.topics import Topic

_LINES_TO_THE_END = 5  # scripts often go on after a missing command, and then fail for another reason
# Linux's numbers, whatever system reads the log.
_SIGNALS = {
    1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 4: "SIGILL", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 10: "SIGUSR1",
    11: "SIGSEGV", 12: "SIGUSR2", 15: "SIGTERM", 24: "SIGXCPU", 25: "SIGXFSZ",
}  # fmt: skip
_MEANING_OF = {
    "SIGHUP": likely(causes.HUNG_UP),
    "SIGINT": likely(causes.INTERRUPTED),
    **dict.fromkeys(("SIGTERM", "SIGQUIT", "SIGUSR1", "SIGUSR2"), likely(causes.CANCELLED)),
    "SIGXCPU": likely(causes.TIME_LIMIT),
    "SIGKILL": likely(causes.KILLED),
    **dict.fromkeys(("SIGSEGV", "SIGILL", "SIGFPE"), likely(causes.CRASHED)),
    "SIGBUS": possible(host.SHM_FULL, causes.MAPPED_FILE_GONE),
    "SIGXFSZ": likely(storage.OVER_QUOTA),
}
_MEANING_OF_TOPIC: dict[Topic | None, Meaning] = {
    Topic.OUT_OF_HOST_MEMORY: likely(causes.OUT_OF_HOST_MEMORY),
    Topic.CRASHED: likely(causes.CRASHED),
    Topic.FAULTY_KERNEL: likely(causes.FAULTY_KERNEL),
    Topic.BAD_COMMAND: likely(causes.BAD_COMMAND),
}
_EXITS = (Topic.FIRST_EXIT, Topic.EXIT, Topic.SIGNALLED)
_NOTICES = (*_EXITS, Topic.STOPPED, Topic.OUT_OF_HOST_MEMORY, Topic.JOB_ENDED, Topic.LAUNCHER, Topic.WORKER_ENDED)
_NO_ERRORS = (*_NOTICES, Topic.TRACEBACK, Topic.UNKNOWN_ERROR, Topic.MISSED_HEARTBEAT)
_ENDED_IN_WORDS = re.compile(
    r"(?:(?i:by|with|on|received|caught|got) (?:signal\W{1,3})|signal: |(?=SIG))(?P<signal>SIG[A-Z]{3,4}|\d{1,2})\b"
    r"|(?i:(?:exit|return)(?:ed)?[ _]?(?:with )?(?:code|status))\W{1,3}?(?P<status>-?\d{1,3})\b"
)
_OWN_MISTAKE = re.compile(
    r"\bnan\b|non-?finite|diverged|--help|usage:|\b(?:invalid|unknown|unrecognized|unsupported|unexpected|missing) "
    r"(?:\S+ )?(?:value|option|argument|parameter|flag|key|config|model|type|format)"
    r"|\bconfig(?:uration)?\b|assert|(?<!function )not (?:supported|implemented)|must (?:be|have)"
    r"|is (?:required|empty)|\bshapes?\b|\bdataset\b|tokenizer|\bpars(?:e|ing)\b"
    r"|\bexpected\b|mismatch|too (?:long|large|short|small)|corrupt|malformed",
    re.IGNORECASE,
)
_BY_A_SCHEDULER = re.compile(r"\b(?:srun|slurm\w*|sbatch|salloc|kubelet|docker|mpirun|prterun|pdsh)\b")
# Most telling first: each of these sends the signals that come after it.
_STOPS = (causes.NODE_FAILED, causes.PREEMPTED, causes.TIME_LIMIT, causes.HUNG_UP, causes.INTERRUPTED, causes.CANCELLED)


def without_effects_of_a_stop(failures: list[LogLine]) -> list[LogLine]:
    """Drop the errors that come after a job was told to stop. A launcher's SIGTERM may overtake the cause, though."""
    stop_in = {line.file: line for line in reversed(failures) if _is_stop(line) and not _is_bare_stop(line)}
    return [line for line in failures if line.topic in _NOTICES or line.order <= stop_in.get(line.file, line).order]


def how_it_ended(
    failures: list[LogLine], error: Diagnosis | None, others: list[Diagnosis], logs: JobLogs
) -> Diagnosis | None:
    """Weigh the first exception against the notices. `others` explain errors that a dead peer would also cause."""
    stop = _stop(failures)
    deaths = _deaths(failures)
    if memory := next((one for one in deaths if one.line.topic is Topic.OUT_OF_HOST_MEMORY), None):
        return memory
    # A failed kernel makes later calls raise all kinds of errors.
    kernel = next((one for one in deaths if one.line.topic is Topic.FAULTY_KERNEL), None)
    if error and error.meaning.confidence != "possible" and not (kernel and kernel.line.order < error.line.order):
        return error
    if stop:  # SIGKILL follows where SIGTERM is not enough
        deaths = [one for one in deaths if one.line.file is stop.line.file and one.line.order < stop.line.order] + [
            one for one in deaths if _is_bare_stop(stop.line) and one.line.file is not stop.line.file
        ]
    if deaths:
        return deaths[0]
    if stop and _outweighs(stop, others, logs):
        if logs.first(Topic.WORKING):
            return stop
        hang = guess_from_interfaces(stop.line, logs) if logs.first(Topic.STARTING) else None
        return hang or stop
    return None if error and error.meaning.secondary and others else error


def guess_from_last_words(failures: list[LogLine], logs: JobLogs) -> Diagnosis | None:
    """Read what a script or a program said in its own words, where no exception tells why it failed."""
    if any(line.topic not in (*_NO_ERRORS, Topic.PEER_GONE, Topic.EXCEPTION, Topic.GRPC_STATUS) for line in failures):
        return None
    exits = [line for line in failures if line.get("status")][:1]
    said = [line for line in failures if line.topic in (Topic.UNKNOWN_ERROR, Topic.JOB_ENDED, Topic.GRPC_STATUS)]
    said = [line for line in said if line.signature.name != "frame"][-MOST_COMPARED:]
    is_all = all(line.topic in _NO_ERRORS for line in failures)
    for line in logs.about(Topic.MISSING_COMMAND):
        if is_all and line.file.last_number - line.last_number <= _LINES_TO_THE_END:
            return blame_writer(possible(software.NO_PROGRAM, software.NO_FILE_OR_MODULE), line, failures[-1])
    for line in [*said, *(line for line in failures[:MOST_COMPARED] if line.topic is Topic.EXCEPTION)]:
        found = _ENDED_IN_WORDS.search(line.text)
        by_signal = _of_signal(found["signal"] or "", found["status"] or "") if found else None
        if meaning := general_meaning(line, logs) or (by_signal if line.topic is not Topic.JOB_ENDED else None):
            return blame_writer(meaning if exits and is_all else possible(meaning.cause), line, *exits)
    said = [line for line in said if line.topic is Topic.UNKNOWN_ERROR]
    if exits and exits[0].get("status") == "127" and not said:
        return blame_writer(possible(software.NO_PROGRAM), exits[0])
    own = [line for line in said if not points_elsewhere(line.text)]
    for line in own:
        if _OWN_MISTAKE.search(line.text) and (is_all or line.signature is GIVING_UP):
            return blame_writer(possible(causes.OWN_ERROR), line, *exits)
    if is_all and exits and exits[0].get("status") in ("1", "2"):
        own = [line for line in own if line.order < exits[0].order and line.signature is not COMPLAINT]
        if own and own[0] is said[0] and not _BY_A_SCHEDULER.search(own[0].text):
            return blame_writer(possible(causes.OWN_ERROR), own[0], *exits)
    return None


def _meaning(line: LogLine) -> Meaning | None:
    if line.topic is Topic.STOPPED:
        return line.signature.means
    if line.topic not in (*_EXITS, Topic.WORKER_ENDED):
        return _MEANING_OF_TOPIC.get(line.topic)
    return _of_signal(line.get("signal"), line.get("status"))


def _of_signal(signal: str, exit_status: str) -> Meaning | None:
    status = int(exit_status or 0)
    # Python reports a signal as a negative status, and a shell adds 128 to it.
    number = int(signal) if signal.isdigit() else -status if status < 0 else status - 128
    return _MEANING_OF.get(_SIGNALS.get(number) or SIGNAL_OF.get(signal, signal))


def _is_stop(line: LogLine) -> bool:
    return (meaning := _meaning(line)) is not None and meaning.cause in _STOPS


def _is_bare_stop(line: LogLine) -> bool:
    """Return whether a stop gives no reason, so that a launcher may have sent it after another process failed."""
    return (meaning := _meaning(line)) is not None and meaning.cause is causes.CANCELLED


def _stop(failures: list[LogLine]) -> Diagnosis | None:
    """Return the most telling notice of a stop. One without a reason counts only if nothing failed before it."""
    failed: set[LogFile] = set()
    stops = []
    blames_a_process = {line.file for line in failures if line.topic is Topic.FIRST_EXIT and not _is_stop(line)}
    for line in failures:
        meaning = _meaning(line)
        if meaning and meaning.cause in _STOPS:
            is_cleanup = line.file in failed or (line.topic is Topic.EXIT and line.file in blames_a_process)
            if not is_cleanup or meaning.confidence == "certain":
                stops.append(Diagnosis(meaning, line, [line.get("node")]))
        elif line.get("status") or (
            line.topic not in _NO_ERRORS and (line.raised or line.signature.role is Role.FATAL)
        ):
            failed.add(line.file)
    return min(stops, key=lambda one: _STOPS.index(one.meaning.cause), default=None)


def _outweighs(stop: Diagnosis, others: list[Diagnosis], logs: JobLogs) -> bool:
    """People and time limits also stop a job that is stuck, and the errors before that then say why it was."""
    if stop.meaning.cause in (causes.NODE_FAILED, causes.PREEMPTED):
        return True
    earlier = [one for one in others if one.line.file is not stop.line.file or one.line.order < stop.line.order]
    return not earlier or (bool(logs.first(Topic.WORKING)) and not logs.first(Topic.TIMEOUT, Topic.STALL))


def _deaths(failures: list[LogLine]) -> list[Diagnosis]:
    """Return the kills and crashes, without those that follow from an earlier error or from the launcher's clean-up."""
    named_first = {line.file for line in failures if line.topic is Topic.FIRST_EXIT}
    failed: set[LogFile] = set()
    ended: set[LogFile] = set()
    deaths = []
    for line in failures:
        meaning = _meaning(line)
        if meaning and meaning.cause not in _STOPS:
            # A killed process prints nothing, so its launcher's notice comes after its peers' errors.
            is_silent = meaning.cause in (causes.KILLED, causes.OUT_OF_HOST_MEMORY, causes.FAULTY_KERNEL, host.SHM_FULL)
            is_cleanup = (
                line.topic is Topic.EXIT and meaning.cause is causes.KILLED and line.file in named_first | ended
            )
            if (is_silent or line.file not in failed) and not is_cleanup:
                deaths.append(blame_writer(meaning, line))
        elif line.topic is Topic.LAUNCHER or _is_stop(line):
            ended.add(line.file)
        elif line.topic not in (*_NO_ERRORS, Topic.PEER_GONE) and line.gives_up:
            failed.add(line.file)
    return deaths
