"""GPUs that compute wrongly, or much more slowly than others of their model."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.causes import incomplete
from preflight.causes.gpus import health
from preflight.checks.fault import Fault
from preflight.model.collective import Slot
from preflight.model.gpu_speed import MEASUREMENTS, slow_gpus, slow_nodes
from preflight.model.nccl.errors import describe_result
from preflight.model.observations import Observations


def _values(slot: Slot) -> dict[str, str]:
    return {"device": "CPU" if slot.gpu is None else "GPU"}


def _device(slot: Slot) -> str:
    return "the CPU" if slot.gpu is None else f"GPU {slot.gpu}"


def product_faults(observations: Observations) -> Iterator[Fault]:
    """Report each matrix product that was wrong or did not finish."""
    for slot, _, result in observations.products:
        nodes = {slot.node: f"{_device(slot)}: {describe_result(result)}"}
        if result.status == "wrong":
            yield Fault(cause=health.WRONG_RESULT, values=_values(slot), nodes=nodes, excludes=True)
        elif result.status != "ok":
            yield Fault(cause=incomplete.PRODUCT_UNFINISHED, values=_values(slot), severity="warn", nodes=nodes)


def speed_faults(observations: Observations) -> Iterator[Fault]:
    """Report the GPUs, and the links between a node's GPUs, that were slow each time that they were measured."""
    for slot, slow in slow_gpus(observations).items():
        if slow.measurements >= MEASUREMENTS:
            speed = f"{slow.best:.3g} TFLOP/s at best, where the median of {slow.peers} like it is {slow.median:.3g}"
            nodes = {slot.node: f"{_device(slot)}: {speed}"}
            yield Fault(cause=health.SLOW_DEVICE, values=_values(slot), severity="warn", nodes=nodes)
    for node, slow in slow_nodes(observations).items():
        if slow.measurements >= MEASUREMENTS:
            speed = f"{slow.best:.3g} GB/s at best, where the median of {slow.peers} nodes is {slow.median:.3g}"
            yield Fault(cause=health.SLOW_WITHIN_NODE, severity="warn", nodes={node: f"bus bandwidth {speed}"})
