"""Faults that a GPU's driver reports."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from preflight.causes import Action
from preflight.checks.fault import Fault
from preflight.model.gpu_health import Doubtful, Fatal, Peers, Sign, doubts, fatal_signs
from preflight.model.gpu_use import hardware_of, vendor_of, visible_gpus
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.model.report import Severity
from preflight.text import quote


class _Advice(NamedTuple):
    summary: str
    fix: str
    action: Action
    job_error: str
    command: str = ""  # for NVIDIA GPUs; {gpus} stands for their PCI addresses


_SLOW_JOB = "Slow steps, as every rank waits for this GPU"
_ADVICE: dict[Fatal | Doubtful, _Advice] = {
    "remap-failed": _Advice(
        "A GPU failed to remap a bad row of its memory.",
        "Drain {the node|the nodes} and have the GPU replaced. The vendor will ask for this output.",
        "replace",
        "CUDA error: uncorrectable ECC error encountered",
        "nvidia-smi -q -d ROW_REMAPPER,ECC -i {gpus}",
    ),
    "ecc": _Advice(
        "A GPU has had uncorrected ECC errors in its memory.",
        "Drain {the node|the nodes}, then reboot or reset the GPU. Have it replaced if the errors come back.",
        "reboot",
        "CUDA error: uncorrectable ECC error encountered",
        "sudo nvidia-smi --gpu-reset -i {gpus}",
    ),
    "reset": _Advice(
        "A GPU must be reset before it takes another job.",
        "Drain {the node|the nodes} and reboot. Unless the driver asks for a reboot, a reset may be enough.",
        "reboot",
        "CUDA error: unspecified launch failure, or CUDA unknown error",
        "sudo nvidia-smi --gpu-reset -i {gpus}",
    ),
    "prohibited": _Advice(
        "A GPU's compute mode lets no process use it.",
        "Allow the GPU's use again, unless it was taken out of service on purpose.",
        "configure",
        "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        "sudo nvidia-smi --compute-mode=DEFAULT -i {gpus}",
    ),
    "worn-out": _Advice(
        "A GPU's SRAM has had more errors than its maker allows.",
        "Have the GPU replaced. The vendor will ask for this output.",
        "replace",
        "CUDA error: uncorrectable ECC error encountered",
        "nvidia-smi -q -d ECC -i {gpus}",
    ),
    "recovery": _Advice(
        "The driver asks for a recovery action on a GPU.",
        "Drain {the node|the nodes}, and take the action that the driver names.",
        "reboot",
        "",
    ),
    "slowdown": _Advice(
        "The hardware has slowed a GPU down, for heat or for power.",
        "Check the cooling and the power supplies of {the node|the nodes}.",
        "replace",
        _SLOW_JOB,
        "nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER -i {gpus}",
    ),
    "pcie": _Advice(
        "A GPU has a narrower PCIe link than others of its model.",
        "Reseat the GPU and its riser. Check that its slot has all the lanes.",
        "replace",
        _SLOW_JOB,
    ),
    "links": _Advice(
        "A GPU is missing NVLink or XGMI links. Others of its model have more.",
        "Reboot, and have the board checked if they stay down. Links take some minutes to come up after a boot.",
        "reboot",
        _SLOW_JOB,
        "nvidia-smi nvlink --status",
    ),
    "fabric": _Advice(
        "A GPU has not fully joined its NVLink fabric.",
        "Check the fabric manager, which on an NVL72 rack runs on the switch trays. Then reboot {the node|the nodes}.",
        "reboot",
        "Slow collectives, as NCCL uses less of NVLink or none",
        "nvidia-smi -q -i {gpus} | grep -A 12 ' Fabric$'",
    ),
    "clique": _Advice(
        "{This node is|These nodes are each} alone in an NVLink clique.",
        "Add the GPUs to the rack's NVLink partition, unless they were set apart on purpose.",
        "configure",
        "Slow collectives, as traffic takes the network in place of NVLink",
    ),
    "mode": _Advice(
        "A GPU is in another mode than most of its model.",
        "Unless that is on purpose, change it with nvidia-smi's --ecc-config, --multi-instance-gpu or --compute-mode.",
        "configure",
        "",
    ),
}


def _faults(info: NodeInfo, signs: list[Sign], severity: Severity) -> Iterator[Fault]:
    """Yield one fault for each kind of sign, with the GPUs that show it."""
    by_kind = defaultdict(list)
    for sign in signs:
        by_kind[sign.kind].append(sign)
    for kind, own in by_kind.items():
        advice, by_detail = _ADVICE[kind], defaultdict(list)
        for sign in own:
            by_detail[sign.detail].append(sign.gpu)
        details = [
            f"GPU {gpus[0].index} ({gpus[0].bus_id}): {detail}"
            if len(gpus) == 1
            else f"GPUs {', '.join(str(gpu.index) for gpu in gpus)}: {detail}"
            for detail, gpus in by_detail.items()
        ]
        command = advice.command.format(gpus=quote(",".join(sign.gpu.bus_id for sign in own)))
        yield Fault(
            code="gpu.health",
            severity=severity,
            nodes={info.name: "; ".join(details)},
            summary=advice.summary,
            fix=advice.fix,
            commands={info.name: command} if command and vendor_of(info) == "NVIDIA" else {},
            job_error=advice.job_error,
            excludes=severity == "fail",
            action=advice.action,
        )


def health_failures(info: NodeInfo) -> Iterator[Fault]:
    """Report what will stop or corrupt a job on this node."""
    nvml = hardware_of(info).nvml
    if nvml.lost_gpu is not None and vendor_of(info) == "NVIDIA":
        yield Fault(
            code="gpu.health",
            nodes={info.name: nvml.error},
            summary="The driver has lost a GPU. NCCL then starts on none of that node's GPUs.",
            fix="Drain {the node|the nodes} and reboot. If the kernel logs Xid 79 again, have the GPU replaced.",
            commands={info.name: "sudo dmesg | grep -i xid"},
            job_error="nvmlDeviceGetHandleByIndex failed, then unhandled system error",
            excludes=True,
        )
    yield from _faults(info, fatal_signs(info), "fail")


def _unread(info: NodeInfo, reason: str) -> Fault:
    return Fault(
        code="check.incomplete",
        severity="info",
        nodes={info.name: reason},
        summary="The GPUs' health was not checked in full. nvidia-smi gave no reading.",
        fix="Make nvidia-smi work for this login. In a container set NVIDIA_DRIVER_CAPABILITIES=compute,utility.",
        column="gpu",
    )


def health_warnings(observations: Observations, nodes: Collection[str]) -> Iterator[Fault]:
    """Report what may slow a job down, where two readings in a row show it."""
    peers = Peers(observations)
    for info in map(observations.nodes.__getitem__, nodes):
        hardware, found = hardware_of(info), doubts(info, peers)
        yield from _faults(info, found.confirmed, "warn")
        if len(hardware.readings) == 1:  # there was no second reading to agree or disagree
            yield from _faults(info, found.unconfirmed, "info")
        if vendor_of(info) == "NVIDIA" and hardware.health_error and visible_gpus(info):
            yield _unread(info, f"nvidia-smi: {hardware.health_error}")
