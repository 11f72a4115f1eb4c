"""Choose what to report: the causes, and none of the errors that merely follow from them."""

from __future__ import annotations

from dataclasses import replace

from preflight.explain.candidate import Candidate
from preflight.explain.conclude.merge import likeliest, merge
from preflight.explain.diagnose import inconclusive, program
from preflight.explain.diagnose.connections import guess_from_interfaces
from preflight.explain.diagnose.diagnosis import Diagnosis
from preflight.explain.diagnose.differences import differences
from preflight.explain.diagnose.hints import guess_from_hints
from preflight.explain.diagnose.known_bugs import known_bug
from preflight.explain.diagnose.own_report import reported
from preflight.explain.diagnose.ranks import odd_rank
from preflight.explain.diagnose.rules import diagnose
from preflight.explain.diagnose.store import own_name_unknown
from preflight.explain.job import Job
from preflight.explain.outcome import (
    Outcome,
    last_step_before_silence,
    reported_failures,
    sort_errors,
    stalled_start,
    stopped_at,
    unfinished_start,
)
from preflight.explain.scan.lines import Line
from preflight.explain.signatures.topics import Topic


def candidates_in(job: Job) -> list[Candidate]:
    """Return the candidate causes of a job: worst first, then likeliest, then earliest."""
    outcome = sort_errors(job)
    if outcome.failures:
        return _explain_failure(outcome.failures, job)
    if final_report := reported([line for line in reported_failures(job) if stopped_at(line, job)], "certain"):
        return merge(final_report, "fail", job)
    if step := stalled_start(job):
        return _explain_hang(step, outcome.unresolved, job)
    if job.first(Topic.PROMISES_OUTPUT) and (step := last_step_before_silence(job)):
        diagnoses = differences(job) or diagnose(outcome.unresolved, job) or [inconclusive.silence_after(step, job)]
        return merge(diagnoses, "fail", job)
    return _warn_or_inform(outcome, job)


def _explain_failure(failures: list[Line], job: Job) -> list[Candidate]:
    """Try the kinds of explanation from the strongest to the weakest."""
    diagnoses = _first_of_each_process(diagnose(failures, job))
    diagnoses += filter(None, [own_name_unknown(job), known_bug(job, failures)])
    differing = differences(job)

    if causes := [diagnosis for diagnosis in diagnoses if not diagnosis.cause.secondary]:
        codes = {diagnosis.cause.code for diagnosis in causes}
        confirming = [difference for difference in differing if difference.cause.code in codes]
        aside = [difference for difference in differing if difference.cause.code not in codes]
        return merge(causes + confirming, "fail", job) + merge(aside, "warn", job)

    if line := program.first_process_failure(failures):
        own = program.process_failure(line, job)
        return merge([own], "fail", job) + merge(differing, "warn", job)

    if earlier_report := reported(reported_failures(job), "certain" if job.first(Topic.JOB_NOT_STARTED) else "likely"):
        return merge(earlier_report, "fail", job)

    if differing:
        symptom = diagnoses[0].line if diagnoses else failures[0]
        return merge([replace(one, support=[*one.support, symptom]) for one in differing], "fail", job)

    # Ranks also fall out of step when the network fails, so they are compared only where no line blames it.
    is_only_collectives = all(one.line.topic in (Topic.TIMEOUT, Topic.SIZES_DIFFER) for one in diagnoses)
    if is_only_collectives and (rank := odd_rank(job)):
        return merge([rank], "fail", job)

    # What is left are views of one event, and a timeout says least about it.
    specific = [diagnosis for diagnosis in diagnoses if diagnosis.line.topic is not Topic.TIMEOUT]
    return likeliest(merge(specific or diagnoses or [_explain_symptoms(failures, job)], "fail", job))


def _explain_symptoms(failures: list[Line], job: Job) -> Diagnosis:
    """Guess from hints and from NCCL's interfaces where the symptoms fit, and otherwise say that no cause shows."""
    if not any(line.topic in (Topic.UNKNOWN_WARNING, Topic.CUDA_FAILURE) for line in failures):
        if guess := guess_from_hints(failures, job):
            return guess
        lost = next((line for line in failures if line.topic in (Topic.NCCL_SYSTEM_ERROR, Topic.PEER_GONE)), None)
        symptom = lost or unfinished_start(job)
        if symptom and (guess := guess_from_interfaces(symptom, job)):
            return guess
    return inconclusive.failed_without_cause(failures, job)


def _explain_hang(step: Line, errors: list[Line], job: Job) -> list[Candidate]:
    diagnoses = differences(job) or diagnose(errors, job) or reported(reported_failures(job), "likely")
    return merge(diagnoses or [inconclusive.hang_in_start(step, job)], "fail", job)


def _warn_or_inform(outcome: Outcome, job: Job) -> list[Candidate]:
    """Warn of errors whose end the log does not show, and mention those that the job survived."""
    doubts = [*diagnose(outcome.unresolved, job), *differences(job), *reported(reported_failures(job), "possible")]
    if outcome.unresolved and not doubts:
        doubts = [inconclusive.outcome_unknown(outcome.unresolved)]
    if not doubts and (start := unfinished_start(job)):
        doubts = [inconclusive.hang_in_start(start, job)]
    if not doubts and (step := last_step_before_silence(job)):
        doubts = [inconclusive.silence_after(step, job)]
    warnings = merge(doubts, "warn", job)
    warned = {warning.cause.code.name for warning in warnings}
    return warnings + merge(
        [one for one in diagnose(outcome.survived, job) if one.cause.code not in warned], "info", job
    )


def _first_of_each_process(diagnoses: list[Diagnosis]) -> list[Diagnosis]:
    """Keep each process's first cause, since its later warnings only trace that error upward.

    A mere guess gives way to a later cause: NCCL often prints CUDA's error, and then what it was trying to do.
    """
    causes = [one for one in diagnoses if one.line.writer.pid and not one.cause.secondary]
    code_of: dict[object, str] = {}
    for diagnosis in sorted(causes, key=lambda one: one.cause.confidence == "possible"):
        code_of.setdefault(_process(diagnosis.line), diagnosis.cause.code)
    return [one for one in diagnoses if code_of.get(_process(one.line), one.cause.code) == one.cause.code]


def _process(line: Line) -> object:
    return line.file, line.node, line.writer.pid
