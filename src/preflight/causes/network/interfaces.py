"""The interface that NCCL, Gloo or a launcher chooses."""

from preflight.causes.cause import Cause, Code, Fix
from preflight.causes.network.addresses import SYSTEM_ERROR

_SHARED = "the interface that the nodes share, which `ip route get ADDRESS` shows for another node's address"
_NAME_FOR_GLOO = Fix(f"GLOO_SOCKET_IFNAME must be the exact name of {_SHARED}.")
_GLOO_REFUSED = "Gloo connectFullMesh failed: Connection refused, or a timeout"

IFNAME_NO_MATCH = Code(
    "ifname.no-match",
    title="NCCL finds no interface",
    column="nccl uses",
    meaning="No interface of the node fits NCCL's variables.",
)
NO_INTERFACE = Cause(
    IFNAME_NO_MATCH,
    "NCCL's filter matches no interface that has an address.",
    action="configure",
    fix=Fix(
        "NCCL_SOCKET_IFNAME must match a name that `ip -br addr` shows with an address where the job runs. Look at "
        "NCCL_SOCKET_FAMILY, ~/.nccl.conf and /etc/nccl.conf too."
    ),
    job_error="Bootstrap : no socket interface found, then internal error or invalid usage",
)
BAD_COMM_ID = Cause(
    IFNAME_NO_MATCH,
    "NCCL_COMM_ID is malformed, or lies in none of the node's subnets.",
    action="configure",
    fix=Fix("PyTorch does not need it, and it overrides NCCL_SOCKET_IFNAME.\n  unset NCCL_COMM_ID"),
    job_error="No usable listening interface found",
)
BAD_OOB_INTERFACE = Cause(
    IFNAME_NO_MATCH,
    "NCCL_OOB_NET_IFNAME matches none of the node's network devices.",
    action="configure",
    fix=Fix("Set it to a device that NCCL lists on that node, or unset it."),
)

IFNAME_UNREACHABLE = Code(
    "ifname.unreachable",
    title="NCCL would use an unreachable interface",
    column="nccl uses",
    meaning="NCCL or a launcher chooses an interface that the other nodes cannot reach, such as a Docker bridge. With "
    "RDMA, only the bootstrap interface has to be reachable.",
    between_nodes=True,
)
WRONG_INTERFACE = Cause(
    IFNAME_UNREACHABLE,
    "NCCL chooses an interface that other nodes cannot reach.",
    action="configure",
    fix=Fix(f"NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME must name {_SHARED}."),
    job_error=SYSTEM_ERROR,
)
CANNOT_LISTEN = Cause(
    IFNAME_UNREACHABLE,
    "NCCL cannot listen on the address that it chose. The interface is down, or the address is not ready.",
    action="configure",
    fix=Fix("Set NCCL_SOCKET_IFNAME to an interface that is up, and unset NCCL_COMM_ID."),
    job_error="Call to bind failed: Cannot assign requested address",
)
MPI_WRONG_INTERFACE = Cause(
    IFNAME_UNREACHABLE,
    "MPI chooses an interface that does not join the nodes, such as docker0.",
    action="configure",
    fix=Fix(
        "Name the interface that the nodes share with --mca btl_tcp_if_include, or in UCX_NET_DEVICES where MPI uses "
        "UCX, and in NCCL_SOCKET_IFNAME."
    ),
    job_error="connect() failed, or received unexpected process identifier",
)
HOROVOD_NO_INTERFACE = Cause(
    IFNAME_UNREACHABLE,
    "Horovod finds no interface that has one name on all nodes and joins them.",
    action="configure",
    fix=Fix("Name the interface with --network-interface. If it is right, look for a firewall between the nodes."),
    job_error="Unable to find a set of common task-to-task communication interfaces",
)

GLOO_IFNAME = Code(
    "gloo.ifname",
    title="GLOO_SOCKET_IFNAME names no usable interface",
    column="host",
    meaning="`GLOO_SOCKET_IFNAME` is not the exact name of an interface on the node, or it names one that the other "
    "nodes cannot reach. Most NCCL jobs create a Gloo group too.",
    confirm_with="--backend gloo",
)
GLOO_NO_INTERFACE = Cause(
    GLOO_IFNAME,
    "GLOO_SOCKET_IFNAME names an interface that is not there. Gloo takes no prefix, ^ or =.",
    action="configure",
    fix=_NAME_FOR_GLOO,
    job_error="Unable to find address for: {interface}",
)
GLOO_WRONG_INTERFACE = Cause(
    GLOO_IFNAME,
    "GLOO_SOCKET_IFNAME gives Gloo an address that other nodes cannot use.",
    action="configure",
    fix=_NAME_FOR_GLOO,
    job_error=_GLOO_REFUSED,
)

GLOO_HOSTNAME = Code(
    "gloo.hostname",
    title="The host name misleads Gloo",
    column="host",
    meaning="Without `GLOO_SOCKET_IFNAME`, Gloo uses the address of the node's host name, which is often a loopback "
    "address such as 127.0.1.1.",
    between_nodes=True,
    confirm_with="--backend gloo",
)
GLOO_WRONG_HOSTNAME = Cause(
    GLOO_HOSTNAME,
    "The host name leads Gloo to an address that other nodes cannot reach.",
    action="configure",
    fix=_NAME_FOR_GLOO,
    job_error=_GLOO_REFUSED,
)
GLOO_MIXED_FAMILIES = Cause(
    GLOO_HOSTNAME,
    "Gloo uses IPv4 on some nodes and IPv6 on others.",
    action="configure",
    fix=_NAME_FOR_GLOO,
    job_error="enforce fail: ss1.ss_family == ss2.ss_family",
)
TENSORPIPE_WRONG_ADDRESS = Cause(
    GLOO_HOSTNAME,
    "torch's RPC layer was given an address at which nothing listens. That is often loopback.",
    action="configure",
    fix=Fix(f"TP_SOCKET_IFNAME and GLOO_SOCKET_IFNAME must name {_SHARED}."),
    job_error="connection refused (this error originated at tensorpipe)",
)

IFNAME_SLOW = Code(
    "ifname.slow",
    title="NCCL would use a slow network",
    column="nccl uses",
    meaning="Another working network is several times faster. This is a warning.",
)
SLOW_INTERFACE = Cause(
    IFNAME_SLOW,
    "NCCL would use a network that is several times slower than another that works.",
    action="configure",
    fix=Fix("NCCL_SOCKET_IFNAME should name the interface of {network}."),
    job_error="No error: the job starts, and communicates several times slower",
)
