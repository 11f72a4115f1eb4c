"""Nodes on which the job would see too few GPUs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from statistics import median_high

from preflight.causes import Cause
from preflight.causes.gpus import use
from preflight.checks.fault import Fault
from preflight.hosts import brief
from preflight.model.gpu_use import (
    hardware_of,
    has_gpus,
    installed_count,
    listed_gpus,
    mig_count,
    vendor_of,
    visibility_variables,
)
from preflight.model.majority import split
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.text import count


def _limited_by(info: NodeInfo) -> str:
    """Name the variables and modes that limit the GPUs, as the end of a sentence."""
    parts = [f", {name}={value!r}" for name, value in visibility_variables(info).items()]
    if in_mig := mig_count(hardware_of(info)):
        parts.append(f", MIG mode on {count(in_mig, 'GPU')}")
    return "".join(parts)


def _local_cause(info: NodeInfo) -> Cause | None:
    """Return what the node shows by itself of why the job lacks GPUs."""
    hardware = hardware_of(info)
    if hardware.opens_all_cards and len(hardware.listed) < len(hardware.cards):
        return use.GPU_GONE
    return use.MIG_LEAVES_TOO_FEW if mig_count(hardware) else None


def none_visible(info: NodeInfo, present: int) -> Fault:
    """Return the fault of a node whose driver works, and shows the job no GPU."""
    return Fault(
        cause=_local_cause(info) or (use.NO_AMD_VISIBLE if vendor_of(info) == "AMD" else use.NONE_VISIBLE),
        nodes={info.name: f"{count(present, 'GPU')} in the node, none visible{_limited_by(info)}"},
        excludes=True,
    )


def _lost_cards(observations: Observations) -> set[str]:
    """Return the nodes whose PCI bus has a few GPUs less than others of that model. Half is a smaller machine."""
    by_model = defaultdict[str, dict[str, int]](dict)
    for node, info in observations.nodes.items():
        for gpu in listed_gpus(info)[:1]:
            by_model[gpu.name][node] = installed_count(info)
    lost = set[str]()
    for cards in by_model.values():
        usual = median_high(cards.values())
        lost.update(node for node, own in cards.items() if usual / 2 < own < usual)
    return lost


def _expected(observations: Observations, counts: dict[str, int]) -> tuple[int, str]:
    """Return the number of GPUs that each node needs, and the reason."""
    if observations.options.gpus:
        return observations.options.gpus, f"--gpus asks for {observations.options.gpus}"
    sides = split(counts)
    usual = counts[sides.usual[0]] if sides and sides.has_majority else 0
    # Without GPUs, or under Gloo, torchrun's processes need none.
    ranks = observations.options.nproc_per_node if observations.options.backend != "gloo" else None
    if ranks and ranks > usual and any(counts.values()):
        return ranks, f"torchrun's --nproc-per-node is {ranks}; if the ranks share GPUs, give preflight --gpus N"
    if sides and usual:
        return usual, f"{brief(sides.usual)}: {count(usual, 'GPU')}"
    return int(observations.options.backend == "nccl" or any(counts.values())), "NCCL needs a GPU on every node"


def count_faults(observations: Observations, counts: dict[str, int]) -> Iterator[Fault]:
    """Compare the number of GPUs that the job would see on each node with --gpus, or with the other nodes."""

    def shown(node: str) -> str:
        info = observations.nodes[node]
        on_bus = f", with {installed} on the PCI bus" if (installed := installed_count(info)) > counts[node] else ""
        return count(counts[node], "GPU") + _limited_by(info) + on_bus

    expected, reason = _expected(observations, counts)
    few = [node for node, number in counts.items() if number < expected]
    if few and not any(counts.values()) and not any(has_gpus(observations.nodes[node]) for node in few):
        yield Fault(cause=use.NO_GPUS, nodes=dict.fromkeys(few, ""), evidence=[reason], excludes=True)
    elif few:
        lost = _lost_cards(observations)
        for info in map(observations.nodes.__getitem__, few):
            cause = _local_cause(info) or (use.GPU_GONE if info.name in lost else use.TOO_FEW_GPUS)
            yield Fault(cause=cause, nodes={info.name: shown(info.name)}, evidence=[reason], excludes=True)
    elif (sides := split(counts)) and not observations.options.gpus:
        yield Fault(cause=use.COUNTS_DIFFER, severity="warn", nodes={node: shown(node) for node in sides.odd})
    if in_mig := [node for node in counts if node not in few and mig_count(hardware_of(observations.nodes[node]))]:
        yield Fault(cause=use.MIG_IS_ON, severity="info", nodes={node: shown(node) for node in in_mig})
