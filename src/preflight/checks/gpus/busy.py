"""GPUs that others are using."""

from __future__ import annotations

from collections.abc import Iterator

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
        yield Fault(
            code="gpu.busy",
            severity="info" if options.sweep else "warn",
            nodes={node: "; ".join(uses)},
            summary="Other processes use these GPUs."
            if options.use_busy_gpus
            else "Other processes use these GPUs, which were left alone.",
            fix="Wait for those processes or end them. To test the GPUs all the same, give --use-busy-gpus.",
            job_error="CUDA out of memory, or a job that runs at a fraction of its speed",
        )
    if full:
        fix = "Find the holder on the host, outside any container."
        if full[0].state.coherent:
            fix += " On Grace it may be Linux's file cache, which `sudo sysctl vm.drop_caches=1` empties."
        yield Fault(
            code="gpu.memory",
            nodes={node: "; ".join(f"GPU {gpu.ordinal}: {gpu.listed.free_mib} MiB free" for gpu in full if gpu.listed)},
            summary="A GPU has under 1 GiB free. No job that is visible from here holds it.",
            fix=fix,
            commands={node: "sudo fuser -v /dev/kfd" if full[0].vendor == "AMD" else "sudo fuser -v /dev/nvidia*"},
            job_error="CUDA error: out of memory",
            excludes=True,
        )
