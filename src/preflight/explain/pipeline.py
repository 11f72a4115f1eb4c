"""Run the steps from a job's logs to a report."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import datetime, timezone

from preflight.errors import InputError
from preflight.explain.conclude.choose import findings_in
from preflight.explain.outcome import made_progress
from preflight.explain.read import BLOCK_SIZE, CutShort, NotALog, find_sources, read_blocks
from preflight.explain.scan.scanner import Scanner
from preflight.model.report import SCHEMA, Finding, Node, Report, Status, verdict_of
from preflight.text import count
from preflight.version import __version__

_NO_PROGRESS = "A job that hangs prints nothing. If yours is stuck, check its nodes with preflight run."


def causes_in(text: str) -> list[Finding]:
    """Return why the job that wrote this text failed, likeliest first. The list is empty if it shows no failure."""
    scanner = Scanner()
    scanner.scan("output", (text[start : start + BLOCK_SIZE] for start in range(0, len(text), BLOCK_SIZE)))
    findings = findings_in(scanner.job())
    return findings if verdict_of(findings) == "fail" else []


def explain(sources: Sequence[str]) -> Report:
    """Read files, folders or "-" as the logs of one job, and report on that job."""
    started, clock = datetime.now(timezone.utc), time.monotonic()
    scanner = Scanner()
    found = find_sources(sources)
    skipped: list[InputError] = []
    damaged: list[InputError] = []
    for source in found:
        try:
            scanner.scan(source.name, read_blocks(source))
        except NotALog as error:  # `explain job.*` often meets an empty job.err
            skipped.append(error)
        except CutShort as error:
            damaged.append(error)
    if len(skipped) == len(found) == 1:
        raise skipped[0]
    if len(skipped) == len(found):
        raise InputError(f"{skipped[0]}, and none of the {len(found):,} files holds text")

    job = scanner.job()
    findings = findings_in(job)
    verdict = verdict_of(findings)
    if damaged and verdict != "fail":
        raise InputError(f"{damaged[0]}, and the part that can be read shows no failure")

    progress = made_progress(job)
    notes = [f"Read {count(len(found) - len(skipped), 'log')}."]
    notes += [f"Read only in part: {error}." for error in damaged[:3]]
    if skipped:
        notes.append(f"Skipped {count(len(skipped), 'file')} without text: {skipped[0]}.")
    if verdict == "pass" and not progress:
        notes.append(_NO_PROGRESS)
    return Report(
        schema=SCHEMA,
        verdict=verdict,
        nodes=_nodes(job.nodes, findings),
        findings=findings,
        recommendation=None,
        collectives=[],
        command="explain",
        version=__version__,
        started=started.isoformat(timespec="seconds"),
        timings={"total": round(time.monotonic() - clock, 3)},
        notes=notes,
        progress=progress,
    )


def _nodes(names: list[str], findings: list[Finding]) -> list[Node]:
    """Give each node its status. A log can blame a node but cannot clear one, so the others count as skipped."""
    statuses: dict[str, Status] = {}
    for finding in findings:
        if finding.severity != "info":
            for name in finding.nodes:
                statuses.setdefault(name, finding.severity)
    return [Node(name, statuses.get(name, "skipped"), hostname=name) for name in dict.fromkeys([*names, *statuses])]
