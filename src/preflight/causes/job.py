"""The job's software, settings and frameworks."""

from preflight.causes.cause import Code

FRAMEWORK_ADDRESS = Code(
    "framework.address",
    title="A framework would advertise an unreachable address",
    column="host",
    meaning="vLLM, SGLang, Ray, DeepSpeed or accelerate would use an [address](frameworks.md#addresses) that the "
    "other nodes cannot reach, or vLLM and Ray would know a node by different addresses.",
    action="configure",
    fix="Give each node its own address, as at the end of the report: `VLLM_HOST_IP` for vLLM, "
    "`SGLANG_HOST_IP` for SGLang, and `ray start --node-ip-address` for Ray. Give DeepSpeed "
    "`--master_addr`, and accelerate `--main_process_ip`.",
    job_error="A hang at start-up, `No available node types can fulfill resource request`, `Every node should have "
    "a unique IP address` or `Cannot assign requested address`.",
)
FRAMEWORK_PORT = Code(
    "framework.port",
    title="A framework's port is taken",
    column="host",
    meaning="Another process holds a [port](frameworks.md#ports) that a framework needs on the first node. This "
    "is a failure for Ray's 6379 and accelerate's `main_process_port`. It is a warning for the other "
    "ports, and for a Ray head that is already running.",
    action="configure",
    fix="End the process that holds the port, or give the framework another port. To stop an old Ray cluster,"
    " run `ray stop` on every node.",
    job_error="`Address already in use`",
)
TORCH_MISSING = Code(
    "torch.missing",
    title="torch cannot be imported",
    column="host",
    meaning="The job's interpreter cannot import torch, or its torch lacks the backend. A cluster with no torch "
    "on any node gets this finding only under `--backend nccl` or `--backend gloo`.",
    action="configure",
    fix="Install the same torch on every node, or name the job's interpreter with `--python`. For an "
    "undefined symbol, take the older `libnccl.so.2` out of `LD_LIBRARY_PATH` and `LD_PRELOAD`.",
    job_error="`ModuleNotFoundError: No module named 'torch'`, an `ImportError` for a library, or `undefined "
    "symbol: nccl`.",
    hides=("versions.mismatch",),
)
JOB_MISSING = Code(
    "job.missing",
    title="A path or module that the job needs is missing",
    column="host",
    meaning="A node cannot read a path given with `--require-path`, or cannot import a module given with "
    "`--require-import`. In `explain`, it means that a node lacks a file, a module or a program that the "
    "job needs.",
    action="configure",
    fix="Copy or mount the path, or install the module or program, at the same place on every node.",
    job_error="`FileNotFoundError`, `ImportError` or `command not found` on that node, while the other ranks wait.",
)
VERSIONS_MISMATCH = Code(
    "versions.mismatch",
    title="Versions differ between nodes",
    column="host",
    meaning="The nodes have different NCCL releases. From 2.23.4 NCCL refuses any difference. Before that, a "
    "difference in only the patch number is a warning. So is a difference in torch, CUDA, ROCm or the "
    "driver. In `explain`, it also covers Ray, libfabric or a CUDA toolkit that does not match the rest.",
    action="configure",
    fix="Use the same environment or image on every node, and look for a second `libnccl.so.2` in "
    "`LD_LIBRARY_PATH` and `LD_PRELOAD`.",
    job_error="`Mismatched NCCL version detected`, `Message truncated`, or a hang.",
)
VERSIONS_KNOWN_BUG = Code(
    "versions.known-bug",
    title="This release has a known bug",
    column="host",
    meaning="`explain` matched the log to a known bug in this release of NCCL or torch.",
    action="configure",
    fix="Upgrade to the release that the finding names, or use its workaround.",
    job_error="An error that depends on the bug, such as `Could not find NET with id 0` or `use_libuv was requested`.",
)
SETTINGS_SUSPECT = Code(
    "settings.suspect",
    title="A setting looks wrong",
    column="host",
    meaning="A variable or a config file is wrong. This is a failure if a collective fails with an `NCCL_*` "
    "variable and passes without it, if `NCCL_NET` names a network that cannot start, if nodes share an "
    "`NCCL_HOSTID`, or if `NCCL_COMM_ID` cannot work. It is a warning for a misspelt variable, a value or"
    " an `nccl.conf` line that NCCL misreads, a setting that differs between nodes, any other "
    "`NCCL_COMM_ID`, and an accelerate config that does not fit the cluster. In `explain`, it also covers"
    " wrong launcher options, such as a missing `RANK` or two processes with the same rank.",
    action="configure",
    fix="Correct or unset the variable that the finding names, on every node. The finding says if the value "
    "comes from an `nccl.conf` file.",
    job_error="`no algorithm/protocol available`, `Failed to initialize any NET plugin`, `Duplicate GPU detected`, "
    "`Message truncated`, `expected, but not set`, or a hang. NCCL ignores a misspelt variable without an"
    " error.",
)
