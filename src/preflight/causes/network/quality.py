"""Links that work, but badly. `{direction}` is as for connections, and `{when}` says between which readings."""

from dataclasses import replace

from preflight.causes.cause import Cause, Code, Fix

_TRAFFIC = "Traffic {direction} {this node|these nodes}"
_SLOWEST_LINK = "No error: every collective runs at the speed of the slowest link"
_CHECK_THE_LINK = Fix("Check the negotiated speed, the error counters, the cable and the switch port.")
_RESEAT = Fix("Unless someone was working on it, reseat or replace the cable, and check the switch port.")

LINK_FLAPPING = Code(
    "link.flapping",
    title="A link goes down and comes back",
    column="in",
    meaning="A link went down or came up during a sweep, or since the previous one. This is a warning, or a failure "
    "if the node's probes also failed.",
    seen_by=("counters",),
)
FLAPPING = Cause(
    LINK_FLAPPING,
    "{A link|Links} went down or came up {when}.",
    action="replace",
    fix=_RESEAT,
    job_error="Connection reset, a timeout, or a retry count exceeded",
    drains=True,
    hides=("link.slow", "link.loss", "link.blocked", "link.mtu"),
)
RDMA_FLAPPING = replace(
    FLAPPING, summary="{An RDMA port|RDMA ports} went down or came up {when}.", hides=("link.slow",), column="rdma"
)

LINK_SLOW = Code(
    "link.slow",
    title="A link is slow",
    column="in",
    meaning="In a sweep, the TCP or RDMA throughput of a node or a pair is [far below the usual "
    "speed](sweep.md#a-slow-node-or-a-slow-uplink). This is a warning, or a failure if TCP throughput is below "
    "`--min-bandwidth`.",
)
SLOW_LINK = Cause(
    LINK_SLOW,
    f"{_TRAFFIC} is much slower than usual in this cluster.",
    action="replace",
    fix=_CHECK_THE_LINK,
    job_error=_SLOWEST_LINK,
    drains=True,
    hides=("link.loss",),
    seen_by=("throughput",),
)
BELOW_MIN_BANDWIDTH = Cause(
    LINK_SLOW,
    f"{_TRAFFIC} is below --min-bandwidth {{floor}}.",
    action="replace",
    fix=_CHECK_THE_LINK,
    job_error=_SLOWEST_LINK,
    drains=True,
    hides=("link.loss",),
    seen_by=("throughput",),
)
SLOWER_THAN_BEFORE = Cause(
    LINK_SLOW,
    "All traffic between these nodes is much slower than in the earlier sweep.",
    action="retry",
    fix=Fix(
        "Look for other traffic, and for a change to the switches or drivers. Of two nodes either may be at fault."
    ),
    job_error=_SLOWEST_LINK,
    seen_by=("throughput",),
)
CPU_BOUND = Cause(
    LINK_SLOW,
    f"{_TRAFFIC} measured below --min-bandwidth {{floor}}. It was limited by the CPU, so the link may be faster.",
    action="retry",
    fix=Fix("Raise --streams, or measure on idle nodes."),
    seen_by=("throughput",),
)
SLOW_RDMA_PORT = Cause(
    LINK_SLOW,
    "An RDMA port is much slower than others of its link layer and rate.",
    action="replace",
    fix=Fix("Check the NIC's PCIe link and its error counters, then the cable and the switch port."),
    job_error=_SLOWEST_LINK,
    drains=True,
    hides=("link.loss",),
    column="rdma",
    seen_by=("rdma throughput",),
)

LINK_LOSS = Code(
    "link.loss",
    title="A link loses packets",
    column="in",
    meaning="In a sweep, a node retransmits far more TCP segments than the others, or its interface's [error "
    "counters](sweep.md#flaps-and-errors) rose. This is a warning.",
)
RETRANSMITS = Cause(
    LINK_LOSS,
    f"{_TRAFFIC} is retransmitted much more than usual in this cluster.",
    action="replace",
    fix=_CHECK_THE_LINK,
    job_error=_SLOWEST_LINK,
    drains=True,
    seen_by=("retransmissions",),
)
INTERFACE_ERRORS = Cause(
    LINK_LOSS,
    "{An interface|Interfaces} counted errors {when}.",
    action="replace",
    fix=_RESEAT,
    job_error="No error: lost packets slow every collective",
    drains=True,
    seen_by=("counters",),
)

LINK_UPLINK = Code(
    "link.uplink",
    title="Traffic is slow between groups of nodes",
    column=None,
    meaning="In a sweep, traffic is slow between groups of nodes, such as racks. No node is at fault. This is a "
    "warning, or a failure if the speed is below `--min-bandwidth`.",
    seen_by=("uplink",),
)
SLOW_UPLINK = Cause(
    LINK_UPLINK,
    "Traffic is slow between {groups}, and fine inside each group.",
    action="network",
    fix=Fix(
        "Check the links between the switches of these groups. No node is at fault for this. Until it is fixed, keep "
        "each job inside one group."
    ),
    job_error=_SLOWEST_LINK,
)
