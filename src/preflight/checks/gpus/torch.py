"""Builds of torch that do not fit the node's GPUs or its driver."""

from __future__ import annotations

import re
from dataclasses import replace

from preflight.causes.gpus import driver
from preflight.checks.fault import Fault
from preflight.checks.gpus.driver import unusable
from preflight.model.gpu_use import Gpu, hardware_of
from preflight.model.gpus import Hardware
from preflight.model.node import NodeInfo
from preflight.text import count

_DRIVER_FLOORS = {11: 450, 12: 525, 13: 580}  # by CUDA major release; any minor release runs on them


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
    release = hardware.listed[0].driver if hardware.listed else ""
    if hardware.cuda.version:  # libcuda's own word comes first, since a compatibility package can lift an old driver
        too_old = hardware.cuda.version // 1000 < major
    else:
        too_old = 0 < _leading_number(release) < _DRIVER_FLOORS.get(major, 0)
    floor = f", which needs {_DRIVER_FLOORS[major]} or later" if major in _DRIVER_FLOORS else ""
    return f"driver {release or 'of unknown version'}; torch is built for CUDA {cuda}{floor}" if too_old else ""


def build_fault(info: NodeInfo, gpus: list[Gpu]) -> Fault | None:
    """Return the reason why torch would use none of these GPUs."""
    build, torch = info.software.torch, info.torch
    if not gpus or not build:
        return None
    if not build.uses_gpus and not torch:  # with no collective asked for, a CPU build may not be the job's
        return None
    vendor = gpus[0].vendor
    if not (build.hip if vendor == "AMD" else build.cuda):
        target = "CUDA" if build.cuda else "ROCm" if build.hip else "the CPU"
        detail = f"torch {build.version} is built for {target}, and the node has {count(len(gpus), f'{vendor} GPU')}"
        return unusable(driver.WRONG_TORCH_BUILD, info, detail)
    if build.cuda and (shortfall := _driver_too_old(build.cuda, hardware_of(info))):
        return unusable(driver.DRIVER_TOO_OLD, info, shortfall)
    if torch and not torch.error and not torch.gpus:
        return unusable(driver.WRONG_TORCH_BUILD, info, torch.gpu_error or "torch.cuda.is_available() is False")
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
            detail = f"GPU {gpu.ordinal} is {architecture}; torch has {' '.join(built)}"
            return replace(unusable(driver.NO_KERNELS, info, detail), predicts="nccl")
    return None
