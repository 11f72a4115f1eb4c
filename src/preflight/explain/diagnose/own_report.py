"""The failures that preflight's own report, printed by the job's script, had already found."""

from __future__ import annotations

import re

from preflight.causes import CAUSES
from preflight.causes.logs import found_before_the_job
from preflight.errors import InputError
from preflight.explain.diagnose.diagnosis import Diagnosis
from preflight.explain.scan.lines import LogLine
from preflight.explain.scan.prefixes import is_host_name
from preflight.explain.signatures.signature import Meaning
from preflight.hosts.ranges import HostPattern, split_list
from preflight.model.report import Confidence

_QUOTED_NAME = re.compile(r'"([^"]+)"')
_MOST_NODES = 10_000


def reported(lines: list[LogLine], confidence: Confidence) -> list[Diagnosis]:
    """Repeat the failures that these headings of a report name."""
    return [_diagnosis(line, confidence) for line in lines]


def _diagnosis(line: LogLine, confidence: Confidence) -> Diagnosis:
    cause = found_before_the_job(next(cause for cause in CAUSES if cause.code.name == line.get("code")))
    values = {"file": line.file.name, "line": str(line.number)}
    return Diagnosis(Meaning(cause, confidence), line, _names(line.get("nodes")), values=values)


def _names(listed: str) -> list[str]:
    """Expand a list such as `n[1-3],head`, or one in JSON. One that the log has mangled gives no names."""
    try:
        patterns = [HostPattern.parse(name) for name in _QUOTED_NAME.findall(listed) or split_list(listed)]
        if sum(pattern.size() for pattern in patterns) > _MOST_NODES:
            return []
        return [name for pattern in patterns for name in pattern.expand() if is_host_name(name)]
    except InputError:
        return []
