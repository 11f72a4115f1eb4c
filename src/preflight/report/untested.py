"""What a run did not test, for the verdict's own line."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.advice.assess import Assessment
from preflight.causes.incomplete import NO_USUAL_SPEED
from preflight.checks.collective.faults import skip_reason
from preflight.hosts import brief
from preflight.model.gpu_use import idle_nodes, visible_gpus
from preflight.model.ranks import has_torch


def _collectives(assessment: Assessment) -> Iterator[str]:
    view, usable = assessment.view, assessment.usable
    observations = view.observations
    if not observations.attempts:
        yield f"no collective ran ({skip_reason(view, usable)})"
        return
    took_part = {node for attempt in observations.attempts for node in attempt.group.nodes}
    if absent := [node for node in usable if node not in took_part]:
        yield f"no collective ran on {brief(absent, 30)}"
    has_gpus = any(visible_gpus(observations.nodes[node]) for node in usable)
    if has_gpus and all(attempt.backend != "nccl" for attempt in observations.attempts):
        yield "NCCL did not run"
    if observations.options.sweep and not has_torch(observations):
        yield "no GPU computed a matrix product (that needs torch)"


def _links(assessment: Assessment) -> Iterator[str]:
    observations = assessment.view.observations
    if len(observations.nodes) == 1:
        yield "no link was tested (there is no peer)"
        return
    kinds = [kind for kind, sampled in (("TCP", observations.sampled), ("RDMA", observations.rdma.sampled)) if sampled]
    if kinds:
        yield f"the {' and '.join(kinds)} pairs were only sampled"
    if observations.options.sweep:
        if not observations.transfers:
            yield "no speed was measured"
        elif busy := observations.nodes.keys() - set(idle_nodes(observations)):
            yield f"no speed was measured on {brief(busy, 30)}"
        if any(fault.cause is NO_USUAL_SPEED for fault in assessment.faults):
            yield "the speed was compared with no other"


def untested(assessment: Assessment) -> list[str]:
    """Return a clause for each test that did not run in full. With no node, or no end, the verdict says it all."""
    observations = assessment.view.observations
    skipped = [f"preflight failed to check {brief(observations.unchecked, 30)}"] if observations.unchecked else []
    if observations.interrupted or not observations.nodes:
        return skipped
    return [*skipped, *_collectives(assessment), *_links(assessment)]
