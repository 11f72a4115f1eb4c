"""The groups that should run next, given the assessment of all that has run so far."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from preflight.advice.assess import Assessment
from preflight.checks.collective.faults import predicts_failure
from preflight.checks.collective.trials import short_deadline
from preflight.checks.view import ClusterView
from preflight.model.collective import OPERATIONS, Group, Slot
from preflight.model.gloo import never_connected_to
from preflight.model.job import same_in_effect
from preflight.model.ranks import slots_of
from preflight.model.report import Backend
from preflight.model.settings import Settings

ALL_TO_ALL_RANKS = 64  # it connects every pair of ranks, so a run leaves it out above this size
_GLOO_REDUCE_SCATTER_SINCE = (2, 6)  # a release of torch


def _torch_release(view: ClusterView, node: str) -> tuple[int, ...]:
    torch = view.jobs[node].info.software.torch
    return tuple(map(int, re.findall(r"\d{1,6}", torch.version if torch else "")[:2]))


def _operations(view: ClusterView, slots: tuple[Slot, ...], backend: Backend) -> tuple[str, ...]:
    """Return the collectives that all these ranks have. They must agree, so no rank decides for itself."""
    left_out = set()
    if backend == "gloo" and min(_torch_release(view, slot.node) for slot in slots) < _GLOO_REDUCE_SCATTER_SINCE:
        left_out.add("reduce_scatter")
    has_failed = any(search.failure.fails_on_extra_demand for search in view.failure_searches)
    if (has_failed or len(slots) > ALL_TO_ALL_RANKS) and not view.observations.options.sweep:
        left_out.add("all_to_all")
    return tuple(name for name in OPERATIONS if name not in left_out)


def check_of(assessment: Assessment, slots: Iterable[Slot], backend: Backend) -> Group:
    """Return a check of these ranks under the recommended settings."""
    ranks = tuple(slots)
    return Group(
        role="check",
        purpose="with the recommended settings",
        backend=backend,
        slots=ranks,
        operations=_operations(assessment.view, ranks, backend),
        recommended=assessment.settings,
        job_settings={slot.node: assessment.view.jobs[slot.node].settings for slot in ranks},
    )


def _can_bootstrap(view: ClusterView, nodes: list[str], backend: Backend) -> bool:
    """Tell whether the probes reached the addresses that the job's own settings would advertise first."""
    jobs, together = view.jobs, set(nodes)
    if backend == "gloo":
        families = {":" in endpoint.ip for node in nodes for endpoint in jobs[node].gloo_endpoints}
        if len(families) > 1 or any(jobs[node].gloo.unknown for node in nodes):
            return False
        spared = never_connected_to({node: jobs[node].gloo for node in nodes})
        needed = [jobs[node].gloo_endpoints for node in nodes if node != spared]
    else:
        needed = [jobs[node].sockets[:1] for node in nodes]
    return all(ends and all(len(nodes) == 1 or view.topology.works(e, together) for e in ends) for ends in needed)


def _could_show_anything(assessment: Assessment, nodes: list[str], backend: Backend) -> bool:
    """Tell whether an attempt under the job's own settings is safe, and its outcome still open."""
    view = assessment.view
    if any(search.setting for search in view.failure_searches):
        return False
    if backend == "nccl" and any("NCCL_COMM_ID" in view.jobs[node].env for node in nodes):
        return False  # that port may belong to a running job
    if _can_bootstrap(view, nodes, backend):
        return True
    if backend == "nccl" and all(view.jobs[node].confirmed for node in nodes):
        return False  # libnccl itself named the address, so nothing is merely predicted
    return any(fault.predicts == backend for fault in assessment.faults)


def _acts_as_recommended(assessment: Assessment, nodes: Collection[str], settings: Settings, backend: Backend) -> bool:
    return same_in_effect(assessment.view.jobs, nodes, settings, assessment.settings, backend)


def _check(assessment: Assessment, backend: Backend) -> Group | None:
    """Return the attempt that would verify the settings, unless one has done so or has failed to."""
    view = assessment.view
    slots = slots_of(view.observations, assessment.usable, backend)
    if not slots or assessment.verifying_attempt(slots):
        return None
    group = check_of(assessment, (slot for own in slots.values() for slot in own), backend)
    for failure in (search.failure for search in view.failure_searches):
        is_same = (failure.group.slots, failure.group.operations) == (group.slots, group.operations)
        if is_same and _acts_as_recommended(assessment, slots, failure.settings, backend):
            return None
    if _acts_as_recommended(assessment, slots, Settings(), backend):
        return replace(group, purpose="with the job's settings", as_job=True)
    return group


def _job_nodes(assessment: Assessment) -> list[str]:
    """Return the nodes to try the job's own settings on. It may work where the recommended ones all fail."""
    for search in assessment.view.failure_searches if not assessment.testable else ():
        for suspect in search.suspects:
            if suspect.kind == "everyone" and search.failure.group.role == "check":
                return [node for node in suspect.nodes if node in assessment.view.jobs]
    return assessment.testable


def _as_the_job(assessment: Assessment, backend: Backend) -> Group | None:
    """Return the attempt under the job's own settings, if they act differently and have not been tried."""
    observations = assessment.view.observations
    slots = slots_of(observations, _job_nodes(assessment), backend)
    if not slots:
        return None
    for attempt in observations.attempts:
        tried = set(attempt.group.nodes)
        if attempt.group.as_job and (tried == slots.keys() or (attempt.ok and tried >= slots.keys())):
            return None
    if not _could_show_anything(assessment, list(slots), backend):
        return None
    group = check_of(assessment, (slot for own in slots.values() for slot in own), backend)
    deadline = None
    if not assessment.testable or predicts_failure(assessment.faults, backend):
        passed = [attempt for attempt in observations.attempts if attempt.ok]
        deadline = short_deadline(len(group.slots), passed, observations.options.collective_timeout)
    return replace(
        group, role="job", purpose="with the job's settings", as_job=True, recommended=Settings(), deadline=deadline
    )


def _trials(view: ClusterView) -> list[Group]:
    """Return the next trials of as many searches as can go on at the same time."""
    groups: list[Group] = []
    taken: set[str] = set()
    for search in view.failure_searches:
        nodes = {node for group in search.wanted for node in group.nodes}
        if taken.isdisjoint(nodes):
            groups += search.wanted
            taken |= nodes
    return groups


def next_round(assessment: Assessment, backend: Backend) -> list[Group]:
    """Return the groups to run next, at the same time. What is expected to pass runs before what may fail."""
    if trials := _trials(assessment.view):
        return trials
    group = _check(assessment, backend) or _as_the_job(assessment, backend)
    return [group] if group else []
