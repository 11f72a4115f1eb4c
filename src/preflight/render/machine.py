"""The text of `preflight node`. Its first line serves as the reason for draining."""

from __future__ import annotations

from preflight.model.report import Report


def render_machine(report: Report) -> str:
    name = report.nodes[0].name
    if not report.findings:
        return f"PASS: {name} has no fault.\n{report.notes[0]}\n"
    from preflight.render.job_failure import render_job_failure  # slow to load

    worst = report.findings[0]
    detail = "; ".join(line.removeprefix(f"{name}: ") for line in worst.evidence) or worst.summary
    ending = "" if report.verdict == "fail" else f"\nNothing proves a fault of {name}, so the exit status is 0.\n"
    return f"{report.verdict.upper()}: {detail} ({worst.code} on {name})\n{render_job_failure(report.findings)}{ending}"
