"""What the job needs installed, and releases that do not work together."""

from preflight.causes.cause import Cause, Code, Fix

_ONE_IMAGE = "Use one environment or image on every node"

TORCH_MISSING = Code(
    "torch.missing",
    title="torch cannot be imported",
    column="host",
    meaning="The job's interpreter cannot import torch, or its torch lacks the backend. If no node has torch, this is "
    "reported only under `--backend nccl` or `--backend gloo`.",
    seen_by=("torch",),
)
NO_TORCH = Cause(
    TORCH_MISSING,
    "The job's interpreter cannot use torch.",
    "configure",
    Fix("Install the same torch on every node, and activate its environment or name its interpreter with --python."),
    job_error="ModuleNotFoundError: No module named 'torch', or an ImportError, while the other ranks wait",
    hides=("versions.mismatch",),
)
OLD_LIBNCCL = Cause(
    TORCH_MISSING,
    "torch cannot be loaded, because it finds an older libnccl than it was built with.",
    "configure",
    Fix(
        "Take the other libnccl.so.2 out of LD_LIBRARY_PATH and LD_PRELOAD, or install the nvidia-nccl package that "
        "`pip check` asks for."
    ),
    job_error="undefined symbol: nccl",
    hides=("versions.mismatch",),
)

JOB_MISSING = Code(
    "job.missing",
    title="A path or module that the job needs is missing",
    column="host",
    meaning="A node lacks a file, a module or a program that the job needs. `--require-path` and `--require-import` "
    "check for them.",
    seen_by=("required",),
)
NO_FILE_OR_MODULE = Cause(
    JOB_MISSING,
    "{This node lacks|These nodes lack} a file or a module that the job needs.",
    "configure",
    Fix("Copy or mount the file at the same path on every node, or install the module for the job's interpreter."),
    job_error="FileNotFoundError or ImportError there, while the other ranks wait",
)
NO_PROGRAM = Cause(
    JOB_MISSING,
    "{This node does|These nodes do} not find a program that the job runs.",
    "configure",
    Fix(
        "Install it at the same path on every node, and give that full path: a login over SSH activates no conda or "
        "virtual environment. DeepSpeed passes PATH to other nodes through .deepspeed_env."
    ),
    job_error="command not found",
)

VERSIONS_MISMATCH = Code(
    "versions.mismatch",
    title="Versions differ between nodes",
    column="host",
    meaning="The nodes have different releases of NCCL, torch, CUDA, ROCm or the driver, or a library does not match "
    "the rest. This is a warning where the job can start anyway.",
    between_nodes=True,
    seen_by=("torch", "comparison"),
)
NCCL_DIFFERS = Cause(
    VERSIONS_MISMATCH,
    "NCCL releases differ. NCCL refuses that from 2.23.4, and older releases may hang or fail later.",
    "configure",
    Fix(f"{_ONE_IMAGE}, and look for another libnccl.so.2 in LD_LIBRARY_PATH or LD_PRELOAD."),
    job_error="Mismatched NCCL version detected, Message truncated, or a hang",
)
SOFTWARE_DIFFERS = Cause(
    VERSIONS_MISMATCH,
    "Software versions differ between nodes, so the job may fail or behave differently from node to node.",
    "configure",
    Fix(f"{_ONE_IMAGE}."),
)
START_UP_MESSAGES_DIFFER = Cause(
    VERSIONS_MISMATCH,
    "Ranks disagree on the size of NCCL's start-up messages.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. The nodes run different NCCL releases. With NCCL_DEBUG=INFO, each prints its `NCCL version`.\n"
        "2. An NCCL_* variable differs between nodes. Compare `env | grep ^NCCL_` and /etc/nccl.conf.\n"
        "3. Ranks create their process groups in different orders."
    ),
    job_error="Message truncated",
)
OTHER_LIBNCCL = Cause(
    VERSIONS_MISMATCH,
    "The job loads another libnccl than the one that torch was built with.",
    "configure",
    Fix(
        "If `pip list` shows both nvidia-nccl-cu11 and nvidia-nccl-cu12, remove both and install torch again. "
        "Look for another libnccl.so.2 in LD_LIBRARY_PATH too."
    ),
)
OTHER_BUILD = Cause(
    VERSIONS_MISMATCH,
    "A compiled library was built for another release of torch or of a system library than the job loads.",
    "configure",
    Fix("Install the build that fits, or compile it again in the job's environment. Look at LD_LIBRARY_PATH too."),
    job_error="undefined symbol, or version `GLIBCXX_...' not found",
)
OTHER_CUDA_TOOLKIT = Cause(
    VERSIONS_MISMATCH,
    "The CUDA toolkit on the node is not the one that torch was built with.",
    "configure",
    Fix("Point CUDA_HOME at a toolkit of the release that torch.version.cuda names, on every node."),
)
OPEN_MPI_DIFFERS = Cause(
    VERSIONS_MISMATCH,
    "Open MPI's daemons cannot read each other's messages, as when the nodes have different builds.",
    "configure",
    Fix(
        "Compare `ssh HOST ompi_info` across the nodes, with the releases of hwloc and PMIx. Start mpirun by its full "
        "path, so that every node uses the same installation."
    ),
)
OLD_LIBFABRIC = Cause(
    VERSIONS_MISMATCH,
    "aws-ofi-nccl needs a newer libfabric than it was built with or finds.",
    "configure",
    Fix("Install both from one release of the EFA installer, and look for another libfabric in LD_LIBRARY_PATH."),
)

VERSIONS_KNOWN_BUG = Code(
    "versions.known-bug",
    title="This release has a known bug",
    column="host",
    eludes_probes=True,
    meaning="The log or the node's hardware matches a known bug in this release of NCCL or torch.",
    between_nodes=True,
    seen_by=("torch",),
)
RTX_50_KERNELS = Cause(
    VERSIONS_KNOWN_BUG,
    "NCCL before 2.26.2 cannot start its kernels on RTX 50 GPUs.",
    "configure",
    Fix("Use NCCL 2.27 or later, which torch 2.8 brings."),
)
RTX_50_MEMORY_ACCESS = Cause(
    VERSIONS_KNOWN_BUG,
    "NCCL 2.26.2 makes illegal memory accesses on RTX 50 and RTX PRO 6000 GPUs.",
    "configure",
    Fix(
        "On those GPUs, use a later NCCL. On others, suspect one of the program's own kernels, and find it with "
        "CUDA_LAUNCH_BLOCKING=1."
    ),
)
FUSED_NICS = Cause(
    VERSIONS_KNOWN_BUG,
    "NCCL 2.25 and 2.26 have a bug on nodes whose NICs they fuse.",
    "configure",
    Fix("Use NCCL 2.27 or later, which torch 2.8 brings. On some nodes NCCL_NET_MERGE_LEVEL=LOC avoids it too."),
    job_error="Could not find NET with id 0",
)
CRASH_WITHOUT_MLX5 = Cause(
    VERSIONS_KNOWN_BUG,
    "NCCL 2.28.7 and 2.28.9 crash as they start on RDMA cards that are not mlx5, or without libmlx5.",
    "configure",
    Fix("Use NCCL 2.29 or later, or turn off the search for such a card on every node:\n  export NCCL_GIN_TYPE=0"),
    job_error="Segmentation fault, after Initialized NET plugin IB",
)
UNSUPPORTED_TOPOLOGY = Cause(
    VERSIONS_KNOWN_BUG,
    "This NCCL release cannot work with the topology of these nodes.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. The release is older than the hardware. Try a newer NCCL, or a torch that brings one.\n"
        "2. The nodes differ in their GPUs, NICs or NCCL releases. `preflight run` compares them.\n"
        "3. NCCL_TOPO_FILE does not fit the machine. Try without it."
    ),
)
NO_LIBUV = Cause(
    VERSIONS_KNOWN_BUG,
    "torch 2.4 and later ask for libuv, and this build lacks it.",
    "configure",
    Fix(
        "Set USE_LIBUV=0, or add ?use_libuv=0 to the init_method. If torchrun itself fails, start the ranks without it."
    ),
    job_error="use_libuv was requested",
)
