"""GPUs that others are using."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.causes.gpus import use
from preflight.checks.fault import Fault
from preflight.model.gpu_use import Gpu, is_busy
from preflight.options import Options

_GPUS_SHOWN = 4


def _use(gpu: Gpu) -> str:
    if gpu.users:
        return f"GPU {gpu.ordinal}: {gpu.users[0].name} (pid {gpu.users[0].pid})"
    signs = []
    if gpu.state.used_mib is not None:
        signs.append(f"{gpu.state.used_mib:,} MiB in use")
    elif gpu.is_full and gpu.listed:
        signs.append(f"{gpu.listed.free_mib} MiB free")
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
