"""Drivers, libraries, device files and builds of torch that keep a job from its GPUs."""

from functools import partial

from preflight.causes.admin import as_root
from preflight.causes.cause import Cause, Fix, Place
from preflight.causes.gpus.codes import GPU_DRIVER, GPU_PCI_PATH

_driver = partial(Cause, GPU_DRIVER, hides=("gpu.count", "versions.mismatch"))
_BUILDS = "See https://pytorch.org/get-started/locally/"
_LIBRARIES_IN_CONTAINERS: dict[Place, Fix] = {
    "docker": Fix("Start the container with --gpus all and -e NVIDIA_DRIVER_CAPABILITIES=compute,utility."),
    "pod": Fix(
        "Ask for nvidia.com/gpu under the container's resources.limits, and set "
        "NVIDIA_DRIVER_CAPABILITIES=compute,utility in its env."
    ),
}

DRIVER_HANGS = _driver(
    "The GPU driver hangs.",
    "reboot",
    fix_at=as_root("Look for a GPU that has failed, and reboot.", "sudo dmesg | grep -i -e xid -e amdgpu"),
    job_error="A hang at the first CUDA call",
    drains=True,
)
DRIVER_NOT_LOADED = _driver(
    "{This node has|These nodes have} NVIDIA GPUs and no working driver.",
    "configure",
    fix_at=as_root("Install the driver, or reboot if it was upgraded. Then this must list the GPUs.", "nvidia-smi -L"),
    job_error="Found no NVIDIA driver on your system",
    drains=True,
)
NO_DRIVER = _driver(
    "The job finds no NVIDIA driver.",
    "configure",
    Fix("`nvidia-smi` must work where the job runs."),
    {"host": Fix("Install the driver, and for containers NVIDIA's container toolkit."), **_LIBRARIES_IN_CONTAINERS},
    job_error="Found no NVIDIA driver on your system",
)
DRIVER_UPGRADED = _driver(
    "libnvidia-ml.so.1 does not fit the driver in the kernel. NCCL cannot start without it.",
    "reboot",
    fix_at=as_root("Reboot, since the driver was upgraded under the running kernel."),
    job_error="Driver/library version mismatch",
    drains=True,
)
DRIVER_TOO_OLD = _driver(
    "The NVIDIA driver is too old for the CUDA libraries that the job loads.",
    "configure",
    Fix("Install torch and NCCL built for an older CUDA, or have the driver upgraded."),
    job_error="The NVIDIA driver on your system is too old, or CUDA driver version is insufficient",
)
WRONG_LIBCUDA = _driver(
    "The job's libcuda does not fit the driver in the kernel.",
    "configure",
    Fix(
        "Reboot if the driver was upgraded. If that library is in a compat folder, take the folder out of "
        "LD_LIBRARY_PATH and /etc/ld.so.conf.d."
    ),
    job_error="Error 803: system has unsupported display driver / cuda driver combination, or Error 804",
)
STUB_LIBCUDA = _driver(
    "The job loads the CUDA toolkit's stub libcuda, which is only for linking.",
    "configure",
    Fix("Take the folder that ends in /stubs out of LD_LIBRARY_PATH and /etc/ld.so.conf.d."),
    job_error="Error 34: CUDA driver is a stub library",
)
NO_LIBCUDA = _driver(
    "The job cannot load the driver's library libcuda.so.1.",
    "configure",
    Fix("An LD_LIBRARY_PATH that the job sets must keep the driver's folder."),
    {"host": Fix("Install the driver's libraries if they are missing."), **_LIBRARIES_IN_CONTAINERS},
    job_error="Found no NVIDIA driver on your system",
)
NO_NVML = _driver(
    "The driver's library libnvidia-ml.so.1 is missing or broken. NCCL cannot start without it.",
    "configure",
    Fix("Give the job that library, and take any folder of stubs out of LD_LIBRARY_PATH. The GPU is not at fault."),
    {"host": Fix("Install the driver's utility package."), **_LIBRARIES_IN_CONTAINERS},
    job_error="Failed to open libnvidia-ml.so.1, then unhandled system error",
)
NVML_DOES_NOT_START = _driver(
    "The driver's management library (NVML) does not start.",
    "configure",
    fix_at={
        "host": Fix("Reboot. The driver is not loaded, or was upgraded while it ran."),
        "docker": Fix("Restart the container. A running one can lose its GPUs when systemd reloads."),
        "pod": Fix("Create the pod again. A running one can lose its GPUs when systemd reloads."),
    },
    job_error="nvmlInit_v2() failed, or Failed to initialize NVML",
)
NO_UVM_DEVICE = _driver(
    "/dev/nvidia-uvm is missing or broken. CUDA cannot start without it.",
    "configure",
    fix_at=as_root("Create the device, which lasts until the next reboot.", "sudo nvidia-modprobe -u -c 0")
    | {"docker": Fix("Start the container again, with --gpus all and --device /dev/nvidia-uvm.")},
    job_error="CUDA unknown error - this may be due to an incorrectly set up environment",
)
CUDA_DOES_NOT_START = _driver(
    "CUDA cannot start, even if nvidia-smi works.",
    "reboot",
    Fix(
        "The usual cause is the module that serves /dev/nvidia-uvm, above all after a suspend. Others are a failed "
        "GPU, and a program that forks or changes CUDA_VISIBLE_DEVICES after it has used CUDA."
    ),
    as_root(
        "Reload the module while no job runs, outside any container.",
        "sudo modprobe -r nvidia_uvm && sudo modprobe nvidia_uvm",
    ),
    job_error="CUDA unknown error, or CUDA driver initialization failed",
    drains=True,
)
AMD_DRIVER_NOT_LOADED = _driver(
    "{This node has|These nodes have} AMD GPUs and no working driver.",
    "configure",
    fix_at=as_root("Install the amdgpu driver, and load it outside any container.", "sudo modprobe amdgpu"),
    job_error="No HIP GPUs are available",
    drains=True,
)
NO_AMD_ACCESS = _driver(
    "The job may not open the device files of the AMD GPUs.",
    "configure",
    Fix("A container needs --device /dev/kfd --device /dev/dri, or in Kubernetes the resource amd.com/gpu."),
    {
        "host": Fix("Join the groups that own the files, and log in again.", 'sudo usermod -aG render,video "$USER"'),
        "docker": Fix("Unless it runs as root, it also needs --group-add video --group-add render."),
        "slurm": Fix("Ask for the GPUs with --gpus-per-node. You must also be in the groups render and video."),
        "pod": Fix("Unless it runs as root, name the groups of those files in securityContext.supplementalGroups."),
    },
    job_error="No HIP GPUs are available, or Unable to open /dev/kfd",
)
NO_PCIE_ATOMICS = _driver(
    "ROCm refuses to start a kernel, as it does where a GPU has no PCIe atomics.",
    "configure",
    Fix(
        "With AMD_LOG_LEVEL=1, the job then prints `Pcie atomics not enabled`. Put the GPU in a slot that is wired "
        "to the CPU and not to the chipset. A virtual machine must pass AtomicOps through."
    ),
    job_error="the operation cannot be performed in the present state",
)
WRONG_TORCH_BUILD = _driver(
    "The job's build of torch cannot use these GPUs.",
    "configure",
    Fix(f"Install a build of torch that fits: NVIDIA GPUs need CUDA, and AMD GPUs need ROCm. {_BUILDS}"),
    job_error="Torch not compiled with CUDA enabled, Found no NVIDIA driver, or No HIP GPUs are available",
)
NO_KERNELS = _driver(
    "This build of torch or NCCL has no kernels for a GPU that the job sees.",
    "configure",
    Fix(
        "Install a build whose torch.cuda.get_arch_list() covers the GPU, or hide a GPU that only drives a screen. "
        f"{_BUILDS}"
    ),
    job_error="no kernel image is available for execution on the device, or invalid device function",
)
KERNELS_REFUSED = _driver(
    "CUDA refuses to load or start NCCL's kernels.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. NCCL was built for a newer CUDA than the driver has, or before this GPU existed. Compare the `+cuda` in "
        "its version line with `nvidia-smi`, and install a build that fits.\n"
        "2. A rank uses tensors of another GPU. Call torch.cuda.set_device(LOCAL_RANK) first."
    ),
    job_error="Cuda failure, in NCCL's enqueue.cc",
)
MISSING_CUDA_FEATURE = _driver(
    "The driver lacks a CUDA feature that NCCL uses.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. The GPU is a vGPU without unified memory. Enable that in the virtual machine's settings.\n"
        "2. The driver is older than this NCCL needs. Upgrade it, or install an older NCCL."
    ),
    job_error="Cuda failure 'operation not supported'",
)
NO_PCI_PATH = Cause(
    GPU_PCI_PATH,
    "A GPU has no entry in sysfs, so NCCL cannot tell where it sits.",
    "configure",
    Fix(
        "With torch 1.13 or later, NCCL starts without it and guesses the topology, which will do under WSL. Give a "
        "container with several GPUs or NICs the host's /sys."
    ),
    job_error="Could not find real path of /sys/class/pci_bus/",
)
