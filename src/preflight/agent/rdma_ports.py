"""RDMA ports and Slingshot NICs, as sysfs shows them."""

from __future__ import annotations

import os
import re
import socket

from . import interfaces
from .files import entries, link_target, read

_GID = re.compile("[0-9a-f]{4}(:[0-9a-f]{4}){7}")
_MAPPED_IPV4 = bytes(10) + b"\xff\xff"
_CONNECTX_7 = "0x1021"


def _numbered(folder: str) -> list[str]:
    return [name for name in entries(folder) if name.isdecimal()]


def _gids(folder: str) -> list[dict[str, object]]:
    """Return the filled entries of a port's GID table."""
    found: list[dict[str, object]] = []
    for index in _numbered(f"{folder}/gids"):
        gid = read(f"{folder}/gids/{index}")
        # Some drivers leave the subnet prefix in an unused entry.
        if _GID.fullmatch(gid) and not gid.endswith(":0000" * 4):
            kind, netdev = read(f"{folder}/gid_attrs/types/{index}"), read(f"{folder}/gid_attrs/ndevs/{index}")
            found.append({"index": int(index), "gid": gid, "type": kind, "netdev": netdev})
    return found


def _subnets() -> dict[bytes, str]:
    """Return the subnet of each routable address of this node, by the GID that stands for the address."""
    found = {}
    for address in interfaces.addresses():
        ip, prefix = str(address["ip"]), int(str(address["prefix"]))
        if not address["scope"]:
            family = socket.AF_INET6 if ":" in ip else socket.AF_INET
            packed = socket.inet_pton(family, ip)
            host_bits = 8 * len(packed) - prefix
            network = (int.from_bytes(packed, "big") >> host_bits << host_bits).to_bytes(len(packed), "big")
            gid = packed if family == socket.AF_INET6 else _MAPPED_IPV4 + packed
            found[gid] = f"{socket.inet_ntop(family, network)}/{prefix}"
    return found


def _roce_address(gids: list[dict[str, object]], subnets: dict[bytes, str]) -> dict[str, object]:
    """Return the interface and subnet of the port's first IPv4 address, or else of its first IPv6 address."""
    packed = [(bytes.fromhex(str(entry["gid"]).replace(":", "")), entry["netdev"]) for entry in gids]
    packed.sort(key=lambda entry: (not entry[0].startswith(_MAPPED_IPV4), entry[0] not in subnets))
    return {"netdev": packed[0][1], "subnet": subnets.get(packed[0][0], "")} if packed else {}


def _own_netdev(device: str, port: int) -> str:
    """Return the interface of this port, such as ib0. A partition's interface has a longer name, and so comes later."""
    for name in entries(f"{device}/net"):
        if read(f"{device}/net/{name}/dev_port") in ("", str(port - 1)):
            return name
    return ""


def _port(base: str, number: str, subnets: dict[bytes, str]) -> dict[str, object]:
    folder, device = f"{base}/ports/{number}", f"{base}/device"
    link_layer, gids, model = read(f"{folder}/link_layer"), _gids(folder), read(f"{device}/device")
    rate = re.match(r"\d{1,6}(\.\d+)?(?= Gb)", read(f"{folder}/rate"))
    found: dict[str, object] = {
        "port": int(number),
        "driver": link_target(f"{device}/driver"),
        "state": read(f"{folder}/state").rpartition(" ")[2],
        "physical": read(f"{folder}/phys_state").partition(": ")[2],
        "link_layer": link_layer,
        "gbps": float(rate[0]) if rate else 0.0,
        "gids": gids,
        "pci": link_target(device) if model else "",
        "model": model,
        "virtual": os.path.lexists(f"{device}/physfn"),
    }
    if link_layer == "Ethernet":
        found.update(_roce_address(gids, subnets))
    elif link_layer == "InfiniBand":
        found["subnet"] = str(gids[0]["gid"])[:19] if gids else ""
        # The vital product data is slow to read, and only root may.
        found["manages_nvswitch"] = model == _CONNECTX_7 and "SMDL=SW_MNG" in read(f"{device}/vpd")
    found["netdev"] = found.get("netdev") or _own_netdev(device, int(number))
    return found


def partition_keys(root: str, device: object, port: object) -> list[int]:
    """Return a port's partition table, up to its last filled entry."""
    folder = f"{root}/sys/class/infiniband/{device}/ports/{port}/pkeys"
    texts = (read(f"{folder}/{index}") for index in _numbered(folder))
    keys = [int(text, 16) if re.fullmatch("0x[0-9a-f]{1,4}", text) else 0 for text in texts]
    while keys and not keys[-1]:
        keys.pop()
    return keys


def _verbs_ports(root: str) -> list[dict[str, object]]:
    """Describe every verbs port. An entry that is missing or has an unexpected form is reported as empty."""
    verbs = f"{root}/sys/class/infiniband_verbs"
    accessible = {
        read(f"{verbs}/{name}/ibdev")
        for name in entries(verbs)
        if os.access(f"{root}/dev/infiniband/{name}", os.R_OK | os.W_OK)
    }
    devices = entries(f"{root}/sys/class/infiniband")
    subnets = _subnets() if devices else {}
    found = []
    for device in devices:
        base = f"{root}/sys/class/infiniband/{device}"
        for number in _numbered(f"{base}/ports"):
            found.append({"device": device, "accessible": device in accessible, **_port(base, number, subnets)})
    return found


def _slingshot_ports(root: str) -> list[dict[str, object]]:
    """Describe each Slingshot NIC as a port. It is no verbs device, so its state is that of its interface."""
    found: list[dict[str, object]] = []
    for name in entries(f"{root}/sys/class/cxi"):
        device = f"{root}/sys/class/cxi/{name}/device"
        netdev = _own_netdev(device, 1)
        is_down, speed = read(f"{device}/net/{netdev}/operstate") == "down", read(f"{device}/net/{netdev}/speed")
        found.append(
            {
                "device": name,
                "port": 1,
                "driver": link_target(f"{device}/driver"),
                "state": "DOWN" if is_down else "ACTIVE",
                "physical": "",
                "link_layer": "Slingshot",
                "gbps": int(speed) / 1000 if speed.isdecimal() else 0.0,
                "accessible": os.access(f"{root}/dev/{name}", os.R_OK | os.W_OK),
                "netdev": netdev,
                "pci": link_target(device),
            }
        )
    return found


def read_all(root: str) -> list[dict[str, object]]:
    return _verbs_ports(root) + _slingshot_ports(root)
