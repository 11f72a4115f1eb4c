"""Rails that looked like the job's in sysfs, and that the probes or NCCL's log show to be for something else."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from preflight.checks.view import ClusterView
from preflight.model.gpu_use import installed_count, visible_gpus
from preflight.model.rdma_probes import RdmaSurvey
from preflight.model.topology import components


def _on_other_fabrics(view: ClusterView, survey: RdmaSurvey) -> set[str]:
    """Return the rails outside the one group that reach each other and have a port for each GPU, as storage's are."""
    rails = [name for name in survey.rails if name not in survey.side_rails]
    crossings = [(path.source.rail, path.target.rail) for path in survey.passed_by_rail.get("", [])]
    largest, *others = components(rails, [pair for pair in crossings if survey.side_rails.isdisjoint(pair)])
    gpus = max((installed_count(view.jobs[node].info) for node in survey.needed if node in view.jobs), default=0)
    is_the_jobs = 0 < gpus <= len(largest) and all(len(other) < gpus for other in others)
    # A rail that is dead along itself is no fabric of its own, and NCCL may well choose it.
    return {rail for other in others for rail in other if is_the_jobs and rail in survey.passed_by_rail}


def _idle(view: ClusterView, survey: RdmaSurvey) -> set[str]:
    """Return the rails that carried no channel while an all_reduce passed on every GPU, as the job would run it."""
    if not (view.as_job and view.as_job.ok):
        return set()
    ranks, used = Counter(slot.node for slot in view.as_job.group.slots), set()
    for node in survey.needed:
        if node not in view.job_logs or node not in view.jobs:
            return set()
        carriers, ends = view.job_logs[node].carriers, survey.needed[node]
        is_whole = ranks[node] >= len(visible_gpus(view.jobs[node].info))
        if not (is_whole and carriers and {end.device for end in ends}.issuperset(carriers)):
            return set()
        used |= {end.rail for end in ends if end.device in carriers}
    return survey.rails.keys() - used


def with_side_rails(view: ClusterView) -> RdmaSurvey:
    """Return the survey with every rail marked that the job does not need."""
    survey = view.observations.rdma
    if not survey.needed:
        return survey
    found = _idle(view, survey) | _on_other_fabrics(view, survey)
    return survey if found <= survey.side_rails else replace(survey, side_rails=survey.side_rails | found)
