"""Measure TCP throughput: briefly to compare networks, and in full for a sweep."""

from __future__ import annotations

from preflight.advice.choice import speed_samples
from preflight.advice.moving import moving_samples
from preflight.model import calls
from preflight.model.gpu_use import idle_nodes
from preflight.model.network import Endpoint
from preflight.model.speeds import Speeds, speeds_of
from preflight.model.throughput import TcpTransfer
from preflight.model.topology import ProbedNetwork
from preflight.plan import sweep
from preflight.survey.cluster import Cluster
from preflight.survey.mesh import Mesh

SAMPLE_SECONDS = 0.25


async def measure(
    cluster: Cluster, mesh: Mesh, transfers: list[tuple[str, Endpoint]], seconds: float
) -> list[TcpTransfer]:
    """Run one round of transfers, in which no source appears twice."""
    targets = {source: target for source, target in transfers if target.node in cluster.agents}
    results = await cluster.ask_each(
        targets, lambda agent: calls.measure(agent, mesh.targets[targets[agent.node]], seconds)
    )
    return [TcpTransfer(source, targets[source], result, alone=len(targets) == 1) for source, result in results.items()]


async def _sample(cluster: Cluster, mesh: Mesh, rounds: list[list[tuple[str, Endpoint]]]) -> list[TcpTransfer]:
    return [sample for transfers in rounds for sample in await measure(cluster, mesh, transfers, SAMPLE_SECONDS)]


async def compare_networks(cluster: Cluster, mesh: Mesh) -> None:
    """Take a brief sample of each network that could be the best, and of any that the job would give up for it."""
    assessment, idle = cluster.assessment, set(idle_nodes(cluster.observations))
    if assessment.candidates and (rounds := speed_samples(assessment.candidates, assessment.view.jobs, idle)):
        cluster.record(samples=await _sample(cluster, mesh, rounds))
    if rounds := moving_samples(cluster.assessment.view, idle):
        cluster.record(moving_samples=await _sample(cluster, mesh, rounds))


async def _run_rounds(cluster: Cluster, mesh: Mesh, network: ProbedNetwork, rounds: list[sweep.Round]) -> None:
    for pairs in rounds:
        wanted = [(source, network.members[target]) for source, target in pairs]
        done = await measure(cluster, mesh, wanted, cluster.options.transfer_seconds)
        cluster.record(transfers=[*cluster.observations.transfers, *done])


async def _examine_suspects(cluster: Cluster, mesh: Mesh, network: ProbedNetwork) -> None:
    """Give slow nodes other partners, and then measure what still stands out, one transfer at a time."""

    def speeds() -> Speeds:
        return speeds_of(network, cluster.observations)

    for _ in range(sweep.MIXING_ROUNDS):
        if not (pairs := sweep.mixing_round(speeds())):
            break
        await _run_rounds(cluster, mesh, network, [pairs, [(target, source) for source, target in pairs]])
    for _ in range(sweep.most_alone(len(network.members))):
        if not (pair := sweep.next_alone(speeds())):
            break
        await _run_rounds(cluster, mesh, network, [[pair]])


async def sweep_links(cluster: Cluster, mesh: Mesh) -> None:
    observations, options = cluster.observations, cluster.options
    idle = set(idle_nodes(observations))
    networks = sweep.networks_in_use(cluster.assessment.view)
    planned = {network: sweep.first_rounds(network.joins(idle), options.all_pairs) for network in networks}
    schedule = {network: rounds for network, rounds in planned.items() if rounds}
    if not schedule:
        return
    note = sweep.cost_note([pairs for rounds in schedule.values() for pairs in rounds], schedule, options)
    cluster.progress.announce(note)
    for network, rounds in schedule.items():
        await _run_rounds(cluster, mesh, network, rounds)
        await cluster.roll_call()
        await _examine_suspects(cluster, mesh, network)
