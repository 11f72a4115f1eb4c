"""The cause that the output of a failed collective's ranks points to, and that the facts of their node allow."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from preflight.causes import Cause
from preflight.causes.gpus.use import ADDRESS_SPACE_LIMITED
from preflight.checks.refutation import is_refuted
from preflight.model.collective import Attempt, TaskResult
from preflight.model.job import Jobs, NodeJob
from preflight.text import size

_RANKS_READ = 64
_NO_MEMORY = re.compile(r"out of memory|Cannot allocate memory|MemoryError|bad_alloc|can't allocate memory", re.I)
_GPU_IS_FULL = re.compile(r"Tried to allocate")  # torch's allocator, which also says how much was free


@dataclass(frozen=True, slots=True)
class LoggedCause:
    cause: Cause
    values: Mapping[str, str] = field(default_factory=dict)
    evidence: Sequence[str] = ()
    is_guess: bool = False
    nodes: Sequence[str] = ()  # those whose output shows it, where all were read


@lru_cache(maxsize=1024)
def _offered_by(text: str) -> list[LoggedCause]:
    """Return the causes that a log offers, likeliest first. An alternative is as sure as the error that it explains."""
    from preflight.explain import causes_in  # its signatures are slow to load, and a healthy run needs none

    offered: list[LoggedCause] = []
    for found in causes_in(text):
        is_guess = offered[-1].is_guess if offered and found.is_alternative else found.confidence == "possible"
        offered.append(LoggedCause(found.cause, found.values, is_guess=is_guess))
    return offered


def _text_of(results: Sequence[TaskResult]) -> str:
    return "\n".join(line for result in results for line in (*result.log, result.error))


def reads_as_setup_error(attempt: Attempt) -> bool:
    """Tell whether the error is of a kind that the node's setup causes. Even if refuted, it points to no hardware."""
    likeliest = (
        offered for _, result in attempt.witnesses[:_RANKS_READ] for offered in _offered_by(_text_of([result]))[:1]
    )
    return any(
        offered.cause.code.eludes_probes and not (offered.is_guess or offered.cause.drains) for offered in likeliest
    )


def _cause_on_node(results: list[TaskResult], job: NodeJob | None) -> LoggedCause | None:
    text = _text_of(results)
    if (limit := results[0].address_space) and _NO_MEMORY.search(text) and not _GPU_IS_FULL.search(text):
        return LoggedCause(ADDRESS_SPACE_LIMITED, evidence=[f"ulimit -v limits the address space to {size(limit)}"])
    first = next((offered for offered in _offered_by(text) if not is_refuted(offered.cause, job)), None)
    return first if first and first.cause.code.eludes_probes and not first.is_guess else None


def logged_cause(attempt: Attempt, jobs: Jobs) -> LoggedCause | None:
    """Return the first cause that a node's output names. No log explains a wrong result."""
    if attempt.symptom == "wrong":
        return None
    stuck = [rank for rank in zip(attempt.group.slots, attempt.results, strict=True) if rank[1].status == "stopped"]
    failed = [*attempt.witnesses, *(stuck if attempt.symptom == "error" else [])]
    results: defaultdict[str, list[TaskResult]] = defaultdict(list)
    for slot, result in failed[:_RANKS_READ]:
        results[slot.node].append(result)
    found = {node: _cause_on_node(own, jobs.get(node)) for node, own in results.items()}
    if not (first := next(filter(None, found.values()), None)):
        return None
    nodes = [node for node, own in found.items() if own and own.cause is first.cause]
    return replace(first, nodes=nodes) if len(failed) <= _RANKS_READ else first
