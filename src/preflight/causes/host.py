"""A node's shared memory and limits."""

from preflight.causes.cause import Code

SHM_SMALL = Code(
    "shm.small",
    title="Too little shared memory",
    column="host",
    meaning="`/dev/shm` has under 1 GiB free. NCCL and DataLoader workers keep their buffers there. This is a "
    "warning, or a failure on a GPU node where it is full or not writable. In `explain`, it also covers "
    "ranks of one node that do not share a `/dev/shm`.",
    action="configure",
    fix="Start a container with `--shm-size=8g` or `--ipc=host`. On Kubernetes, mount an `emptyDir` with "
    "`medium: Memory` there. On a host, remove old files or remount it with a larger size.",
    job_error="`Error while creating shared memory segment`, or `Bus error`.",
)
SHM_CUMEM = Code(
    "shm.cumem",
    title="NCCL's cuMem host buffers fail",
    column="host",
    meaning="NCCL's cuMem host buffers need NUMA support, which containers, virtual machines and WSL can lack. "
    "The collective passes without them.",
    action="configure",
    fix="Set `NCCL_CUMEM_HOST_ENABLE=0`, or start the container with `--cap-add SYS_NICE`.",
    job_error="A `Cuda failure` in NCCL's shared memory code, or an error while `attaching to shared memory "
    "segment` with `(size 0)`.",
)
LIMITS_MEMLOCK = Code(
    "limits.memlock",
    title="The locked-memory limit is too low",
    column="host",
    meaning="The job would use RDMA, which locks its buffers in memory, and `ulimit -l` is under 1 GiB. This is a"
    " warning, or a failure if preflight's own RDMA probe cannot register memory. The limit does not "
    "apply with `CAP_IPC_LOCK`.",
    action="configure",
    fix="Make memlock unlimited: with `--ulimit memlock=-1` in Docker, with `LimitMEMLOCK=infinity` for "
    "slurmd and `PropagateResourceLimitsExcept=MEMLOCK` in Slurm, or in `/etc/security/limits.conf` on a "
    "host.",
    job_error="`Call to ibv_reg_mr failed` or `Call to ibv_create_qp failed`, with `Cannot allocate memory`.",
)
LIMITS_FILES = Code(
    "limits.files",
    title="The open-file limit is too low",
    column="host",
    meaning="`ulimit -n` is under 1,024, or under the number of ranks plus 256. This is a warning, or a failure "
    "on a GPU node where the limit is 64 or less.",
    action="configure",
    fix="Raise `ulimit -n` in the job script. If that is refused, raise `nofile` in `/etc/security/limits.conf`.",
    job_error="`Too many open files`, or `received 0 items of ancdata`.",
)
LIMITS_PORTS = Code(
    "limits.ports",
    title="Too few ephemeral ports",
    column="host",
    meaning="The node has fewer than 1,024 ephemeral ports, or fewer than the number of ranks plus 256. NCCL "
    "needs one for each connection. This is a warning.",
    action="configure",
    fix="Widen `net.ipv4.ip_local_port_range`, and open the new range in the firewall too.",
    job_error="`Call to bind failed: Address already in use`",
)
