"""Connections that do not open, or that open and lose their data.

`{direction}` is "to", "from", "to and from" or "between", or ends in "and", as in "between some nodes and".
"""

from preflight.causes.cause import Cause, Code, Fix, Place
from preflight.causes.network.addresses import SYSTEM_ERROR

_CONNECTIONS = "Connections {direction} {this node|these nodes}"
_SECURITY_GROUP = Fix("Do the same in any security group or network ACL between the nodes.")
_FIREWALL_AT: dict[Place, Fix] = {
    "host": _SECURITY_GROUP,
    "docker": Fix(f"If the container may not change the firewall, do it on its host. {_SECURITY_GROUP.text}"),
    "pod": Fix(
        "A NetworkPolicy that limits egress must allow the job's pods too. Policies seldom apply to hostNetwork. "
        "If `kubectl get networkpolicy` lists none, have an admin look at the machine's firewall and network plugin; "
        "otherwise add this, with your pods' label:\n"
        "  apiVersion: networking.k8s.io/v1\n"
        "  kind: NetworkPolicy\n"
        "  metadata: {name: between-ranks}\n"
        "  spec:\n"
        "    podSelector: {matchLabels: {job-name: JOB}}\n"
        "    ingress:\n"
        "    - from: [{podSelector: {matchLabels: {job-name: JOB}}}]"
    ),
}

LINK_PARTITION = Code(
    "link.partition",
    title="The cluster is split",
    column="in",
    meaning="The nodes fall into groups that connect among themselves, but not to each other. The finding names the "
    "smaller group, or all groups if none is the largest.",
    between_nodes=True,
)
PARTITION = Cause(
    LINK_PARTITION,
    "These nodes work among themselves, but not with the rest: {reason}.",
    action="network",
    fix=Fix("Check the routes, VLANs and firewalls between the groups, or run the job inside one group."),
    job_error=SYSTEM_ERROR,
)

LINK_BLOCKED = Code(
    "link.blocked",
    title="Connections are blocked",
    column="in",
    meaning="TCP connections between nodes are dropped, refused or answered by something else, on all ports or on "
    "[some of them](network.md#the-range-of-ports). With `NCCL_DEBUG=INFO`, a `socketStartConnect` or "
    "`socketPollConnect` line says `Connection timed out`, `Connection refused` or `No route to host`.",
    between_nodes=True,
)
FIREWALL = Cause(
    LINK_BLOCKED,
    f"{_CONNECTIONS} are blocked, most likely by a firewall.",
    action="network",
    fix=Fix("Allow TCP between the nodes on all the ports that the kernel picks from. The master port is not enough."),
    fix_at=_FIREWALL_AT,
    job_error=SYSTEM_ERROR,
    drains=True,
)
CLOSED_PORTS = Cause(
    LINK_BLOCKED,
    "A firewall closes some of the {side} ports that the kernel picks from. The job starts only when it happens to "
    "miss them.",
    action="network",
    fix=Fix("Allow the whole range of ports between the nodes. A filter without state must let the replies in too."),
    fix_at=_FIREWALL_AT,
    job_error=SYSTEM_ERROR,
    drains=True,
)
CLOSED_PORTS_BETWEEN = Cause(
    LINK_BLOCKED,
    "A firewall closes some of the ports that the kernel picks from, only between certain nodes. The job starts only "
    "when it happens to miss them.",
    action="network",
    fix=Fix("Allow the whole range of ports between these nodes. The rule can be at either end."),
    fix_at=_FIREWALL_AT,
    job_error=SYSTEM_ERROR,
)
CLOSED_FRAMEWORK_PORTS = Cause(
    LINK_BLOCKED,
    "A firewall closes {side} ports that a framework needs.",
    action="network",
    fix=Fix("Allow these ports between the nodes."),
    fix_at=_FIREWALL_AT,
    job_error="The node cannot join the head, or its tasks hang",
)
CONNECTION_LIMIT = Cause(
    LINK_BLOCKED,
    "A firewall limits the number of {side} connections, and the job needs more.",
    action="network",
    fix=Fix("Exempt the other nodes from the limit, which the rules call connlimit, ct count or limit rate."),
    fix_at={"pod": Fix("Ask the cluster's admin, since no manifest sets such a limit.")},
    job_error=SYSTEM_ERROR,
    drains=True,
)
LINK_DOWN = Cause(
    LINK_BLOCKED,
    "A network interface of {this node|these nodes} has no link.",
    action="replace",
    fix=Fix("Check the cable and the switch port, and that the interface is up."),
    job_error=SYSTEM_ERROR,
    drains=True,
    hides=("ifname.no-match", "gloo.ifname", "gloo.hostname"),
)
NO_ARP_REPLY = Cause(
    LINK_BLOCKED,
    f"{_CONNECTIONS} fail, because ARP or neighbour discovery gets no reply.",
    action="network",
    fix=Fix("Check the cables, the switch ports and their VLANs. A filter on ARP or ICMPv6 looks the same."),
    job_error=SYSTEM_ERROR,
    drains=True,
)
NO_ROUTE = Cause(
    LINK_BLOCKED,
    f"{_CONNECTIONS} fail, because a route is missing.",
    action="network",
    fix=Fix("Add a route to the other nodes' subnet."),
    job_error=SYSTEM_ERROR,
    drains=True,
)
INTERCEPTED = Cause(
    LINK_BLOCKED,
    f"{_CONNECTIONS} are taken by a proxy or another host.",
    action="network",
    fix=Fix("Exempt traffic between the nodes from the proxy, service mesh or redirect."),
    fix_at={"pod": Fix('With Istio, add the label sidecar.istio.io/inject: "false" to the pod\'s template.')},
    job_error=SYSTEM_ERROR,
    drains=True,
)
OWN_ADDRESS_BLOCKED = Cause(
    LINK_BLOCKED,
    "{This node cannot connect to its own address|These nodes cannot connect to their own addresses}, as "
    "{its|their} ranks must.",
    action="network",
    fix=Fix("Let loopback traffic through."),
    job_error=SYSTEM_ERROR,
    drains=True,
)
UNREACHED = Cause(
    LINK_BLOCKED,
    "{This node does|These nodes do} not work with all the others on the network that the job needs.",
    action="network",
    fix=Fix("Check the addresses, routes and firewalls at both ends."),
    job_error=SYSTEM_ERROR,
)
UNUSED_NETWORK_BLOCKED = Cause(
    LINK_BLOCKED,
    f"{_CONNECTIONS} fail on {{network}}, which the job's TCP traffic does not use.",
    action="network",
    fix=Fix("This job needs no change. For one that uses this network, check its cables, routes and firewalls."),
)
REFUSED = Cause(
    LINK_BLOCKED,
    "A connection between two ranks was refused: a firewall rejects it, or the other rank has exited.",
    action="network",
    fix=Fix(
        "Look for an earlier error in the other rank's log. If it has none, allow TCP between the nodes on all the "
        "ports that the kernel picks from. The master port is not enough."
    ),
    job_error=SYSTEM_ERROR,
)
MPI_BLOCKED = Cause(
    LINK_BLOCKED,
    "Open MPI cannot connect two nodes over TCP.",
    action="network",
    fix=Fix(
        "If a firewall lets only SSH through, allow TCP between the nodes on all ports from 1024. Otherwise name the "
        "interface that joins the nodes with --mca btl_tcp_if_include and --mca oob_tcp_if_include."
    ),
    job_error="Open MPI was unable to complete a TCP connection",
)
RAY_NODE_LOST = Cause(
    LINK_BLOCKED,
    "Ray's head node gets no answer from another node, and takes it for dead.",
    action="network",
    fix=Fix(
        "If the node drops out within a minute of joining, the head cannot connect to its raylet. Allow TCP between "
        "the nodes on all ports, and give `ray start` a --node-ip-address that the head reaches. Otherwise the node "
        "ran out of memory, was overloaded or was taken away, which its raylet.out and `dmesg` show."
    ),
    job_error="The node has missed too many heartbeats",
)
STRANGER = Cause(
    LINK_BLOCKED,
    "Something other than this job connected to one of NCCL's ports.",
    action="network",
    fix=Fix("Stop leftover ranks of earlier jobs, and keep port scanners and proxies away from the job's ports."),
    job_error="wrong magic",
)

LINK_MTU = Code(
    "link.mtu",
    title="Full-size packets do not pass, or MTUs differ",
    column="in",
    meaning="Something on the path has a smaller MTU than the nodes. If MTUs differ within a subnet and the packets "
    "still pass, this is a warning.",
    between_nodes=True,
    seen_by=("comparison",),
)
_RAISE_MTU = "Raise the MTU of the switch port. Or lower it on all nodes of this network, which costs some throughput."
_MTU_AT: dict[Place, Fix] = {
    "host": Fix("An MTU that is set with `ip link` lasts until the next reboot."),
    "pod": Fix("The cluster's admin sets the pods' MTU, in the network plugin's configuration."),
}
MTU_BLACK_HOLE = Cause(
    LINK_MTU,
    "Connections open, and then full-size packets vanish. Something on the path has a smaller MTU.",
    action="network",
    fix=Fix(_RAISE_MTU),
    fix_at=_MTU_AT,
    job_error="A hang in the first large collective",
    drains=True,
)
RDMA_MTU = Cause(
    LINK_MTU,
    "Full-size RDMA packets are dropped. Something on the path has a smaller MTU.",
    action="network",
    fix=Fix(f"{_RAISE_MTU} On InfiniBand, check that the partition allows the ports' active MTU."),
    job_error="Got completion with error 12",
    drains=True,
    column="rdma",
)
MTUS_DIFFER = Cause(
    LINK_MTU,
    "MTUs differ within one subnet. TCP works at the smaller one, and other traffic can be lost.",
    action="network",
    fix=Fix("Give all nodes the same MTU."),
    fix_at=_MTU_AT,
    drains=True,
)
WENT_SILENT = Cause(
    LINK_MTU,
    "A connection between two ranks opened, and then its data was lost.",
    action="network",
    fix=Fix(
        "Most often full-size packets are dropped, and `ping -M do -s SIZE PEER`, with the interface's MTU less 28 as "
        "SIZE, gets no answer. Then give the nodes and the switch ports one MTU. If the other node's log stops, it "
        "went down or lost its link, and its `dmesg` says why. If the job fails only after a long pause, a firewall "
        "or NAT forgot an idle connection."
    ),
    job_error="Call to recv failed: Connection timed out",
)
