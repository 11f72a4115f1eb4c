"""The GPU checks of each node, in the order that puts a cause before what follows from it."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from preflight.causes.gpus.driver import NO_PCI_PATH
from preflight.checks.fault import Fault
from preflight.checks.gpus.busy import busy_faults, left_alone_faults
from preflight.checks.gpus.count import count_faults
from preflight.checks.gpus.driver import driver_fault, hang_fault, predicted_faults
from preflight.checks.gpus.health import health_failures, health_warnings
from preflight.checks.gpus.torch import build_fault, kernel_fault
from preflight.model.gpu_use import Gpu, hardware_of, visible_gpus
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations

_FIND_GPUS = {"cards", "amd", "listed", "cuda"}  # the agent's readers


def _path_faults(info: NodeInfo, gpus: list[Gpu], observations: Observations) -> Iterator[Fault]:
    """Report GPUs that sysfs lacks. An all_reduce on the node settles whether that matters, and names it if so."""
    missing = [gpu.bus_id for gpu in gpus if gpu.bus_id in hardware_of(info).no_pci_path]
    if not missing or any(a.backend == "nccl" and info.name in a.group.nodes for a in observations.attempts):
        return
    detail = f"/sys/class/pci_bus/{missing[0][:7]}/../../{missing[0]} does not resolve"
    yield Fault(cause=NO_PCI_PATH, severity="info", nodes={info.name: detail})


def _first_causes(info: NodeInfo, gpus: list[Gpu]) -> list[Fault]:
    """Return what makes the node's GPUs unusable. Whatever else is wrong with them follows from it."""
    if hang := hang_fault(info):
        return [hang]
    if failures := list(health_failures(info)):
        return failures
    fault = driver_fault(info) or build_fault(info, gpus)
    return [fault] if fault else []


def gpu_count(info: NodeInfo) -> int | None:
    """Return how many GPUs the job would see, or None where that is unknown."""
    if not info.hardware:
        return None
    number = (info.torch.gpus if info.torch else 0) or len(visible_gpus(info))
    return number if number or _FIND_GPUS.isdisjoint(info.hardware.unread) else None


def gpu_faults(observations: Observations, nodes: Collection[str]) -> Iterator[Fault]:
    """Report the GPUs of these nodes that a job cannot see, cannot use, or should leave alone."""
    counts, options = {}, observations.options
    for node, info in observations.nodes.items():
        if node not in nodes or not info.hardware:
            continue
        gpus = visible_gpus(info)
        if causes := _first_causes(info, gpus):
            yield from causes
            continue
        if (number := gpu_count(info)) is not None:
            counts[node] = number
        yield from predicted_faults(info)
        yield from filter(None, [kernel_fault(info, gpus)])
        yield from _path_faults(info, gpus, observations)
        yield from left_alone_faults(info, options) if options.sweep else busy_faults(node, gpus, options)
    of_counts = list(count_faults(observations, counts))
    yield from of_counts
    left_out = {node for fault in of_counts for node in fault.rules_out}
    yield from health_warnings(observations, [node for node in counts if node not in left_out])
