"""RDMA ports that are down, missing or slow, or that count errors."""

from functools import partial

from preflight.causes.cause import Cause, Fix
from preflight.causes.rdma.codes import MIXED_TRANSPORTS, NO_ANSWER, RDMA_ERRORS, RDMA_PORT_DOWN, SLOW_JOB

_port = partial(Cause, RDMA_PORT_DOWN, action="network", job_error=SLOW_JOB)
_CHECK_CABLE = Fix("Check the cable and the switch port.")

PORT_DOWN = _port(
    "An RDMA port that the job needs is down, or went down while it ran.",
    fix=_CHECK_CABLE,
    job_error="A slower job, or a NET/IB async event with port error",
    drains=True,
)
OFF_THE_FABRIC = _port(
    "{This node has|These nodes have} no working port on the others' RDMA fabric.",
    fix=_CHECK_CABLE,
    job_error=MIXED_TRANSPORTS,
    drains=True,
)
ONLY_ETHERNET_LEFT = _port(
    "InfiniBand is down, so NCCL would use the Ethernet ports that are left.", fix=_CHECK_CABLE, drains=True
)
NO_SUBNET_MANAGER = _port(
    "An InfiniBand port has a link, and no subnet manager has set it up.",
    fix=Fix("Have the fabric's admin check with `sminfo` that a subnet manager runs and reaches this port."),
    job_error=f"A slower job, {MIXED_TRANSPORTS}",
)
PORT_MISSING = _port(
    "{This node has|These nodes have} fewer RDMA ports than the others.",
    fix=Fix("Check that every NIC is on the PCI bus.", "lspci | grep -iE 'infiniband|ethernet'"),
    drains=True,
)
PORT_GONE = _port(
    "{This node has|These nodes have} fewer RDMA ports than --rdma-ports asks for.", fix=PORT_MISSING.fix, drains=True
)
PORT_WITHHELD = _port(
    "The job is given fewer RDMA ports on {this node|these nodes} than on the others.",
    action="configure",
    fix=Fix("Give the job the same NCCL_IB_HCA and the same devices in /dev/infiniband on every node."),
)
LOW_RATE = _port(
    "An RDMA port has come up at a lower rate than others like it.",
    fix=Fix("Reseat or replace the cable, and then look at the rate again."),
    drains=True,
)
SPARE_PORTS = _port(
    "Some RDMA ports have no link. They seem to be spares with no cable.",
    fix=Fix("Nothing needs to change, unless they should be up."),
    job_error="",
)
PORT_ERRORS = Cause(
    RDMA_ERRORS,
    "{An RDMA port|RDMA ports} counted errors {when}.",
    "replace",
    Fix("Unless someone was working on it, reseat or replace the cable, and check the switch port."),
    job_error=f"A slower job, {NO_ANSWER}",
    drains=True,
)
