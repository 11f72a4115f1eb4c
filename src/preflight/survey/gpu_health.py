"""Read the GPUs' health again: after the load, and wherever one reading showed something that may pass."""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from dataclasses import replace

from preflight.model import calls
from preflight.model.gpu_health import Peers, doubts
from preflight.model.gpu_use import hardware_of, vendor_of
from preflight.survey.cluster import Cluster

_PAUSE_SECONDS = 1.0  # a change of power state shows as a hardware slowdown for a moment


async def _read(cluster: Cluster, nodes: Collection[str]) -> None:
    nvidia = {node for node in nodes if vendor_of(cluster.observations.nodes[node]) == "NVIDIA"}
    readings = await cluster.ask_each(nodes, lambda agent: calls.gpu_health(agent, agent.node in nvidia))
    infos = dict(cluster.observations.nodes)
    for node, reading in readings.items():
        hardware = hardware_of(infos[node])
        if reading:
            infos[node] = replace(infos[node], hardware=replace(hardware, readings=[*hardware.readings, reading]))
    cluster.record(nodes=infos)


def _readable(cluster: Cluster) -> list[str]:
    """Return the nodes whose driver gave a reading. One that has hung is not asked again."""
    nodes = cluster.observations.nodes
    return [node for node, info in nodes.items() if any(hardware_of(info).readings) and not hardware_of(info).hung]


async def read_again(cluster: Cluster) -> None:
    """Take the further readings. A healthy run needs none."""
    if cluster.options.sweep or not all(attempt.ok for attempt in cluster.observations.attempts):
        await _read(cluster, _readable(cluster))
    peers = Peers(cluster.observations)
    if doubtful := {node for node in _readable(cluster) if doubts(cluster.observations.nodes[node], peers).unconfirmed}:
        await asyncio.sleep(_PAUSE_SECONDS)
        await _read(cluster, doubtful & cluster.observations.nodes.keys())
