"""GPUs that compute wrongly, or much more slowly than others of their model."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.checks.fault import Fault
from preflight.model.collective import Slot
from preflight.model.gpu_speed import MEASUREMENTS, slow_gpus, slow_nodes
from preflight.model.nccl.errors import describe_result
from preflight.model.observations import Observations

_SLOW_JOB = "No error: every step waits for the slowest rank"


def _kind(slot: Slot) -> str:
    return "CPU" if slot.gpu is None else "GPU"


def _device(slot: Slot) -> str:
    return "the CPU" if slot.gpu is None else f"GPU {slot.gpu}"


def product_faults(observations: Observations) -> Iterator[Fault]:
    """Report each matrix product that was wrong or did not finish."""
    for slot, _, result in observations.products:
        nodes = {slot.node: f"{_device(slot)}: {describe_result(result)}"}
        if result.status == "wrong":
            yield Fault(
                code="gpu.wrong-result",
                nodes=nodes,
                summary=f"A {_kind(slot)} computes a matrix product wrongly.",
                fix=f"Leave {{the node|these nodes}} out, and have the {_kind(slot)} tested and replaced.",
                job_error="No error: training goes on with wrong numbers, or the loss becomes NaN",
                excludes=True,
            )
        elif result.status != "ok":
            yield Fault(
                code="check.incomplete",
                severity="warn",
                nodes=nodes,
                summary=f"The matrix product did not finish, so a {_kind(slot)} was not checked.",
                fix="Sweep again while nothing else runs on {the node|these nodes}. If only this "
                f"{_kind(slot)} fails again, have it tested.",
                column="gpu",
            )


def speed_faults(observations: Observations) -> Iterator[Fault]:
    """Report the GPUs, and the links between a node's GPUs, that were slow each time that they were measured."""
    for slot, slow in slow_gpus(observations).items():
        if slow.measurements >= MEASUREMENTS:
            speed = f"{slow.best:.3g} TFLOP/s at best, where the median of {slow.peers} like it is {slow.median:.3g}"
            fix = "Look for a low power limit, a high temperature or another process, with nvidia-smi -q or amd-smi."
            yield Fault(
                code="gpu.slow",
                severity="warn",
                nodes={slot.node: f"{_device(slot)}: {speed}"},
                summary=f"A {_kind(slot)} computes much more slowly than the others of its kind.",
                fix="Look for other processes and for a low clock speed." if slot.gpu is None else fix,
                job_error=_SLOW_JOB,
            )
    for node, slow in slow_nodes(observations).items():
        if slow.measurements >= MEASUREMENTS:
            speed = f"{slow.best:.3g} GB/s at best, where the median of {slow.peers} nodes is {slow.median:.3g}"
            yield Fault(
                code="gpu.slow",
                severity="warn",
                nodes={node: f"bus bandwidth {speed}"},
                summary="The all_reduce within {this node|these nodes} is much slower than on like nodes.",
                fix="Compare the links between the GPUs with those of a healthy node, with nvidia-smi topo -m and "
                "nvidia-smi nvlink -s, or amd-smi topology.",
                job_error=_SLOW_JOB,
            )
