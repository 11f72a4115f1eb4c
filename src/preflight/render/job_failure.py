"""The last screen after a job has failed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from preflight.model.report import Finding
from preflight.render.ending import SCREEN_ROWS
from preflight.render.lines import WIDTH, height, shortened
from preflight.render.terminal import finding_lines

_ROWS = SCREEN_ROWS - 4  # preflight's closing remarks follow


def _briefly(finding: Finding) -> Finding:
    evidence = [shortened(line, 3 * WIDTH) for line in finding.evidence[:3]]
    return replace(finding, evidence=evidence, fix="See above.", confirm="")


def render_job_failure(findings: Sequence[Finding]) -> str:
    """Give the likeliest cause last. Where its fix would push it off the screen, say it again without the fix."""
    shown = [replace(finding, job_error="") for finding in reversed(findings)]
    if shown and height(list(finding_lines(shown[-1], WIDTH)), WIDTH) > _ROWS:
        shown.append(_briefly(shown[-1]))
    return "".join("\n" + "".join(f"{line.plain}\n" for line in finding_lines(f, WIDTH)) for f in shown)
