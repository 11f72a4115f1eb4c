"""Codes for TCP paths between the nodes, and for the interfaces that NCCL takes."""

from preflight.causes.cause import Code

CODES = {
    "address.duplicate": Code(
        title="Two nodes share an address",
        column="in",
        action="network",
        meaning="Two nodes on the same network have the same IP address or MAC address, so connections for one of "
        "them arrive at the other.",
        job_error="`NCCL error: unhandled system error` (`ncclSystemError`), or a hang.",
        fix="Give each node an address of its own. Cloned virtual machines often share a MAC address, through their "
        "configuration or through `/etc/machine-id`.",
    ),
    "link.nat": Code(
        title="Nodes are behind address translation",
        column="in",
        action="network",
        meaning="The node is in a container on a bridge network, or behind a cloud's NAT. NCCL advertises the node's "
        "private address, and the other nodes cannot reach it.",
        job_error="`NCCL error: unhandled system error` (`ncclSystemError`), or a hang. With `NCCL_DEBUG=INFO`, NCCL "
        "fails to connect to an address such as 172.17.0.2.",
        fix="Start containers with `--network host` or on an overlay network. In a cloud, put the nodes in one "
        "private network or join them with a VPN. Publishing ports does not help, because NCCL's ports are random.",
    ),
    "link.route": Code(
        title="Traffic leaves by the wrong route",
        column="out",
        action="network",
        meaning="A route, an `ip rule`, two overlapping subnets or a stale ARP entry sends the node's packets the "
        "wrong way. If the packets still arrive, but through another interface than the job chose, this is a warning.",
        job_error="`NCCL error: unhandled system error` (`ncclSystemError`), or a hang.",
        fix="Delete or correct the route, rule or ARP entry that the finding names. Give each interface a subnet of "
        "its own.",
    ),
    "link.partition": Code(
        title="The cluster is split",
        column="in",
        action="network",
        meaning="The nodes fall into groups that can connect among themselves, but not to each other. The finding "
        "names the smaller group, or all groups if none is the largest.",
        job_error="`NCCL error: unhandled system error` (`ncclSystemError`), or a hang.",
        fix="Check the routes, VLANs and firewalls between the groups, or run the job inside one group.",
    ),
    "link.flapping": Code(
        title="A link goes down and comes back",
        column="in",
        action="replace",
        hides=("link.slow", "link.loss", "link.blocked", "link.mtu"),
        meaning="A link went down or came up during a sweep, or since the previous one. This is a warning, or a "
        "failure if the node's probes also failed.",
        job_error="`Connection reset by peer`, a timeout, or `Got completion with error 12`.",
        fix="Reseat or replace the cable, and check the switch port.",
    ),
    "link.blocked": Code(
        title="Connections are blocked",
        column="in",
        action="network",
        meaning="TCP connections between nodes are dropped, refused or answered by a proxy. This can affect one node, "
        "one direction, one pair or all nodes. A firewall is the usual cause, and the finding says so if a route is "
        "missing or ARP gets no reply instead. The code also covers a firewall that closes part of the [ephemeral "
        "port range](network.md#the-range-of-ports), limits the number of connections, or closes [a framework's "
        "ports](frameworks.md#ports). In `explain`, it also covers Ray's head losing contact with a node, Open MPI "
        "failing to connect, and another program connecting to one of NCCL's ports.",
        job_error="`NCCL error: unhandled system error` (`ncclSystemError`), or a hang. With `NCCL_DEBUG=INFO`, a "
        "`socketStartConnect` or `socketPollConnect` line says `Connection timed out`, `Connection refused` or `No "
        "route to host`. Ray prints `Failed to connect to GCS`, or marks a node dead because it `has missed too many "
        "heartbeats`. Open MPI says that it `was unable to complete a TCP connection`. Another program on NCCL's port "
        "causes `wrong magic`.",
        fix="Opening the master port is not enough, because NCCL listens on ports that the kernel picks. Allow the "
        "whole ephemeral range (usually TCP 32768-60999) between the nodes, in their firewalls and in any security "
        "group. The finding gives the command. For Ray, also open 6379 on the head and 10002-19999 on every node. "
        "Exempt traffic between the nodes from proxies, service meshes and connection limits.",
    ),
    "link.mtu": Code(
        title="Full-size packets do not pass, or MTUs differ",
        column="in",
        action="network",
        meaning="Connections open, but full-size TCP or RDMA packets are lost, because something on the path has a "
        "smaller MTU. If MTUs differ within a subnet and the packets still pass, this is a warning.",
        job_error="A hang in the first large collective, sometimes followed by `Connection timed out`. Over RDMA, "
        "`Got completion with error 12`.",
        fix="Raise the MTU of the switch ports, or lower the MTU on all nodes of that network.",
    ),
    "ifname.no-match": Code(
        title="NCCL finds no interface",
        column="nccl uses",
        action="configure",
        meaning="No interface with an address matches `NCCL_SOCKET_IFNAME` and `NCCL_SOCKET_FAMILY` on this node. In "
        "`explain`, it also covers an `NCCL_COMM_ID` or `NCCL_OOB_NET_IFNAME` that fits no interface.",
        job_error="`Bootstrap : no socket interface found` or `No usable listening interface found`, followed by an "
        "internal error or invalid usage.",
        fix="Set `NCCL_SOCKET_IFNAME` to the interface that the nodes share. The end of the report gives a verified "
        "value. Look for an old value in `/etc/nccl.conf` and `~/.nccl.conf` too.",
    ),
    "ifname.unreachable": Code(
        title="NCCL would use an unreachable interface",
        column="nccl uses",
        action="configure",
        meaning="NCCL would use an interface that the other nodes cannot reach, such as a Docker bridge, while "
        "another network works. With RDMA, only the bootstrap interface has to be reachable. In `explain`, it also "
        "covers Open MPI and Horovod choosing such an interface.",
        job_error="`NCCL error: unhandled system error` (`ncclSystemError`), or a hang. With `NCCL_DEBUG=INFO`, "
        "`socketStartConnect` or `socketPollConnect` fails to connect to an address on that interface.",
        fix="Set `NCCL_SOCKET_IFNAME` to the interface that the nodes share. The end of the report gives a verified "
        "value. Open MPI also needs `--mca btl_tcp_if_include`, and Horovod `--network-interface`.",
    ),
}
