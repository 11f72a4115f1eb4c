"""The report's account of the collectives."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.advice.assess import Assessment
from preflight.causes.rendezvous import RENDEZVOUS_CODES
from preflight.checks.collective.diagnostics import passed_checks
from preflight.checks.collective.faults import skip_reason
from preflight.model import report
from preflight.model.collective import Attempt, Group, Slot, TaskResult
from preflight.model.nccl.errors import describe_result
from preflight.model.nccl.log import read_choices
from preflight.model.observations import Observations
from preflight.model.report import Check

_CELLS = {"wrong": "wrong result", "error": "error", "timeout": "hangs"}


def _rank(number: int, slot: Slot, result: TaskResult) -> report.Rank:
    detail = describe_result(result)
    if not detail and (checks := passed_checks(result)):
        detail = f"NCCL's own diagnostics passed: {', '.join(checks)}"
    status: report.Status = "pass" if result.status == "ok" else "fail"
    if not result.log:
        return report.Rank(slot.node, number, slot.gpu, status, detail)
    chosen = read_choices(result.log)
    transport = ", ".join(chosen.transports) or chosen.network
    return report.Rank(slot.node, number, slot.gpu, status, detail, chosen.bootstrap, transport)


def _purpose(assessment: Assessment, group: Group) -> str:
    """Word an attempt for what it tested. Its ranks meet at preflight's own store, and not at the job's."""
    observations = assessment.view.observations
    if not group.as_job or group.role == "trial":
        return group.purpose
    if len(group.nodes) < len(observations.hosts) - len(observations.aliases):
        return "with the job's settings but not all its nodes"
    doubted = any(fault.code in RENDEZVOUS_CODES and fault.severity != "info" for fault in assessment.faults)
    if observations.options.checks_master and observations.options.rendezvous == "static" and not doubted:
        return "as the job would"
    return "with the job's settings but not its rendezvous"


def _collective(attempt: Attempt, purpose: str) -> report.Collective:
    group = attempt.group
    reason = ""
    if attempt.witnesses:
        reason = f"{attempt.failed_operation}: {describe_result(attempt.witnesses[0][1])}"
    return report.Collective(
        backend=attempt.backend,
        status="pass" if attempt.ok else "fail",
        world_size=len(group.slots),
        purpose=purpose,
        reason=reason,
        nodes=group.nodes,
        seconds=round(attempt.seconds, 3),
        bus_gigabytes_per_second=attempt.bus_gigabytes_per_second,
        ranks=[_rank(number, *rank) for number, rank in enumerate(zip(group.slots, attempt.results, strict=True))],
    )


def collectives(assessment: Assessment) -> list[report.Collective]:
    """Return every attempt, or one entry that says why none ran."""
    view = assessment.view
    if not view.observations.attempts:
        return [report.Collective(view.backend or "nccl", "skipped", 0, reason=skip_reason(view, assessment.usable))]
    return [_collective(attempt, _purpose(assessment, attempt.group)) for attempt in view.observations.attempts]


def collective_notes(observations: Observations) -> Iterator[str]:
    """Name the library where no torch chose it, since it may then not be the job's."""
    info = observations.nodes.get(observations.attempts[0].group.nodes[0]) if observations.attempts else None
    if info and info.libnccl and info.software.nccl:
        yield (
            f"{info.facts.python} has no torch, so the collectives called {info.software.nccl.path} directly. "
            "If the job uses another interpreter, name it with --python."
        )


def collective_checks(assessment: Assessment) -> dict[str, Check]:
    """Return each node's cell in the all_reduce column, as it is before any finding marks it."""
    view = assessment.view
    took_part = {node for attempt in view.observations.attempts for node in attempt.group.nodes}
    tested = [node for node in assessment.usable if node in took_part]
    verifying = assessment.verifying_attempt(tested) if tested else None
    verified = set(verifying.group.nodes if verifying else ())
    as_it_is = set(view.as_job.group.nodes if view.as_job and view.as_job.ok else ())
    ruled_out = {node for fault in assessment.faults if fault.severity == "fail" for node in fault.rules_out}
    symptoms = {
        node: suspect.attempt.symptom
        for search in view.failure_searches
        for suspect in search.suspects
        for node in suspect.nodes
        if node in ruled_out
    }
    absent = Check("skipped", "left out" if took_part else skip_reason(view, assessment.usable))

    def check(node: str) -> Check:
        if symptom := symptoms.get(node):
            return Check("fail", _CELLS[symptom])
        if node in as_it_is:
            return Check("pass", f"{view.backend}")
        if node in verified:
            return Check("pass", f"{view.backend}, with fix")
        return Check("skipped", "no group with this node passed") if node in took_part else absent

    return {node: check(node) for node in view.jobs}
