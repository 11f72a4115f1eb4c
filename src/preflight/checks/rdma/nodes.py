"""RDMA faults that show in sysfs and in the job's settings."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.causes.incomplete import RDMA_STATE_UNREAD
from preflight.causes.rdma.paths import NOT_IN_PARTITION
from preflight.checks.fault import Fault
from preflight.checks.rdma.gids import gid_faults
from preflight.checks.rdma.ports import port_faults
from preflight.checks.rdma.releases import release_faults
from preflight.checks.rdma.transports import named_network_faults, transport_faults
from preflight.model.job import Jobs
from preflight.model.nccl.routing import PKEY_VALUE, partition_index
from preflight.model.observations import Observations
from preflight.model.rails import rails_of


def _unread_faults(jobs: Jobs) -> Iterator[Fault]:
    for node, job in jobs.items():
        if job.info.rdma and (unread := job.info.rdma.unread_ports):
            yield Fault(cause=RDMA_STATE_UNREAD, severity="warn", nodes={node: ", ".join(port.name for port in unread)})


def _partition_faults(jobs: Jobs) -> Iterator[Fault]:
    for node, job in jobs.items():
        ports = job.transport.data_ports if PKEY_VALUE in job.env else []
        if outside := [port.name for port in ports if partition_index(port, job.env, job.version) is None]:
            detail = f"{job.cite(PKEY_VALUE)}: not in the table of {', '.join(outside)}"
            yield Fault(cause=NOT_IN_PARTITION, nodes={node: detail}, excludes=True, predicts="nccl")


def _without(jobs: Jobs, faults: list[Fault]) -> Jobs:
    """Return the jobs of the nodes that these faults do not explain."""
    explained = {node for fault in faults for node in fault.nodes}
    return {node: job for node, job in jobs.items() if node not in explained} if explained else jobs


def rdma_faults(observations: Observations, jobs: Jobs) -> list[Fault]:
    jobs = {node: job for node, job in jobs.items() if job.info.rdma}
    unread = list(_unread_faults(jobs))
    jobs = _without(jobs, unread)
    if len(observations.hosts) < 2:  # one node sends nothing over the network, but NCCL still starts one
        return [*named_network_faults(jobs), *release_faults(jobs, observations.rdma)]
    rails = rails_of({node: job.transport.ports for node, job in jobs.items()})
    of_ports = list(port_faults(jobs, rails))
    jobs = _without(jobs, [fault for fault in of_ports if fault.excludes])
    of_names = list(named_network_faults(jobs))
    of_gids = gid_faults(jobs, rails, probed=observations.rdma.probed_nodes)
    return [
        *unread,
        *of_ports,
        *of_names,
        *transport_faults(_without(jobs, of_names)),
        *of_gids,
        *release_faults(jobs, observations.rdma),
        *_partition_faults(jobs),
    ]
