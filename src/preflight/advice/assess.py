"""The only place where faults, usable nodes and settings are decided."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from preflight.advice.choice import CandidateNetworks, candidate_networks, chosen_endpoints
from preflight.advice.drain import causes_to_drain
from preflight.advice.ignoring import readmitted, with_ignored
from preflight.advice.moving import with_cost_of_moving
from preflight.advice.selection import SetAside, further_set_aside
from preflight.advice.settings import settings_for
from preflight.advice.symptoms import without_symptoms
from preflight.causes import Cause
from preflight.causes.network.connections import UNREACHED
from preflight.causes.network.interfaces import IFNAME_NO_MATCH, IFNAME_UNREACHABLE
from preflight.causes.rendezvous import PORT_BLOCKED, RENDEZVOUS_CODES
from preflight.checks.access import access_faults
from preflight.checks.collective.faults import benchmark_faults, collective_faults, skipped_faults
from preflight.checks.fault import Fault
from preflight.checks.incomplete import gap_faults, unprobed_faults
from preflight.checks.job.frameworks import framework_faults
from preflight.checks.job.needs import missing_faults
from preflight.checks.job.outcome import earlier_faults, outcome_faults
from preflight.checks.network.counters import with_counter_faults
from preflight.checks.network.gloo import gloo_faults
from preflight.checks.network.interfaces import broken_endpoints, network_faults
from preflight.checks.network.throughput import throughput_faults
from preflight.checks.nodes import node_faults
from preflight.checks.rdma.log import with_logged_transports
from preflight.checks.rdma.paths import rdma_path_faults
from preflight.checks.rendezvous.faults import rendezvous_faults
from preflight.checks.view import ClusterView, job_attempt, logs_of
from preflight.model.collective import Attempt
from preflight.model.job import jobs_of, same_in_effect
from preflight.model.master import working_trial
from preflight.model.observations import Observations
from preflight.model.rendezvous import MasterTrial
from preflight.model.report import Backend
from preflight.model.settings import Settings
from preflight.model.topology import Topology

_OF_NCCL_ALONE = (IFNAME_NO_MATCH, IFNAME_UNREACHABLE)  # Gloo makes its own choice of interface


@dataclass(frozen=True)
class Assessment:
    """What the observations so far amount to. The survey reads it to learn what to test next."""

    view: ClusterView
    candidates: CandidateNetworks | None  # the networks that are equally good but for their speed
    faults: list[Fault]
    usable: list[str]  # the nodes that nothing rules out; empty when they are too few for a job
    testable: list[str]  # those, and the nodes that only a prediction rules out
    settings: Settings  # for the usable nodes
    master: MasterTrial | None  # one that all of them reached
    keeps_own_master: bool  # a bug in preflight left it untested, or its fault is ignored, so the job gets it as it is
    faults_of_job: list[Fault]  # what the failure of COMMAND showed

    @cached_property
    def _usable(self) -> set[str]:
        return set(self.usable)

    @property
    def job_nodes(self) -> list[str]:
        """The nodes that the job would run on, the master's first, since only node rank 0 opens the master port."""
        observations = self.view.observations
        master = self.master.plan.node if self.master else self.view.intended_master if self.keeps_own_master else None
        able = sorted([*self.usable, *observations.unchecked], key=lambda node: node != master)
        wanted = set(able[: observations.options.most_nodes or observations.options.need])
        return sorted((node for node in observations.hosts if node in wanted), key=lambda node: node != master)

    @property
    def has_new_master(self) -> bool:
        """Whether the job starts without the node that it took for its master, so that another takes its place."""
        intended, observations = self.view.intended_master, self.view.observations
        return bool(self.master) and intended in observations.hosts and intended not in self.job_nodes

    @property
    def spares(self) -> list[str]:
        """The nodes that work too, and that the job does not need."""
        observations = self.view.observations
        unneeded = {*self.usable, *observations.unchecked}.difference(self.job_nodes)
        return [node for node in observations.hosts if node in unneeded]

    def is_fixed_by_settings(self, fault: Fault) -> bool:
        """Tell whether the settings remove this fault."""
        return _settings_fix_applies(fault, self._usable)

    @cached_property
    def _causes_to_drain(self) -> set[Cause]:
        return causes_to_drain(self.faults, self.view.observations)

    def nodes_to_drain(self, fault: Fault) -> set[str]:
        """Return the nodes that an admin must repair for this fault."""
        is_drained = fault.cause in self._causes_to_drain and fault.severity != "info"
        return fault.nodes.keys() - fault.spared if is_drained else set()

    def verifying_attempt(self, nodes: Collection[str]) -> Attempt | None:
        """Return a collective that passed on all these nodes under settings that act as the recommended ones do."""
        for attempt in reversed(self.view.observations.attempts):
            covers = attempt.ok and set(attempt.group.nodes).issuperset(nodes)
            if covers and same_in_effect(self.view.jobs, nodes, attempt.settings, self.settings, attempt.backend):
                return attempt
        return None


def _settings_fix_applies(fault: Fault, usable: set[str]) -> bool:
    """A setting is not worth its cost for the sake of nodes that are left out anyway."""
    if fault.settings_fix is None or usable.isdisjoint(fault.nodes):
        return False
    groups = fault.settings_fix.between
    return not groups or sum(not usable.isdisjoint(group) for group in groups) > 1


def _is_settled(fault: Fault, usable: set[str]) -> bool:
    """Tell whether the usable nodes of a fault differ only from nodes that are left out anyway."""
    is_difference = bool(fault.settings_fix and fault.settings_fix.between)
    return is_difference and not usable.isdisjoint(fault.nodes) and not _settings_fix_applies(fault, usable)


def _downgrade_refuted_predictions(faults: Iterable[Fault], observations: Observations) -> list[Fault]:
    """Make warnings of predictions that a collective has refuted, or that concern a backend the job does not use."""
    passed: defaultdict[Backend, set[str]] = defaultdict(set)
    if (
        (attempt := job_attempt(observations))
        and attempt.ok
        and len(attempt.group.nodes) >= min(2, len(observations.nodes))
    ):
        passed[attempt.backend].update(attempt.group.nodes)

    def is_excused(fault: Fault) -> bool:
        if fault.predicts == "nccl" and observations.options.backend == "gloo":
            return True
        return fault.predicts is not None and fault.nodes.keys() <= passed[fault.predicts]

    return [fault.as_warning() if is_excused(fault) else fault for fault in faults]


def _ruled_out(faults: Iterable[Fault]) -> set[str]:
    return {node for fault in faults for node in fault.rules_out}


def _remaining(view: ClusterView, faults: Iterable[Fault], set_aside: SetAside) -> list[str]:
    """Return the nodes on the chosen network that no fault rules out, if they are enough for a job."""
    observations, left_out = view.observations, _ruled_out(faults) | set_aside.from_job
    nodes = [node for node in view.chosen if node not in left_out]
    most = observations.options.need or len(observations.hosts) - len(observations.aliases)
    return nodes if len(nodes) + len(observations.unchecked) >= min(2, most) else []


def _rendezvous(view: ClusterView, usable: list[str]) -> tuple[MasterTrial | None, list[Fault], bool]:
    """Return a master that works, the faults of the rendezvous, and whether the job keeps its own master untested."""
    observations, options = view.observations, view.observations.options
    may_be_elsewhere = not observations.nodes or (options.master_addr and view.intended_master not in view.jobs)
    if options.checks_master and observations.unchecked and may_be_elsewhere:
        return None, [], True
    master = working_trial(observations, usable)
    faults = list(rendezvous_faults(view, master))
    has_gap = options.checks_master and any(gap.column == "master" for gap in observations.gaps)
    is_verified = master and (master.plan.role == "job" or not options.master_addr)
    if has_gap and not is_verified and not any(fault.severity == "fail" for fault in faults):
        return None, faults, True
    return master, faults, False


def _faults_between_nodes(view: ClusterView, of_nodes: list[Fault]) -> list[Fault]:
    observations = view.observations
    of_network = with_counter_faults(
        view, with_cost_of_moving(view, _downgrade_refuted_predictions(network_faults(view), observations))
    )
    broken = (fault for fault in of_network if fault.severity == "fail" and fault.code not in _OF_NCCL_ALONE)
    faults = [
        *of_network,
        *gloo_faults(view, {node for fault in broken for node in fault.nodes}),
        *framework_faults(view),
        *rdma_path_faults(view),
        *throughput_faults(view),
        *gap_faults(view),
        *unprobed_faults(view),
    ]
    faults = _downgrade_refuted_predictions(faults, observations)
    return [*faults, *collective_faults(view, [*of_nodes, *faults]), *benchmark_faults(view)]


def _unexplained_absences(view: ClusterView, faults: list[Fault]) -> Iterator[Fault]:
    """Report the nodes that the chosen network does not join and no failure names, so none is left out in silence."""
    named = {node for fault in faults if fault.severity == "fail" or fault.is_ignored for node in fault.nodes}
    if view.chosen and (absent := [node for node in view.jobs if node not in view.chosen and node not in named]):
        yield Fault(cause=UNREACHED, nodes=dict.fromkeys(absent, f"not joined to the others by {view.main.name}"))


def _assess(observations: Observations, set_aside: SetAside) -> Assessment:
    rules = observations.options.ignore
    jobs = with_logged_transports(jobs_of(observations), logs_of(job_attempt(observations)))
    topology = Topology(observations)
    of_nodes = _downgrade_refuted_predictions(
        [*access_faults(observations), *node_faults(observations, jobs), *missing_faults(observations)], observations
    )
    broken = broken_endpoints(ClusterView(observations, jobs, topology, chosen={}))
    fit = jobs.keys() - _ruled_out(of_nodes := with_ignored(of_nodes, rules)) - set_aside.from_job
    candidates = candidate_networks(topology, jobs, fit, broken, set_aside.from_network) if topology.probes else None
    view = ClusterView(
        observations, jobs, topology, chosen_endpoints(candidates, jobs, observations.samples) if candidates else {}
    )

    faults = [*of_nodes, *_faults_between_nodes(view, of_nodes)]
    faults += _unexplained_absences(view, faults)
    faults = with_ignored([*faults, *earlier_faults(observations.earlier_attempts)], rules)
    if endpoints := readmitted(view, faults):
        joined = view.chosen | endpoints
        view = ClusterView(observations, jobs, topology, {node: joined[node] for node in jobs if node in joined})
    usable = _remaining(view, faults, set_aside)

    # These depend on which nodes are usable, and rule none out.
    master, of_rendezvous, keeps_own_master = _rendezvous(view, usable)
    if endpoints and not master:  # the master's port only shows the ignored fault again
        of_rendezvous = [fault for fault in of_rendezvous if fault.code is not PORT_BLOCKED.code]
        keeps_own_master = bool(usable)
    faults = with_ignored([*faults, *of_rendezvous, *skipped_faults(view, usable)], rules)
    if not master and any(fault.is_ignored and fault.code in RENDEZVOUS_CODES for fault in faults):
        keeps_own_master = bool(usable)
    of_job = []
    if observations.job:  # last, since the checks before the job stand as they were made
        of_job = with_ignored(outcome_faults(observations.job, jobs), rules)
        faults += of_job
        left_out = _ruled_out(faults)
        usable = [node for node in usable if node not in left_out]
    together = set(usable)
    faults = without_symptoms([fault.as_warning() if _is_settled(fault, together) else fault for fault in faults])

    settings_fixes = [
        fault.settings_fix for fault in faults if fault.settings_fix and _settings_fix_applies(fault, together)
    ]
    return Assessment(
        view=view,
        candidates=candidates,
        faults=faults,
        usable=usable,
        testable=_remaining(view, (fault for fault in faults if not fault.predicts), set_aside),
        settings=settings_for(view, usable, settings_fixes),
        master=master,
        keeps_own_master=keeps_own_master,
        faults_of_job=of_job,
    )


def assess(observations: Observations) -> Assessment:
    """Judge the observations. This is a pure function, and a stage that has not run yet simply adds no fault."""
    set_aside = SetAside()
    while True:
        assessment = _assess(observations, set_aside)
        if set_aside == (set_aside := further_set_aside(assessment, set_aside)):
            return assessment
