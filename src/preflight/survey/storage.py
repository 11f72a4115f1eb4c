"""Try the folders of --checkpoint-dir."""

from __future__ import annotations

import asyncio
import time

from preflight.model import calls
from preflight.model.storage import NO_ANSWER, FolderTrial, PathState, partners
from preflight.survey.agent import Agent
from preflight.survey.cluster import Cluster

_PAUSE_SECONDS = 0.5


async def _compare(cluster: Cluster, folder: str, states: dict[str, PathState], names: dict[str, str]) -> FolderTrial:
    """Have the nodes look for each other's files, for as long as a cache could be hiding one."""
    writers = [node for node, state in states.items() if not state.error]
    unseen = {node: partners(writers, at) for at, node in enumerate(writers)}
    sees: dict[str, set[str]] = {node: set() for node in writers}
    deadline = time.monotonic() + cluster.options.storage_timeout

    async def look(agent: Agent) -> PathState:
        return await calls.look_in_folder(agent, folder, sorted(names[peer] for peer in unseen[agent.node]))

    while asked := [node for node in sees if unseen[node]]:
        answers = await cluster.ask_each(asked, look)
        for node in asked:
            if node in answers and not answers[node].error:
                sees[node] |= {peer for peer in unseen[node] if names[peer] in answers[node].seen}
            else:
                states[node] = answers.get(node, states[node])
                del sees[node]
        # A local disk shows a file at once, so a pair in which such a node missed one is settled.
        missed = {(node, peer) for node in sees for peer in (unseen[node] - sees[node]) if peer in sees}
        settled = {pair for node, peer in missed if states[node].is_local for pair in ((node, peer), (peer, node))}
        unseen = {node: set() for node in sees}
        for node, peer in missed - settled if time.monotonic() < deadline else ():
            unseen[node].add(peer)
        if any(unseen.values()):
            await asyncio.sleep(_PAUSE_SECONDS)
    return FolderTrial(states, sees)


async def check_folders(cluster: Cluster) -> None:
    """Have every node write a file in each folder, read the others', and remove its own."""
    folders, nodes = cluster.options.checkpoint_dir, cluster.observations.nodes
    names = {node: f".preflight-{cluster.token[:12]}-{info.index}" for node, info in nodes.items()}
    planted = await cluster.ask_each(nodes, lambda agent: calls.plant_in_folders(agent, names[agent.node]))
    trials = await asyncio.gather(
        *(
            _compare(
                cluster,
                folder,
                {node: own[at] for node, own in planted.items()},
                {node: f"{name}-{at}" for node, name in names.items()},
            )
            for at, folder in enumerate(folders)
        )
    )
    cluster.record(folders=trials)
    answering = (node for node, own in planted.items() if any(state.error != NO_ANSWER for state in own))
    await cluster.ask_each(answering, calls.remove_scratch_files)
