"""GPUs that cannot reach one another, over PCIe or NVLink."""

from functools import partial

from preflight.causes.admin import as_root
from preflight.causes.cause import Cause, Fix
from preflight.causes.gpus.codes import GPU_FABRIC_MANAGER, GPU_P2P

_no_fabric = partial(
    Cause,
    GPU_FABRIC_MANAGER,
    "The NVSwitch fabric is not set up, so CUDA does not start.",
    "configure",
    job_error="CUDA error 802: system not yet initialized",
    hides=("gpu.count",),
)
_START = "sudo modprobe ib_umad\nsudo systemctl enable --now nvidia-fabricmanager"
_INSTALL = "Install the fabric manager of exactly the driver's version"
_PEER_ACCESS = "On bare metal, turn off PCI ACS and set the IOMMU to pass-through (iommu=pt)."
_IMEX = Fix(
    "`nvidia-imex-ctl -N` must show every node as ready, and the job must have a channel in "
    "/dev/nvidia-caps-imex-channels. Until then the job can use the NICs, which are much slower:\n"
    "  export NCCL_MNNVL_ENABLE=0"
)

NO_FABRIC_MANAGER = _no_fabric(
    fix=Fix(
        f"{_INSTALL}. B200 and later also need nvlsm and the ib_umad module. On NVL72 it runs on the switch trays."
    ),
    fix_at=as_root("Start it outside any container. It then starts at every boot.", _START),
    drains=True,
)
NO_RACK_FABRIC = _no_fabric(
    fix=Fix("On an NVL72 rack the fabric manager runs on the switch trays. Have it checked there, then reboot.")
)
NVLS_FAILS = Cause(
    GPU_FABRIC_MANAGER,
    "NVLink SHARP cannot be set up. That happens when the fabric manager restarts without a GPU reset.",
    "reboot",
    Fix(
        "Reboot {the node|the nodes}. Until then the job can run with a somewhat slower all_reduce:\n"
        "  export NCCL_NVLS_ENABLE=0"
    ),
    job_error="Failed to bind NVLink SHARP",
    drains=True,
)
NO_IMEX = Cause(
    GPU_FABRIC_MANAGER,
    "NVLink between nodes (MNNVL) does not work, because IMEX is not set up.",
    "configure",
    _IMEX,
    job_error="MNNVL is available but not working on this system",
)
MNNVL_FAILS = Cause(GPU_P2P, "NVLink between nodes (MNNVL) fails.", "configure", _IMEX, job_error="A hang")
NO_PEER_ACCESS = Cause(
    GPU_P2P,
    "Direct transfers between the GPUs of one node fail.",
    "configure",
    Fix(
        f"{_PEER_ACCESS} In containers, let each rank see all of the node's GPUs. Until then the job can go through "
        "host memory, which is slower and leaves NVLink unused:\n  export NCCL_P2P_DISABLE=1"
    ),
    job_error="A hang with the GPUs at 100%, peer access is not supported, or cudaIpcOpenMemHandle failed",
)
PEER_DATA_CORRUPT = Cause(
    GPU_P2P,
    "Data is corrupted between two GPUs.",
    "configure",
    Fix(f"{_PEER_ACCESS} If that is so already, have the links between the GPUs checked."),
    job_error="A hang, or no error while training goes on with corrupt gradients",
    drains=True,
)
PEER_ACCESS_UNVERIFIED = Cause(
    GPU_P2P, "NCCL's own diagnostics could not verify peer access between some GPUs.", "configure", Fix(_PEER_ACCESS)
)
PEER_GPU_HIDDEN = Cause(
    GPU_P2P,
    "A rank cannot see the GPU of another rank on its node.",
    "configure",
    Fix("Let each rank see all of the job's GPUs on its node, and choose one by LOCAL_RANK."),
    {
        "docker": Fix("Run one container for each node."),
        "slurm": Fix("Use --gpus-per-node, without --gpus-per-task or --gpu-bind."),
        "pod": Fix("Run one pod for each node, with all of that node's GPUs in its resources.limits."),
    },
    job_error="nvmlDeviceGetHandleByPciBusId() failed: Not Found",
)
NO_ROCM_IPC = Cause(
    GPU_P2P,
    "AMD GPUs of one node cannot share memory between processes.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. The kernel driver and ROCm disagree on how memory is shared. Try HSA_ENABLE_IPC_MODE_LEGACY=0, and "
        "then 1.\n"
        "2. The IOMMU is in the way. /proc/cmdline should have iommu=pt.\n"
        "3. The GPUs have no peer access. The job then runs with NCCL_P2P_DISABLE=1, though slower."
    ),
    job_error="hipIpcGetMemHandle failed",
)
ACCELERATE_REFUSES_RTX = Cause(
    GPU_P2P,
    "accelerate refuses to start on RTX 4000 GPUs, which have no peer access.",
    "configure",
    Fix(
        "Set what `accelerate launch` would. Traffic between nodes then uses sockets, which are slower than RDMA.\n"
        "  export NCCL_P2P_DISABLE=1 NCCL_IB_DISABLE=1"
    ),
    job_error="Using RTX 4000 series doesn't support faster communication",
)
