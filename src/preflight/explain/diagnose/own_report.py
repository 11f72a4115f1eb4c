"""The failures that preflight's own report, printed by the job's script, had already found."""

from __future__ import annotations

import re

from preflight.causes import CODES
from preflight.errors import InputError
from preflight.explain.diagnose.diagnosis import Diagnosis
from preflight.explain.scan.lines import Line
from preflight.explain.scan.prefixes import is_host_name
from preflight.explain.signatures.signature import Cause, Confidence
from preflight.hosts.ranges import Pattern

_FOLDED_NAME = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")
_QUOTED_NAME = re.compile(r'"([^"]+)"')
_MOST_NODES = 10_000


def reported(lines: list[Line], confidence: Confidence) -> list[Diagnosis]:
    """Repeat the failures that these headings of a report name."""
    return [_diagnosis(line, confidence) for line in lines]


def _diagnosis(line: Line, confidence: Confidence) -> Diagnosis:
    code = line.get("code")
    summary = f"{CODES[code].title}. preflight found this before the job started."
    fix = f"Follow the fix in preflight's report, which is in {line.file.name} from line {line.number}."
    listed = [name for name in _QUOTED_NAME.findall(line.get("listed_nodes")) if is_host_name(name)]
    return Diagnosis(Cause(code, confidence, summary, fix), line, listed or _unfold(line.get("nodes")))


def _unfold(folded: str) -> list[str]:
    """Expand a list such as `n[1-3],head`. One that the log has mangled gives no names."""
    try:
        patterns = [Pattern.parse(name) for name in _FOLDED_NAME.findall(folded)]
        if sum(pattern.size() for pattern in patterns) > _MOST_NODES:
            return []
        return [name for pattern in patterns for name in pattern.expand() if is_host_name(name)]
    except InputError:
        return []
