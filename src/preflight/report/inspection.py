"""Put together the report on a running job."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from preflight.advice.findings import findings_from
from preflight.advice.inspection import JobAssessment
from preflight.checks.hangs.blame import spell_ranks
from preflight.hosts import brief
from preflight.model.live.observations import NOT_ALLOWED, JobObservations
from preflight.model.report import SCHEMA, Finding, Node, Report, Status, machines_of, verdict_of, worst_first
from preflight.text import group_by
from preflight.version import __version__

_ALLOWING_STACKS = (
    "Stacks would show each rank's line and collective. To allow them, inspect as root, or have an admin run "
    "`sysctl kernel.yama.ptrace_scope=0` on the nodes, which lasts until a reboot. A container needs the capability "
    "SYS_PTRACE."
)


def _untested(assessment: JobAssessment) -> Iterator[str]:
    observations = assessment.observations
    for reason, nodes in group_by(observations.stackless, observations.stackless.__getitem__).items():
        yield f"no stacks were read on {brief(nodes, 24)}, since {reason}"
    if observations.ras_refusal:
        yield f"RAS was not used, since {observations.ras_refusal}"
    if observations.job.unseen_ranks and assessment.progress:
        yield f"it did not find {spell_ranks(observations.job.unseen_ranks)}"
    for gap in observations.cluster.gaps:
        yield f"a bug in preflight kept it from reading {gap.subject} on {gap.node} ({gap.error})"


def _notes(assessment: JobAssessment) -> Iterator[str]:
    observations = assessment.observations
    yield from observations.cluster.notes
    if not observations.job.is_numbered:
        yield "No variable gives the ranks' numbers, so they are counted by node, in the order of their start."
    if NOT_ALLOWED in observations.stackless.values():
        yield _ALLOWING_STACKS
    if assessment.progress:
        yield assessment.progress
    elif assessment.ranks and not assessment.is_exchanging:
        yield f"No data was seen to move between the ranks for {assessment.still_seconds:,.0f} s."


def _node(name: str, observations: JobObservations, findings: list[Finding]) -> Node:
    """A node with no part in the job was not checked."""
    own = [finding for finding in findings if name in finding.nodes]
    status: Status = verdict_of(own) if own or name in observations.samples else "skipped"
    facts = observations.facts.get(name)
    machine = observations.cluster.pods.get(name, (facts.machine or None) if facts else None)
    node = Node(name, status, machine=machine, in_pod=name in observations.cluster.pods)
    return replace(node, hostname=facts.hostname, boot_id=facts.boot_id, machine=machine) if facts else node


def inspection_report(assessment: JobAssessment, started: str, seconds: float) -> Report:
    observations = assessment.observations
    places = {
        name: observations.facts[name].place if name in observations.facts else "unknown"
        for name in observations.cluster.hosts
    }
    findings = worst_first(findings_from(assessment.faults, places | dict.fromkeys(observations.cluster.pods, "pod")))
    nodes = [_node(name, observations, findings) for name in observations.cluster.hosts]
    machines = machines_of(nodes)
    return Report(
        schema=SCHEMA,
        verdict=verdict_of(findings),
        nodes=nodes,
        findings=[replace(f, machines={n: machines[n] for n in f.nodes if n in machines}) for f in findings],
        recommendation=None,
        collectives=[],
        command="inspect",
        version=__version__,
        started=started,
        timings={"watch": round(observations.seconds, 3), "total": round(seconds, 3)},
        notes=list(_notes(assessment)),
        progress=bool(assessment.progress),
        name=observations.cluster.options.name or "",
        untested=list(_untested(assessment)),
        job_ranks=assessment.ranks,
    )
