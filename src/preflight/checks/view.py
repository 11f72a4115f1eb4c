"""The observations, with the views of them that several families of rules need."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import cached_property

from preflight.checks.collective.search import FailureSearch, failure_searches
from preflight.model.addresses import is_link_local
from preflight.model.collective import Attempt
from preflight.model.job import Jobs
from preflight.model.master import address_owner
from preflight.model.nccl.log import Choices, read_choices
from preflight.model.network import Endpoint
from preflight.model.observations import Observations
from preflight.model.ranks import backend_of
from preflight.model.speeds import Speeds, speeds_of
from preflight.model.topology import ProbedNetwork, Topology


def job_attempt(observations: Observations) -> Attempt | None:
    """Return the last collective that ran under the job's own settings."""
    return next((attempt for attempt in reversed(observations.attempts) if attempt.group.as_job), None)


def logs_of(attempt: Attempt | None) -> dict[str, Choices]:
    lines: dict[str, list[str]] = defaultdict(list)
    if attempt and attempt.backend == "nccl":
        for slot, result in zip(attempt.group.slots, attempt.results, strict=True):
            lines[slot.node] += result.log
    return {node: read_choices(own) for node, own in lines.items()}


class ClusterView:
    """`chosen` holds the nodes that the best network joins, each with its endpoints there. The first bootstraps."""

    def __init__(
        self, observations: Observations, jobs: Jobs, topology: Topology, chosen: dict[str, list[Endpoint]]
    ) -> None:
        self.observations, self.jobs, self.topology, self.chosen = observations, jobs, topology, chosen
        self.backend = backend_of(observations)
        # The frameworks on torch all make a Gloo group.
        self.needs_gloo = self.backend == "gloo" or bool(set(observations.options.framework) - {"jax"})
        self.as_job = job_attempt(observations)
        self.job_logs = logs_of(self.as_job)

    @cached_property
    def main(self) -> ProbedNetwork:
        """The best network. A node that is not on it is held to its most promising endpoint."""
        topology, members = self.topology, {node: endpoints[0] for node, endpoints in self.chosen.items()}
        for home, _ in Counter(map(topology.network_of.__getitem__, members.values())).most_common(1):
            members = home.members | members
        stand_ins = [topology.best_endpoint(node) for node in self.jobs if node not in members]
        return topology.network([*members.values(), *filter(None, stand_ins)])

    @cached_property
    def failure_searches(self) -> list[FailureSearch]:
        """What each failed collective has been narrowed down to."""
        return failure_searches(self.observations, self.jobs)

    @cached_property
    def needed(self) -> set[Endpoint]:
        """The probed endpoints that the job needs as it is set up now."""
        return {endpoint for job in self.jobs.values() for endpoint in job.needed if endpoint in self.topology.probes}

    @cached_property
    def intended_master(self) -> str | None:
        """The node that the job takes for its master. None where the master's address means no listed node."""
        observations = self.observations
        return (
            address_owner(observations, observations.options.master_addr)
            if observations.options.master_addr
            else observations.hosts[0]
        )

    @cached_property
    def speeds(self) -> list[Speeds]:
        """What a sweep measured, for each network."""
        measured = dict.fromkeys(
            self.topology.network_of.get(transfer.target) for transfer in self.observations.transfers
        )
        return [speeds_of(network, self.observations) for network in measured if network]

    def address_of(self, node: str) -> str:
        """Return an address at which the other nodes reached this one, on the chosen network where that will do."""
        endpoint = self.chosen[node][0]
        if is_link_local(endpoint.ip):  # its zone is a number that can differ between nodes
            working = [e for e in self.topology.endpoints[node] if self.topology.works(e, self.chosen)]
            endpoint = self.topology.best_endpoint(node, working) or endpoint
        return f"{endpoint.ip}%{endpoint.scope}" if is_link_local(endpoint.ip) else endpoint.ip
