"""Faults that show in the nodes' own facts."""

from __future__ import annotations

from preflight.checks.fault import Fault
from preflight.checks.gpus.nodes import gpu_faults
from preflight.checks.host import host_faults
from preflight.checks.job.accelerate import launch_faults
from preflight.checks.job.agreement import agreement_faults
from preflight.checks.job.settings import setting_faults
from preflight.checks.job.software import torch_faults, version_faults
from preflight.checks.rdma.nodes import rdma_faults
from preflight.checks.shared_memory import shared_memory_faults
from preflight.checks.storage import storage_faults
from preflight.model.job import Jobs
from preflight.model.master import address_owner
from preflight.model.observations import Observations


def node_faults(observations: Observations, jobs: Jobs) -> list[Fault]:
    faults = list(torch_faults(observations))
    with_torch = jobs.keys() - {node for fault in faults for node in fault.nodes if fault.excludes}
    of_gpus = list(gpu_faults(observations, with_torch))
    # A difference between two nodes names both, so it would outlast being hidden on one. That node is not compared.
    explained = (fault for fault in of_gpus if "versions.mismatch" in fault.cause.hides)
    comparable = with_torch - {node for fault in explained for node in fault.nodes}
    address = observations.options.master_addr
    master = address_owner(observations, address) if address else observations.hosts[0]
    nccl_only = [
        *of_gpus,
        *version_faults(observations, comparable),
        *rdma_faults(observations, jobs),
        *setting_faults(jobs, master),
        *agreement_faults(jobs),
    ]
    faults += [fault.as_warning() for fault in nccl_only] if observations.options.backend == "gloo" else nccl_only
    faults += launch_faults(observations, with_torch - {node for fault in faults for node in fault.rules_out})
    return [*faults, *shared_memory_faults(jobs), *host_faults(observations, jobs), *storage_faults(observations)]
