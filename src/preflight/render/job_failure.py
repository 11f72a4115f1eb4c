"""The last screen after a job has failed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from preflight.model.report import Finding
from preflight.render.ending import SCREEN_ROWS
from preflight.render.findings import fit_findings
from preflight.render.lines import WIDTH

_ROWS = SCREEN_ROWS - 4  # preflight's closing remarks follow


def render_job_failure(findings: Sequence[Finding]) -> str:
    """Fit what the job has shown on the last screen, with the lines of its output that show it."""
    shown = [replace(finding, job_error="") for finding in findings]
    above, last = fit_findings(shown, False, WIDTH, _ROWS)
    return "".join("\n" + "".join(f"{line.plain}\n" for line in block) for block in (*above, last) if block)
