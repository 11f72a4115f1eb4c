"""How the ranks meet: at the master, through c10d's names, or through an init file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from preflight.causes import rendezvous
from preflight.checks.evidence import by_text, shorten
from preflight.checks.fault import BY_MASTER, Fault
from preflight.checks.rendezvous.init_file import init_file_faults
from preflight.checks.rendezvous.master import failures_of, master_faults, unresolved_of
from preflight.checks.view import ClusterView
from preflight.model.master import takes_endpoint
from preflight.model.network import Resolution
from preflight.model.rendezvous import MasterTrial


def _hosting_faults(view: ClusterView, trial: MasterTrial) -> Iterator[Fault]:
    """Report what keeps torchrun from deciding which node starts the c10d store."""
    address, master = trial.plan.address, view.jobs[trial.plan.node].info
    nameless = {}
    for node, job in view.jobs.items():
        hostname = job.info.facts.hostname
        looks_it_up = hostname != address and node not in view.observations.options.is_host
        if looks_it_up and job.info.names and (error := job.info.resolution(hostname).error):
            nameless[node] = f"{hostname}: {error}"
    if nameless:
        yield Fault(
            cause=rendezvous.OWN_NAME_UNRESOLVED,
            nodes=nameless,
            commands={node: f"--rdzv-conf is_host={int(node == master.name)}" for node in nameless},
        )
    if master.name in nameless or not master.names:
        return
    if not takes_endpoint(view.observations, master, address, trial.resolved.get(master.name, Resolution())):
        hostname = master.facts.hostname
        detail = f"its host name {hostname} resolves to {', '.join(master.resolution(hostname).addresses)}"
        if master.name in view.observations.options.is_host:
            detail = "torchrun is given is_host=0"
        yield Fault(
            cause=rendezvous.NOBODY_HOSTS_STORE,
            nodes={master.name: f"the endpoint is {address}; {detail}"},
            commands={master.name: "--rdzv-conf is_host=1"},
        )


def _rank_zero_faults(view: ClusterView, trial: MasterTrial) -> Iterator[Fault]:
    if problems := unresolved_of(view, trial) | failures_of(view, trial):
        yield Fault(
            cause=rendezvous.RANK_ZERO_NAME,
            nodes={trial.plan.node: f"would be rank 0, and publish the name {trial.plan.address}"},
            evidence=shorten(by_text(problems.items()), 4),
            commands={node: f"--local-addr {view.address_of(node)}" for node in view.chosen},
        )


def job_trial(view: ClusterView) -> MasterTrial | None:
    """Return the last trial of the job's own master."""
    trials = [trial for trial in view.observations.master if trial.plan.role == "job" and trial.plan.node in view.jobs]
    return trials[-1] if trials else None


def rendezvous_faults(view: ClusterView, working: MasterTrial | None) -> Iterator[Fault]:
    """Report what keeps the ranks from meeting. `working` is a master that all usable nodes reached."""
    observations = view.observations
    if observations.init_file and observations.options.init_file:
        yield from init_file_faults(view, observations.init_file, observations.options.init_file)
    if trial := job_trial(view):
        faults = [replace(fault, settings_fix=BY_MASTER if working else None) for fault in master_faults(view, trial)]
        yield from faults
        if observations.options.rendezvous == "c10d" and view.chosen:
            # Some node must host the job's own endpoint, unless it is wrong anyway, and the recommended one too.
            own = trial if all(fault.cause is rendezvous.PORT_TAKEN for fault in faults) else None
            for hosted in filter(None, (own, working)):
                yield from _hosting_faults(view, hosted)
    for trial in observations.master:
        if trial.plan.role == "rank 0" and trial.plan.node in view.jobs:
            yield from _rank_zero_faults(view, trial)
