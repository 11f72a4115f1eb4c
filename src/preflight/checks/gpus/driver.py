"""Drivers, libraries and device files that keep a job from its GPUs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from preflight.causes import Action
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
_UVM_STATES = {"missing": "is missing", "stale": "is not the driver's device", "denied": "may not be opened"}
_CONTAINER = "In a container give --gpus all, and set NVIDIA_DRIVER_CAPABILITIES=compute,utility."
_REPLACED_PATH = "An LD_LIBRARY_PATH that the job sets must keep the driver's folder."


def _broken(
    info: NodeInfo,
    detail: str,
    *,
    summary: str,
    fix: str,
    job_error: str,
    command: str = "",
    action: Action | None = None,
) -> Fault:
    return Fault(
        code="gpu.driver",
        nodes={info.name: detail},
        summary=summary,
        fix=fix,
        commands={info.name: command} if command else {},
        job_error=job_error,
        excludes=True,
        action=action,
    )


def hang_fault(info: NodeInfo) -> Fault | None:
    if not (hung := hardware_of(info).hung):
        return None
    return _broken(
        info,
        f"no answer in time from {' and '.join(hung)} (--gpu-timeout)",
        summary="The GPU driver hangs.",
        fix="Look for a GPU that has failed, then reset it or reboot.",
        command="sudo dmesg | grep -i -e xid -e amdgpu",
        job_error="A hang at the first CUDA call",
        action="reboot",
    )


def _duplicate_fault(info: NodeInfo) -> Fault | None:
    named = [gpu.bus_id for gpu in named_by_environment(info)]
    for name, value in reversed(visibility_variables(info).items()):
        if any(len(set(items)) < len(items) for items in (named, list(filter(None, value.split(","))))):
            return Fault(
                code="gpu.duplicate",
                nodes={info.name: f"{name}={value}"},
                summary=f"{name} names one GPU twice.",
                fix=f"Name each GPU once, or:\n  unset {name}",
                job_error="Duplicate GPU detected, or CUDA error 101: invalid device ordinal",
                excludes=True,
            )
    return None


def _fabric_manager_fault(info: NodeInfo, hardware: Hardware) -> Fault:
    models = " ".join(gpu.name for gpu in hardware.listed)
    fix, command = "Install the fabric manager of the driver's own version, and start it.", ""
    if "GB200" in models or "GB300" in models:
        fix = "On an NVL72 rack the fabric manager runs on the switch trays. Have it checked there, then reboot."
    elif any(model in models for model in ("B100", "B200", "B300")):
        fix = "Install nvlsm and the fabric manager of the driver's own version. They need the ib_umad module."
        command = "sudo modprobe ib_umad && sudo systemctl enable --now nvidia-fabricmanager"
    else:
        command = "sudo systemctl enable --now nvidia-fabricmanager"
    return Fault(
        code="gpu.fabric-manager",
        nodes={info.name: "CUDA fails to start with error 802"},
        summary="The NVSwitch fabric is not set up, so CUDA does not start.",
        fix=fix,
        commands={info.name: command} if command else {},
        job_error="CUDA error 802: system not yet initialized",
        excludes=True,
    )


def _libcuda_fault(info: NodeInfo, hardware: Hardware) -> Fault | None:
    """Report a libcuda that is absent, or is not the driver's own."""
    cuda = hardware.cuda
    if cuda.status == _STUB:
        return _broken(
            info,
            f"{cuda.path or 'libcuda.so.1'} is a stub: cuInit gives error {_STUB}",
            summary="The job would load a stub libcuda. That is only for linking.",
            fix="Take the stub's folder out of LD_LIBRARY_PATH. Check /etc/ld.so.conf.d for it too.",
            job_error="Error 34: CUDA driver is a stub library",
        )
    if cuda.status in _WRONG_LIBRARY:
        return _broken(
            info,
            f"cuInit gives error {cuda.status} ({_WRONG_LIBRARY[cuda.status]}) with {cuda.path or 'libcuda.so.1'}",
            summary="The job's libcuda does not fit the driver in the kernel.",
            fix="Reboot if the driver was upgraded. If that library is in a compat folder, take the folder out of "
            "LD_LIBRARY_PATH and /etc/ld.so.conf.d.",
            job_error="Error 803: system has unsupported display driver / cuda driver combination, or Error 804",
        )
    return _missing_libcuda_fault(info, hardware) if info.torch else None


def _missing_libcuda_fault(info: NodeInfo, hardware: Hardware) -> Fault | None:
    if not (hardware.cuda.missing and hardware.listed and info.software.torch and info.software.torch.cuda):
        return None
    return _broken(
        info,
        hardware.cuda.error,
        summary="The driver works, but the job cannot load libcuda.so.1.",
        fix=f"Install the driver's libraries. {_CONTAINER} {_REPLACED_PATH}",
        job_error="Found no NVIDIA driver on your system",
    )


def _uvm_fault(info: NodeInfo, hardware: Hardware) -> Fault:
    detail = f"nvidia-smi works, and cuInit gives error {hardware.cuda.status}"
    error = "CUDA unknown error - this may be due to an incorrectly set up environment"
    if hardware.uvm:
        return _broken(
            info,
            f"/dev/nvidia-uvm {_UVM_STATES[hardware.uvm]}; {detail}",
            summary="/dev/nvidia-uvm is missing or broken. CUDA cannot start without it.",
            fix="Create the device on the host. Then start any container again, with --gpus all or "
            "--device /dev/nvidia-uvm.",
            command="sudo nvidia-modprobe -u -c 0 && ls -l /dev/nvidia-uvm",
            job_error=error,
        )
    return _broken(
        info,
        detail,
        summary="CUDA cannot start, though the driver lists the GPUs.",
        fix="Reload nvidia_uvm on the host while no job runs, or reboot. That module, which serves /dev/nvidia-uvm, "
        "is often the cause, above all after a suspend.",
        command="sudo modprobe -r nvidia_uvm && sudo modprobe nvidia_uvm",
        job_error=error,
        action="reboot",
    )


def _nvidia_fault(info: NodeInfo, hardware: Hardware) -> Fault | None:
    status = hardware.cuda.status
    if status == _NOT_READY or (info.torch and "Error 802" in info.torch.gpu_error):
        return _fabric_manager_fault(info, hardware)
    if info.torch and info.torch.gpus:
        return None
    if fault := _libcuda_fault(info, hardware):
        return fault
    if visible_gpus(info):
        return None
    if status == _OUT_OF_MEMORY and info.facts.limits.address_space:
        return _address_space_fault(info, "cuInit runs out of memory", predicted=False)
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
    return _broken(
        info,
        "; ".join(filter(None, parts)),
        summary="{This node has|These nodes have} NVIDIA GPUs and no working driver.",
        fix=f"Install the driver, or reboot after a driver upgrade. {_CONTAINER} Then nvidia-smi must list the GPUs.",
        job_error="Found no NVIDIA driver on your system",
    )


def _amd_fault(info: NodeInfo, amd: AmdGpus) -> Fault | None:
    if visible_gpus(info) or (info.torch and info.torch.gpus):
        return None
    if not amd.driver_loaded:
        return _broken(
            info,
            f"{count(len(amd.cards), 'AMD GPU')} on the PCI bus, and no /sys/class/kfd",
            summary="{This node has|These nodes have} AMD GPUs and no working driver.",
            fix="Install the amdgpu driver, and load it.",
            command="sudo modprobe amdgpu",
            job_error="No HIP GPUs are available",
        )
    if not amd.kfd_accessible or (amd.listed and not any(gpu.accessible for gpu in amd.listed)):
        return _broken(
            info,
            f"{'/dev/dri/renderD*' if amd.kfd_accessible else '/dev/kfd'} is missing or may not be opened",
            summary="The job may not open the device files of the AMD GPUs.",
            fix="In a container give --device /dev/kfd --device /dev/dri. On a host, join the groups that own them, "
            "and log in again.",
            command='sudo usermod -aG render,video "$USER"',
            job_error="No HIP GPUs are available",
        )
    return none_visible(info, len(amd.listed or amd.cards))


def driver_fault(info: NodeInfo) -> Fault | None:
    """Return the first reason why the GPU runtime would show the job none of the node's GPUs."""
    hardware, vendor = hardware_of(info), vendor_of(info)
    if not vendor:
        return None
    if duplicate := _duplicate_fault(info):
        return duplicate
    return _amd_fault(info, hardware.amd) if vendor == "AMD" and hardware.amd else _nvidia_fault(info, hardware)


def _address_space_fault(info: NodeInfo, shown_by: str, predicted: bool) -> Fault:
    return Fault(
        code="gpu.memory",
        nodes={info.name: f"ulimit -v is {size(info.facts.limits.address_space or 0)}, and {shown_by}"},
        summary="ulimit -v is too low for the GPUs. They reserve far more address space than they use.",
        fix="Run `ulimit -v unlimited` in the job script. If that is refused, "
        "remove `as` from /etc/security/limits.conf, or VSizeFactor from slurm.conf.",
        job_error="CUDA error: out of memory, on a GPU that is empty",
        excludes=True,
        predicts="nccl" if predicted else None,
        action="configure",
    )


def predicted_faults(info: NodeInfo) -> Iterator[Fault]:
    """Report what should stop NCCL on a node where CUDA is not known to fail."""
    hardware, gpus = hardware_of(info), visible_gpus(info)
    nvml, limit = hardware.nvml, info.facts.limits.address_space
    # Until torch is imported, it may still know a way to the library that the agent does not.
    if not info.torch and (fault := _missing_libcuda_fault(info, hardware)):
        yield replace(fault, predicts="nccl")
    # nvidia-smi is built on NVML, so where it works the loader does find that library.
    if gpus and vendor_of(info) == "NVIDIA" and (nvml.status or (nvml.missing and not hardware.listed)):
        fix = f"Install the driver's libraries, and take any folder of stubs out of LD_LIBRARY_PATH. {_CONTAINER}"
        mismatch = nvml.status == _NVML_MISMATCH
        yield Fault(
            code="gpu.driver",
            nodes={info.name: f"{nvml.path}: {nvml.error}" if nvml.path else nvml.error},
            summary="libnvidia-ml.so.1 does not fit the driver. NCCL cannot start without it."
            if mismatch
            else "libnvidia-ml.so.1 is missing or broken. NCCL cannot start without it.",
            fix="Reboot, since the driver was upgraded under the running kernel." if mismatch else fix,
            job_error="Failed to open libnvidia-ml.so.1, or nvmlInit_v2() failed; then unhandled system error",
            excludes=True,
            predicts="nccl",
            action="reboot" if mismatch else None,
        )
    largest = max((gpu.listed.total_mib or 0 for gpu in gpus if gpu.listed), default=0) << 20
    if limit is not None and limit < largest:
        yield _address_space_fault(info, f"one GPU has {size(largest)} to map", predicted=True)
