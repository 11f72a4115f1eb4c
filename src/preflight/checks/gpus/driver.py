"""Drivers, libraries and device files that keep a job from its GPUs."""

from __future__ import annotations

from dataclasses import replace

from preflight.causes import Cause
from preflight.causes.gpus import driver, peers, use
from preflight.checks.fault import Fault
from preflight.checks.gpus.count import none_visible
from preflight.model.gpu_use import hardware_of, named_by_environment, vendor_of, visibility_variables, visible_gpus
from preflight.model.gpus import AmdGpus, Hardware
from preflight.model.node import NodeInfo
from preflight.text import count, size

# What cuInit returns.
_OUT_OF_MEMORY, _STUB, _NO_DEVICE, _OPERATING_SYSTEM, _NOT_READY, _UNKNOWN = 2, 34, 100, 304, 802, 999
_WRONG_LIBRARY = {803: "libcuda and the kernel module differ", 804: "this GPU has no forward compatibility"}
_NVML_MISMATCH = 18
_RACK_MODELS = ("GB200", "GB300")
_UVM_STATES = {"missing": "is missing", "stale": "is not the driver's device", "denied": "may not be opened"}


def unusable(cause: Cause, info: NodeInfo, detail: str) -> Fault:
    """Return a fault that keeps every job off this node's GPUs."""
    return Fault(cause=cause, nodes={info.name: detail}, excludes=True)


def hang_fault(info: NodeInfo) -> Fault | None:
    if not (hung := hardware_of(info).hung):
        return None
    return unusable(driver.DRIVER_HANGS, info, f"no answer in time from {' and '.join(hung)} (--gpu-timeout)")


def _duplicate_fault(info: NodeInfo) -> Fault | None:
    named = [gpu.bus_id for gpu in named_by_environment(info)]
    for name, value in reversed(visibility_variables(info).items()):
        if any(len(set(items)) < len(items) for items in (named, list(filter(None, value.split(","))))):
            return unusable(use.GPU_NAMED_TWICE, info, f"{name}={value}")
    return None


def _libcuda_fault(info: NodeInfo, hardware: Hardware) -> Fault | None:
    """Report a libcuda that is absent, or is not the driver's own."""
    status, path = hardware.cuda.status, hardware.cuda.path or "libcuda.so.1"
    if status == _STUB:
        return unusable(driver.STUB_LIBCUDA, info, f"{path} is a stub: cuInit gives error {_STUB}")
    if status in _WRONG_LIBRARY:
        detail = f"cuInit gives error {status} ({_WRONG_LIBRARY[status]}) with {path}"
        return unusable(driver.WRONG_LIBCUDA, info, detail)
    return _missing_libcuda_fault(info, hardware) if info.torch else None


def _missing_libcuda_fault(info: NodeInfo, hardware: Hardware) -> Fault | None:
    if hardware.cuda.missing and hardware.listed and info.software.torch and info.software.torch.cuda:
        return unusable(driver.NO_LIBCUDA, info, hardware.cuda.error)
    return None


def _uvm_fault(info: NodeInfo, hardware: Hardware) -> Fault:
    detail = f"nvidia-smi works, and cuInit gives error {hardware.cuda.status}"
    if hardware.uvm:
        return unusable(driver.NO_UVM_DEVICE, info, f"/dev/nvidia-uvm {_UVM_STATES[hardware.uvm]}; {detail}")
    return unusable(driver.CUDA_DOES_NOT_START, info, detail)


def _nvidia_fault(info: NodeInfo, hardware: Hardware) -> Fault | None:
    status = hardware.cuda.status
    if status == _NOT_READY or (info.torch and "Error 802" in info.torch.gpu_error):
        in_rack = any(model in gpu.name for gpu in hardware.listed for model in _RACK_MODELS)
        cause = peers.NO_RACK_FABRIC if in_rack else peers.NO_FABRIC_MANAGER
        return unusable(cause, info, f"CUDA fails to start with error {_NOT_READY}")
    if info.torch and info.torch.gpus:
        return None
    if fault := _libcuda_fault(info, hardware):
        return fault
    if visible_gpus(info):
        return None
    if status == _OUT_OF_MEMORY and info.facts.limits.address_space:
        return _address_space_fault(info, "cuInit runs out of memory")
    if hardware.listed and (status == _UNKNOWN or (status == _OPERATING_SYSTEM and hardware.uvm)):
        return _uvm_fault(info, hardware)
    if status is None and not hardware.listed and hardware.unread.keys() & {"listed", "cuda"}:
        return None
    dead = "couldn't communicate" in hardware.smi_error  # cuInit then says "no device" as well
    withheld = status is None and (bool(hardware.listed) or "No devices" in hardware.smi_error)
    if withheld or (status in (0, _NO_DEVICE) and not dead):
        return none_visible(info, len(hardware.cards or hardware.listed))
    parts = [
        count(len(hardware.cards or hardware.listed), "NVIDIA GPU"),
        f"cuInit gives error {status}" if status else hardware.cuda.error,
        hardware.smi_error and f"nvidia-smi: {hardware.smi_error}",
    ]
    # A container that was given no GPU sees the cards on the bus too.
    cause = driver.DRIVER_NOT_LOADED if dead and not info.facts.container else driver.NO_DRIVER
    return unusable(cause, info, "; ".join(filter(None, parts)))


def _amd_fault(info: NodeInfo, amd: AmdGpus) -> Fault | None:
    if visible_gpus(info) or (info.torch and info.torch.gpus):
        return None
    if not amd.driver_loaded:
        detail = f"{count(len(amd.cards), 'AMD GPU')} on the PCI bus, and no /sys/class/kfd"
        return unusable(driver.AMD_DRIVER_NOT_LOADED, info, detail)
    if not amd.kfd_accessible or (amd.listed and not any(gpu.accessible for gpu in amd.listed)):
        path = "/dev/dri/renderD*" if amd.kfd_accessible else "/dev/kfd"
        return unusable(driver.NO_AMD_ACCESS, info, f"{path} is missing or may not be opened")
    return none_visible(info, len(amd.listed or amd.cards))


def driver_fault(info: NodeInfo) -> Fault | None:
    """Return the first reason why the GPU runtime would show the job none of the node's GPUs."""
    hardware, vendor = hardware_of(info), vendor_of(info)
    if not vendor:
        return None
    if duplicate := _duplicate_fault(info):
        return duplicate
    return _amd_fault(info, hardware.amd) if vendor == "AMD" and hardware.amd else _nvidia_fault(info, hardware)


def _address_space_fault(info: NodeInfo, shown_by: str) -> Fault:
    detail = f"ulimit -v is {size(info.facts.limits.address_space or 0)}, and {shown_by}"
    return unusable(use.ADDRESS_SPACE_LIMITED, info, detail)


def predicted_faults(info: NodeInfo) -> list[Fault]:
    """Report what should stop NCCL on a node where CUDA is not known to fail."""
    hardware, gpus, faults = hardware_of(info), visible_gpus(info), []
    nvml, limit = hardware.nvml, info.facts.limits.address_space
    # Until torch is imported, it may still know a way to the library that the agent does not.
    if not info.torch and (fault := _missing_libcuda_fault(info, hardware)):
        faults.append(fault)
    # nvidia-smi is built on NVML, so where it works the loader does find that library.
    if gpus and vendor_of(info) == "NVIDIA" and (nvml.status or (nvml.missing and not hardware.listed)):
        cause = driver.DRIVER_UPGRADED if nvml.status == _NVML_MISMATCH else driver.NO_NVML
        faults.append(unusable(cause, info, f"{nvml.path}: {nvml.error}" if nvml.path else nvml.error))
    largest = max((gpu.listed.total_mib or 0 for gpu in gpus if gpu.listed), default=0) << 20
    if limit is not None and limit < largest:
        faults.append(_address_space_fault(info, f"one GPU has {size(largest)} to map"))
    return [replace(fault, predicts="nccl") for fault in faults]
