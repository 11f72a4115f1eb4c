"""NCCL releases that cannot start on some RDMA cards."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.causes.job.software import CRASH_WITHOUT_MLX5
from preflight.checks.fault import Fault, SettingsFix
from preflight.model.job import Jobs, NodeJob
from preflight.model.nccl import versions
from preflight.model.nccl.settings import integer
from preflight.model.nccl.transport import uses_own_verbs
from preflight.model.rdma import RdmaFacts

_GIN_TYPE, _AUTOMATIC = "NCCL_GIN_TYPE", -1


def _crashes(job: NodeJob) -> bool:
    """These releases look for an mlx5 card among those that they open, and follow a bad pointer if there is none."""
    release = versions.known(job.info.software, job.info.torch)
    return (
        release is not None
        and (2, 28, 7) <= release < (2, 29)
        and not job.info.software.is_rocm
        and integer(job.env.get(_GIN_TYPE, ""), _AUTOMATIC) == _AUTOMATIC
        and uses_own_verbs(job.info.rdma or RdmaFacts(), job.env)
        and not any(port.may_be_mlx5 for port in job.transport.ports)
    )


def release_faults(jobs: Jobs) -> Iterator[Fault]:
    for node, job in jobs.items():
        if _crashes(job):
            cards = ", ".join(dict.fromkeys(port.device for port in job.transport.ports))
            yield Fault(
                cause=CRASH_WITHOUT_MLX5,
                nodes={node: f"NCCL {versions.spell(job.version)} on {cards}"},
                settings_fix=SettingsFix({_GIN_TYPE: "0"}),
                predicts="nccl",
            )
