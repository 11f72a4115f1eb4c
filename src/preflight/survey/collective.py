"""Run the planned collectives through the agents, and record how they end."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from preflight.checks.collective.isolation import by_node
from preflight.checks.view import ClusterView
from preflight.model import calls
from preflight.model.collective import Attempt, Group, Product, Slot, TaskResult
from preflight.model.report import Backend
from preflight.plan.collective.measurements import PRODUCT_SIZE, next_bandwidth_round, next_products
from preflight.plan.collective.rounds import next_round
from preflight.survey.agent import Agent
from preflight.survey.cluster import Cluster

_TINY_BYTES, _LARGE_BYTES = 4 << 10, 64 << 20  # small messages use only a few of the rails
_GRACE_SECONDS = 3.0  # once one node has failed, the others have this long to give their own errors
_MAX_ROUNDS = 200  # far more than any plan needs; a search that is left unfinished is reported as a failure
_LOST = TaskResult("lost", "start")

Task = dict[str, object]


def _tasks(group: Group, store: tuple[str, int], seconds: float) -> list[Task]:
    """Return the task of each rank."""
    shared: Task = {
        "backend": group.backend,
        "world_size": len(group.slots),
        "store": store,
        "unset": group.settings.unset,
        "operations": group.operations,
        "sizes": [_TINY_BYTES, _LARGE_BYTES] if group.backend == "nccl" else [_TINY_BYTES],
        "benchmark": group.benchmark_bytes,
        "timeout": seconds,
    }
    diagnostics = dict.fromkeys(group.diagnostics, "1")
    return [
        {**shared, "rank": rank, "gpu": gpu, "env": {**group.settings.env.get(node, {}), **diagnostics}}
        for rank, (node, gpu) in enumerate(group.slots)
    ]


async def _stop(cluster: Cluster, nodes: Iterable[str]) -> None:
    await asyncio.gather(*(cluster.ask(node, calls.stop_tasks) for node in nodes))


async def _run_tasks(
    cluster: Cluster, tasks: dict[str, list[Task]], seconds: float, related: bool
) -> dict[str, list[TaskResult]]:
    """Return the results of each node that answers. All nodes stop soon after one has failed."""
    results: dict[str, list[TaskResult]] = {}
    failed = asyncio.Event()

    async def run_on(node: str) -> None:
        if own := await cluster.ask(node, lambda agent: calls.run_tasks(agent, tasks[node], seconds, related)):
            results[node] = own
        if node not in results or any(result.status != "ok" for result in results[node]):
            failed.set()

    async def stop_after_failure() -> None:
        await failed.wait()
        await asyncio.sleep(_GRACE_SECONDS)
        await _stop(cluster, tasks)

    stopper = asyncio.create_task(stop_after_failure())
    try:
        await asyncio.gather(*map(run_on, tasks))
    finally:
        stopper.cancel()
    return results


def _record_own_failures(cluster: Cluster, results: dict[str, list[TaskResult]]) -> bool:
    """Note the nodes without torch on which preflight's own driver calls failed or crashed. Tell if any did."""
    nodes, failed = cluster.observations.nodes, {}
    for node, own in results.items():
        if (info := nodes.get(node)) and info.libnccl:
            ends = (r.error for r in own if r.status == "untested" or (r.status, r.phase) == ("error", "start"))
            if error := next(ends, ""):
                failed[node] = replace(info, libnccl=replace(info.libnccl, error=error))
    if failed:
        cluster.record(nodes=nodes | failed)
    return bool(failed)


async def _run_together(cluster: Cluster, view: ClusterView, groups: list[Group]) -> list[Attempt]:
    """Run groups that share their nodes: one group, or several on the GPUs of one node.

    When a node drops out, the failure of the other ranks says nothing about them, so only wrong results are returned.
    """
    start, first_node = time.monotonic(), groups[0].nodes[0]
    seconds = max(group.deadline or cluster.options.collective_timeout for group in groups)
    tasks: defaultdict[str, list[Task]] = defaultdict(list)
    for group in groups:
        port = await cluster.ask(first_node, calls.reserve_port)
        if port is None:
            return []
        for slot, task in zip(group.slots, _tasks(group, (view.address_of(first_node), port), seconds), strict=True):
            tasks[slot.node].append(task)

    results = await _run_tasks(cluster, tasks, seconds, related=len(groups) == 1)
    elapsed = time.monotonic() - start
    await _stop(cluster, tasks)  # also shows whether a node has frozen since it answered
    in_order = {node: iter(results.get(node, ())) for node in tasks}
    attempts = [Attempt(group, [next(in_order[s.node], _LOST) for s in group.slots], elapsed) for group in groups]
    untested = _record_own_failures(cluster, results)
    if not untested and all(node in results and node in cluster.agents for node in tasks):
        return attempts
    return [attempt for attempt in attempts if attempt.symptom == "wrong"]


async def _run_round(cluster: Cluster, groups: list[Group]) -> None:
    """Run the groups at the same time, and record their attempts."""
    cluster.progress.step(f"all_reduce, {groups[0].purpose}", 0, 0)
    view, batches = cluster.assessment.view, defaultdict(list)
    for group in groups:
        batches[group.nodes[0]].append(group)
    outcomes = await asyncio.gather(*(_run_together(cluster, view, batch) for batch in batches.values()))
    attempts = [attempt for own in outcomes for attempt in own]
    cluster.record(attempts=[*cluster.observations.attempts, *attempts])
    if len(attempts) < len(groups):
        await cluster.roll_call()


async def verify(cluster: Cluster, backend: Backend) -> None:
    """Run collectives until the settings are verified and every failure is explained. If that is so, none runs."""
    for _ in range(_MAX_ROUNDS):
        if not (groups := next_round(cluster.assessment, backend)):
            return
        await _run_round(cluster, groups)


async def _compute_products(cluster: Cluster, slots: list[Slot], size: int) -> None:
    """Have each of these GPUs compute the matrix product, and record the results."""
    cluster.progress.step("matrix product", 0, 0)
    ranks = {own[0].node: own for own in by_node(slots)}

    async def compute(agent: Agent) -> list[TaskResult]:
        tasks = [{"product": size, "gpu": slot.gpu} for slot in ranks[agent.node]]
        results = await calls.run_tasks(agent, tasks, cluster.options.collective_timeout, related=False)
        await calls.stop_tasks(agent)
        return results

    products = list(cluster.observations.products)
    for node, results in (await cluster.ask_each(ranks, compute)).items():
        products += [Product(slot, size, result) for slot, result in zip(ranks[node], results, strict=True)]
    cluster.record(products=products)


async def measure_bus_bandwidth(cluster: Cluster, backend: Backend) -> None:
    """Time each GPU by itself, then the all_reduce within nodes and across them. Explain whatever fails meanwhile."""
    for _ in range(_MAX_ROUNDS):
        assessment = cluster.assessment
        if slots := next_products(assessment, backend):
            await _compute_products(cluster, slots, PRODUCT_SIZE[backend])
        elif groups := next_round(assessment, backend) or next_bandwidth_round(assessment, backend):
            await _run_round(cluster, groups)
        else:
            return
