"""Which nodes a job does without, where it needs fewer than it is given."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from preflight.advice.moving import Slowdown, slowdowns_of_moving
from preflight.causes.rendezvous import RENDEZVOUS_CODES

if TYPE_CHECKING:
    from preflight.advice.assess import Assessment


@dataclass(frozen=True)
class SetAside:
    """Nodes that no fault rules out by itself."""

    from_job: frozenset[str] = frozenset()
    from_network: frozenset[str] = frozenset()  # the network is chosen as if these were not there

    def plus(self, from_job: Collection[str] = (), from_network: Collection[str] = ()) -> SetAside:
        return SetAside(self.from_job.union(from_job), self.from_network.union(from_network))


def _slowdowns_of_moving(assessment: Assessment) -> list[Slowdown]:
    usable = set(assessment.usable)
    return list(slowdowns_of_moving(assessment.view, usable, assessment.settings)) if usable else []


def slowdowns_of(assessment: Assessment) -> list[Slowdown]:
    """Return the speed that the settings give up, by leaving a network or in any other way."""
    view, usable = assessment.view, set(assessment.usable)
    found = _slowdowns_of_moving(assessment)
    on_sockets = {node for node in usable if not view.jobs[node].transport.is_rdma}
    for fault in assessment.faults:
        fix = fault.settings_fix
        if fix and fix.cost and not fix.chosen and assessment.is_fixed_by_settings(fault):
            found.append(Slowdown(fix.cost, on_sockets if fix.between and on_sockets else usable & fault.nodes.keys()))
    return found


def culprits_of(slowdowns: list[Slowdown]) -> set[str]:
    """Return the nodes without which none of these is needed, or none where leaving nodes out does not help."""
    helps = all(slowdown.because_of for slowdown in slowdowns)
    return {node for slowdown in slowdowns for node in slowdown.because_of} if helps else set()


def _failing(assessment: Assessment) -> set[str]:
    """Return the usable nodes that have a failure which no setting fixes."""
    usable, found = set(assessment.usable), set()
    has_tried_other_master = any(trial.plan.role == "fallback" for trial in assessment.view.observations.master)
    for fault in assessment.faults:
        is_open = fault.severity == "fail" and not fault.excludes and not assessment.is_fixed_by_settings(fault)
        if not is_open or fault in assessment.faults_of_job:
            continue
        may_get_a_fix = fault.code in RENDEZVOUS_CODES and not has_tried_other_master and not assessment.master
        has_lost_one_end = fault.code.between_nodes and not usable.issuperset(fault.nodes)
        if not (may_get_a_fix and assessment.view.observations.options.checks_master) and not has_lost_one_end:
            found |= usable & fault.nodes.keys()
    return found


def further_set_aside(assessment: Assessment, so_far: SetAside) -> SetAside:
    """Add the nodes that fail, else those that cost speed, else those to be drained, while enough others remain."""
    observations = assessment.view.observations
    options = observations.options
    if not (options.need or options.ignore):
        return so_far
    off_network = culprits_of(_slowdowns_of_moving(assessment))
    ignored = {node for fault in assessment.faults if fault.is_ignored for node in fault.nodes}
    if off_network and off_network <= ignored - so_far.from_network:
        return so_far.plus(from_network=off_network)
    if not options.need:
        return so_far
    count = len(assessment.usable) + len(observations.unchecked)
    room = min(count - options.need, len(assessment.usable) - 1)
    if 0 < len(failing := _failing(assessment)) <= room:
        return so_far.plus(failing)
    if 0 < len(slow := culprits_of(slowdowns_of(assessment))) <= room:
        return so_far.plus(slow, off_network)
    to_drain = {node for fault in assessment.faults for node in assessment.nodes_to_drain(fault)}
    surplus = max(0, min(room, count - (options.most_nodes or options.need)))
    return so_far.plus([node for node in reversed(assessment.usable) if node in to_drain][:surplus])
