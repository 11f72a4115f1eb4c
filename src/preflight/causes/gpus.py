"""GPUs and their driver."""

from preflight.causes.cause import Code

GPU_DRIVER = Code(
    "gpu.driver",
    title="The driver, the GPU and torch do not fit together",
    column="gpu",
    meaning="The job cannot use the node's GPUs. The driver may be missing, hung, or too old for this torch. "
    "`libcuda.so.1` may be missing although `nvidia-smi` works, may be the toolkit's stub, or may not "
    "match the kernel module. `libnvidia-ml.so.1`, `/dev/nvidia-uvm` or AMD's `/dev/kfd` may be missing. "
    "Or torch is built for the CPU, for the other vendor, or without kernels for this GPU. "
    "[GPUs](gpus.md#why-a-job-cannot-use-its-gpus) lists each case.",
    action="configure",
    fix="The finding names the library, device file or build at fault. Start a container with `--gpus all` "
    "and `NVIDIA_DRIVER_CAPABILITIES=compute,utility`. Keep the driver's folder in any `LD_LIBRARY_PATH` "
    "that the job sets, and take `stubs` folders out of it. Reboot after a driver upgrade, and install a "
    "torch build that fits the driver and the GPU.",
    job_error="`Found no NVIDIA driver on your system` (no driver, or no libcuda), `The NVIDIA driver on your "
    "system is too old`, `CUDA driver is a stub library`, `Error 803` or `Error 804` (the wrong libcuda),"
    " `Failed to open libnvidia-ml.so.1`, `CUDA unknown error` (`/dev/nvidia-uvm`), `Torch not compiled "
    "with CUDA enabled`, `no kernel image is available`, or `No HIP GPUs are available`.",
    hides=("gpu.count", "versions.mismatch"),
)
GPU_FABRIC_MANAGER = Code(
    "gpu.fabric-manager",
    title="Fabric manager is not running",
    column="gpu",
    meaning="The NVSwitch fabric is not set up, so CUDA does not start. In `explain`, it also covers NVLink SHARP"
    " (NVLS) and multi-node NVLink (MNNVL) that cannot be set up.",
    action="configure",
    fix="Install the fabric manager of exactly the driver's version, and start `nvidia-fabricmanager`. On "
    "NVL72 it runs on the switch trays. If it was restarted, reset the GPUs or reboot. For MNNVL, check "
    "IMEX with `nvidia-imex-ctl -N`.",
    job_error="`CUDA error 802: system not yet initialized`, or `Failed to bind NVLink SHARP`.",
    hides=("gpu.count",),
)
GPU_HEALTH = Code(
    "gpu.health",
    title="The driver reports a GPU fault",
    column="gpu",
    meaning="The driver reports a [fault in a GPU](gpus.md#health). Uncorrected ECC errors, failed row remapping,"
    " a pending reset, a lost GPU and the Prohibited compute mode are failures. Hardware slowdown, a "
    "narrow PCIe link, missing NVLinks and an unhealthy NVLink fabric are warnings, if two readings in a "
    "row show them.",
    action="reboot",
    fix="Drain the node, and then reset the GPU, reboot or have the GPU replaced, as the finding says. `sudo "
    "dmesg` shows the driver's Xid messages.",
    job_error="`uncorrectable ECC error encountered`, `GPU is lost`, `fallen off the bus` or `unspecified launch "
    "failure`. With the warnings, the job only runs more slowly.",
    hides=("gpu.slow",),
)
GPU_WRONG_RESULT = Code(
    "gpu.wrong-result",
    title="A GPU computes a wrong result",
    column="gpu",
    meaning="In a sweep, a GPU multiplied two test matrices and got the wrong result.",
    action="replace",
    fix="Drain the node, and have the GPU tested and replaced.",
    job_error="No error. Training continues with wrong numbers, or the loss becomes NaN.",
    hides=("gpu.slow",),
)
GPU_DUPLICATE = Code(
    "gpu.duplicate",
    title="Two ranks would share a GPU",
    column="gpu",
    meaning="`CUDA_VISIBLE_DEVICES`, or its AMD equivalent, names the same GPU twice. In `explain`, it means that"
    " two ranks chose the same GPU.",
    action="configure",
    fix="Name each GPU once. Start no more ranks on a node than it has GPUs, and have each call "
    "`torch.cuda.set_device` with its `LOCAL_RANK`.",
    job_error="`Duplicate GPU detected`, or CUDA's `Error 101: invalid device ordinal`.",
    hides=("gpu.count",),
)
GPU_PCI_PATH = Code(
    "gpu.pci-path",
    title="A GPU has no PCI path in sysfs",
    column="gpu",
    meaning="A GPU has no entry in sysfs, as under WSL and in some containers. This is a failure with NCCL before"
    " 2.10.3. Later releases start without the entry, so there it is information.",
    action="configure",
    fix="Install torch 1.13 or later, or mount the host's `/sys` in the container.",
    job_error="`Could not find real path of /sys/class/pci_bus/`",
)
GPU_COUNT = Code(
    "gpu.count",
    title="Wrong number of GPUs",
    column="gpu",
    meaning="The job would see no GPU on this node, or fewer than `--gpus` asks for. Without `--gpus`, it would "
    "see fewer than on most nodes. Any other difference in the number of GPUs is a warning. In `explain`,"
    " it also covers vLLM or Ray asking for more GPUs than there are.",
    action="configure",
    fix="Check `CUDA_VISIBLE_DEVICES`, MIG mode and what the scheduler or container granted. Look in `dmesg` "
    "for a GPU that has fallen off the bus.",
    job_error="`CUDA error: invalid device ordinal`, `No CUDA GPUs are available` or `No HIP GPUs are available`. "
    "With Ray, `Cannot provide a placement group`.",
)
GPU_MEMORY = Code(
    "gpu.memory",
    title="Too little free GPU memory",
    column="gpu",
    meaning="A GPU has under 1 GiB free and no process that preflight can see holds the memory, or `ulimit -v` is"
    " too low for CUDA. In `explain`, it means that a GPU ran out of memory, which is not a network "
    "fault.",
    action="retry",
    fix="Find the process with `sudo fuser -v /dev/nvidia*` on the host, outside any container, or run "
    "`ulimit -v unlimited`. If the job itself fills the GPU, use a smaller batch or model, and leave NCCL"
    " 1 to 2 GiB.",
    job_error="`CUDA error: out of memory`, `CUDA out of memory`, or NCCL's `Failed to CUDA calloc`.",
)
GPU_P2P = Code(
    "gpu.p2p",
    title="Peer access between GPUs fails",
    column="gpu",
    meaning="Direct transfers between GPUs fail. Either a collective passes only with `NCCL_P2P_DISABLE=1` or "
    "`NCCL_MNNVL_ENABLE=0`, or NCCL's own diagnostics found corrupted data between two GPUs. If they only"
    " could not verify peer access, this is a warning.",
    action="configure",
    fix="Turn off PCI ACS or the IOMMU. For multi-node NVLink, check that `nvidia-imex` runs on every node. "
    "Until then, the setting in the finding lets the job run more slowly.",
    job_error="A hang with the GPUs at 100%, `peer access is not supported`, `failed to peer with device` or "
    "`cudaIpcOpenMemHandle failed`.",
)
GPU_BUSY = Code(
    "gpu.busy",
    title="A GPU is in use",
    column="gpu",
    meaning="Another process is [using a GPU](gpus.md#gpus-in-use), so preflight did not test it. Desktop "
    "programs, MPS and DCGM do not count. This is a warning, and only information in a sweep.",
    action="retry",
    fix="Wait for the process to finish, or end it. To test the GPU anyway, give `--use-busy-gpus`.",
    job_error="`CUDA out of memory`, `busy or unavailable` in exclusive mode, or a slow job.",
)
GPU_SLOW = Code(
    "gpu.slow",
    title="A GPU is slower than others of its model",
    column="gpu",
    meaning="In a sweep, a GPU's matrix multiplication or a node's internal all_reduce was [much "
    "slower](collectives.md#in-a-sweep) than on others of the same model, in two measurements. This is a "
    "warning.",
    action="replace",
    fix="Check the GPU's power limit and temperature with `nvidia-smi -q`, and its NVLinks with `nvidia-smi "
    "nvlink -s`.",
    job_error="No error. The job starts and runs more slowly.",
)
