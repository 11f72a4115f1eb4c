"""Failures of a process itself: an exception, a crash or a kill. The other ranks' errors follow from these."""

from __future__ import annotations

import re

from preflight.causes import Cause
from preflight.causes import logs as causes
from preflight.causes.host import FEW_PROCESSES
from preflight.causes.job import software
from preflight.explain.diagnose.diagnosis import Diagnosis, blame_writer
from preflight.explain.logs import JobLogs
from preflight.explain.scan.lines import LogFile, LogLine
from preflight.explain.signatures.signature import likely, possible
from preflight.explain.signatures.topics import Topic

# An exception is the program's own only if neither its message nor its innermost frame touches the cluster.
_CLUSTER_WORDS = re.compile(
    r"cuda|cublas|cudnn|\bhip|nccl|rccl|nvml|gloo|c10d|nvshmem|\bucx|\bmpi|rdma|\bgpu|driver|socket|connect|"
    r"rendezvous|network|timed? ?out|\bport\b|\baddress|\bhost|errno (?!2\])|distributed|zmq|\bray\b",
    re.IGNORECASE,
)
_VAGUE_EXCEPTION = re.compile(r"\b(?:RuntimeError|OSError|SystemError|Exception)\b")
_MISSING = re.compile(r"No module named |can't open file '|FileNotFoundError: ")
_LINES_TO_THE_END = 5  # scripts often go on after a missing command, and then fail for another reason
_CAUSE_OF: dict[Topic | None, Cause] = {
    Topic.OUT_OF_HOST_MEMORY: causes.OUT_OF_HOST_MEMORY,
    Topic.NO_THREADS: FEW_PROCESSES,
    Topic.MISUSE: causes.OWN_ERROR,
    Topic.KILLED: causes.KILLED,
    Topic.KILLED_IN_SHELL: causes.KILLED,
    Topic.CRASHED: causes.CRASHED,
    Topic.FAULTY_KERNEL: causes.FAULTY_KERNEL,
    Topic.BAD_COMMAND: causes.BAD_COMMAND,
}


def first_process_failure(failures: list[LogLine]) -> LogLine | None:
    """Find a failure of a process itself, unless it comes after another error in its file and may follow from that."""
    first_in_file: dict[LogFile, LogLine] = {}
    for line in failures:
        if line.topic not in (Topic.TRACEBACK, Topic.LAUNCHER, Topic.UNKNOWN_ERROR, Topic.MISSED_HEARTBEAT):
            first_in_file.setdefault(line.file, line)
    found = [line for line in first_in_file.values() if line.topic is Topic.EXCEPTION or line.topic in _CAUSE_OF]
    # A killed process prints nothing, so its launcher's notice comes after its peers' errors.
    found += [line for line in failures if line.topic in (Topic.OUT_OF_HOST_MEMORY, Topic.KILLED, Topic.FAULTY_KERNEL)]
    return next(iter(found), None)


def process_failure(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Say how the process failed."""
    if line.node and len(logs.nodes) > 1 and _MISSING.search(line.text) and not logs.first(Topic.WORKING):
        return blame_writer(possible(software.NO_FILE_OR_MODULE), line)
    if line.topic in _CAUSE_OF:
        return blame_writer(likely(_CAUSE_OF[line.topic]), line)
    return blame_writer(
        likely(causes.OWN_ERROR) if _is_programs_own(line) else possible(causes.UNKNOWN_EXCEPTION), line
    )


def guess_from_missing_command(failures: list[LogLine], logs: JobLogs) -> Diagnosis | None:
    """Blame a command that the job's script did not find, if the job ends there and nothing else went wrong."""
    if any(line.topic not in (Topic.UNKNOWN_ERROR, Topic.LAUNCHER) for line in failures):
        return None
    for line in logs.about(Topic.MISSING_COMMAND):
        if line.file.last_number - line.last_number <= _LINES_TO_THE_END:
            return blame_writer(possible(software.NO_PROGRAM, software.NO_FILE_OR_MODULE), line, failures[-1])
    return None


def _is_programs_own(line: LogLine) -> bool:
    exception = re.search(r"\w*(?:Error|Exception)\b.*", line.text)
    message = exception[0] if exception else line.text
    # Only the path inside the package counts: an environment may be called anything.
    frame = re.sub(r".*(?:site|dist)-packages/|.*/(?=[^/]*$)", "", line.frame, count=1)
    if _CLUSTER_WORDS.search(message) or _CLUSTER_WORDS.search(frame):
        return False
    return bool(frame) or not _VAGUE_EXCEPTION.match(message)
