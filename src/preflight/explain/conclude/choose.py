"""Choose what to report: the causes, and none of the errors that merely follow from them."""

from __future__ import annotations

from dataclasses import replace

from preflight.causes import Code
from preflight.causes.logs import LOG_INCONCLUSIVE
from preflight.explain.candidate import Candidate
from preflight.explain.conclude.merge import likeliest, merge
from preflight.explain.diagnose import endings, inconclusive
from preflight.explain.diagnose.collective import odd_rank
from preflight.explain.diagnose.diagnosis import Diagnosis
from preflight.explain.diagnose.errors import first_error, follows_from
from preflight.explain.diagnose.host import guess_from_dev_shm
from preflight.explain.diagnose.job import differences, known_bug
from preflight.explain.diagnose.network import guess_from_interfaces
from preflight.explain.diagnose.own_report import reported
from preflight.explain.diagnose.rendezvous import own_name_unknown
from preflight.explain.diagnose.rules import diagnose
from preflight.explain.logs import JobLogs
from preflight.explain.outcome import (
    SortedErrors,
    last_step_before_silence,
    reported_failures,
    sort_errors,
    stalled_start,
    stopped_at,
    unfinished_start,
)
from preflight.explain.scan.lines import LogLine
from preflight.explain.signatures.topics import Topic


def candidates_in(logs: JobLogs) -> list[Candidate]:
    """Return the candidate causes of a job: worst first, then likeliest, then earliest."""
    outcome = sort_errors(logs)
    if outcome.failures:
        found = _explain_failure(outcome.failures, logs)
        # Other ranks may have taken some more steps after the one error that shows a cause.
        if found[0].cause.code is LOG_INCONCLUSIVE and outcome.survived:
            found = _explain_failure([*outcome.survived[-1].chain, *outcome.failures], logs)
        return found
    if twice := inconclusive.rank_taken_twice(logs):
        return merge([twice], "fail", logs)
    if final_report := reported([line for line in reported_failures(logs) if stopped_at(line, logs)], "certain"):
        return merge(final_report, "fail", logs)
    if step := stalled_start(logs):
        return _explain_hang(step, outcome.unresolved, logs)
    if logs.first(Topic.PROMISES_OUTPUT) and (step := last_step_before_silence(logs)):
        diagnoses = differences(logs) or diagnose(outcome.unresolved, logs) or [inconclusive.silence_after(step, logs)]
        return merge(diagnoses, "fail", logs)
    return _warn_or_inform(outcome, logs)


def _explain_failure(failures: list[LogLine], logs: JobLogs) -> list[Candidate]:
    """Try the kinds of explanation from the strongest to the weakest."""
    failures = endings.without_effects_of_a_stop(failures)
    diagnoses = _first_of_each_process(diagnose(failures, logs))
    diagnoses += filter(None, [own_name_unknown(logs), known_bug(logs, failures), inconclusive.rank_taken_twice(logs)])
    differing = differences(logs)
    error = first_error(failures, logs)

    if causes := [one for one in diagnoses if not one.meaning.secondary and not follows_from(error, one.line)]:
        codes = {diagnosis.code for diagnosis in causes}
        confirming = [difference for difference in differing if difference.code in codes]
        aside = [difference for difference in differing if difference.code not in codes]
        return merge(causes + confirming, "fail", logs) + merge(aside, "warn", logs)

    if ending := endings.how_it_ended(failures, error, diagnoses, logs):
        if ending.code is LOG_INCONCLUSIVE:
            ending = endings.guess_from_last_words(failures, logs) or ending
        return merge([ending], "fail", logs) + merge(differing, "warn", logs)

    if earlier_report := reported(
        reported_failures(logs), "certain" if logs.first(Topic.JOB_NOT_STARTED) else "likely"
    ):
        return merge(earlier_report, "fail", logs)

    if differing:
        symptom = diagnoses[0].line if diagnoses else failures[0]
        return merge([replace(one, support=[*one.support, symptom]) for one in differing], "fail", logs)

    # Ranks also fall out of step when the network fails, so they are compared only where no line blames it.
    is_only_collectives = all(one.line.topic in (Topic.TIMEOUT, Topic.SIZES_DIFFER) for one in diagnoses)
    if is_only_collectives and (rank := odd_rank(logs)):
        return merge([rank], "fail", logs)

    # What is left are views of one event, and a timeout says least about it.
    specific = [diagnosis for diagnosis in diagnoses if diagnosis.line.topic is not Topic.TIMEOUT]
    return likeliest(merge(specific or diagnoses or [_explain_symptoms(failures, logs)], "fail", logs))


def _explain_symptoms(failures: list[LogLine], logs: JobLogs) -> Diagnosis:
    """Guess from hints and from NCCL's interfaces where the symptoms fit, and otherwise say that no cause shows."""
    if not any(line.topic in (Topic.UNKNOWN_WARNING, Topic.CUDA_FAILURE) for line in failures):
        if guess := guess_from_dev_shm(failures, logs) or endings.guess_from_last_words(failures, logs):
            return guess
        lost = next((line for line in failures if line.topic in (Topic.NCCL_SYSTEM_ERROR, Topic.PEER_GONE)), None)
        symptom = lost or unfinished_start(logs)
        if symptom and (guess := guess_from_interfaces(symptom, logs)):
            return guess
    return inconclusive.failed_without_cause(failures, logs)


def _explain_hang(step: LogLine, errors: list[LogLine], logs: JobLogs) -> list[Candidate]:
    diagnoses = differences(logs) or diagnose(errors, logs) or reported(reported_failures(logs), "likely")
    return merge(diagnoses or [inconclusive.hang_in_start(step, logs)], "fail", logs)


def _warn_or_inform(outcome: SortedErrors, logs: JobLogs) -> list[Candidate]:
    """Warn of errors whose end the log does not show, and mention those that the job survived."""
    doubts = [*diagnose(outcome.unresolved, logs), *differences(logs), *reported(reported_failures(logs), "possible")]
    if outcome.unresolved and not doubts:
        doubts = [inconclusive.outcome_unknown(outcome.unresolved)]
    if not doubts and (start := unfinished_start(logs)):
        doubts = [inconclusive.hang_in_start(start, logs)]
    if not doubts and (step := last_step_before_silence(logs)):
        doubts = [inconclusive.silence_after(step, logs)]
    warnings = merge(doubts, "warn", logs)
    warned = {warning.cause.code for warning in warnings}
    return warnings + merge([one for one in diagnose(outcome.survived, logs) if one.code not in warned], "info", logs)


def _first_of_each_process(diagnoses: list[Diagnosis]) -> list[Diagnosis]:
    """Keep each process's first cause, since its later warnings only trace that error upward.

    A mere guess gives way to a later cause: NCCL often prints CUDA's error, and then what it was trying to do.
    """
    causes = [one for one in diagnoses if one.line.writer.pid and not one.meaning.secondary]
    code_of: dict[object, Code] = {}
    for diagnosis in sorted(causes, key=lambda one: one.meaning.confidence == "possible"):
        code_of.setdefault(_process(diagnosis.line), diagnosis.code)
    return [one for one in diagnoses if code_of.get(_process(one.line), one.code) == one.code]


def _process(line: LogLine) -> object:
    return line.file, line.node, line.writer.pid
