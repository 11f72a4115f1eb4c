"""What NCCL's own diagnostics say. Releases from 2.31 have them, and a sweep turns them on."""

from __future__ import annotations

import re
from collections.abc import Iterator

from preflight.causes import Cause
from preflight.causes.gpus import health, peers
from preflight.checks.fault import Fault
from preflight.model.collective import TaskResult
from preflight.model.observations import Observations
from preflight.model.report import Severity

_RESULT = re.compile(r"NCCL DIAG \[(OK|INFO)\] +(.*)")
_COMMUNICATOR = re.compile(r" in comm 0x[\w/]+")
# These say that a check could not be made, or repeat what preflight compares itself.
_NO_PROBLEM = re.compile(
    r"unavailable (via|across)|temporarily enabled|diagnostics incomplete|cleanup failed"
    r"|^(NCCL environment|CUDA driver version|GPU inventory)"
)


_RULES: dict[str, tuple[Cause, Severity]] = {
    r"p2p: (write|read) mismatch": (peers.PEER_DATA_CORRUPT, "fail"),
    r"p2p: ": (peers.PEER_ACCESS_UNVERIFIED, "warn"),
    r"ECC: uncorrected": (health.ECC_ERRORS, "warn"),
    r"NVLink: inactive": (health.LINKS_DOWN, "warn"),
    r"": (health.NCCL_REMARK, "info"),
}


def passed_checks(result: TaskResult) -> list[str]:
    """Return the names of the diagnostics that a rank's output shows as passed."""
    matches = filter(None, map(_RESULT.search, result.log))
    return list(dict.fromkeys(match[2].partition(":")[0] for match in matches if match[1] == "OK"))


def _remarks(result: TaskResult) -> Iterator[str]:
    for match in filter(None, map(_RESULT.search, result.log)):
        if match[1] == "INFO" and not _NO_PROBLEM.search(match[2]):
            yield _COMMUNICATOR.sub("", match[2]).partition("; ")[0]  # NCCL's own fix follows the semicolon


def diagnostic_faults(observations: Observations) -> Iterator[Fault]:
    """Report the remarks of NCCL's diagnostics. Only a group within one node shows which node is meant."""
    for attempt in observations.attempts:
        nodes = attempt.group.nodes
        results = attempt.results if attempt.group.diagnostics else []
        for remark in dict.fromkeys(remark for result in results for remark in _remarks(result)):
            if len(nodes) == 1:
                cause, severity = next(rule for start, rule in _RULES.items() if re.match(start, remark))
                yield Fault(cause=cause, severity=severity, nodes={nodes[0]: remark}, excludes=severity == "fail")
            else:
                yield Fault(
                    cause=health.NCCL_REMARK, severity="info", nodes=dict.fromkeys(nodes, ""), evidence=[remark]
                )
