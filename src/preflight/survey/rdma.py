"""Probe the RDMA paths that the job would use, and in a sweep measure them."""

from __future__ import annotations

import math
from dataclasses import replace

from preflight.model.gpu_use import idle_nodes
from preflight.model.job import Jobs
from preflight.model.rdma_probes import Path, RdmaSurvey
from preflight.model.rdma_speeds import slow_ports
from preflight.plan import rdma, rdma_sweep
from preflight.plan.rdma_gids import gid_trials, under
from preflight.survey.cluster import Cluster
from preflight.survey.rdma_session import ProbeSession


async def _probe(cluster: Cluster, jobs: Jobs, paths: list[Path]) -> ProbeSession:
    session = ProbeSession(cluster, jobs, paths)
    await session.connect()
    await session.probe()
    await session.close()
    return session


async def _follow_up(cluster: Cluster, jobs: Jobs, survey: RdmaSurvey) -> RdmaSurvey:
    """Retry what failed, and in the same round try the GID settings that might fix it."""
    again = rdma.second_round(survey)
    if not again:
        return survey
    trials, own_paths = gid_trials(survey, jobs), list(dict.fromkeys([*survey.results, *again]))
    changed = [new for trial in trials for path in own_paths if (new := under(trial, path)) != path]
    paths = [path for path in dict.fromkeys([*again, *changed]) if not any(end.node in survey.broken for end in path)]
    second = await _probe(cluster, jobs, paths)
    known = survey.results | second.results
    return replace(
        survey,
        results={path: known[path] for path in own_paths if path in known},
        broken=survey.broken | second.broken,
        trials=[
            replace(trial, results={path: known[new] for path in own_paths if (new := under(trial, path)) in known})
            for trial in trials
        ],
    )


async def probe_paths(cluster: Cluster) -> None:
    view = cluster.assessment.view
    survey = rdma.ports_to_probe(view)
    if not survey.ports:
        return
    first = await _probe(cluster, view.jobs, rdma.first_round(view, survey))
    survey = replace(survey, results=first.results, unopened=first.unopened, broken=first.broken)
    cluster.record(rdma=await _follow_up(cluster, view.jobs, survey))


async def measure_bandwidth(cluster: Cluster) -> None:
    survey, options = cluster.observations.rdma, cluster.options
    if not survey.working:
        return
    rounds = rdma_sweep.bandwidth_rounds(survey, set(idle_nodes(cluster.observations)), options.all_pairs)
    if not rounds:
        return
    seconds, volume = math.ceil(len(rounds) * options.transfer_seconds), len(rounds) * options.transfer_gigabytes
    cluster.progress.announce(
        f"RDMA bandwidth takes about {seconds} s, in which a node sends at most {volume:g} GB. "
        "Ports that seem slow are measured twice."
    )
    paths = dict.fromkeys(Path(*sorted(path)) for senders in rounds for own in senders.values() for path in own)
    session = ProbeSession(cluster, cluster.assessment.view.jobs, list(paths))

    async def run(schedule: list[rdma_sweep.Round]) -> RdmaSurvey:
        measured = list(survey.bandwidths)
        for senders in schedule:
            measured += await session.measure(path for own in senders.values() for path in own)
        return replace(survey, bandwidths=measured, broken=survey.broken | session.broken)

    await session.connect(bulk=True)
    survey = await run(rounds)
    survey = await run(rdma_sweep.rechecks(rounds, slow_ports(survey, cluster.observations.nodes)))
    await session.close()
    cluster.record(rdma=survey)
