"""What each process of `preflight gate` is told, given the assessment. A member imports this only when it fails."""

from __future__ import annotations

import textwrap
from dataclasses import replace

from preflight.advice.assess import Assessment, assess
from preflight.gate import messages as wire
from preflight.launch import start
from preflight.model.gate import GateEvent
from preflight.model.observations import Observations
from preflight.model.report import Report, verdict_of
from preflight.options import Options
from preflight.report.build import build_report
from preflight.report.outcome import fails, located

_LISTED_FINDINGS = 20
_WIDTH = 80


def _summary(report: Report) -> list[str]:
    """List what is wrong. What the settings of a job that starts have fixed is named in the closing lines."""
    alarms = [f for f in report.findings if f.severity != "info" and not (report.job_starts and f.mended)]
    verdict = verdict_of(alarms) if report.job_starts else report.verdict
    untested = f" But {', and '.join(report.untested)}." if report.untested else ""
    lines = [f"preflight: {verdict.upper()}.{untested} The full report is in the log of {report.nodes[0].name}."]
    for finding in alarms[:_LISTED_FINDINGS]:
        where = f" on {located(finding)}" if finding.nodes else ""
        lines.append(f"  {finding.code}{where}: {finding.summary}")
    if more := dict.fromkeys(finding.code for finding in alarms[_LISTED_FINDINGS:]):
        lines.append(f"  and more: {', '.join(more)}")
    return lines


def for_all_nodes(assessment: Assessment, report: Report, processes: list[wire.Process], strict: bool) -> wire.Verdict:
    """Return the verdict by the rule of `run -- COMMAND`, or by that of `run` where there is no COMMAND."""
    summary = _summary(report)
    if not processes[0].has_command:
        is_closed = fails(report, strict)
        why = ["The gate stays closed: there are warnings, and --strict is given."]
        return wire.Verdict(int(is_closed), summary, why if is_closed and report.verdict != "fail" else [])
    fixed_addr, fixed_port = any(p.fixed_addr for p in processes), any(p.fixed_port for p in processes)
    if obstacle := start.obstacle(assessment, report, strict, fixed_addr, fixed_port):
        return wire.Verdict(1, summary, [f"{start.NOT_STARTED}: {obstacle}."])
    return wire.Verdict(0, _summary(replace(report, job_starts=True)), start.announcement(report))


def _wrapped(text: str, indent: str) -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, initial_indent=indent, subsequent_indent="    ", break_on_hyphens=False, break_long_words=False
    )


def for_lone_node(event: GateEvent, options: Options, has_command: bool) -> wire.Verdict:
    """Return the verdict of a process that gets none from node 0, and so has only this one observation."""
    observations = Observations(replace(options, backend="none"), [event.node], gate=[event])
    report = build_report(assess(observations), "", 0)
    lines = [f"preflight: {report.verdict.upper()} on {event.node}."]
    for finding in (finding for finding in report.findings if finding.severity == "fail"):
        details = [*finding.evidence, *f"Fix: {finding.fix}".splitlines()]
        lines += _wrapped(f"{finding.code}: {finding.summary}", "  ")
        lines += [line for detail in details for line in _wrapped(detail, "    ")]
    return wire.Verdict(1, lines, [f"{start.NOT_STARTED}."] if has_command else [])
