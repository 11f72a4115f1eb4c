"""Put together the report on a job's logs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import datetime, timezone

from preflight.advice.findings import findings_from
from preflight.checks.logs import faults_from
from preflight.explain import LogReading
from preflight.model.report import SCHEMA, Finding, Node, Report, Status, verdict_of
from preflight.report.dumps import read_logs_and_dumps, with_dump_finding
from preflight.version import __version__

_NO_PROGRESS = "A job that hangs prints nothing. If yours is stuck, check its nodes with preflight run."


def findings_in(reading: LogReading) -> list[Finding]:
    """Return the findings of a job's logs: the worst first, then the likeliest."""
    blamed = (node for candidate in reading.candidates for node in candidate.nodes)
    places = dict.fromkeys([*reading.nodes, *blamed, ""], reading.place)
    return findings_from(faults_from(reading.candidates), places)


def explain(sources: Sequence[str]) -> Report:
    """Read files, folders or "-" as the logs of one job, and report on that job. Raises InputError."""
    started, clock = datetime.now(timezone.utc), time.monotonic()
    reading, dumps = read_logs_and_dumps(sources)
    findings = with_dump_finding(findings_in(reading), dumps)
    verdict = verdict_of(findings)
    return Report(
        schema=SCHEMA,
        verdict=verdict,
        nodes=_nodes(reading.nodes, findings),
        findings=findings,
        recommendation=None,
        collectives=[],
        command="explain",
        version=__version__,
        started=started.isoformat(timespec="seconds"),
        timings={"total": round(time.monotonic() - clock, 3)},
        notes=[*reading.notes, *([_NO_PROGRESS] if verdict == "pass" and not reading.made_progress else [])],
        progress=reading.made_progress,
    )


def _nodes(names: Sequence[str], findings: list[Finding]) -> list[Node]:
    """Give each node its status. A log can blame a node but cannot clear one, so the others count as skipped."""
    statuses: dict[str, Status] = {}
    for finding in findings:
        if finding.severity != "info":
            for name in finding.nodes:
                statuses.setdefault(name, finding.severity)
    return [Node(name, statuses.get(name, "skipped"), hostname=name) for name in dict.fromkeys([*names, *statuses])]
