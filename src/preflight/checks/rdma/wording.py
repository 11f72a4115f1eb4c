"""What the RDMA findings say about a port, and about each obstacle to using it."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from preflight.model.gpu_use import installed_count
from preflight.model.job import NodeJob
from preflight.model.nccl.transport import Name, Obstacle
from preflight.model.rdma import INFINIBAND, SLINGSHOT, RdmaPort
from preflight.text import quote

SLOW_JOB = "No error, only slower communication between nodes"
MIXED_TRANSPORTS = "socketFinalizeAccept: wrong type, or a hang"
SOCKETS_COST = "This puts the job on TCP sockets, which are several times slower than RDMA."

_LEAST_SERVER_GPUS = 4
_SWITCHES = ("NCCL_IB_DISABLE", "NCCL_NET", "NCCL_NET_PLUGIN")


class Advice(NamedTuple):
    cause: str
    fix: str


_OBSTACLES: dict[Obstacle, Advice] = {
    "": Advice("there is no RDMA hardware", "Install the RDMA NIC's driver, or leave {this node|these nodes} out."),
    "disabled": Advice("a setting turns RDMA off", "Remove the setting, unless it is meant."),
    "filtered": Advice(
        "NCCL_IB_HCA matches no active port", "Correct NCCL_IB_HCA, or remove it. This lists the ports:\n  ibstat"
    ),
    "no-access": Advice(
        "/dev/infiniband cannot be opened",
        "Start a container with --device /dev/infiniband. On a host, load the module:\n  sudo modprobe ib_uverbs",
    ),
    "no-library": Advice(
        "libibverbs is missing",
        "Install it in the job's environment:\n  apt-get install libibverbs1 ibverbs-providers",
    ),
    "inactive": Advice(
        "no RDMA port is active",
        "Check the cables, and on InfiniBand that a subnet manager runs:\n  ibstat; sudo sminfo",
    ),
}
_INSTALL_OFI = "Install aws-ofi-nccl, and put its lib folder on LD_LIBRARY_PATH."
_ON_HARDWARE: dict[tuple[Obstacle, Name], Advice] = {
    ("no-plugin", "EFA"): Advice("EFA needs the aws-ofi-nccl plugin", _INSTALL_OFI),
    ("no-plugin", "Slingshot"): Advice("Slingshot needs the aws-ofi-nccl plugin", _INSTALL_OFI),
    ("no-plugin", "TCPXO"): Advice(
        "TCPXO needs Google's NCCL plugin", "Put its folder, usually /var/lib/tcpxo/lib64, on LD_LIBRARY_PATH."
    ),
    ("no-access", "Slingshot"): Advice("/dev/cxi* cannot be opened", "Give the job's container the /dev/cxi* devices."),
    ("inactive", "Slingshot"): Advice("no Slingshot NIC is up", "Check the cables and the switch ports:\n  cxi_stat"),
}


def advice_for(job: NodeJob) -> Advice:
    """Return why this node would use sockets, and what to do about it."""
    obstacle = job.transport.obstacle
    return _ON_HARDWARE.get((obstacle, job.transport.hardware)) or _OBSTACLES[obstacle]


def ports_of(job: NodeJob) -> list[RdmaPort]:
    return job.info.rdma.fabric_ports if job.info.rdma else []


def physical_infiniband(ports: list[RdmaPort]) -> list[RdmaPort]:
    return [port for port in ports if port.link_layer == INFINIBAND and not port.virtual]


def has_one_for_each_gpu(job: NodeJob, ports: list[RdmaPort]) -> bool:
    """Tell whether these ports are enough to be a GPU server's compute fabric, which nobody buys to leave uncabled."""
    return len(ports) >= installed_count(job.info) >= _LEAST_SERVER_GPUS


def lacks_subnet_manager(port: RdmaPort) -> bool:
    return (port.link_layer, port.state, port.physical) == (INFINIBAND, "INIT", "LinkUp")


def describe_states(ports: list[RdmaPort]) -> str:
    """Describe ports that are not active, with those of one state in one sentence."""
    alike = defaultdict(list)
    for port in ports:
        state = f"{port.state} ({port.physical})" if port.physical else port.state
        alike[f"{state}, with no subnet manager" if lacks_subnet_manager(port) else state].append(port.name)
    return "; ".join(f"{', '.join(own)} {'is' if len(own) == 1 else 'are'} {state}" for state, own in alike.items())


def status_command(ports: list[RdmaPort]) -> str:
    """Return a command that shows the links of these ports."""
    if any(port.link_layer == SLINGSHOT for port in ports):
        return "cxi_stat"
    return f"ibstat {quote(ports[0].device)}" if len(ports) == 1 else "ibstat"


def switches_of(job: NodeJob) -> str:
    """Cite the node's settings that can turn RDMA off."""
    return ", ".join(job.cite(name) for name in _SWITCHES if name in job.env)


def why_sockets(job: NodeJob) -> str:
    """Return what shows that this node would use sockets."""
    obstacle = job.transport.obstacle
    if obstacle == "disabled":
        return switches_of(job)
    if obstacle == "inactive":
        return describe_states([port for port in ports_of(job) if port.physical == "LinkUp"] or ports_of(job))
    if obstacle == "filtered":
        return job.cite("NCCL_IB_HCA")
    return advice_for(job).cause
