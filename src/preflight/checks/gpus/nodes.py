"""The GPU checks of each node, in the order that puts a cause before what follows from it."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from preflight.checks.fault import Fault
from preflight.checks.gpus.busy import busy_faults
from preflight.checks.gpus.count import count_faults
from preflight.checks.gpus.driver import driver_fault, hang_fault, predicted_faults
from preflight.checks.gpus.health import health_failures, health_warnings
from preflight.checks.gpus.torch import build_fault, kernel_fault
from preflight.model.gpu_use import Gpu, hardware_of, visible_gpus
from preflight.model.nccl import versions
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.model.ranks import backend_of

_WORKS_WITHOUT_PCI_PATH = (2, 10, 3)  # it hangs such a GPU off an unknown CPU
_FIND_GPUS = {"cards", "amd", "listed", "cuda"}  # the agent's readers


def _path_faults(info: NodeInfo, gpus: list[Gpu], observations: Observations) -> Iterator[Fault]:
    """Report GPUs that sysfs lacks. An all_reduce on the node settles whether that matters, and names it if so."""
    missing = [gpu.bus_id for gpu in gpus if gpu.bus_id in hardware_of(info).no_pci_path]
    if not missing or any(a.backend == "nccl" and info.name in a.group.nodes for a in observations.attempts):
        return
    detail = f"/sys/class/pci_bus/{missing[0][:7]}/../../{missing[0]} does not resolve"
    version = versions.known(info.software, info.torch)
    if version and version < _WORKS_WITHOUT_PCI_PATH:
        yield Fault(
            code="gpu.pci-path",
            nodes={info.name: f"{detail}, and NCCL is {versions.spell(version)}"},
            summary="This old NCCL cannot find a GPU in sysfs. That happens in containers and under WSL.",
            fix="Install torch 1.13 or later, whose NCCL does without. Or, in a container, mount the host's /sys.",
            job_error="Could not find real path of /sys/class/pci_bus/..., then unhandled system error",
            excludes=backend_of(observations) != "nccl",
        )
    else:
        yield Fault(
            code="gpu.pci-path",
            severity="info",
            nodes={info.name: detail},
            summary="A GPU has no entry in sysfs. NCCL 2.10.3 and later start without it, and guess the topology.",
            fix="Nothing under WSL. In a container with several GPUs or NICs, mount the host's /sys.",
        )


def _first_causes(info: NodeInfo, gpus: list[Gpu]) -> list[Fault]:
    """Return what makes the node's GPUs unusable. Whatever else is wrong with them follows from it."""
    if hang := hang_fault(info):
        return [hang]
    if failures := list(health_failures(info)):
        return failures
    fault = driver_fault(info) or build_fault(info, gpus)
    return [fault] if fault else []


def gpu_faults(observations: Observations, nodes: Collection[str]) -> Iterator[Fault]:
    """Report the GPUs of these nodes that a job cannot see, cannot use, or should leave alone."""
    counts = {}
    for node, info in observations.nodes.items():
        if node not in nodes or not info.hardware:
            continue
        gpus = visible_gpus(info)
        if causes := _first_causes(info, gpus):
            yield from causes
            continue
        number = (info.torch.gpus if info.torch else 0) or len(gpus)
        if number or _FIND_GPUS.isdisjoint(info.hardware.unread):  # otherwise the number is unknown
            counts[node] = number
        yield from predicted_faults(info)
        yield from filter(None, [kernel_fault(info, gpus)])
        yield from _path_faults(info, gpus, observations)
        yield from busy_faults(node, gpus, observations.options)
    of_counts = list(count_faults(observations, counts))
    yield from of_counts
    left_out = {node for fault in of_counts for node in fault.rules_out}
    yield from health_warnings(observations, [node for node in counts if node not in left_out])
