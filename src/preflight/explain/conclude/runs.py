"""Tell a job that was started again from the logs of several nodes in one file, which look much the same."""

from __future__ import annotations

import re
from collections import Counter

from preflight.explain.diagnose.endings import how_it_ended
from preflight.explain.diagnose.errors import first_error
from preflight.explain.diagnose.rules import diagnose
from preflight.explain.logs import JobLogs
from preflight.explain.outcome import ends_well, made_progress, sort_errors
from preflight.explain.scan.lines import LogFile
from preflight.explain.signatures.topics import Topic

_ATTEMPT = re.compile(r"/attempt_(\d{1,6})/")  # torchrun's --log-dir
_STREAM = re.compile(r"(?:std)?(?:out(?:put)?|err(?:or)?)|\blog\b|(?<=\.)[oe](?=\d*$)")
_MOVES = ("preempted", "node failed")
_LASTING = (Topic.SECRET, Topic.SLURM, Topic.POD, Topic.ENDPOINT, Topic.C10D)


def last_run(logs: JobLogs) -> JobLogs:
    """Return the last run, where it shows work or a cause of its own. Otherwise return all the logs."""
    attempts = {file: int(found[1]) for file in logs.files if (found := _ATTEMPT.search(file.name))}
    newest = max(attempts.values(), default=0)
    earlier = {file for file in logs.files if file.is_earlier_run or attempts.get(file, newest) < newest}
    earlier |= {file for file in logs.files if _was_requeued(file, logs)}
    if not earlier:
        return logs
    last = JobLogs(
        [line for line in logs.lines if line.file not in earlier or line.topic in _LASTING],
        [file for file in logs.files if file not in earlier],
    )
    return last if newest or _stands_alone(last, earlier, logs) else logs


def _was_requeued(file: LogFile, logs: JobLogs) -> bool:
    """Return whether a log, such as stderr, ends in a requeue after which another log shows the job at work again."""
    stops = [line for line in logs.about(Topic.STOPPED) if line.file.name == file.name]
    requeues = [line for line in stops if line.signature.name in _MOVES]
    if not any(line.file is file for line in requeues):
        return False
    # A later failure may follow from the requeue, and may also be that of the next run.
    later = (line for line in logs.lines if line.file is file and line.last_order > requeues[-1].last_order)
    if len(requeues) < len(stops) or any(line.raised or line.get("status") not in ("", "143", "137") for line in later):
        return False
    return _restarts_beside(file, logs) >= len({line.get("minute") for line in requeues})


def _restarts_beside(file: LogFile, logs: JobLogs) -> int:
    """Return how often the stdout that goes with a stderr starts again. It has no notices that would part its runs."""
    stem = _STREAM.sub("", file.name)
    streams = (one for one in logs.files if one.name != file.name and _STREAM.sub("", one.name) == stem)
    return max((one.restarts for one in streams), default=0)


def _stands_alone(last: JobLogs, earlier: set[LogFile], logs: JobLogs) -> bool:
    names = {file.name for file in earlier}
    again = [file for file in last.files if file.name in names]
    failures = sort_errors(last).failures
    if not failures and any(file.has_finished for file in again):
        return True
    ended = Counter(file.name for file in earlier)
    if not failures and again and all(_restarts_beside(file, logs) >= ended[file.name] for file in again):
        return True
    nodes_before = {line.node for line in logs.lines if line.file in earlier} - {""}
    nodes_now = {line.node for line in last.lines if line.file in again} - {""}
    was_moved = any(line.file in earlier and line.signature.name != "cancelled" for line in logs.about(Topic.STOPPED))
    if nodes_before and nodes_now and nodes_before.isdisjoint(nodes_now) and not was_moved:
        return False
    if was_moved or any(file.steps for file in again):
        return True
    if not failures:
        return made_progress(last) and any(map(ends_well, again))
    diagnoses = diagnose(failures, last)
    ending = how_it_ended(failures, first_error(failures, last), diagnoses, last)
    own = [one for one in (*diagnoses, ending) if one and not one.meaning.secondary]
    return any(one.meaning.confidence != "possible" and one.line.file in again for one in own)
