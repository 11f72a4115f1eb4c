"""A node's shared memory, limits and clock."""

from preflight.causes.admin import as_root
from preflight.causes.cause import Cause, Code, Fix

SHM_SMALL = Code(
    "shm.small",
    title="Too little shared memory",
    column="host",
    eludes_probes=True,
    meaning="`/dev/shm` is nearly full, or the ranks cannot use it. This is a warning, or a failure on a GPU node "
    "where the files of its NCCL release do not fit.",
)
_SHM_IN_DOCKER = Fix("Start the container with --shm-size=8g.")
_SHM_IN_A_POD = Fix(
    "Mount a volume in memory there. Add this to the pod's manifest, the first line to its spec and the second to "
    "its container:\n"
    "  volumes: [{name: shm, emptyDir: {medium: Memory}}]\n"
    "  volumeMounts: [{name: shm, mountPath: /dev/shm}]"
)
_SHM_ERROR = "Error while creating shared memory segment, or a bus error"
SHM_FULL = Cause(
    SHM_SMALL,
    "/dev/shm is full or too small. NCCL and DataLoader workers keep their buffers there.",
    "configure",
    fix_at={
        "host": Fix(
            "Remove the files that ended jobs left in /dev/shm, or remount it with 8 GiB more than it holds. "
            "To keep the size after a reboot, put it in /etc/fstab."
        ),
        "docker": _SHM_IN_DOCKER,
        "slurm": Fix(
            "Remove the files that ended jobs left in /dev/shm, or have an admin remount it with 8 GiB more than it "
            "holds, which lasts until a reboot. Slurm's job_container/tmpfs plugin gives each job an empty one."
        ),
        "pod": _SHM_IN_A_POD,
    },
    job_error=_SHM_ERROR,
)
SHM_UNWRITABLE = Cause(
    SHM_SMALL,
    "/dev/shm is missing or not writable. NCCL and DataLoader workers keep their buffers there.",
    "configure",
    fix_at={
        "host": Fix(
            "Let every user write there. This lasts until a reboot, so look at /etc/fstab too.",
            on_node="sudo mkdir -p /dev/shm && sudo chmod 1777 /dev/shm",
        ),
        "docker": _SHM_IN_DOCKER,
        "pod": _SHM_IN_A_POD,
    },
    job_error=_SHM_ERROR,
)
SHM_NOT_SHARED = Cause(
    SHM_SMALL,
    "A rank cannot open another rank's segment in /dev/shm.",
    "configure",
    Fix("If the other rank had already failed, its log says why. Otherwise the two do not see the same files there."),
    {
        "host": Fix("Set RemoveIPC=no in /etc/systemd/logind.conf, or systemd deletes them when a login ends."),
        "docker": Fix("If the ranks of one node run in separate containers, start those with --ipc=host."),
        "pod": Fix("Run all the ranks of one machine in one container."),
    },
    job_error="Error while attaching to shared memory segment",
)

SHM_CUMEM = Code(
    "shm.cumem",
    title="NCCL's cuMem host buffers fail",
    column="host",
    eludes_probes=True,
    meaning="NCCL's cuMem host buffers need NUMA support, which containers, virtual machines and WSL can lack.",
)
CUMEM_HOST_FAILS = Cause(
    SHM_CUMEM,
    "NCCL's cuMem host buffers fail. They need NUMA support, which containers, virtual machines and WSL can lack.",
    "configure",
    Fix("With NCCL_CUMEM_HOST_ENABLE=0 on every rank, NCCL uses /dev/shm for them instead."),
    {
        "docker": Fix("To keep them, start the container with --cap-add SYS_NICE."),
        "pod": Fix("To keep them, add SYS_NICE to the container's securityContext.capabilities."),
    },
    job_error="A Cuda failure in NCCL's shared memory code, or attaching to shared memory segment with (size 0)",
)
CUMEM_REFUSED = Cause(
    SHM_CUMEM,
    "CUDA refuses NCCL's cuMem allocations, as it may in a container, a virtual machine or WSL.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. Host buffers fail, with NCCL 2.24 or later. The job then runs with NCCL_CUMEM_HOST_ENABLE=0.\n"
        "2. GPU buffers fail. The job then runs with NCCL_CUMEM_ENABLE=0 on every rank, without NVLink SHARP.\n"
        "3. An earlier CUDA error has broken the process. Its log then shows that error."
    ),
)

LIMITS_MEMLOCK = Code(
    "limits.memlock",
    title="The locked-memory limit is too low",
    column="host",
    eludes_probes=True,
    meaning="The job would use RDMA, and `ulimit -l` is low. This is a warning, or a failure once memory could not be "
    "registered. The limit does not apply with `CAP_IPC_LOCK`.",
)
LOW_MEMLOCK = Cause(
    LIMITS_MEMLOCK,
    "RDMA locks its buffers in memory, and the memlock limit is too low for that.",
    "configure",
    Fix("`ulimit -l` inside the job must print unlimited."),
    {
        "host": Fix(
            "Lift the limit and log in again. This outlasts a reboot.",
            # In limits.conf, * does not stand for root.
            on_node="printf '%s - memlock unlimited\\n' '*' root |\n  sudo tee -a /etc/security/limits.d/rdma.conf",
        ),
        "docker": Fix("Start the container with --ulimit memlock=-1."),
        "slurm": Fix(
            "Have an admin set LimitMEMLOCK=infinity in slurmd's systemd unit and "
            "PropagateResourceLimitsExcept=MEMLOCK in slurm.conf, and restart slurmd."
        ),
        "pod": Fix(
            "Add this to the container in the pod's manifest, which waives the limit:\n"
            "  securityContext: {capabilities: {add: [IPC_LOCK]}}"
        ),
    },
    job_error="Call to ibv_reg_mr failed, or Call to ibv_create_qp failed, with Cannot allocate memory",
)

LIMITS_FILES = Code(
    "limits.files",
    title="The open-file limit is too low",
    column="host",
    eludes_probes=True,
    meaning="`ulimit -n` is low for the number of ranks. This is a warning, or a failure on a GPU node where NCCL "
    "cannot start with it.",
)
FEW_FILES = Cause(
    LIMITS_FILES,
    "The limit on open files is too low for this job.",
    "configure",
    Fix('Raise it in the job script:\n  ulimit -n "$(ulimit -Hn)"'),
    {
        "host": Fix("If the hard limit is low too, raise nofile in /etc/security/limits.conf and log in again."),
        "docker": Fix("If the hard limit is low too, start the container with --ulimit nofile=65536."),
        "slurm": Fix("If the hard limit is low too, have an admin raise LimitNOFILE in slurmd's systemd unit."),
        "pod": Fix("If the hard limit is low too, have an admin raise LimitNOFILE for the container runtime."),
    },
    job_error="Too many open files, or received 0 items of ancdata",
)

LIMITS_PORTS = Code(
    "limits.ports",
    title="Too few ephemeral ports",
    column="host",
    eludes_probes=True,
    meaning="The node has few ephemeral ports for the number of ranks. This is a warning, or a failure on a GPU "
    "node where NCCL cannot start with so few.",
)
FEW_PORTS = Cause(
    LIMITS_PORTS,
    "Too few ephemeral ports are free, and NCCL takes one for each connection. This is not the master port.",
    "configure",
    Fix(
        "Restore Linux's default range, and open it in the firewall too. If it is that already, `ss -s` shows its use."
    ),
    {
        "host": Fix(
            "To keep it after a reboot, put it in /etc/sysctl.d.",
            on_node="sudo sysctl -w net.ipv4.ip_local_port_range='32768 60999'",
        ),
        "docker": Fix("Start the container with --sysctl net.ipv4.ip_local_port_range='32768 60999'."),
        "pod": Fix(
            "Add this to the securityContext in the pod's spec:\n"
            '  sysctls: [{name: net.ipv4.ip_local_port_range, value: "32768 60999"}]'
        ),
    },
    job_error="Call to bind failed: Address already in use",
)

LIMITS_PROCESSES = Code(
    "limits.processes",
    title="The limit on processes and threads is too low",
    column="host",
    eludes_probes=True,
    meaning="`ulimit -u` or the cgroup's `pids.max` leaves too few processes and threads for the node's ranks. This is "
    "a warning, or a failure where there is hardly room for one rank.",
)
FEW_PROCESSES = Cause(
    LIMITS_PROCESSES,
    "The limit on processes is too low for this job. Every thread counts towards it.",
    "configure",
    Fix("Fewer DataLoader workers and a lower OMP_NUM_THREADS need fewer of them."),
    {
        "host": Fix(
            "If `ulimit -u` is low, raise nproc in /etc/security/limits.conf. If pids.max is, raise TasksMax for the "
            "user's systemd slice. Then log in again. Both outlast a reboot."
        ),
        "docker": Fix("Start the container with --pids-limit=-1 --ulimit nproc=65536."),
        "slurm": Fix(
            'Run `ulimit -u "$(ulimit -Hu)"` in the job script, since Slurm passes on the login node\'s limit. If '
            "pids.max is low, have an admin set TasksMax=infinity in slurmd's systemd unit."
        ),
        "pod": Fix("No field of the manifest raises it. Have the cluster's admin raise the kubelet's podPidsLimit."),
    },
    job_error="can't start new thread, or Resource temporarily unavailable from fork or pthread_create",
    hides=("check.incomplete",),  # preflight's own processes and threads cannot start either
)

HOST_CLOCK = Code(
    "host.clock",
    title="A node's clock is off",
    column="host",
    meaning="A node's clock is far from the others'. This is a warning.",
    between_nodes=True,
    seen_by=("comparison",),
)
CLOCK_OFF = Cause(
    HOST_CLOCK,
    "The {clock of this node is|clocks of these nodes are} far from the others'. torchrun's rendezvous, Slurm and "
    "certificates depend on the time.",
    "configure",
    fix_at=as_root(
        "Turn on time synchronisation on the machine itself. This outlasts a reboot.", "sudo timedatectl set-ntp true"
    ),
    job_error="RendezvousTimeoutError as live nodes are taken for dead, or Munge's Expired or Rewound credential",
)
