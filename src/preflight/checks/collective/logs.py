"""The cause that the output of a failed collective's ranks points to."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from preflight.causes import fill
from preflight.model.collective import Attempt, TaskResult
from preflight.text import size

# The mesh and the master stage have tested the rest of what a log can point to, and the releases have been compared.
_LOCAL_CAUSES = ("shm.", "limits.", "gpu.", "rdma.", "versions.known-bug")
_VAGUE_CAUSES = ("rdma.path", "gpu.p2p")  # a trial can tell more precisely which transport fails
_RANKS_READ = 64
_NO_MEMORY = re.compile(r"out of memory|Cannot allocate memory|MemoryError|bad_alloc|can't allocate memory", re.I)
_GPU_IS_FULL = re.compile(r"Tried to allocate")  # torch's allocator, which also says how much was free


@dataclass(frozen=True, slots=True)
class LoggedCause:
    code: str
    summary: str
    fix: str
    nodes: tuple[str, ...] = ()  # those whose output shows it, where all were read

    @property
    def is_vague(self) -> bool:
        return self.code in _VAGUE_CAUSES


@lru_cache(maxsize=1024)
def _cause_in(text: str, address_space: int | None) -> LoggedCause | None:
    if address_space and _NO_MEMORY.search(text) and not _GPU_IS_FULL.search(text):
        return LoggedCause(
            "collective.failed",
            f"The address space is limited to {size(address_space)} by ulimit -v.",
            "CUDA reserves far more address space than it uses. Lift the limit in the job script, "
            "and in the scheduler or /etc/security/limits.conf if that fails:\n  ulimit -v unlimited",
        )
    from preflight.explain import causes_in  # its signatures are slow to load, and a healthy run needs none

    for found in causes_in(text)[:1]:
        if found.cause.code.name.startswith(_LOCAL_CAUSES) and found.confidence != "possible":
            fix = "\n".join(fill(fix.text, found.values) for fix in found.cause.fixes("unknown"))
            return LoggedCause(found.cause.code.name, fill(found.cause.summary, found.values), fix)
    return None


def logged_cause(attempt: Attempt) -> LoggedCause | None:
    """Return the first cause that a node's output names. No log explains a wrong result."""
    if attempt.symptom == "wrong":
        return None
    stuck = [rank for rank in zip(attempt.group.slots, attempt.results, strict=True) if rank[1].status == "stopped"]
    failed = [*attempt.witnesses, *(stuck if attempt.symptom == "error" else [])]
    results: defaultdict[str, list[TaskResult]] = defaultdict(list)
    for slot, result in failed[:_RANKS_READ]:
        results[slot.node].append(result)
    causes = {
        node: _cause_in("\n".join(line for r in own for line in (*r.log, r.error)), own[0].address_space)
        for node, own in results.items()
    }
    if not (first := next(filter(None, causes.values()), None)):
        return None
    nodes = [node for node, cause in causes.items() if cause and cause.code == first.code]
    return LoggedCause(first.code, first.summary, first.fix, tuple(nodes) if len(failed) <= _RANKS_READ else ())
