"""What flight recorder dumps add to the report on a job's logs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from preflight.advice.findings import findings_from
from preflight.causes import collective, hangs, logs
from preflight.checks.hangs.dumps import dump_fault
from preflight.explain import LogReading, read_logs
from preflight.explain.dumps.load import Dumps, is_dump, load_dumps
from preflight.explain.read import NotALog, find_sources
from preflight.model.report import Finding
from preflight.text import count

_SYMPTOMS = {logs.LOG_INCONCLUSIVE.name, collective.COLLECTIVE_TIMEOUT.name}
_HANGS = {hangs.HANG_RANK.name, hangs.HANG_MISMATCH.name, hangs.HANG_UNEXPLAINED.name}


def read_logs_and_dumps(sources: Sequence[str]) -> tuple[LogReading, Dumps]:
    """Read whichever of the two the sources hold. Raises InputError."""
    paths = {source.path: is_dump(source.path) for source in find_sources(sources)}
    dumps = load_dumps([path for path in paths if paths[path]])
    if not dumps.by_rank:
        return read_logs(sources), dumps
    reading = LogReading(candidates=[], nodes=[], place="unknown", made_progress=False)
    if others := [path for path in paths if not paths[path]]:
        with suppress(NotALog):
            reading = read_logs(others)
    notes = [f"Read the flight recorder dumps of {count(len(dumps.by_rank), 'rank')}."]
    notes += [f"{why}." for why in list(dumps.unreadable.values())[:3]]
    if not any(dump.entries for dump in dumps.by_rank.values()):
        notes.append("The dumps hold no collective. torch records them once TORCH_FR_BUFFER_SIZE is set, as to 2000.")
    return replace(reading, notes=[*reading.notes, *notes]), dumps


def with_dump_finding(of_logs: list[Finding], dumps: Dumps) -> list[Finding]:
    """Dumps say best who was waited for, and a log may say why. So a log's own cause stays, and comes first."""
    fault = dump_fault(dumps.by_rank, dumps.unreadable) if dumps.by_rank else None
    if not fault:
        return of_logs
    failures = [f for f in of_logs if f.severity == "fail" and f.code not in _SYMPTOMS]
    if failures and (not fault.ranks or (fault.confidence == "possible" and any(f.ranks for f in failures))):
        return of_logs
    # Only a log knows on which node a rank ran.
    nodes = [node for f in of_logs if f.ranks and set(f.ranks) <= set(fault.ranks) for node in f.nodes]
    fault = replace(fault, nodes=dict.fromkeys(nodes, ""))
    kept = [finding for finding in of_logs if finding.code not in _SYMPTOMS | _HANGS]
    return sorted([*kept, *findings_from([fault], {"": "unknown"})], key=lambda finding: finding.severity != "fail")
