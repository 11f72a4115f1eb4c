"""Ranks that cannot meet."""

from preflight.causes.cause import Cause, Code, Fix

_TIMED_OUT = "The client socket has timed out, after minutes of waiting"
_FILE_HANG = "A hang in init_process_group, then Wait timeout"

MASTER_UNRESOLVED = Code(
    "master.unresolved",
    title="The master's name does not resolve",
    column="master",
    meaning="These nodes cannot resolve the name in `MASTER_ADDR` or `--master-addr`.",
    between_nodes=True,
)
UNRESOLVED = Cause(
    MASTER_UNRESOLVED,
    "The master's name does not resolve on {this node|these nodes}.",
    "configure",
    Fix("Check its spelling, or give the master's IP address instead."),
    {
        "host": Fix("To keep the name, add it to DNS or to /etc/hosts."),
        "pod": Fix(
            "To keep the name, add this Service, with the job's name in place of JOB, and set subdomain: JOB in the "
            "pod's spec. With hostNetwork, set dnsPolicy: ClusterFirstWithHostNet there too.\n"
            "  apiVersion: v1\n"
            "  kind: Service\n"
            "  metadata: {name: JOB}\n"
            "  spec:\n"
            "    clusterIP: None\n"
            "    publishNotReadyAddresses: true\n"
            "    selector: {job-name: JOB}"
        ),
    },
    job_error="The IPv6 network addresses of ({host}, {port}) cannot be retrieved, or socket.gaierror",
)

MASTER_PORT_IN_USE = Code(
    "master.port-in-use",
    title="The master port is taken",
    column="master",
    meaning="The master cannot listen on its port. preflight does not connect to the port, since it may belong to a "
    "running job.",
)
PORT_TAKEN = Cause(
    MASTER_PORT_IN_USE,
    "The master cannot listen on its port. Another process holds it, or this user may not bind it.",
    "configure",
    Fix(
        "Choose another --master-port, or end that process if it is left over from an earlier job. Only one launcher "
        "may have node rank 0. `ss -tanp` on the master shows the process."
    ),
    job_error="The server socket has failed to listen on any local network address, or EADDRINUSE. Under c10d, "
    "RendezvousConnectionError or a hang",
)
STRANGER_ON_PORT = Cause(
    MASTER_PORT_IN_USE,
    "Something other than this job's store answers on the master port.",
    "configure",
    Fix(
        "Choose another --master-port. If no process holds the port, look for a proxy or a service mesh between the "
        "nodes, and for a master that runs another torch release."
    ),
)

MASTER_UNREACHABLE = Code(
    "master.unreachable",
    title="The master cannot be reached",
    column="master",
    meaning="Some nodes cannot connect to the master, or never arrived there.",
    between_nodes=True,
)
PORT_BLOCKED = Cause(
    MASTER_UNREACHABLE,
    "The master listens, and connections to its port do not arrive.",
    "network",
    Fix("Open the port to the other nodes, or name an address that all of them can reach."),
    {"pod": Fix("A NetworkPolicy must allow this port between the job's pods.")},
    job_error=_TIMED_OUT,
)
WRONG_ADDRESS = Cause(
    MASTER_UNREACHABLE,
    "The master's address does not lead to the master.",
    "configure",
    Fix("Give every node an address of the node with rank 0 as MASTER_ADDR or --master-addr."),
    {"host": Fix("If it is a name, look at its entries in DNS and /etc/hosts."), "pod": Fix("")},
    job_error=_TIMED_OUT,
)
UNLISTED_ADDRESS = Cause(
    MASTER_UNREACHABLE,
    "The master's address belongs to no listed node. It may be a live job's, so no node connected to it.",
    "configure",
    Fix("Correct MASTER_ADDR or --master-addr, which may be left over from another job, or list that host."),
    job_error=_TIMED_OUT,
)
DEAD_ADDRESS_FIRST = Cause(
    MASTER_UNREACHABLE,
    "One of the master's addresses drops connections. TCPStore waits on it before it tries the next.",
    "network",
    Fix("Remove that address from the master's name, or open the port on it."),
    job_error=_TIMED_OUT,
)
CONNECTIONS_LIMITED = Cause(
    MASTER_UNREACHABLE,
    "A firewall limits the connections to the master port, and every rank needs one.",
    "network",
    Fix("Exempt the other nodes from the limit, which the rules call connlimit, ct count or limit rate."),
    job_error=_TIMED_OUT,
)
NO_ANSWER = Cause(
    MASTER_UNREACHABLE,
    "A node cannot connect to the master.",
    "network",
    Fix(
        "Check these causes in order.\n"
        "1. The node with rank 0 did not start, or uses another port. Its log and `ss -ltn` there show that.\n"
        "2. The address is not one at which the others reach it, such as loopback or Docker's bridge. For a name, "
        "compare `getent ahosts NAME` on the nodes.\n"
        "3. A firewall filters the port. The master then listens, and `nc -z` from this node gets no answer."
    ),
    {"pod": Fix("A pod that replaces another cannot join a job that has started, so create the whole job again.")},
    job_error=_TIMED_OUT,
)
RANKS_NEVER_ARRIVED = Cause(
    MASTER_UNREACHABLE,
    "The master waited for ranks that never arrived.",
    "network",
    Fix(
        "Check these causes in order.\n"
        "1. A node did not start, or failed first. Its log is then missing, or has an earlier error.\n"
        "2. The nodes disagree on --nnodes, the world size, or the master's address and port. Compare them.\n"
        "3. A node cannot reach the master port. Its log then ends in a client socket that timed out."
    ),
    job_error="RendezvousTimeoutError, or a timeout waiting for clients",
)
RAY_HEAD_UNREACHABLE = Cause(
    MASTER_UNREACHABLE,
    "A node cannot reach Ray's head node.",
    "network",
    Fix(
        "Check these causes in order.\n"
        "1. The head is not running. `ray status` on it shows that.\n"
        "2. --address is not an address of the head that this node reaches. Start the head with --node-ip-address "
        "set to its address on the shared network.\n"
        "3. A firewall filters port 6379, or a proxy variable such as http_proxy catches the connection."
    ),
    job_error="Failed to connect to GCS",
)

RENDEZVOUS_HOSTNAME = Code(
    "rendezvous.hostname",
    title="c10d rendezvous cannot work with these names",
    column="master",
    meaning="torchrun's c10d rendezvous depends on host names, and those of these nodes do not serve.",
    between_nodes=True,
    confirm_with="--rendezvous c10d",
    seen_by=("c10d",),
)
OWN_NAME_UNRESOLVED = Cause(
    RENDEZVOUS_HOSTNAME,
    "{This node cannot resolve its own host name|These nodes cannot resolve their own host names}. torchrun looks it "
    "up to see which node starts the c10d store.",
    "configure",
    Fix("Tell torchrun instead, with --rdzv-conf is_host=1 on the endpoint's node and is_host=0 on the others."),
    {"host": Fix("Or add the node's own name to /etc/hosts, with its real address."), "pod": Fix("")},
    job_error="socket.gaierror on this node, while the others wait for it",
)
NOBODY_HOSTS_STORE = Cause(
    RENDEZVOUS_HOSTNAME,
    "No node recognises the rendezvous endpoint as its own address, so none starts the c10d store.",
    "configure",
    Fix("Give torchrun --rdzv-conf is_host=1, on the endpoint's node only."),
    job_error="RendezvousConnectionError: The connection to the C10d store has failed",
)
NO_STORE_ANSWERS = Cause(
    RENDEZVOUS_HOSTNAME,
    "No c10d store answers at the rendezvous endpoint.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. No node recognises that address as its own, so none starts the store. On the endpoint's node, give "
        "torchrun --rdzv-conf is_host=1.\n"
        "2. The name resolves to another address on this node. Compare `getent ahosts NAME` on the nodes.\n"
        "3. A firewall filters the port. `ss -ltn` on the endpoint's node then shows the store listening."
    ),
    job_error=NOBODY_HOSTS_STORE.job_error,
)
RANK_ZERO_NAME = Cause(
    RENDEZVOUS_HOSTNAME,
    "c10d gives the workers rank 0's own host name, and that name does not lead to it.",
    "configure",
    Fix("Give torchrun each node's own address as --local-addr, or make the host names resolve on all nodes."),
    job_error=_TIMED_OUT,
)

RENDEZVOUS_FILE = Code(
    "rendezvous.file",
    title="The init file cannot serve as a store",
    column="master",
    meaning="The ranks cannot meet through the `file://` init file.",
    between_nodes=True,
    confirm_with="--init-file INIT_FILE",
    seen_by=("init file",),
)
FILE_STALE = Cause(
    RENDEZVOUS_FILE,
    "The init file is left over from an earlier job, whose keys the ranks would read.",
    "configure",
    Fix("Use a new path for each job, or remove the file if no job is using it.", on_node="rm -f {path}"),
    job_error="Connection refused, as ranks connect to the earlier job's addresses, or a hang",
)
FILE_UNWRITABLE = Cause(
    RENDEZVOUS_FILE,
    "The init file cannot be written.",
    "configure",
    Fix("Use a folder that is mounted and writable on every node."),
    job_error="Read-only file system or Permission denied; with no folder, a hang in init_process_group",
)
FILE_UNSHARED = Cause(
    RENDEZVOUS_FILE,
    "The init file's folder is not shared with the other nodes.",
    "configure",
    Fix("Mount the same file system at this path on every node."),
    job_error=_FILE_HANG,
)
FILE_UNLOCKABLE = Cause(
    RENDEZVOUS_FILE,
    "flock does not hold between the nodes on this file system.",
    "configure",
    Fix("Mount it with locking on (no nolock or localflock), or use a TCP rendezvous."),
    job_error=_FILE_HANG,
)
FILE_NOT_MET = Cause(
    RENDEZVOUS_FILE,
    "The ranks did not meet through the init file.",
    "configure",
    Fix(
        "Use a new path for each run, in a folder that exists, on a file system that all nodes share and that "
        "supports flock. Or meet over TCP with env://."
    ),
    job_error=_FILE_HANG,
)

RENDEZVOUS_CODES = (MASTER_UNRESOLVED, MASTER_PORT_IN_USE, MASTER_UNREACHABLE, RENDEZVOUS_HOSTNAME, RENDEZVOUS_FILE)
