"""The state of a node's RDMA ports, and what keeps NCCL from using them."""

from __future__ import annotations

from collections import defaultdict

from preflight.causes import Cause
from preflight.causes.rdma import transports
from preflight.model.job import NodeJob
from preflight.model.nccl.transport import Name, Obstacle
from preflight.model.rdma import INFINIBAND, RdmaPort

_SWITCHES = ("NCCL_IB_DISABLE", "NCCL_NET", "NCCL_NET_PLUGIN")
_CAUSES: dict[Obstacle, Cause] = {
    "disabled": transports.TURNED_OFF,
    "filtered": transports.NO_PORT_MATCHES,
    "no-access": transports.NO_DEVICE_ACCESS,
    "no-library": transports.NO_VERBS_LIBRARY,
    "inactive": transports.NO_ACTIVE_PORT,
}
_LIBRARIES: dict[Name, Cause] = {
    "EFA": transports.NO_OFI_PLUGIN,
    "Slingshot": transports.NO_OFI_PLUGIN,
    "TCPXO": transports.NO_TCPXO_PLUGIN,
}


def missing_library(network: Name) -> Cause:
    """Return the cause of sockets on a node whose hardware for this network is fine."""
    return _LIBRARIES.get(network, transports.NO_VERBS_LIBRARY)


def obstacle_of(job: NodeJob) -> Cause | None:
    """Return why this node's RDMA hardware would go unused."""
    chosen = job.transport
    return missing_library(chosen.hardware) if chosen.obstacle == "no-plugin" else _CAUSES.get(chosen.obstacle)


def ports_of(job: NodeJob) -> list[RdmaPort]:
    return job.info.rdma.fabric_ports if job.info.rdma else []


def physical_infiniband(ports: list[RdmaPort]) -> list[RdmaPort]:
    return [port for port in ports if port.link_layer == INFINIBAND and not port.virtual]


def lacks_subnet_manager(port: RdmaPort) -> bool:
    return (port.link_layer, port.state, port.physical) == (INFINIBAND, "INIT", "LinkUp")


def describe_states(ports: list[RdmaPort]) -> str:
    """Describe ports that are not active, with those of one state in one sentence."""
    alike = defaultdict(list)
    for port in ports:
        state = f"{port.state} ({port.physical})" if port.physical else port.state
        alike[f"{state}, with no subnet manager" if lacks_subnet_manager(port) else state].append(port.name)
    return "; ".join(f"{', '.join(own)} {'is' if len(own) == 1 else 'are'} {state}" for state, own in alike.items())


def switches_of(job: NodeJob) -> str:
    """Cite the node's settings that can turn RDMA off."""
    return ", ".join(job.cite(name) for name in _SWITCHES if name in job.env)


def why_sockets(job: NodeJob) -> str:
    """Return what shows that this node would use sockets."""
    match job.transport.obstacle:
        case "disabled":
            return switches_of(job)
        case "inactive":
            return describe_states([port for port in ports_of(job) if port.physical == "LinkUp"] or ports_of(job))
        case "filtered":
            return f"{job.cite('NCCL_IB_HCA')} matches no active port"
        case "no-access":
            return f"{'/dev/cxi*' if job.transport.hardware == 'Slingshot' else '/dev/infiniband'} cannot be opened"
        case "no-library":
            return "libibverbs is missing"
        case "no-plugin":
            plugin = "Google's NCCL plugin" if job.transport.hardware == "TCPXO" else "the aws-ofi-nccl plugin"
            return f"{job.transport.hardware} needs {plugin}"
    return "there is no RDMA hardware"
