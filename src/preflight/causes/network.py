"""Addresses, routes, firewalls, interfaces and links."""

from preflight.causes.cause import Code

ADDRESS_DUPLICATE = Code(
    "address.duplicate",
    title="Two nodes share an address",
    column="in",
    meaning="Two nodes on the same network have the same IP address or MAC address, so connections for one of "
    "them arrive at the other.",
    action="network",
    fix="Give each node an address of its own. Cloned virtual machines often share a MAC address, through "
    "their configuration or through `/etc/machine-id`.",
    job_error="`NCCL error: unhandled system error` (`ncclSystemError`), or a hang.",
)
LINK_NAT = Code(
    "link.nat",
    title="Nodes are behind address translation",
    column="in",
    meaning="The node is in a container on a bridge network, or behind a cloud's NAT. NCCL advertises the node's "
    "private address, and the other nodes cannot reach it.",
    action="network",
    fix="Start containers with `--network host` or on an overlay network. In a cloud, put the nodes in one "
    "private network or join them with a VPN. Publishing ports does not help, because NCCL's ports are "
    "random.",
    job_error="`NCCL error: unhandled system error` (`ncclSystemError`), or a hang. With `NCCL_DEBUG=INFO`, NCCL "
    "fails to connect to an address such as 172.17.0.2.",
)
LINK_ROUTE = Code(
    "link.route",
    title="Traffic leaves by the wrong route",
    column="out",
    meaning="A route, an `ip rule`, two overlapping subnets or a stale ARP entry sends the node's packets the "
    "wrong way. If the packets still arrive, but through another interface than the job chose, this is a "
    "warning.",
    action="network",
    fix="Delete or correct the route, rule or ARP entry that the finding names. Give each interface a subnet "
    "of its own.",
    job_error="`NCCL error: unhandled system error` (`ncclSystemError`), or a hang.",
)
LINK_PARTITION = Code(
    "link.partition",
    title="The cluster is split",
    column="in",
    meaning="The nodes fall into groups that can connect among themselves, but not to each other. The finding "
    "names the smaller group, or all groups if none is the largest.",
    action="network",
    fix="Check the routes, VLANs and firewalls between the groups, or run the job inside one group.",
    job_error="`NCCL error: unhandled system error` (`ncclSystemError`), or a hang.",
)
LINK_FLAPPING = Code(
    "link.flapping",
    title="A link goes down and comes back",
    column="in",
    meaning="A link went down or came up during a sweep, or since the previous one. This is a warning, or a "
    "failure if the node's probes also failed.",
    action="replace",
    fix="Reseat or replace the cable, and check the switch port.",
    job_error="`Connection reset by peer`, a timeout, or `Got completion with error 12`.",
    hides=("link.slow", "link.loss", "link.blocked", "link.mtu"),
)
LINK_BLOCKED = Code(
    "link.blocked",
    title="Connections are blocked",
    column="in",
    meaning="TCP connections between nodes are dropped, refused or answered by a proxy. This can affect one node,"
    " one direction, one pair or all nodes. A firewall is the usual cause, and the finding says so if a "
    "route is missing or ARP gets no reply instead. The code also covers a firewall that closes part of "
    "the [ephemeral port range](network.md#the-range-of-ports), limits the number of connections, or "
    "closes [a framework's ports](frameworks.md#ports). In `explain`, it also covers Ray's head losing "
    "contact with a node, Open MPI failing to connect, and another program connecting to one of NCCL's "
    "ports.",
    action="network",
    fix="Opening the master port is not enough, because NCCL listens on ports that the kernel picks. Allow "
    "the whole ephemeral range (usually TCP 32768-60999) between the nodes, in their firewalls and in any"
    " security group. The finding gives the command. For Ray, also open 6379 on the head and 10002-19999 "
    "on every node. Exempt traffic between the nodes from proxies, service meshes and connection limits.",
    job_error="`NCCL error: unhandled system error` (`ncclSystemError`), or a hang. With `NCCL_DEBUG=INFO`, a "
    "`socketStartConnect` or `socketPollConnect` line says `Connection timed out`, `Connection refused` "
    "or `No route to host`. Ray prints `Failed to connect to GCS`, or marks a node dead because it `has "
    "missed too many heartbeats`. Open MPI says that it `was unable to complete a TCP connection`. "
    "Another program on NCCL's port causes `wrong magic`.",
)
LINK_MTU = Code(
    "link.mtu",
    title="Full-size packets do not pass, or MTUs differ",
    column="in",
    meaning="Connections open, but full-size TCP or RDMA packets are lost, because something on the path has a "
    "smaller MTU. If MTUs differ within a subnet and the packets still pass, this is a warning.",
    action="network",
    fix="Raise the MTU of the switch ports, or lower the MTU on all nodes of that network.",
    job_error="A hang in the first large collective, sometimes followed by `Connection timed out`. Over RDMA, `Got "
    "completion with error 12`.",
)
IFNAME_NO_MATCH = Code(
    "ifname.no-match",
    title="NCCL finds no interface",
    column="nccl uses",
    meaning="No interface with an address matches `NCCL_SOCKET_IFNAME` and `NCCL_SOCKET_FAMILY` on this node. In "
    "`explain`, it also covers an `NCCL_COMM_ID` or `NCCL_OOB_NET_IFNAME` that fits no interface.",
    action="configure",
    fix="Set `NCCL_SOCKET_IFNAME` to the interface that the nodes share. The end of the report gives a "
    "verified value. Look for an old value in `/etc/nccl.conf` and `~/.nccl.conf` too.",
    job_error="`Bootstrap : no socket interface found` or `No usable listening interface found`, followed by an "
    "internal error or invalid usage.",
)
IFNAME_UNREACHABLE = Code(
    "ifname.unreachable",
    title="NCCL would use an unreachable interface",
    column="nccl uses",
    meaning="NCCL would use an interface that the other nodes cannot reach, such as a Docker bridge, while "
    "another network works. With RDMA, only the bootstrap interface has to be reachable. In `explain`, it"
    " also covers Open MPI and Horovod choosing such an interface.",
    action="configure",
    fix="Set `NCCL_SOCKET_IFNAME` to the interface that the nodes share. The end of the report gives a "
    "verified value. Open MPI also needs `--mca btl_tcp_if_include`, and Horovod `--network-interface`.",
    job_error="`NCCL error: unhandled system error` (`ncclSystemError`), or a hang. With `NCCL_DEBUG=INFO`, "
    "`socketStartConnect` or `socketPollConnect` fails to connect to an address on that interface.",
)
GLOO_IFNAME = Code(
    "gloo.ifname",
    title="GLOO_SOCKET_IFNAME names no usable interface",
    column="host",
    meaning="`GLOO_SOCKET_IFNAME` is not the exact name of an interface on the node, or it names one that the "
    "other nodes cannot reach. Most NCCL jobs create a Gloo group too.",
    action="configure",
    fix="Set `GLOO_SOCKET_IFNAME` to the value at the end of the report. Unlike NCCL, Gloo does not accept a "
    "prefix, `^` or `=`.",
    job_error="`Unable to find address for: NAME`, or `Gloo connectFullMesh failed`.",
)
GLOO_HOSTNAME = Code(
    "gloo.hostname",
    title="The host name misleads Gloo",
    column="host",
    meaning="Without `GLOO_SOCKET_IFNAME`, Gloo uses the address of the node's host name. Here that is a loopback"
    " address such as 127.0.1.1, an address that the other nodes cannot reach, or IPv6 where other nodes "
    "have IPv4.",
    action="configure",
    fix="Set `GLOO_SOCKET_IFNAME` to the interface that the nodes share. The end of the report gives a verified value.",
    job_error="`Gloo connectFullMesh failed` with `Connection refused` or a timeout, or `ss1.ss_family == "
    "ss2.ss_family`.",
)
IFNAME_SLOW = Code(
    "ifname.slow",
    title="NCCL would use a slow network",
    column="nccl uses",
    meaning="NCCL would use a network that has under a third of the speed of another working network. This is a "
    "warning.",
    action="configure",
    fix="Set `NCCL_SOCKET_IFNAME` to the faster network's interface, as at the end of the report.",
    job_error="No error. The job starts and runs more slowly.",
)
LINK_SLOW = Code(
    "link.slow",
    title="A link is slow",
    column="in",
    meaning="In a sweep, the TCP or RDMA throughput of a node or a pair is [far below the usual "
    "speed](sweep.md#a-slow-node-or-a-slow-uplink). This is a warning, or a failure if TCP throughput is "
    "below `--min-bandwidth`.",
    action="replace",
    fix="Check the negotiated speed with `ethtool`, the cable and the switch port. For an RDMA port, check "
    "the NIC's PCIe link too. If the finding says that the CPU was the limit, raise `--streams` or "
    "measure on idle nodes.",
    job_error="No error. The job starts and runs more slowly.",
    hides=("link.loss",),
)
LINK_LOSS = Code(
    "link.loss",
    title="A link loses packets",
    column="in",
    meaning="In a sweep, a node retransmits far more TCP segments than the others, or its interface's [error "
    "counters](sweep.md#flaps-and-errors) rose. This is a warning.",
    action="replace",
    fix="Check the cable, the transceivers and the switch port.",
    job_error="No error. The job starts and runs more slowly.",
)
LINK_UPLINK = Code(
    "link.uplink",
    title="Traffic is slow between groups of nodes",
    column=None,
    meaning="In a sweep, traffic is slow between groups of nodes, such as racks, and normal inside each group. No"
    " node is at fault. This is a warning, or a failure if the speed is below `--min-bandwidth`.",
    action="network",
    fix="Check the links between the switches, and do not drain any node. Until they are fixed, keep each job"
    " inside one group.",
    job_error="No error. The job starts and runs more slowly.",
)
