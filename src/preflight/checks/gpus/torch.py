"""Builds of torch that do not fit the node's GPUs or its driver."""

from __future__ import annotations

import re

from preflight.checks.fault import Fault
from preflight.model.gpu_use import Gpu, hardware_of
from preflight.model.gpus import Hardware
from preflight.model.node import NodeInfo
from preflight.text import count

_DRIVER_FLOORS = {11: 450, 12: 525, 13: 580}  # by CUDA major release; any minor release runs on them
_REINSTALL = "Install a build of torch that fits: https://pytorch.org/get-started/locally/"


def has_kernels(architectures: list[str], capability: tuple[int, int]) -> bool:
    """Tell whether a CUDA build runs on a GPU. sm_XY serves major X from minor Y on, and compute_XY any later GPU."""
    for kind, major, minor, only in re.findall(r"(sm|compute)_(\d+)(\d)(a?)", " ".join(architectures)):
        built = (int(major), int(minor))
        serves_later = not only and (kind == "compute" or built[0] == capability[0])
        if built == capability or (built < capability and serves_later):
            return True
    return not architectures


def _leading_number(version: str) -> int:
    return int(match[0]) if (match := re.match(r"[0-9]{1,4}", version)) else 0


def _driver_too_old(cuda: str, hardware: Hardware) -> str:
    """Say how the driver falls short of this CUDA release, or return nothing."""
    major = _leading_number(cuda)
    driver = hardware.listed[0].driver if hardware.listed else ""
    if hardware.cuda.version:  # libcuda's own word comes first, since a compatibility package can lift an old driver
        too_old = hardware.cuda.version // 1000 < major
    else:
        too_old = 0 < _leading_number(driver) < _DRIVER_FLOORS.get(major, 0)
    floor = f", which needs {_DRIVER_FLOORS[major]} or later" if major in _DRIVER_FLOORS else ""
    return f"driver {driver or 'of unknown version'}; torch is built for CUDA {cuda}{floor}" if too_old else ""


def _misfit(info: NodeInfo, detail: str, summary: str, job_error: str, fix: str = _REINSTALL) -> Fault:
    return Fault(
        code="gpu.driver", nodes={info.name: detail}, summary=summary, fix=fix, job_error=job_error, excludes=True
    )


def build_fault(info: NodeInfo, gpus: list[Gpu]) -> Fault | None:
    """Return the reason why torch would use none of these GPUs."""
    build, torch = info.software.torch, info.torch
    if not gpus or not build:
        return None
    if not build.uses_gpus and not torch:  # with no collective asked for, a CPU build may not be the job's
        return None
    vendor = gpus[0].vendor
    detail = f"torch {build.version}, {count(len(gpus), f'{vendor} GPU')}"
    if not build.uses_gpus:
        summary = "The job's torch is a CPU build, and cannot see the GPUs."
        return _misfit(info, detail, summary, "Torch not compiled with CUDA enabled")
    if vendor == "AMD" and not build.hip:
        summary = "The job's torch is built for CUDA, and AMD GPUs need ROCm."
        return _misfit(info, detail, summary, "Found no NVIDIA driver on your system")
    if vendor == "NVIDIA" and not build.cuda:
        summary = "The job's torch is built for ROCm, and NVIDIA GPUs need CUDA."
        return _misfit(info, detail, summary, "No HIP GPUs are available")
    if build.cuda and (shortfall := _driver_too_old(build.cuda, hardware_of(info))):
        summary, error = "The driver is too old for this torch.", "The NVIDIA driver on your system is too old"
        return _misfit(info, shortfall, summary, error, f"Upgrade the driver. Or: {_REINSTALL}")
    if torch and not torch.error and not torch.gpus:
        detail = torch.gpu_error or "torch.cuda.is_available() is False"
        return _misfit(info, detail, "torch cannot use the GPUs.", "No CUDA GPUs are available")
    return None


def _lacking_architecture(info: NodeInfo, gpu: Gpu, built: list[str]) -> str:
    """Return the GPU's architecture if torch has no kernels for it."""
    if gpu.capability:
        return "" if has_kernels(built, gpu.capability) else "sm_{}{}".format(*gpu.capability)
    own = gpu.listed.architecture if gpu.listed else ""
    targets = {name.partition(":")[0] for name in built if name.startswith("gfx")}
    # A generic target serves a whole family, and the variable makes one GPU pass for another.
    if not targets or any("generic" in name for name in targets) or "HSA_OVERRIDE_GFX_VERSION" in info.facts.env:
        return ""
    return "" if own in targets else own


def kernel_fault(info: NodeInfo, gpus: list[Gpu]) -> Fault | None:
    """Return the prediction that torch has no kernels for one of these GPUs."""
    built = info.torch.architectures if info.torch else []
    for gpu in gpus:
        if architecture := _lacking_architecture(info, gpu, built):
            return Fault(
                code="gpu.driver",
                nodes={info.name: f"GPU {gpu.ordinal} is {architecture}; torch has {' '.join(built)}"},
                summary="This torch has no kernels for a GPU that the job would see.",
                fix=f"Hide that GPU from the job if it only drives a screen. Otherwise: {_REINSTALL}",
                job_error="no kernel image is available for execution on the device, or invalid device function",
                excludes=True,
                predicts="nccl",
            )
    return None
