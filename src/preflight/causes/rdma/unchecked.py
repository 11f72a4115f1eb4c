"""RDMA ports that preflight could not check."""

from functools import partial

from preflight.causes import incomplete
from preflight.causes.cause import Cause, Fix

_unchecked = partial(Cause, incomplete.CHECK_INCOMPLETE, action="retry", column="rdma")

STATE_UNREAD = _unchecked(
    "sysfs does not show the state or the link layer of an RDMA port.",
    fix=Fix("See whether the port's driver answers.", "ibv_devinfo"),
)
PORT_UNOPENED = _unchecked(
    "An RDMA port could not be opened, so it was not probed.",
    fix=Fix("NCCL is likely to skip this port or to fail on it. Check it and its provider library.", "ibv_devinfo"),
)
PORT_WITHOUT_PEER = _unchecked(
    "An RDMA port that the job may use has no peer on another node, so it was not verified.",
    fix=Fix("Bring up the matching port on the other nodes, or leave this one out with NCCL_IB_HCA."),
)
VERBS_BROKE = _unchecked(
    "libibverbs hung or crashed on {this node|these nodes}, so RDMA was not verified.",
    fix=Fix(
        "NCCL calls the same library. See whether its own tool works, and read the kernel's log. On a node that is "
        "only slow, raise --gpu-timeout.",
        "timeout 30 ibv_devinfo",
    ),
)
