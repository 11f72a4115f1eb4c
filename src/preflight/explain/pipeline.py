"""Run the steps from a job's logs to their candidate causes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from preflight.errors import InputError
from preflight.explain.candidate import Candidate, LogReading
from preflight.explain.conclude.choose import candidates_in
from preflight.explain.conclude.runs import last_run
from preflight.explain.logs import JobLogs
from preflight.explain.outcome import made_progress
from preflight.explain.read import BLOCK_SIZE, CutShort, NotALog, find_sources, read_blocks
from preflight.explain.scan.scanner import Scanner
from preflight.text import count


def causes_in(*texts: str) -> list[Candidate]:
    """Return why the job that wrote these texts may have failed, likeliest first, or nothing if it shows no failure."""
    return [candidate for candidate in read_text(*texts).candidates if candidate.severity == "fail"]


def read_text(*texts: str) -> LogReading:
    """Read the output of one job, whole or node by node."""
    scanner = Scanner()
    for text in texts:
        scanner.scan("output", (text[start : start + BLOCK_SIZE] for start in range(0, len(text), BLOCK_SIZE)))
    return _reading(scanner.logs())


def read_logs(sources: Sequence[str]) -> LogReading:
    """Read files, folders or "-" as the logs of one job. Raises InputError."""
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
        raise NotALog(f"{skipped[0]}, and none of the {len(found):,} files holds text")

    reading = _reading(scanner.logs())
    if damaged and not reading.shows_failure:
        raise InputError(f"{damaged[0]}, and the part that can be read shows no failure")
    notes = [f"Read {count(len(found) - len(skipped), 'log')}."]
    notes += [f"Read only in part: {error}." for error in damaged[:3]]
    if skipped:
        notes.append(f"Skipped {count(len(skipped), 'file')} without text: {skipped[0]}.")
    return replace(reading, notes=[*notes, *reading.notes])


def _reading(logs: JobLogs) -> LogReading:
    last = last_run(logs)
    notes = [] if last is logs else ["The job was started more than once. Only its last run is judged."]
    return LogReading(
        candidates=candidates_in(last),
        nodes=last.nodes,
        place=logs.place,
        made_progress=made_progress(last),
        notes=notes,
    )
