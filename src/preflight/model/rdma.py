"""RDMA ports, as agents report them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

INFINIBAND, ETHERNET, SLINGSHOT = "InfiniBand", "Ethernet", "Slingshot"

# RoCE v1 and link-local addresses may pass a probe too, but they cross no router and have no congestion control.
ROUTABLE_KINDS = ("IPv4 RoCE v2", "IPv6 RoCE v2")
CACHED_NODES = 1 << 15  # the size of a cache that has an entry for each node

_MAPPED_IPV4 = "0000:0000:0000:0000:0000:ffff:"
_LINK_LOCAL = "fe80:0000:0000:0000:"
_CONNECTX_7 = "0x1021"
_BRIDGE_FUNCTIONS, _BRIDGE_GBPS = 4, 100


@dataclass(frozen=True, slots=True)
class Gid:
    """A filled entry of a port's GID table."""

    index: int
    gid: Annotated[str, Meta(pattern="^[0-9a-f]{4}(:[0-9a-f]{4}){7}$")]
    type: str  # "IB/RoCE v1" or "RoCE v2"; empty where it cannot be read
    netdev: str = ""

    @property
    def family(self) -> Literal["IPv4", "IPv6", "link-local"]:
        if self.gid.startswith(_MAPPED_IPV4):
            return "IPv4"
        return "link-local" if self.gid.startswith(_LINK_LOCAL) else "IPv6"

    @property
    def roce_version(self) -> int | None:
        if not self.type:
            return None
        return 2 if self.type == "RoCE v2" else 1

    @property
    def kind(self) -> str:
        """What both ends of a connection must agree on, such as "IPv4 RoCE v2"."""
        return f"{self.family} RoCE v{self.roce_version}" if self.type else self.family

    @property
    def packed(self) -> bytes:
        return bytes.fromhex(self.gid.replace(":", ""))


def usual_kind(kinds: Iterable[str]) -> str:
    """Return the commonest kind of GID, and among equally common ones the best."""
    counts, best = Counter(kinds), ROUTABLE_KINDS[0]
    return max(counts, key=lambda kind: (counts[kind], kind == best, kind in ROUTABLE_KINDS), default=best)


class PortRole(NamedTuple):
    """What a port is for. Ports are compared by this, since their names differ between nodes."""

    link_layer: str
    subnet: str
    gbps: float


@dataclass(frozen=True, slots=True)
class RdmaPort:
    """One port of an RDMA device. An empty text or a rate of 0 means that the value could not be read."""

    device: str
    port: int
    driver: str
    state: str
    physical: str
    link_layer: str
    gbps: float
    accessible: bool  # its file under /dev/infiniband can be opened
    gids: list[Gid] = field(default_factory=list)
    netdev: str = ""  # its network interface: on RoCE the one that holds its address, which may be a bond or a VLAN
    subnet: str = ""  # that address's subnet, or InfiniBand's subnet prefix
    pci: str = ""
    model: str = ""  # the PCI device id
    virtual: bool = False  # an SR-IOV virtual function
    manages_nvswitch: bool = False  # its vital product data says so, which only root may read
    pkeys: list[int] = field(default_factory=list)  # InfiniBand's partition table, where the job names a partition

    @property
    def name(self) -> str:
        return f"{self.device}:{self.port}"

    @property
    def is_active(self) -> bool:
        return self.state == "ACTIVE"

    @property
    def is_efa(self) -> bool:
        return self.driver == "efa"

    @property
    def may_be_mlx5(self) -> bool:
        """A software device has no driver to name, and on a PCI device the driver may be unreadable."""
        return "mlx5" in self.driver + self.device or (bool(self.pci) and not self.driver)

    @property
    def role(self) -> PortRole:
        return PortRole(self.link_layer, self.subnet, self.gbps)


def _slot(port: RdmaPort) -> str:
    return port.pci.rpartition(".")[0]


@dataclass(frozen=True, eq=False)
class RdmaFacts:
    """One node's answer. It is compared by identity, so that what follows from it can be cached for a whole run."""

    ports: list[RdmaPort] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)  # libibverbs and the network plugins that the loader finds
    has_libmlx5: bool = True  # the loader finds it by name, as NCCL asks for it; libibverbs may have it by its path
    tcpxo: bool = False  # the node is set up for Google's GPUDirect-TCPXO, which has no RDMA device
    topology_errors: dict[str, str] = field(default_factory=dict)  # where NCCL's parser stops in each NCCL_TOPO_FILE

    @cached_property
    def fabric_ports(self) -> list[RdmaPort]:
        """The ports that can lead to other nodes.

        HGX B200 and B300 boards manage their NVSwitches through a ConnectX-7 with four slow InfiniBand functions.
        Where its label cannot be read, that shape gives it away, since a NIC of this model has at most two.
        """
        functions = Counter(
            _slot(port)
            for port in self.ports
            if (port.model, port.link_layer) == (_CONNECTX_7, INFINIBAND)
            and port.gbps <= _BRIDGE_GBPS
            and not port.virtual
        )
        bridges = {slot for slot, number in functions.items() if number >= _BRIDGE_FUNCTIONS}
        bridges |= {_slot(port) for port in self.ports if port.manages_nvswitch}
        return [port for port in self.ports if not port.pci or _slot(port) not in bridges]

    @cached_property
    def unread_ports(self) -> list[RdmaPort]:
        """The ports of which sysfs says too little to tell whether NCCL would use them."""
        return [port for port in self.fabric_ports if not port.state or not (port.link_layer or port.is_efa)]
