"""Failures of the sockets of NCCL from release 2.2 on, of Gloo and of MPI."""

from preflight.causes.network import connections, interfaces
from preflight.explain.signatures.signature import certain, error, fatal, harmless, likely, possible
from preflight.explain.signatures.topics import Topic

_SOCKET_ERROR = (
    r"(?P<error>Connection (?:refused|timed out|reset by peer)|Software caused connection abort|No route to host"
    r"|Network is unreachable|Cannot assign requested address|Invalid argument|Permission denied|No such device"
    r"|Operation not permitted|Address family not supported)"
)
_PEER = r"(?P<peer>[^\s<%]{0,64})\S{0,60}"  # loose, since people blank out addresses
_GLOO_PEER = r"\[(?P<peer>[0-9a-f.:]{2,45})(?:%[^\s\]]{1,32})?\]:\d{1,5}"

SIGNATURES = (
    fatal("no interface", r"no socket interface found", r"NET/Socket ?: no interface found", topic=Topic.NO_INTERFACE),
    error("no interface beside IB", r"No IP interface found", topic=Topic.NO_INTERFACE),
    fatal(
        "no address to open a socket for",
        r"Socket creation failed ?: Address family not supported",
        means=likely(interfaces.NO_INTERFACE, secondary=True),
    ),
    fatal(
        "NCCL_COMM_ID unusable",
        r"No usable listening interface found",
        r"No interface found in the same subnet as remote address",
        r"Invalid NCCL_COMM_ID",
        r"Net : No valid \S{1,30}:<?port>? pair found",
        r"Net : error encountered when getting address info",
        means=certain(interfaces.BAD_COMM_ID),
    ),
    fatal("no bootstrap device", r"verify NCCL_OOB_NET_IFNAME", means=certain(interfaces.BAD_OOB_INTERFACE)),
    fatal(
        "connect failed",
        rf"Connect to {_PEER} (?:failed ?: ?|returned \d{{1,3}}\(){_SOCKET_ERROR}?",
        rf"Connect to {_PEER} failed with error {_SOCKET_ERROR}?",
        rf"connect to {_PEER} failed ?: ?{_SOCKET_ERROR}?",
        rf"connect to {_PEER} returned {_SOCKET_ERROR}?[^,\n]{{0,60}}, exceeded",
        rf"connect returned {_SOCKET_ERROR}?[^,\n]{{0,60}}, exceeded",
        rf"Call to connect (?:failed|timeout) ?: ?{_SOCKET_ERROR}?",
        r"Connect: exceeded (?P<error>retries|timeouts)",
        topic=Topic.NCCL_CONNECT,
    ),
    error(
        "connect retried",
        rf"connect to {_PEER} returned {_SOCKET_ERROR}?[^,\n]{{0,60}}, retrying",
        rf"connect returned {_SOCKET_ERROR}?[^,\n]{{0,60}}, retrying",
        topic=Topic.NCCL_CONNECT,
    ),
    fatal(
        "connection went silent",
        r"Call to (?:recv|send) [^\n]{0,100}failed ?: (?:Connection timed out|No route to host)",
        means=possible(connections.WENT_SILENT, secondary=True),
    ),
    fatal(
        "address not bindable",
        r"Call to bind failed ?: Cannot assign requested address",
        means=likely(interfaces.CANNOT_LISTEN),
    ),
    error(
        "stranger on a socket",
        r"wrong magic",
        r"didn't receive a valid magic",
        means=possible(connections.STRANGER, secondary=True),
    ),
    # Ranks that exit at different times print these in healthy jobs too.
    error(
        "peer gone",
        r"Connection closed by remote peer(?: (?P<peer>[\w.-]{1,64})<)?",
        r"Call to (?:recv|send) [^\n]{0,100}failed ?: (?:Connection reset|Broken pipe)",
        r"Socket recv failed while polling",
        r"Failed to execute operation \w{1,20} from rank",
        r"Proxy Call to rank \d{1,7} failed",
        r"Could not receive type from localRank",
        r"Error encountered progressing operation",
        r"socket progress error",
        topic=Topic.PEER_GONE,
    ),
    harmless("accept retried", r"Accept failed:? (?:Resource temporarily unavailable|Success)"),
    fatal(
        "Gloo interface unknown",
        r"Unable to find address for: (?<!rp != nullptr\. Unable to find address for: )(?P<interface>[^\s\"']{1,64})",
        means=certain(interfaces.GLOO_NO_INTERFACE),
    ),
    fatal(
        "Gloo finds no interface",
        r"Unable to find interface for: ",
        r"rp != nullptr\. Unable to find address for",  # the name of a host, not of an interface
        r"Unable to find address for: ?(?![^\s\"'])(?! \S)",
        r"makeDeviceFor(?:Hostname|Interface)\(\): unsupported gloo device",
        means=likely(interfaces.GLOO_WRONG_HOSTNAME),
    ),
    fatal("Gloo families differ", r"ss1\.ss_family == ss2\.ss_family", means=certain(interfaces.GLOO_MIXED_FAMILIES)),
    fatal(
        "Gloo connect failed",
        rf"] connect {_GLOO_PEER}: {_SOCKET_ERROR}?",
        rf"timed out connecting: (?:\w{{1,12}}: )?{_SOCKET_ERROR}?(?:[^\n\[]{{0,60}}remote={_GLOO_PEER})?",
        r"connectFullMesh failed",
        r"Connect timeout " + _GLOO_PEER,
        topic=Topic.GLOO_CONNECT,
    ),
    error(
        "Gloo connect retried",
        rf"failed to connect, willRetry=[^\n]{{0,200}}?remote={_GLOO_PEER}[^\s]{{0,12}}"
        rf"(?: error=(?:\w{{1,12}}: )?{_SOCKET_ERROR})?",
        topic=Topic.GLOO_CONNECT,
    ),
    error(
        "TensorPipe refused",
        r"connection refused \(this error originated at tensorpipe",
        means=possible(interfaces.TENSORPIPE_WRONG_ADDRESS, secondary=True),
    ),
    error(
        "Ray's head lost a node",
        r"has missed too many heartbeats",
        r"mistakenly been marked as dead",
        r"health check failed due to missing too many heartbeats",
        means=possible(connections.RAY_NODE_LOST, secondary=True),
    ),
    error(
        "MPI cannot connect",
        r"was unable to complete a TCP connection",
        r"Open MPI failed to TCP connect to a peer",
        r"At least one pair of MPI processes are unable to reach",
        means=possible(connections.MPI_BLOCKED, secondary=True),
    ),
    error(
        "MPI connect failed",
        r"] connect\(\) to (?P<peer>[0-9a-f.:]{2,45}?)(?::\d{1,5})? failed: " + _SOCKET_ERROR + "?",
        r"connect\(fd=\d{1,7}, dest_addr=(?P<peer>[0-9a-f.:]{2,45}?):\d{1,5}\) failed: " + _SOCKET_ERROR + "?",
        topic=Topic.MPI_CONNECT,
    ),
    fatal(
        "Horovod finds no common interface",
        r"network\.NoValidAddress",
        r"Unable to find a set of common task-to-task",
        means=likely(interfaces.HOROVOD_NO_INTERFACE),
    ),
    error(
        "MPI reached the wrong process",
        r"Open MPI accepted a TCP connection from what appears",
        r"Open MPI detected an inbound MPI TCP connection request",
        r"received unexpected process identifier",
        means=likely(interfaces.MPI_WRONG_INTERFACE),
    ),
)
