"""Faults that a GPU's driver reports."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from preflight.causes import Cause, incomplete
from preflight.causes.gpus import health
from preflight.checks.fault import Fault
from preflight.model.gpu_health import Peers, Sign, doubts, fatal_signs
from preflight.model.gpu_use import hardware_of, vendor_of, visible_gpus
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.model.report import Severity
from preflight.text import quote

_MOST_ADDRESSES = 3  # that fit on the line of a command


def _faults(info: NodeInfo, signs: list[Sign], severity: Severity) -> Iterator[Fault]:
    """Yield one fault for each cause, with the GPUs that show it."""
    by_cause = defaultdict[Cause, list[Sign]](list)
    for sign in signs:
        by_cause[sign.cause].append(sign)
    for cause, own in by_cause.items():
        by_detail = defaultdict(list)
        for sign in own:
            by_detail[sign.detail].append(sign.gpu)
        details = [
            f"GPU {gpus[0].index} ({gpus[0].bus_id}): {detail}"
            if len(gpus) == 1
            else f"GPUs {', '.join(str(gpu.index) for gpu in gpus)}: {detail}"
            for detail, gpus in by_detail.items()
        ]
        named = [sign.gpu.bus_id if len(own) <= _MOST_ADDRESSES else str(sign.gpu.index) for sign in own]
        chosen = quote(",".join(dict.fromkeys(named)))
        shows_more = vendor_of(info) == "NVIDIA" and not cause.fix_at
        yield Fault(
            cause=cause,
            values={"gpus": chosen},
            severity=severity,
            nodes={info.name: "; ".join(details)},
            commands={info.name: f"nvidia-smi -q -i {chosen}"} if shows_more else {},
            excludes=severity == "fail",
        )


def health_failures(info: NodeInfo) -> Iterator[Fault]:
    """Report what will stop or corrupt a job on this node."""
    nvml = hardware_of(info).nvml
    if nvml.lost_gpu is not None and vendor_of(info) == "NVIDIA":
        yield Fault(cause=health.GPU_FAILED, nodes={info.name: nvml.error}, excludes=True)
    yield from _faults(info, fatal_signs(info), "fail")


def health_warnings(observations: Observations, nodes: Collection[str]) -> Iterator[Fault]:
    """Report what may slow a job down, where two readings in a row show it."""
    peers = Peers(observations)
    for info in map(observations.nodes.__getitem__, nodes):
        hardware, found = hardware_of(info), doubts(info, peers)
        yield from _faults(info, found.confirmed, "warn")
        if len(hardware.readings) == 1:  # there was no second reading to agree or disagree
            yield from _faults(info, found.unconfirmed, "info")
        if vendor_of(info) == "NVIDIA" and hardware.health_error and visible_gpus(info):
            detail = f"nvidia-smi: {hardware.health_error}"
            yield Fault(cause=incomplete.GPU_HEALTH_UNREAD, severity="info", nodes={info.name: detail})
