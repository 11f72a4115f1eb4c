"""What NCCL's own diagnostics say. Releases from 2.31 have them, and a sweep turns them on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from preflight.checks.fault import Fault
from preflight.model.collective import TaskResult
from preflight.model.observations import Observations

_RESULT = re.compile(r"NCCL DIAG \[(OK|INFO)\] +(.*)")
_COMMUNICATOR = re.compile(r" in comm 0x[\w/]+")
# These say that a check could not be made, or repeat what preflight compares itself.
_NO_PROBLEM = re.compile(
    r"unavailable (via|across)|temporarily enabled|diagnostics incomplete|cleanup failed"
    r"|^(NCCL environment|CUDA driver version|GPU inventory)"
)


class _Rule(NamedTuple):
    pattern: re.Pattern[str]
    fault: Fault


_CHECK_PEER_ACCESS = "Turn off PCI ACS or the IOMMU. If they are off, have the links between the GPUs checked."
_REMARK = Fault(
    code="gpu.health",
    severity="info",
    nodes={},
    summary="NCCL's own diagnostics have a remark.",
    fix="Nothing, unless the job is slow or fails.",
)
_RULES = (
    _Rule(
        re.compile(r"p2p: (write|read) mismatch"),
        Fault(
            code="gpu.p2p",
            nodes={},
            summary="NCCL's own diagnostics found that data is corrupted between two GPUs.",
            fix=_CHECK_PEER_ACCESS,
            job_error="A hang, or no error while training goes on with corrupt gradients",
            excludes=True,
        ),
    ),
    _Rule(
        re.compile(r"p2p: "),
        Fault(
            code="gpu.p2p",
            severity="warn",
            nodes={},
            summary="NCCL's own diagnostics could not verify peer access between some GPUs.",
            fix=_CHECK_PEER_ACCESS,
        ),
    ),
    _Rule(
        re.compile(r"ECC: uncorrected|NVLink: inactive"),
        Fault(
            code="gpu.health",
            severity="warn",
            nodes={},
            summary="NCCL's own diagnostics report a memory error or an inactive NVLink.",
            fix="Reset the GPU or reboot {the node|these nodes}. If it comes back, have the GPU checked.",
        ),
    ),
)


def passed_checks(result: TaskResult) -> list[str]:
    """Return the names of the diagnostics that a rank's output shows as passed."""
    matches = filter(None, map(_RESULT.search, result.log))
    return list(dict.fromkeys(match[2].partition(":")[0] for match in matches if match[1] == "OK"))


def _remarks(result: TaskResult) -> Iterator[str]:
    for match in filter(None, map(_RESULT.search, result.log)):
        if match[1] == "INFO" and not _NO_PROBLEM.search(match[2]):
            yield _COMMUNICATOR.sub("", match[2]).partition("; ")[0]  # NCCL's advice follows the semicolon


def diagnostic_faults(observations: Observations) -> Iterator[Fault]:
    """Report the remarks of NCCL's diagnostics. Only a group within one node shows which node is meant."""
    for attempt in observations.attempts:
        nodes = attempt.group.nodes
        results = attempt.results if attempt.group.diagnostics else []
        for remark in dict.fromkeys(remark for result in results for remark in _remarks(result)):
            if len(nodes) == 1:
                fault = next((rule.fault for rule in _RULES if rule.pattern.match(remark)), _REMARK)
                yield replace(fault, nodes={nodes[0]: remark})
            else:
                yield replace(_REMARK, nodes=dict.fromkeys(nodes, ""), evidence=[remark])
