"""The codes of RDMA findings, and the job errors that several of their causes share."""

from preflight.causes.cause import Code

SLOW_JOB = "No error, only slower communication between nodes"
MIXED_TRANSPORTS = "socketFinalizeAccept: wrong type, or a hang"
NO_ANSWER = "NET/IB: Got completion with error 12 (IBV_WC_RETRY_EXC_ERR), or a hang"

RDMA_MISMATCH = Code(
    "rdma.mismatch",
    title="Nodes choose different transports",
    column="rdma",
    eludes_probes=True,
    meaning="The nodes choose transports that cannot talk to each other, such as InfiniBand on some and TCP sockets on "
    "others. With `NCCL_DEBUG=INFO`, they print different `Using network` lines.",
    between_nodes=True,
    seen_by=("comparison",),
)
RDMA_PORT_DOWN = Code(
    "rdma.port-down",
    title="An RDMA port is down or slow",
    column="rdma",
    eludes_probes=True,
    meaning="A port that the job would use is down, missing, or slower than [comparable ports]"
    "(machines.md#how-ports-are-compared). This is a warning. It is a failure if the node has no port left on the "
    "others' fabric, and information if the port seems to be an uncabled spare.",
    between_nodes=True,
)
RDMA_GID = Code(
    "rdma.gid",
    title="The GID index is wrong",
    column="rdma",
    eludes_probes=True,
    meaning="On a RoCE port, NCCL chooses a GID that cannot reach its peers. One that works now but cannot cross a "
    "router is a warning.",
    between_nodes=True,
    seen_by=("rdma peers",),
)
RDMA_PATH = Code(
    "rdma.path",
    title="RDMA traffic does not get through",
    column="rdma",
    eludes_probes=True,
    vague_in_logs=True,
    meaning="An [RDMA write](rdma.md#what-the-failures-mean) gets no answer or delivers the wrong bytes, or a "
    "collective passes only over TCP. A failure on a path that the job does not need is information.",
    between_nodes=True,
    seen_by=("rdma peers",),
)
RDMA_MEMORY = Code(
    "rdma.memory",
    title="Memory cannot be registered for RDMA",
    column="rdma",
    between_nodes=True,
    eludes_probes=True,
    seen_by=("rdma peers",),
)
RDMA_GPUDIRECT = Code(
    "rdma.gpudirect",
    title="GPUDirect RDMA does not work",
    column="rdma",
    eludes_probes=True,
    meaning="The NIC cannot use GPU memory. If the collective passes without it, this is a warning where other nodes "
    "use it, and information where none does.",
    between_nodes=True,
)
RDMA_ERRORS = Code(
    "rdma.errors",
    title="An RDMA port counts errors",
    column="rdma",
    meaning="An RDMA port's [error counters](sweep.md#flaps-and-errors) rose during a sweep, or since the "
    "previous one. This is a warning.",
    seen_by=("counters",),
)
RDMA_UNUSED = Code(
    "rdma.unused",
    title="RDMA hardware goes unused",
    column="rdma",
    eludes_probes=True,
    meaning="The nodes have RDMA hardware that NCCL leaves idle. With `NCCL_DEBUG=INFO` it may print `Using network "
    "Socket`. This is a warning, or information where the job loses nothing by it.",
    between_nodes=True,
)
