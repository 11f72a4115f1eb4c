"""RDMA ports and paths."""

from preflight.causes.cause import Code

RDMA_MISMATCH = Code(
    "rdma.mismatch",
    title="Nodes choose different transports",
    column="rdma",
    meaning="The nodes would choose different transports, such as InfiniBand on some and TCP sockets on others, "
    "and these cannot talk to each other. A node falls back to sockets for any of the reasons under "
    "[`rdma.unused`](#rdmaunused), or because it has no RDMA NIC. In `explain`, it also covers NCCL "
    "pairing an InfiniBand port with a RoCE port, and ranks that see different numbers of NICs.",
    action="configure",
    fix="Restore RDMA on the nodes that lack it, or leave them out. Where nodes have both kinds of port, "
    "choose one kind with `NCCL_IB_HCA`. Setting `NCCL_NET=Socket` on all nodes also works, but is "
    "several times slower.",
    job_error="`socketFinalizeAccept: wrong type`, `Attempted to connect incompatible devices`, `Detected mixed "
    "local Net device counts`, or a hang. With `NCCL_DEBUG=INFO`, the nodes print different `Using "
    "network` lines.",
    hides=("rdma.unused",),
)
RDMA_PORT_DOWN = Code(
    "rdma.port-down",
    title="An RDMA port is down or slow",
    column="rdma",
    meaning="An RDMA port that the job would use is down, has a link but no subnet manager, or came up at a lower"
    " rate than [comparable ports](machines.md#how-ports-are-compared). It also covers a node with fewer "
    "ports than the others, and InfiniBand that is down so that NCCL would use Ethernet ports. These are "
    "warnings. It is a failure if the node has no working port left on the other nodes' fabric, and "
    "information if the port seems to be an uncabled spare. In `explain`, it means that a port went down "
    "while the job ran.",
    action="network",
    fix="Run `ibstat`. If the state is Down or the rate is low, check the cable and the switch port. If it is"
    " Initializing, check with `sudo sminfo` that a subnet manager runs. If the NIC is missing, look for "
    "it with `lspci`, and check that the container is given its device.",
    job_error="Usually no error, only a slower job. With no port left, `socketFinalizeAccept: wrong type` or a "
    "hang. If a port goes down during the job, a `NET/IB` async event with `port error`.",
)
RDMA_GID = Code(
    "rdma.gid",
    title="The GID index is wrong",
    column="rdma",
    meaning="On a RoCE port, NCCL would choose a GID that is empty, that has another address family or RoCE "
    "version than its peers, or that fails the probe while another GID passes. A GID that works now but "
    "cannot cross a router is a warning.",
    action="configure",
    fix="Unset `NCCL_IB_GID_INDEX` with NCCL 2.21.5 or later, or use each node's value from the end of the "
    "report. If no index works, give the port's interface an IP address like those of its peers.",
    job_error="`Call to ibv_modify_qp failed`, or `Got completion with error 12`.",
)
RDMA_PATH = Code(
    "rdma.path",
    title="RDMA traffic does not get through",
    column="rdma",
    meaning="An [RDMA write](rdma.md#what-the-failures-mean) between two ports gets no answer or delivers the "
    "wrong bytes, or a collective passes only over TCP. A failure on a management or storage NIC is "
    "information. So is one between different rails, which is a warning under `NCCL_CROSS_NIC=1`.",
    action="network",
    fix="On RoCE, check the routes, the VLANs and UDP port 4791. On InfiniBand, check the switch and the "
    "partition (`NCCL_IB_PKEY`). On EFA, the security group must allow all traffic to and from itself. If"
    " the report recommends `NCCL_IB_HCA` or `NCCL_CROSS_NIC=0`, that avoids the bad path.",
    job_error="`NET/IB: Got completion with error 12` (`IBV_WC_RETRY_EXC_ERR`), `transport retry counter exceeded`,"
    " or a hang.",
)
RDMA_MEMORY = Code(
    "rdma.memory",
    title="Memory cannot be registered for RDMA",
    column="rdma",
    meaning="The NIC cannot register memory, although the memlock limit allows it. In `explain`, it also covers "
    "libfabric failing to register memory or to open an endpoint.",
    action="configure",
    fix="Look in `dmesg` for errors from the NIC's driver or the IOMMU, and run `rdma resource show` to see "
    "what holds the NIC's resources.",
    job_error="`Call to ibv_reg_mr failed`, or `Couldn't register memory region`.",
)
RDMA_GPUDIRECT = Code(
    "rdma.gpudirect",
    title="GPUDirect RDMA does not work",
    column="rdma",
    meaning="The NIC cannot use GPU memory, so a collective passes only with `NCCL_NET_GDR_LEVEL=0`. If the "
    "collective passes, but one node does not use GPUDirect RDMA while others do, this is a warning. If "
    "no node uses it, it is information.",
    action="configure",
    fix="Turn off PCI ACS. Use NVIDIA's open driver with DMA-BUF, or load `nvidia-peermem`.",
    job_error="A hang, `Got completion with error 4` (a local protection error), or `ibv_reg_mr` failing with `Bad "
    "address`.",
)
RDMA_ERRORS = Code(
    "rdma.errors",
    title="An RDMA port counts errors",
    column="rdma",
    meaning="An RDMA port's [error counters](sweep.md#flaps-and-errors) rose during a sweep, or since the "
    "previous one. This is a warning.",
    action="replace",
    fix="Reseat or replace the cable, and check the switch port.",
    job_error="A slow job, or `Got completion with error 12`.",
)
RDMA_UNUSED = Code(
    "rdma.unused",
    title="RDMA hardware goes unused",
    column="rdma",
    meaning="The nodes have RDMA hardware, but NCCL falls back to TCP sockets. The causes are a setting that "
    "turns RDMA off (`NCCL_IB_DISABLE`, `NCCL_NET` or `NCCL_NET_PLUGIN`), an `NCCL_IB_HCA` that matches "
    "no active port, no access to `/dev/infiniband`, a missing libibverbs or provider library, no active "
    "port, or a missing plugin for EFA, Slingshot or TCPXO. The code also covers an `NCCL_IB_HCA` that "
    "selects only slow ports, and NICs that stayed idle in the all_reduce. This is a warning. It is "
    "information if the idle NICs are spares, or if the all_reduce stayed inside one NVLink domain.",
    action="configure",
    fix="The finding names the cause. Remove or correct the setting, start the container with `--device "
    "/dev/infiniband`, install `libibverbs1` and `ibverbs-providers`, bring up the ports, or put the "
    "plugin (such as aws-ofi-nccl) on `LD_LIBRARY_PATH`. For idle NICs, see how far they are from the "
    "GPUs with `nvidia-smi topo -m`.",
    job_error="No error. The job starts and runs more slowly. With `NCCL_DEBUG=INFO` it prints `Using network "
    "Socket`, often after `NET/IB : No device found` or `Failed to open libibverbs.so`.",
)
