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
from preflight.model.rdma_probes import RdmaSurvey

_GIN_TYPE, _AUTOMATIC = "NCCL_GIN_TYPE", -1


def _opens_only_other_cards(job: NodeJob, facts: RdmaFacts, survey: RdmaSurvey) -> bool:
    """libmlx5 is libibverbs' driver too. Where it is absent altogether, no card opens, and NCCL takes sockets."""
    if any(port.may_be_mlx5 for port in job.transport.ports):
        return not facts.has_libmlx5 and job.info.name in survey.probed_nodes
    return True


def _crashes(job: NodeJob, survey: RdmaSurvey) -> bool:
    """These releases ask libmlx5 for a card among those that they open, and follow a bad pointer if it names none."""
    release, facts = versions.known(job.info.software, job.info.torch), job.info.rdma or RdmaFacts()
    return (
        release is not None
        and (2, 28, 7) <= release < (2, 29)
        and not job.info.software.is_rocm
        and integer(job.env.get(_GIN_TYPE, ""), _AUTOMATIC) == _AUTOMATIC
        and uses_own_verbs(facts, job.env)
        and _opens_only_other_cards(job, facts, survey)
    )


def release_faults(jobs: Jobs, survey: RdmaSurvey) -> Iterator[Fault]:
    for node, job in jobs.items():
        if _crashes(job, survey):
            cards = ", ".join(dict.fromkeys(port.device for port in job.transport.ports))
            if any(port.may_be_mlx5 for port in job.transport.ports):
                cards += ", and the loader does not find libmlx5.so.1"
            yield Fault(
                cause=CRASH_WITHOUT_MLX5,
                nodes={node: f"NCCL {versions.spell(job.version)} on {cards}"},
                settings_fix=SettingsFix({_GIN_TYPE: "0"}),
                predicts="nccl",
            )
