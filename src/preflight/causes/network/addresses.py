"""Addresses and routes that keep packets from their node."""

from preflight.causes.cause import Cause, Code, Fix

SYSTEM_ERROR = "NCCL error: unhandled system error, or a hang"

ADDRESS_DUPLICATE = Code(
    "address.duplicate",
    title="Two nodes share an address",
    column="in",
    meaning="Two nodes on one network have the same IP address or MAC address.",
    between_nodes=True,
)
SHARED_IP = Cause(
    ADDRESS_DUPLICATE,
    "Nodes share an address, so connections for one of them land on another.",
    action="network",
    fix=Fix("Give each node an address of its own."),
    job_error=SYSTEM_ERROR,
    drains=True,
)
SHARED_MAC = Cause(
    ADDRESS_DUPLICATE,
    "Nodes share a MAC address, so the switch sends one's packets to another.",
    action="network",
    fix=Fix(
        "Give each interface a MAC address of its own. Cloned virtual machines often share one, through their "
        "configuration or through /etc/machine-id."
    ),
    job_error=SYSTEM_ERROR,
    drains=True,
)

LINK_NAT = Code(
    "link.nat",
    title="Nodes are behind address translation",
    column="in",
    meaning="The node is in a container on a bridge network, or behind a cloud's NAT.",
    between_nodes=True,
)
_HOST_NETWORK = Fix("Start the container with docker run --network host, or on an overlay network.")
CONTAINER_NAT = Cause(
    LINK_NAT,
    "{This container has an address that is private to its host|These containers have addresses that are private to "
    "their hosts}. NCCL advertises that address, and other nodes cannot reach it.",
    action="network",
    fix=Fix(
        "Publishing ports cannot help, since NCCL picks them at random. For a host that is itself behind NAT, as "
        "between clouds, use a VPN."
    ),
    fix_at={"host": _HOST_NETWORK, "pod": Fix("Set hostNetwork: true in the pod's spec.")},
    job_error=SYSTEM_ERROR,
)
HOST_NAT = Cause(
    LINK_NAT,
    "{This node is|These nodes are} behind NAT. NCCL advertises the private address, and other nodes cannot reach it.",
    action="network",
    fix=Fix(
        "Put the nodes in one VPC or private network, peer their networks, or join them with a VPN such as WireGuard "
        "and name its interface in NCCL_SOCKET_IFNAME. A public or elastic IP cannot help, since it is on no "
        "interface. If the nodes share a VPC already, allow all TCP between them in the security group."
    ),
    job_error=SYSTEM_ERROR,
)

LINK_ROUTE = Code(
    "link.route",
    title="Traffic leaves by the wrong route",
    column="out",
    meaning="A route, an `ip rule`, two overlapping subnets or a stale ARP entry sends the node's packets the wrong "
    "way. If they still arrive, through another interface than the job chose, this is a warning.",
    between_nodes=True,
)
_IF_MEANT = "If it is meant to be so, check the gateway and any firewall on that path."
DISCARDING_ROUTE = Cause(
    LINK_ROUTE,
    "A route on {this node|these nodes} discards the packets for another node.",
    action="network",
    fix=Fix("Delete the route. If the node's network configuration adds it, it comes back at the next reboot."),
    job_error=SYSTEM_ERROR,
    drains=True,
)
WRONG_ROUTE = Cause(
    LINK_ROUTE,
    "A route sends traffic the wrong way.",
    action="network",
    fix=Fix(f"Correct the route. {_IF_MEANT}"),
    job_error=SYSTEM_ERROR,
    drains=True,
)
WRONG_RULE = Cause(
    LINK_ROUTE,
    "A policy routing rule (ip rule) sends traffic the wrong way.",
    action="network",
    fix=Fix(f"Delete the rule, or correct its table. {_IF_MEANT}"),
    job_error=SYSTEM_ERROR,
    drains=True,
)
OVERLAPPING_SUBNETS = Cause(
    LINK_ROUTE,
    "Subnets or routes overlap, and send traffic out of the wrong interface.",
    action="network",
    fix=Fix("Move the other interface to a subnet of its own, or delete the route that this shows."),
    job_error=SYSTEM_ERROR,
    drains=True,
)
STALE_NEIGHBOUR = Cause(
    LINK_ROUTE,
    "A neighbour (ARP) entry holds the wrong MAC address.",
    action="network",
    fix=Fix("Delete the entry. If it comes back, another host answers for that address."),
    job_error=SYSTEM_ERROR,
    drains=True,
)
DETOUR = Cause(
    LINK_ROUTE,
    "The routes send NCCL's traffic out of another interface. NCCL does not bind when it connects.",
    action="network",
    fix=Fix("Give each interface a subnet of its own, or lower the metric of the route that should be used."),
    job_error="No error: the job runs at the speed of the other interface",
    drains=True,
)
