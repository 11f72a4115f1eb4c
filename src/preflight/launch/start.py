"""Whether COMMAND may start after a check, and with which settings."""

from __future__ import annotations

from dataclasses import replace

from preflight.advice.assess import Assessment
from preflight.model.report import Report
from preflight.report.outcome import fixes_everything

NOT_STARTED = "The job was not started"


def obstacle(assessment: Assessment, report: Report, strict: bool, fixed_addr: bool, fixed_port: bool) -> str:
    """Return why COMMAND may not start, or nothing. `fixed_*` say what torchrun's own options name."""
    if report.interrupted:
        return "the run was stopped"
    if not fixes_everything(report):
        return "no settings make all the nodes work"
    if strict and any(finding.severity == "warn" for finding in report.findings):
        return "there are warnings, and --strict is given"
    options, master = assessment.view.observations.options, assessment.master
    if not options.checks_master:
        return ""
    if not master:
        return "no master address and port were found to work"
    if (fixed_addr and master.plan.address != options.master_addr) or (
        fixed_port and master.binding.port != options.port
    ):
        return (
            f"torchrun's options name a master that does not work, and {master.plan.address} with port "
            f"{master.binding.port} does; change them, or leave them out"
        )
    return ""


def settings_of(report: Report, node: str) -> dict[str, str]:
    assert report.recommendation
    return report.recommendation.env | report.recommendation.node_env.get(node, {})


def announcement(report: Report) -> list[str]:
    """Return what must be said before COMMAND starts: a setting that costs speed is never applied silently."""
    assert report.recommendation
    fixed = ", ".join(dict.fromkeys(finding.code for finding in report.findings if finding.mended))
    starting = f"Starting the job with settings that fix {fixed}." if fixed else "Starting the job."
    return [starting, *report.recommendation.costs]


def without_launch_options(report: Report) -> Report:
    """Drop the torchrun options to paste, for a report that is followed by COMMAND."""
    if not report.recommendation:
        return report
    return replace(report, recommendation=replace(report.recommendation, options=[]))
