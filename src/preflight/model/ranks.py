"""The backend that can run, and the ranks that each node can give it."""

from __future__ import annotations

from preflight.model.collective import Slot
from preflight.model.facts import TorchRuntime
from preflight.model.gpu_use import idle_nodes, is_left_alone, visible_gpus
from preflight.model.observations import Observations
from preflight.model.report import Backend


def has_torch(observations: Observations) -> bool:
    """Tell whether the job has torch. A node that then lacks it is at fault, and gets no other way to run a rank."""
    return any(info.software.torch for info in observations.nodes.values())


def runtimes(observations: Observations) -> dict[str, TorchRuntime]:
    """Return what runs the ranks of each node: torch, or else libnccl by itself."""
    by_torch = has_torch(observations)
    return {n: own for n, info in observations.nodes.items() if (own := info.torch if by_torch else info.libnccl)}


def backend_of(observations: Observations) -> Backend | None:
    """Return the backend to test, or None when no collective is wanted or `auto` finds nothing to run it."""
    asked = observations.options.backend
    if asked != "auto":
        return None if asked == "none" else asked
    loaded = [runtime for runtime in runtimes(observations).values() if not runtime.error]
    return "nccl" if any(runtime.gpus for runtime in loaded) else "gloo" if loaded else None


def own_call_errors(observations: Observations) -> dict[str, str]:
    """Return the error of each node on which preflight's own calls to libcuda or libnccl failed."""
    direct = {} if has_torch(observations) else runtimes(observations)
    return {node: runtime.error for node, runtime in direct.items() if runtime.error}


def unable_nodes(observations: Observations) -> list[str]:
    """Return the nodes that can run no more collectives: those that are lost, and those where preflight failed."""
    with_gaps = (gap.node for gap in observations.gaps if gap.column == "all_reduce")
    return list(dict.fromkeys([*observations.lost, *with_gaps, *own_call_errors(observations)]))


def slots_of(observations: Observations, nodes: list[str], backend: Backend) -> dict[str, list[Slot]]:
    """Return one rank for each free GPU, or with Gloo for each node. A sweep leaves busy nodes out altogether."""
    idle, unable, slots = set(idle_nodes(observations)), set(unable_nodes(observations)), {}
    loaded = runtimes(observations)
    for node in nodes:
        info, runtime = observations.nodes[node], loaded.get(node)
        if not runtime or backend not in runtime.backends or node in unable:
            continue
        if observations.options.sweep and node not in idle:
            continue
        busy = {gpu.ordinal for gpu in visible_gpus(info) if is_left_alone(gpu, observations)}
        free = [gpu for gpu in range(runtime.gpus) if gpu not in busy]
        if backend == "gloo" or free:
            slots[node] = [Slot(node, None)] if backend == "gloo" else [Slot(node, gpu) for gpu in free]
    return slots
