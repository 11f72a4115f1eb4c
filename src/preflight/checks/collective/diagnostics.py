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
# From 2.32.6 the results only count these, and the debug log names them.
_MISMATCH = re.compile(r"NCCL INFO P2P ((?:write|read) mismatch .*)")
_COMMUNICATOR = re.compile(r" in comm 0x[\w/]+")
_HOST = re.compile(r" on host (\S+?)\.?(?: |$)")
# These say that a check could not be made or that all is well, or repeat what preflight compares itself.
_NO_PROBLEM = re.compile(
    r"temporarily enabled|cleanup failed|for failure details|No user action"
    r"|^(NCCL environment|(CUDA|NVIDIA)[ \w]* driver version|GPU inventory|Xid/SXid: (no|recent-event scan) )"
    r"|^(?!p2p: |S?Xid \d).*(unavailable|not usable|not-usable|unable to|inaccessible|root access|truncated|incomplete)"
    r"|unavailable (via|across)|diagnostics incomplete"
)
_RULES: dict[str, tuple[Cause, Severity]] = {
    r"p2p: (write|read) mismatch": (peers.PEER_DATA_CORRUPT, "fail"),
    r"p2p: ": (peers.PEER_ACCESS_UNVERIFIED, "warn"),
    r"ECC: uncorrected": (health.ECC_ERRORS, "warn"),
    r"(NVLink|XGMI): ": (health.LINKS_DOWN, "warn"),
    r".*Xid \d.*recommends resetting": (health.NEEDS_RESET, "warn"),
    r".*Xid \d": (health.XID_LOGGED, "warn"),
    r"": (health.NCCL_REMARK, "info"),
}


def passed_checks(result: TaskResult) -> list[str]:
    """Return the names of the diagnostics that a rank's output shows as passed."""
    matches = filter(None, map(_RESULT.search, result.log))
    return list(dict.fromkeys(match[2].partition(":")[0] for match in matches if match[1] == "OK"))


def _remarks(result: TaskResult) -> Iterator[str]:
    for line in result.log:
        if match := _MISMATCH.search(line):
            yield f"p2p: {match[1]}"
        elif (match := _RESULT.search(line)) and match[1] == "INFO" and not _NO_PROBLEM.search(match[2]):
            yield _COMMUNICATOR.sub("", match[2])


def _node_meant(remark: str, nodes: list[str], observations: Observations) -> str | None:
    """Return the node of a group that has only one, or else the one whose host the remark names."""
    if len(nodes) > 1:
        named = {host.partition(".")[0] for host in _HOST.findall(remark)}
        infos = (observations.nodes[node] for node in nodes if node in observations.nodes)
        nodes = [info.name for info in infos if info.facts.hostname.partition(".")[0] in named]
    return nodes[0] if len(nodes) == 1 else None


def diagnostic_faults(observations: Observations) -> Iterator[Fault]:
    """Report the remarks of NCCL's diagnostics. One that fits no single node is only information."""
    for attempt in observations.attempts:
        nodes = attempt.group.nodes
        results = attempt.results if attempt.group.diagnostics else []
        # NCCL's own fix follows the semicolon.
        for remark in dict.fromkeys(remark.partition("; ")[0] for result in results for remark in _remarks(result)):
            if node := _node_meant(remark, nodes, observations):
                cause, severity = next(rule for start, rule in _RULES.items() if re.match(start, remark))
                yield Fault(cause=cause, severity=severity, nodes={node: remark}, excludes=severity == "fail")
            else:
                yield Fault(
                    cause=health.NCCL_REMARK, severity="info", nodes=dict.fromkeys(nodes, ""), evidence=[remark]
                )
