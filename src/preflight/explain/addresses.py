"""The addresses that NCCL's lines list, and which of them other nodes are unlikely to reach."""

from __future__ import annotations

import ipaddress
import re
from collections import defaultdict
from dataclasses import dataclass

from preflight.explain.scan.lines import LogLine
from preflight.model.addresses import is_loopback
from preflight.model.nccl.log import interfaces_in

# br0 and bond0 are absent, as those are often the real LAN.
_LOCAL_NAMES = re.compile(r"docker|br-[0-9a-f]{4}|virbr|veth|lx[cd]br|podman|cni|kube-|nodelocaldns|vmnet|vboxnet")
_DOUBTFUL_NAMES = re.compile(r"flannel|cali|cilium|lxc|tun|wg|tailscale|zt|usb|idrac|bmc")
_IN_CONTAINER = re.compile(r"(?:eth\d+)?")  # Docker gives no other names. NCCL's oldest releases print none.
_DOCKER_RANGE, _DOCKER_BRIDGE = "172.17.0.", "172.17.0.1"
_BRIDGE_ADDRESSES = re.compile(r"172\.1[78]\.0\.1|192\.168\.122\.1")


@dataclass(frozen=True, slots=True)
class ListedInterface:
    node: str
    name: str
    address: str
    is_bootstrap: bool
    line: LogLine

    @property
    def flaw(self) -> str:
        return flaw_of(self.address, self.name)

    def __str__(self) -> str:
        return f"{self.name} ({self.address})"


def flaw_of(address: str, name: str = "") -> str:
    """Say why other nodes are unlikely to reach this address, or return "" if they may."""
    if is_loopback(address):
        return "loopback"
    if _LOCAL_NAMES.match(name) or (not name and _BRIDGE_ADDRESSES.fullmatch(address)):
        return "a bridge or virtual link inside the node"
    if address.startswith(("fe80:", "169.254.")):
        return "a link-local address"
    return "a tunnel or management link" if _DOUBTFUL_NAMES.match(name) else ""


def share_prefix(first: str, second: str, bits: int) -> bool:
    """Return whether two addresses agree in their first bits. One that was blanked out agrees with any other."""
    try:
        return ipaddress.ip_address(first) in ipaddress.ip_network(f"{second}/{bits}", strict=False)
    except ValueError:
        return True


class Addresses:
    """The interfaces that each node may use. A node on RDMA uses only its bootstrap interface."""

    def __init__(self, listings: list[LogLine], networks: list[LogLine]) -> None:
        self._of_node: defaultdict[str, list[ListedInterface]] = defaultdict(list)
        self._at: defaultdict[str, list[ListedInterface]] = defaultdict(list)
        seen = set()
        on_rdma = {line.node for line in networks if line.get("network") != "Socket"}
        for line in listings:
            for name, address in interfaces_in(line.get("interfaces")):
                is_first = line.node not in self._of_node
                if (line.node, address) not in seen and (is_first or line.node not in on_rdma):
                    seen.add((line.node, address))
                    interface = ListedInterface(line.node, name, address, is_first, line)
                    self._of_node[line.node].append(interface)
                    self._at[address].append(interface)
        self.flawed = [interface for listed in self._of_node.values() for interface in listed if interface.flaw]
        self._has_lan_in_docker_range = any(
            not one.flaw and (address == _DOCKER_BRIDGE or not _IN_CONTAINER.fullmatch(one.name))
            for address, owners in self._at.items()
            if address.startswith(_DOCKER_RANGE)
            for one in owners
        )

    def may_be_in_docker(self, address: str) -> bool:
        """Return whether an address may be on Docker's default bridge. Real networks use that range too."""
        return address.startswith(_DOCKER_RANGE) and address != _DOCKER_BRIDGE and not self._has_lan_in_docker_range

    def of(self, node: str) -> list[ListedInterface]:
        """Return a node's interfaces, with its bootstrap interface first."""
        return self._of_node.get(node, [])

    def at(self, address: str) -> list[ListedInterface]:
        """Return the interfaces that have an address."""
        return self._at.get(address, [])

    def flaw_at(self, address: str) -> str:
        """Say why other nodes are unlikely to reach an address. The name of its interface, if known, decides."""
        return owners[0].flaw if (owners := self.at(address)) else flaw_of(address)
