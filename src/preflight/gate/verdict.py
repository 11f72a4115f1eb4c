"""What each process of `preflight gate` is told, given the assessment. A member imports this only when it fails."""

from __future__ import annotations

import textwrap
from dataclasses import replace

from preflight.advice.assess import Assessment, assess
from preflight.gate import messages as wire
from preflight.hosts import brief
from preflight.launch import start
from preflight.model.gate import GateEvent
from preflight.model.observations import Observations
from preflight.model.report import Report, machines_of, verdict_of
from preflight.options import Options
from preflight.report.build import build_report
from preflight.report.outcome import fails, located
from preflight.text import group_by

_LISTED_FINDINGS = 20
_WIDTH, _NAMES_WIDTH = 80, 120


def _summary(report: Report) -> list[str]:
    """List what is wrong. What the settings of a job that starts have fixed is named in the closing lines."""
    alarms = [f for f in report.findings if f.severity != "info" and not (report.job_starts and f.mended)]
    verdict = verdict_of(alarms) if report.job_starts else report.verdict
    untested = f" But {', and '.join(report.untested)}." if report.untested else ""
    lines = [f"preflight: {verdict.upper()}.{untested} The full report is in the log of {report.nodes[0].name}."]
    for finding in alarms[:_LISTED_FINDINGS]:
        where = f" on {located(finding, _NAMES_WIDTH)}" if finding.nodes else ""
        lines.append(f"  {finding.code}{where}: {finding.summary}")
    if more := dict.fromkeys(finding.code for finding in alarms[_LISTED_FINDINGS:]):
        lines.append(f"  and more: {', '.join(more)}")
    return lines


def _causes(report: Report) -> list[str]:
    """Return one short line for each code, which names machines in place of pods."""
    machines, lines = machines_of(report.nodes), []
    for code, findings in group_by((f for f in report.findings if f.severity != "info"), lambda f: f.code).items():
        where = brief((machines.get(node, node) for finding in findings for node in finding.nodes), _WIDTH // 2)
        lines.append(f"{code} on {where}" if where else code)
    return lines


def for_all_nodes(assessment: Assessment, report: Report, processes: list[wire.Process], strict: bool) -> wire.Verdict:
    """Return the verdict by the rule of `run -- COMMAND`, or by that of `run` where there is no COMMAND."""
    summary = _summary(report)
    if not processes[0].has_command:
        is_closed = fails(report, strict)
        why = ["The gate stays closed: there are warnings, and --strict is given."]
        return wire.Verdict(
            int(is_closed), summary, why if is_closed and report.verdict != "fail" else [], _causes(report)
        )
    fixed_addr, fixed_port = any(p.fixed_addr for p in processes), any(p.fixed_port for p in processes)
    if obstacle := start.obstacle(assessment, report, strict, fixed_addr, fixed_port):
        return wire.Verdict(1, summary, [f"{start.NOT_STARTED}: {obstacle}."], _causes(report))
    return wire.Verdict(0, _summary(replace(report, job_starts=True)), start.announcement(report))


def _wrapped(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, initial_indent=indent, subsequent_indent="    ", break_on_hyphens=False, break_long_words=False
    )


def for_lone_node(event: GateEvent, options: Options, process: wire.Process) -> wire.Verdict:
    """Return the verdict of a process that gets none from node 0, and so has only this one observation."""
    pods = {} if process.pod_machine is None else {event.node: process.pod_machine}
    observations = Observations(replace(options, backend="none", ignore=()), [event.node], pods, gate=[event])
    report = build_report(assess(observations), "", 0)
    machine = "".join(f" ({machine})" for machine in machines_of(report.nodes).values())
    lines = [f"preflight: {report.verdict.upper()} on {event.node}{machine}."]
    for finding in (finding for finding in report.findings if finding.severity == "fail"):
        details = [*finding.evidence, *f"Fix: {finding.fix}".splitlines()]
        lines += _wrapped(f"{finding.code}: {finding.summary}", "  ")
        lines += [line for detail in details for line in _wrapped(detail, "    ")]
    return wire.Verdict(1, lines, [f"{start.NOT_STARTED}."] if process.has_command else [])
