"""Step 3: tell the lines that show a failure from the errors that the job survived."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from preflight.explain.diagnose.diagnosis import MOST_COMPARED
from preflight.explain.logs import JobLogs
from preflight.explain.scan.last_words import COMPLAINT, GIVING_UP, STILL_WAITING
from preflight.explain.scan.lines import LogFile, LogLine
from preflight.explain.signatures.progress import SERVING, TRAINING
from preflight.explain.signatures.signature import Role
from preflight.explain.signatures.topics import Topic
from preflight.model.report import Severity

# What stands this close to the end of a file is the last thing that the job did.
_LAST_LINES = 12
_VERY_LAST_LINES = 3
_LAST_SCREENS = 40
_LINES_BEFORE_AN_END = 16
_LINES_OF_A_RUN = 300  # more than any script prints after a failure
_LINES_AFTER_A_VERDICT = 30  # preflight's report ends in its causes and its settings

_GOOD_END = re.compile(
    r"\b(?:ok|done|finished|completed?|success\w*|passed|saved|trained|(?:epoch|step|iter\w*)\W{1,3}\d+)\b",
    re.IGNORECASE,
)
# Scripts print "job done" whatever happened, and a configuration names epochs and steps too.
_BAD_END = re.compile(r"error|fail|abort|warn|exit|\b(?:not|job|config\w*|args|namespace)\b|NCCL INFO", re.IGNORECASE)
_WORD, _MOST_WORDS_OF_AN_END = re.compile(r"(?<!\S)[a-z]{2,}(?= [a-z]{2})"), 8
_RULES = ("*****", "-----")  # torchrun and Lightning draw a line under their messages
_MILD = re.compile(r"(?i:warn|retry(?![ _]c))|INFO|\[W|\bW\d{3,4} ")
_SEVERE = re.compile(r"\b(?:ERROR|FATAL|CRITICAL)\b|(?:^|[:\]] |\d )(?:[Ee]rror|[Ff]atal)[: ](?! ?-?\d)|[a-z]Error\b")
_EXCEPTHOOK = re.compile(r"\[rank\d+\]: ")  # torchrun's --tee prints the same prefix without the space
# What a process may meet as it exits after its work.
_CLEAN_UP = re.compile(
    r"finaliz|__del__|exit|shutdown|clean_?up|teardown|close|resource_tracker|weakref|wandb|\.nfs"
    r"|BrokenPipe|Connection|EOFError|Cancelled",
    re.IGNORECASE,
)
_EXCEPTIONS = (Topic.EXCEPTION, Topic.LOOKUP_ERROR, Topic.TRACEBACK)
_VERDICTS = (Topic.REPORT_VERDICT, Topic.GATE_VERDICT, Topic.JSON_START)
_BEFORE_THE_STORE = (Topic.STORE_LOOKUP, Topic.STORE_CONNECT)
_AFTER_THE_STORE = (
    Topic.DEBUG_OUTPUT,
    Topic.VERSION,
    Topic.NCCL_CONNECT,
    Topic.NCCL_RESULT,
    Topic.NCCL_SYSTEM_ERROR,
    Topic.UNKNOWN_WARNING,
    Topic.GLOO_CONNECT,
    Topic.TIMEOUT,
    Topic.EXCEPTION,
)
# Ranks of a healthy job print these when they exit at different times.
_NOISE_AT_EXIT = (Topic.PEER_GONE, Topic.NCCL_CONNECT, Topic.MISSED_HEARTBEAT)


# The end of a whole run. What a log holds after it is other ranks' output, or a stream that was appended.
_ENDS = (Topic.JOB_ENDED, Topic.STOPPED, Topic.SIGNALLED)
_DEATHS = (Topic.FIRST_EXIT, Topic.EXIT, Topic.CRASHED, Topic.LAUNCHER, Topic.OUT_OF_HOST_MEMORY, Topic.TIMEOUT)
# The steps that show that a job went on. Other ranks still print one or two after a rank has failed.
_STEPS_AFTER_AN_ERROR, _STEPS_AFTER_A_RESTART, _STEPS_AFTER_A_DEATH = 2, 3, 20
_NOISE_AFTER_THE_WORK = (*_NOISE_AT_EXIT, Topic.UNKNOWN_ERROR, Topic.UNKNOWN_WARNING, Topic.GRPC_STATUS)


@dataclass(slots=True)
class SortedErrors:
    failures: list[LogLine] = field(default_factory=list)
    unresolved: list[LogLine] = field(default_factory=list)  # the log does not show how these ended
    survived: list[LogLine] = field(default_factory=list)


def sort_errors(logs: JobLogs) -> SortedErrors:
    """Decide for each error whether the job failed on it, survived it, or may have done either."""
    progress = _Progress(logs)
    outcome = SortedErrors()
    worked = bool(logs.first(Topic.WORKING))
    finished = any(file.has_finished for file in logs.files)
    routine = _routine_endings(logs) | _after_shutdown(logs)
    asides: list[LogLine] = []
    for line in logs.lines:
        if line.signature.role not in (Role.FATAL, Role.ERROR) or line in routine:
            continue
        if progress.outlives(line):
            outcome.survived.append(line)
        elif _is_fatal(line):
            outcome.failures.append(line)
        elif line.signature is GIVING_UP:
            # One sample or trial may fail in the same words, and the job then ends well.
            is_past = ends_well(line.file) and not _ends_its_file(line, _VERY_LAST_LINES)
            went_on = (worked and is_past) or (finished and progress.works_after(line))
            (asides if went_on else outcome.failures).append(line)
        elif finished and line.topic in _NOISE_AFTER_THE_WORK and not line.raised:
            asides.append(line)
        elif line.topic is Topic.UNKNOWN_ERROR:
            # Scripts say "done" whatever happened, so that excuses no error in a short log without work.
            if not progress.follows(line, good_end=worked or not _is_short(line.file) or not _is_severe(line)):
                severity = _weigh_unknown_error(line, progress, logs)
                {"fail": outcome.failures, "warn": outcome.unresolved, "info": asides}[severity].append(line)
        elif line.topic is Topic.TRACEBACK:  # it counts by itself where it is cut off before its exception
            if not progress.raises_after(line):
                (outcome.unresolved if progress.works_after(line) else outcome.failures).append(line)
        elif line.topic in _EXCEPTIONS or line.raised:
            if _is_uncaught(line) or line.was_caught is False:
                outcome.failures.append(line)
            elif worked and _was_handled(line, progress, logs):
                asides.append(line)
            else:
                (outcome.unresolved if progress.works_after(line) else outcome.failures).append(line)
        elif progress.follows(line):
            outcome.survived.append(line)
        elif line.topic is Topic.STALL:
            # Progress in another file, such as stdout, may have come later.
            (outcome.unresolved if worked and not progress.worked(line.file) else outcome.failures).append(line)
        elif _is_last_act(line) and not (line.topic in _NOISE_AT_EXIT and worked):
            outcome.failures.append(line)
        else:
            outcome.unresolved.append(line)
    if not outcome.failures:
        return outcome
    # An error that no progress followed belongs to the failure.
    failures = [*outcome.failures, *outcome.unresolved]
    ends = [*logs.about(Topic.FIRST_EXIT, Topic.EXIT)[:MOST_COMPARED], *outcome.failures[:MOST_COMPARED]]
    failures += [line for line in asides if line.topic is not Topic.UNKNOWN_ERROR or _leads_to(line, ends)]
    # Other ranks of the node may have become ready after this one's warning.
    failures += [line for line in outcome.survived if line.gives_up and not progress.works_after(line)]
    recent = [line for line in outcome.survived if line.raised and progress.steps_after(line) < _STEPS_AFTER_A_DEATH]
    return SortedErrors(sorted(failures, key=lambda line: line.order), survived=recent)


def made_progress(logs: JobLogs) -> bool:
    """Return whether the logs show that the job trained or served, or that it connected and then ended well."""
    if logs.first(Topic.WORKING, Topic.CLOSED):
        return True
    in_a_step = {step.file for step in logs.about(Topic.START_STEP) if _ends_its_file(step, 0)}
    return any(ends_well(line.file) and line.file not in in_a_step for line in logs.about(Topic.READY))


def unfinished_start(logs: JobLogs) -> LogLine | None:
    """Return the start of a communicator, if none ever became ready."""
    return None if logs.first(Topic.WORKING, Topic.READY, Topic.CLOSED) else logs.first(Topic.STARTING)


def stalled_start(logs: JobLogs) -> LogLine | None:
    """Return the step of the job's start-up in which a log stops, if one does."""
    progress = _Progress(logs)
    stops_in_nccl = {
        line.file
        for line in logs.about(Topic.DEBUG_OUTPUT, Topic.VERSION)
        if _ends_its_file(line, _VERY_LAST_LINES) and not ends_well(line.file)
    }
    nccl_steps = logs.about(Topic.STARTING, Topic.CONNECTING, Topic.NETWORK, Topic.SOCKETS, Topic.BOOTSTRAP)
    steps = [step for step in nccl_steps if step.file in stops_in_nccl]
    steps += [step for step in logs.about(Topic.JOINING) if _ends_its_file(step, 0)]
    if logs.first(Topic.WORKING, Topic.CLOSED):
        # A job that has worked starts again when it is requeued, or when it makes another communicator.
        starts = [step for step in steps if step.topic in (Topic.STARTING, Topic.JOINING)]
        steps = [step for step in starts if progress.worked(step.file) and not progress.follows(step)]
    return next((step for step in steps if not progress.ready_after(step)), None)


def last_step_before_silence(logs: JobLogs) -> LogLine | None:
    """Return the last step of the start-up, if every log ends in one. A hang looks so, and so does a quiet job."""
    if logs.first(Topic.WORKING, Topic.CLOSED, Topic.ABORTED):
        return None
    steps = logs.about(Topic.READY, Topic.START_STEP, Topic.PROMISES_OUTPUT, Topic.CONNECTING, Topic.VERSION)
    silent = {
        line.file
        for line in [*steps, *logs.about(Topic.DEBUG_OUTPUT)]
        if _ends_its_file(line, 1 if line.file.last_text.endswith(_RULES) else 0)
    }
    if not silent.issuperset(logs.files):
        return None
    return max(steps, key=lambda step: step.last_order, default=None)


def stopped_at(report_failure: LogLine, logs: JobLogs) -> bool:
    """Return whether a log ends with the report of preflight that holds this failure."""
    file = report_failure.file
    verdicts = [line for line in logs.about(*_VERDICTS, Topic.JSON_END) if line.file is file]
    end = max(line.last_number for line in [report_failure, *verdicts])
    went_on = any(
        line.file is file and line.last_number > end for line in logs.about(Topic.DEBUG_OUTPUT, Topic.VERSION)
    )
    is_good = file.last_number > end and ends_well(file) and not file.last_text.startswith(" ")
    return file.last_number - end <= _LINES_AFTER_A_VERDICT and not went_on and not is_good


def reported_failures(logs: JobLogs) -> list[LogLine]:
    """Return the failures in preflight's own report after which the job made no progress, and no check passed."""
    # preflight starts a job only with settings that fix every failure. It says so on stderr, which may be another file.
    started, refused = logs.about(Topic.JOB_STARTED), logs.about(Topic.JOB_NOT_STARTED)
    if max((line.last_order for line in started), default=0) > max((line.last_order for line in refused), default=0):
        return []
    later = logs.about(Topic.WORKING, Topic.READY)
    later += [line for line in logs.about(*_VERDICTS) if line.get("verdict").upper() != "FAIL"]
    last: dict[LogFile, int] = {}
    for line in later:
        last[line.file] = max(last.get(line.file, 0), line.last_order)
    failures = [line for line in logs.about(Topic.REPORT_FAILURE) if line.last_order > last.get(line.file, 0)]
    # Under gate, only one node prints the report, and only one rank prints the loss.
    return (
        [] if any(line.file not in {one.file for one in failures} for line in logs.about(Topic.WORKING)) else failures
    )


def _routine_endings(logs: JobLogs) -> set[LogLine]:
    """Return the ends of workers that came when vLLM had nothing left to do. In a training job it always has more."""
    last = max(logs.about(Topic.WORK_BEGUN, Topic.WORK_DONE), key=lambda line: line.last_order, default=None)
    trains = any(line.signature is TRAINING for line in logs.about(Topic.WORKING))
    if last is None or last.topic is Topic.WORK_BEGUN or trains:
        return set()
    return {end for end in logs.about(Topic.WORKER_ENDED) if end.file is not last.file or end.order > last.last_order}


def _after_shutdown(logs: JobLogs) -> set[LogLine]:
    """Return what a server printed as it was shut down in good order. Only the scheduler's notices still count."""
    began = logs.first(Topic.SHUTDOWN)
    if not began or not any(line.signature is SERVING for line in logs.about(Topic.WORKING)):
        return set()
    # A training job may start and stop servers as it goes.
    again = (line for line in logs.about(Topic.JOINING) if line.last_order > began.last_order)
    if any(again) or logs.first(Topic.JOB_ENDED) or any(one.signature is TRAINING for one in logs.about(Topic.WORKING)):
        return set()
    began = max(logs.about(Topic.SHUTDOWN), key=lambda line: (line.steps, -line.order))
    if began.file.steps > began.steps + _STEPS_AFTER_A_DEATH:
        return set()
    later = {line for line in logs.lines if line.file is began.file and line.order > began.order}
    signals = logs.about(Topic.SIGNALLED, Topic.WORKER_ENDED)
    asked = {line for line in signals if "died unexpectedly" not in line.text}
    return (later | asked) - set(logs.about(Topic.STOPPED, Topic.OUT_OF_HOST_MEMORY))


def _is_fatal(line: LogLine) -> bool:
    """Any thread of a program can lose a connection, so that alone ends no job."""
    return line.signature.role is Role.FATAL and not (line.topic is Topic.PEER_GONE and line.was_caught)


def _is_uncaught(line: LogLine) -> bool:
    return line.raised and not line.is_logged and _EXCEPTHOOK.search(line.text) is not None


def _was_handled(line: LogLine, progress: _Progress, logs: JobLogs) -> bool:
    """Return whether a job that has worked got past an exception that is not known to have ended it."""
    if not line.was_caught:  # it has no traceback, as where a model or a test has printed it
        return line.topic is Topic.EXCEPTION and ends_well(line.file) and not _ends_its_file(line, _VERY_LAST_LINES)
    if progress.follows(line) or any(file.has_said_so for file in logs.files):
        return True
    is_at_exit = _CLEAN_UP.search(f"{line.outermost_frame} {line.frame} {line.text}") is not None
    return any(file.has_finished and (is_at_exit or file is not line.file) for file in logs.files)


def _weigh_unknown_error(line: LogLine, progress: _Progress, logs: JobLogs) -> Severity:
    """Healthy programs log errors of their own, so only those count that end a log or end its progress."""
    if line.signature is COMPLAINT and not _is_short(line.file):
        return "info"
    is_severe = _is_severe(line) and (_is_short(line.file) or _ends_its_file(line, _LAST_LINES))
    is_last = _ends_its_file(line, _VERY_LAST_LINES)
    if not logs.first(Topic.WORKING):
        return "fail" if is_severe or is_last or line.file.last_number <= _LAST_LINES else "info"
    if line.signature in (COMPLAINT, STILL_WAITING) or not _ends_its_file(line, _LINES_OF_A_RUN):
        return "info"
    if not progress.worked(line.file):
        return "warn" if is_last else "info"
    return "fail" if is_severe else "warn"


def _is_severe(line: LogLine) -> bool:
    return _SEVERE.search(line.text) is not None


def _is_short(file: LogFile) -> bool:
    return file.last_number <= _LAST_SCREENS


def _leads_to(line: LogLine, ends: list[LogLine]) -> bool:
    return any(end.file is line.file and 0 <= end.number - line.number <= _LINES_BEFORE_AN_END for end in ends)


def _is_last_act(line: LogLine) -> bool:
    is_single_warning = not line.gives_up and line.last_number == line.number and _MILD.search(line.text)
    if is_single_warning and line.topic is not Topic.NCCL_RESULT:  # the job may have gone on in silence
        return _ends_its_file(line, 0)
    return _ends_its_file(line, _LAST_LINES) or (_is_short(line.file) and not _MILD.search(line.text))


def _ends_its_file(line: LogLine, lines_after: int) -> bool:
    return line.file.last_number - line.last_number <= lines_after


def ends_well(file: LogFile) -> bool:
    is_prose = len(_WORD.findall(file.last_text)) > _MOST_WORDS_OF_AN_END
    return bool(_GOOD_END.search(file.last_text)) and not _BAD_END.search(file.last_text) and not is_prose


class _Progress:
    """The last sign of each kind of progress, for each file and each node in it."""

    def __init__(self, logs: JobLogs) -> None:
        self._last: dict[tuple[Topic | None, LogFile, str], int] = {}
        for line in logs.about(Topic.READY, Topic.CLOSED, Topic.WORKING, Topic.ANSWERED, *_AFTER_THE_STORE):
            for node in (line.node, ""):
                key = (line.topic, line.file, node)
                self._last[key] = max(self._last.get(key, 0), line.last_order)
        self._steps_at_the_end = {end.file: end.steps for end in reversed(logs.lines) if end.topic in _ENDS}
        # torchrun starts its workers again without a word.
        self._restart = {
            line.file: line.last_order
            for line in sorted(logs.about(Topic.FIRST_EXIT), key=lambda line: line.last_order)
            if self.steps_after(line) >= _STEPS_AFTER_A_RESTART
        }
        self._last_raised = {
            line.file: line.last_order for line in sorted(logs.lines, key=lambda line: line.last_order) if line.raised
        }

    def steps_after(self, line: LogLine) -> int:
        return self._steps_at_the_end.get(line.file, line.file.steps) - line.steps

    def outlives(self, line: LogLine) -> bool:
        """Return whether the job worked on for long enough after an error of this kind."""
        if line.last_order <= self._restart.get(line.file, 0):
            return True
        if line.topic in _ENDS or _is_uncaught(line):
            return False
        is_death = line.topic in _DEATHS or (line.raised and _is_fatal(line))
        if not is_death and ends_well(line.file) and not _ends_its_file(line, _LINES_OF_A_RUN):
            return line.file not in self._steps_at_the_end or self.steps_after(line) >= _STEPS_AFTER_AN_ERROR
        if not is_death:
            return self.steps_after(line) >= _STEPS_AFTER_AN_ERROR
        went_on = line.file in self._restart or line.file.has_finished
        return self.steps_after(line) >= (_STEPS_AFTER_A_RESTART if went_on else _STEPS_AFTER_A_DEATH)

    def raises_after(self, line: LogLine) -> bool:
        return self._last_raised.get(line.file, 0) > line.last_order

    def worked(self, file: LogFile) -> bool:
        return (Topic.WORKING, file, "") in self._last

    def works_after(self, line: LogLine) -> bool:
        return self._comes_after(Topic.WORKING, line, "")  # on any node, since one rank prints for all

    def ready_after(self, line: LogLine) -> bool:
        return self._comes_after(Topic.READY, line, "")  # on any node, since no rank gets ready without the others

    def follows(self, line: LogLine, *, good_end: bool = True) -> bool:
        """Return whether any sign of progress follows a line."""
        topics = [Topic.READY, Topic.CLOSED]
        if line.topic in _BEFORE_THE_STORE:
            topics += _AFTER_THE_STORE
        if line.topic is Topic.UNKNOWN_ERROR or (line.topic is Topic.EXCEPTION and line.was_caught):
            topics.append(Topic.ANSWERED)
        if self.works_after(line) or any(self._comes_after(topic, line, line.node) for topic in topics):
            return True
        return good_end and ends_well(line.file) and not line.gives_up and line.file.last_number > line.last_number

    def _comes_after(self, topic: Topic, line: LogLine, node: str) -> bool:
        return self._last.get((topic, line.file, node), 0) > line.last_order
