"""The codes of GPU findings."""

from preflight.causes.cause import Code

GPU_DRIVER = Code(
    "gpu.driver",
    title="The driver, the GPU and torch do not fit together",
    column="gpu",
    eludes_probes=True,
    meaning="The job cannot use the node's GPUs, because of the driver, one of its libraries or device files, or the "
    "build of torch.",
)
GPU_FABRIC_MANAGER = Code(
    "gpu.fabric-manager",
    title="Fabric manager is not running",
    column="gpu",
    eludes_probes=True,
    meaning="The NVSwitch fabric, NVLink SHARP (NVLS) or multi-node NVLink (MNNVL) cannot be set up.",
)
GPU_HEALTH = Code(
    "gpu.health",
    title="The driver reports a GPU fault",
    column="gpu",
    eludes_probes=True,
    meaning="The driver reports a [fault in a GPU](gpus.md#health). What stops or corrupts a job is a failure, and "
    "what slows it down is a warning.",
)
GPU_WRONG_RESULT = Code(
    "gpu.wrong-result",
    title="A GPU computes a wrong result",
    column="gpu",
    meaning="In a sweep, a GPU multiplied two test matrices and got the wrong result.",
    seen_by=("gpu load",),
)
GPU_DUPLICATE = Code("gpu.duplicate", title="Two ranks would share a GPU", column="gpu", eludes_probes=True)
GPU_PCI_PATH = Code(
    "gpu.pci-path",
    title="A GPU has no PCI path in sysfs",
    column="gpu",
    eludes_probes=True,
    meaning="This happens under WSL and in some containers. It is information, unless NCCL fails for it.",
)
GPU_COUNT = Code(
    "gpu.count",
    title="Wrong number of GPUs",
    column="gpu",
    eludes_probes=True,
    meaning="The job would see no GPU on this node, or fewer than `--gpus` asks for. Without `--gpus`, it would "
    "see fewer than on most nodes. Any other difference in the number of GPUs is a warning.",
    seen_by=("comparison",),
)
GPU_MEMORY = Code("gpu.memory", title="Too little free GPU memory", column="gpu", eludes_probes=True)
GPU_P2P = Code(
    "gpu.p2p",
    title="Peer access between GPUs fails",
    column="gpu",
    eludes_probes=True,
    vague_in_logs=True,
    meaning="Direct transfers between GPUs fail. If NCCL only could not verify them, this is a warning.",
    seen_by=("all_reduce",),
)
GPU_BUSY = Code(
    "gpu.busy",
    title="A GPU is in use",
    column="gpu",
    eludes_probes=True,
    meaning="Another process is [using a GPU](gpus.md#gpus-in-use), so preflight did not test it. This is a warning, "
    "and only information in a sweep.",
)
GPU_SLOW = Code(
    "gpu.slow",
    title="A GPU is slower than others of its model",
    column="gpu",
    meaning="In a sweep, a GPU or the all_reduce within a node was much slower than on others of the same model, each "
    "time it was measured. This is a warning.",
    seen_by=("gpu load", "comparison"),
)
