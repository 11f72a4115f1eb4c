"""The backend that can run, and the ranks that each node can give it."""

from __future__ import annotations

from preflight.model.collective import Slot
from preflight.model.gpu_use import idle_nodes, is_left_alone, visible_gpus
from preflight.model.observations import Observations
from preflight.model.report import Backend


def backend_of(observations: Observations) -> Backend | None:
    """Return the backend to test, or None when no collective is wanted or `auto` finds no torch."""
    asked = observations.options.backend
    if asked != "auto":
        return None if asked == "none" else asked
    loaded = [info.torch for info in observations.nodes.values() if info.torch and not info.torch.error]
    return "nccl" if any(torch.gpus for torch in loaded) else "gloo" if loaded else None


def unable_nodes(observations: Observations) -> list[str]:
    """Return the nodes that can run no more collectives: those that are lost, and those whose torch process failed."""
    return list(
        dict.fromkeys([*observations.lost, *(gap.node for gap in observations.gaps if gap.column == "all_reduce")])
    )


def slots_of(observations: Observations, nodes: list[str], backend: Backend) -> dict[str, list[Slot]]:
    """Return one rank for each free GPU, or with Gloo for each node. A sweep leaves busy nodes out altogether."""
    idle, unable, slots = set(idle_nodes(observations)), set(unable_nodes(observations)), {}
    for node in nodes:
        info = observations.nodes[node]
        if not info.torch or backend not in info.torch.backends or node in unable:
            continue
        if observations.options.sweep and node not in idle:
            continue
        busy = {gpu.ordinal for gpu in visible_gpus(info) if is_left_alone(gpu, observations)}
        free = [gpu for gpu in range(info.torch.gpus) if gpu not in busy]
        if backend == "gloo" or free:
            slots[node] = [Slot(node, None)] if backend == "gloo" else [Slot(node, gpu) for gpu in free]
    return slots
