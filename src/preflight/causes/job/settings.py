"""Variables, config files and launcher options that are wrong."""

from preflight.causes.cause import Cause, Code, Fix

_IGNORED = "No error: NCCL ignores it"
_AND_THE_FILES = "Look in ~/.nccl.conf and /etc/nccl.conf too."

SETTINGS_SUSPECT = Code(
    "settings.suspect",
    title="A setting looks wrong",
    column="host",
    meaning="A variable, a config file or a launcher's option is wrong. This is a warning where the job can start "
    "anyway.",
)
BREAKS_COLLECTIVE = Cause(
    SETTINGS_SUSPECT,
    "{what_happens} because of {variables}.",
    "configure",
    Fix("The lasting fix is to correct {sources}."),
    job_error="{error}",
)
MISSPELT = Cause(
    SETTINGS_SUSPECT,
    "A variable's name is misspelt.",
    "configure",
    Fix("Correct the name where it is set."),
    job_error=_IGNORED,
)
BAD_VALUE = Cause(
    SETTINGS_SUSPECT,
    "NCCL does not read the value of a variable as it was meant.",
    "configure",
    Fix("Correct or unset the variable that holds this value. `env | grep ^NCCL_` lists them."),
)
BAD_CONF_LINE = Cause(
    SETTINGS_SUSPECT,
    "A line of an nccl.conf file has no effect.",
    "configure",
    Fix("Write NAME=value, with no export and no spaces."),
    job_error=_IGNORED,
)
DIFFERS = Cause(
    SETTINGS_SUSPECT,
    "A setting differs between nodes.",
    "configure",
    Fix(f"Give it the same value on every node, or unset it. {_AND_THE_FILES}"),
    job_error="Message truncated or a hang, if it is one that the ranks must agree on",
)
RANKS_DISAGREE = Cause(
    SETTINGS_SUSPECT,
    "A setting that all ranks must agree on differs between nodes.",
    "configure",
    DIFFERS.fix,
    job_error="Message truncated, or a hang",
)
FATAL_VALUE = Cause(
    SETTINGS_SUSPECT,
    "NCCL cannot start a job with this {variable}.",
    "configure",
    Fix(f"Correct or remove it where it is set. {_AND_THE_FILES}"),
    job_error="invalid usage, invalid argument or internal error, as the job starts",
)
UNEVEN_INTERFACES = Cause(
    SETTINGS_SUSPECT,
    "NCCL takes more interfaces on some nodes than on others. Before 2.29 that breaks all_to_all, send and recv.",
    "configure",
    Fix("Name as many interfaces on every node in NCCL_SOCKET_IFNAME, or use NCCL 2.29 or later."),
    job_error="Message truncated",
    column="nccl uses",
)
SHARED_HOST_ID = Cause(
    SETTINGS_SUSPECT,
    "Several nodes have one NCCL_HOSTID, so NCCL takes them for one host.",
    "configure",
    Fix("Remove NCCL_HOSTID where it is set, on every node."),
    job_error="Duplicate GPU detected",
)
COMM_ID_SET = Cause(
    SETTINGS_SUSPECT,
    "NCCL_COMM_ID overrides the interface and the port of every communicator. torch does not need it.",
    "configure",
    Fix("Remove NCCL_COMM_ID where it is set, on every node."),
    job_error="No usable listening interface found, Address already in use, or a hang",
)
NO_SUCH_NETWORK = Cause(
    SETTINGS_SUSPECT,
    "NCCL_NET names a network that {this node does|these nodes do} not have.",
    "configure",
    Fix(
        "NCCL itself has only IB and Socket. Correct the name, or give the job that network's devices, libraries and "
        "plugin. Without NCCL_NET, NCCL takes what there is, which may be slower."
    ),
    job_error="Failed to initialize any NET plugin, or Error: network not found",
    column="rdma",
)
IB_DISABLE_IGNORED = Cause(
    SETTINGS_SUSPECT,
    "NCCL_IB_DISABLE has no effect, because a plugin drives the RDMA ports.",
    "configure",
    Fix("If RDMA is meant to be off, set NCCL_NET=Socket, which is several times slower."),
)
NO_ALGORITHM = Cause(
    SETTINGS_SUSPECT,
    "NCCL_ALGO or NCCL_PROTO rules out a collective that the job calls.",
    "configure",
    Fix(f"Let NCCL choose. {_AND_THE_FILES}\n  unset NCCL_ALGO NCCL_PROTO"),
    job_error="no algorithm/protocol available",
)
WRONG_TOPOLOGY_FILE = Cause(
    SETTINGS_SUSPECT,
    "NCCL's topology or graph file does not fit this node.",
    "configure",
    Fix(
        "Unset NCCL_TOPO_FILE and NCCL_GRAPH_FILE, or use the files for this machine type. A virtual machine may be "
        "slower without them."
    ),
)
NO_PATH = Cause(
    SETTINGS_SUSPECT,
    "NCCL finds no path from a GPU to another GPU or to a NIC.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. A variable rules the path out. Try without NCCL_IB_HCA, NCCL_P2P_*, NCCL_SHM_DISABLE and NCCL_NET_*.\n"
        "2. NCCL_TOPO_FILE describes another machine type, or a virtual machine needs one and has none.\n"
        "3. The container sees only some GPUs or NICs. `nvidia-smi topo -m` inside it shows which."
    ),
)
SCRATCH_RECLAIM = Cause(
    SETTINGS_SUSPECT,
    "RCCL refuses to run on this ROCm release without HSA_NO_SCRATCH_RECLAIM.",
    "configure",
    Fix("Set it on every node:\n  export HSA_NO_SCRATCH_RECLAIM=1"),
)
UNSAFE_FORK = Cause(
    SETTINGS_SUSPECT,
    "libfabric stopped a process that forked, as DataLoader workers do.",
    "configure",
    Fix("Make forking safe:\n  export FI_EFA_FORK_SAFE=1"),
)
PDSH_USES_RSH = Cause(
    SETTINGS_SUSPECT,
    "pdsh connects with rsh, which the nodes do not offer.",
    "configure",
    Fix("Have it use SSH:\n  export PDSH_RCMD_TYPE=ssh"),
)
VARIABLE_NOT_SET = Cause(
    SETTINGS_SUSPECT,
    "{variable} is not set, and the job needs it to start.",
    "configure",
    Fix(
        "Start the job with torchrun, or set MASTER_ADDR, MASTER_PORT, RANK, LOCAL_RANK and WORLD_SIZE for every rank."
    ),
    job_error="expected, but not set",
)
MALFORMED_ENDPOINT = Cause(
    SETTINGS_SUSPECT,
    "The address at which the ranks should meet is malformed or empty.",
    "configure",
    Fix(
        "Print the launcher's options inside the job. The address must be HOST:PORT, and a variable in it may be "
        "unset on this node."
    ),
)
EXPANDABLE_SEGMENTS = Cause(
    SETTINGS_SUSPECT,
    "vLLM's own all_reduce cannot share GPU memory between ranks, as happens with expandable segments.",
    "configure",
    Fix(
        "Take expandable_segments:True out of PYTORCH_CUDA_ALLOC_CONF. If it is not set, start vLLM with "
        "--disable-custom-all-reduce, which is a little slower."
    ),
    job_error="Cuda error custom_all_reduce.cuh 'invalid argument'",
)
ACCELERATE_CONFIG = Cause(
    SETTINGS_SUSPECT,
    "accelerate's config file cannot be read, or does not fit these nodes.",
    "configure",
    Fix(
        "Write it again with `accelerate config`, or give `accelerate launch` --num_machines {nodes} and each node's "
        "own --machine_rank, from 0."
    ),
    job_error="A hang while the ranks meet, or a job that runs on each node alone",
)
ACCELERATE_UNREADABLE = Cause(
    SETTINGS_SUSPECT,
    "accelerate's config file cannot be read, so its devices and its number of processes were not checked.",
    "configure",
    Fix("Correct the file, or write it again with `accelerate config`."),
)
ACCELERATE_WITHOUT_GPUS = Cause(
    SETTINGS_SUSPECT,
    "accelerate finds no GPU and is not told to use the CPU, so each process would train a model of its own.",
    "configure",
    Fix(
        "Name nodes that have GPUs. To train on CPUs, give `accelerate launch` --cpu, in place of any --multi_gpu or "
        "--use_fsdp. If the script chooses the CPU itself, or another kind of device, give preflight "
        "--ignore settings.suspect."
    ),
    job_error="No error, while every process is rank 0 of 1",
)

JOB_RANKS = Code(
    "job.ranks",
    title="Ranks are duplicated or miscounted",
    column=None,
    meaning="Two processes take one rank, or the launcher starts another number of ranks than the job expects.",
)
RANKS_MISCOUNTED = Cause(
    JOB_RANKS,
    "Two processes take one rank, or the ranks do not add up to the world size.",
    "configure",
    Fix(
        "Give each node its own --node-rank (NODE_RANK), and the same --nnodes and --nproc-per-node. Under srun "
        "without torchrun, start one task for each GPU. Stop the ranks of earlier runs."
    ),
)
TASKS_DO_NOT_FIT = Cause(
    JOB_RANKS,
    "The launcher's list of nodes and tasks does not fit what the job asks for.",
    "configure",
    Fix("Correct the option or the host file that the message names, so that there is one task for each GPU."),
)
