"""GPUs and nodes that others are using."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.causes.gpus import use
from preflight.checks.fault import Fault
from preflight.model.gpu_use import Gpu, all_gpus, is_busy, other_work, why_use_is_unknown
from preflight.model.node import NodeInfo
from preflight.options import Options

_GPUS_SHOWN = 4


def _use(gpu: Gpu) -> str:
    if gpu.users:
        return f"GPU {gpu.ordinal}: {gpu.users[0].name} (pid {gpu.users[0].pid})"
    signs = []
    if gpu.used_mib is not None:
        signs.append(f"{gpu.used_mib:,} MiB in use")
    if gpu.state.utilization:
        signs.append(f"{gpu.state.utilization}% load")
    return f"GPU {gpu.ordinal}: {' and '.join(signs)}, from a process that is not visible from here"


def busy_faults(node: str, gpus: list[Gpu], options: Options) -> Iterator[Fault]:
    """Report the GPUs in use. That is normal in a sweep, and a problem for a job that is about to start."""
    full = [] if options.sweep else [gpu for gpu in gpus if gpu.is_full and not gpu.users]
    if busy := [gpu for gpu in gpus if is_busy(gpu, options.sweep) and gpu not in full]:
        uses = list(map(_use, busy[:_GPUS_SHOWN]))
        if len(busy) > _GPUS_SHOWN:
            uses.append(f"and {len(busy) - _GPUS_SHOWN} more")
        yield Fault(cause=use.IN_USE, severity="info" if options.sweep else "warn", nodes={node: "; ".join(uses)})
    if full:
        yield Fault(
            cause=use.MEMORY_HELD_BY_CACHE if full[0].state.coherent else use.MEMORY_HELD,
            nodes={node: "; ".join(f"GPU {gpu.ordinal}: {gpu.listed.free_mib} MiB free" for gpu in full if gpu.listed)},
            excludes=True,
        )


def left_alone_faults(info: NodeInfo, options: Options) -> Iterator[Fault]:
    """Say why a sweep sends no load through a node. Any of its GPUs counts, whether or not the job would see it."""
    if busy := list(busy_faults(info.name, all_gpus(info), options)):
        yield from busy
    elif options.use_busy_gpus:
        return
    elif signs := other_work(info):
        yield Fault(cause=use.NODE_AT_WORK, severity="info", nodes={info.name: "; ".join(signs)})
    elif reason := why_use_is_unknown(info):
        yield Fault(cause=use.USE_UNKNOWN, severity="warn", nodes={info.name: reason})
