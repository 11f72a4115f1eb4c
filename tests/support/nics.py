"""RDMA NICs, faked as a sysfs tree in the format of the kernel's ABI."""

import ipaddress
import os
from dataclasses import dataclass, field
from unittest import mock

from preflight.agent import interfaces, rdma

EMPTY_GID = ":".join(["0000"] * 8)
LINK_LOCAL_GID = "fe80:0000:0000:0000:0a88:c2ff:fe01:0203"
DOWN = {"state": "1: DOWN", "physical": "3: Disabled", "rate": "10 Gb/sec (4X SDR)"}


def roce_gids(*ips):
    """Return the table that mlx5 builds: a v1 and a v2 entry for the link-local address, and for each of these."""
    gids = [LINK_LOCAL_GID]
    for ip in map(ipaddress.ip_address, ips):
        packed = ip.packed if ip.version == 6 else bytes(10) + b"\xff\xff" + ip.packed
        gids.append(packed.hex(":", 2))
    return [(gid, kind) for gid in gids for kind in ("IB/RoCE v1", "RoCE v2")]


ROCE_GIDS = roce_gids("10.7.0.1")


@dataclass
class Card:
    """An RDMA NIC with one port."""

    name: str
    link_layer: str = "InfiniBand"  # or "Ethernet", EFA's "Unknown", or "Slingshot"
    state: str = "4: ACTIVE"
    physical: str = "5: LinkUp"
    rate: str = "400 Gb/sec (4X NDR)"
    driver: str = "mlx5_core"
    gids: list | None = None  # (GID, type) pairs; by default the table that follows from `address`
    model: str = "0x1021"
    pci: str = ""  # by default a slot of its own
    netdev: str = ""
    address: str = ""  # with its prefix length
    virtual: bool = False
    accessible: bool = True
    vpd: str = ""
    files: dict = field(default_factory=dict)  # further files under its port's folder


def uncabled(name, **fields):
    return Card(name, **(DOWN | fields))


def efa(name):
    return Card(name, "Unknown", rate="100 Gb/sec (4X EDR)", driver="efa", model="0xefa1")


def write_line(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def _gid_table(nic):
    if nic.gids is not None:
        return nic.gids
    if nic.link_layer != "Ethernet":
        return [(LINK_LOCAL_GID, "IB/RoCE v1")]
    return roce_gids(nic.address.partition("/")[0]) if nic.address else roce_gids()


def _lay_device(root, nic, number):
    device = root / "sys/devices/pci0000:80" / (nic.pci or f"0000:{0x81 + number:02x}:00.0")
    write_line(device / "device", nic.model)
    (device / "driver").symlink_to(f"../../../bus/pci/drivers/{nic.driver}")
    if nic.virtual:
        (device / "physfn").symlink_to("../0000:80:00.0")
    if nic.vpd:
        write_line(device / "vpd", nic.vpd)
    if nic.netdev:
        write_line(device / "net" / nic.netdev / "operstate", "up" if "ACTIVE" in nic.state else "down")
        write_line(device / "net" / nic.netdev / "speed", f"{nic.rate.split()[0]}000")
    return device


def _lay_verbs_port(port, nic):
    files = {"state": nic.state, "phys_state": nic.physical, "link_layer": nic.link_layer, "rate": nic.rate}
    for index, (gid, kind) in enumerate([*_gid_table(nic), (EMPTY_GID, None)]):
        files[f"gids/{index}"] = gid
        if kind:
            files[f"gid_attrs/types/{index}"] = kind
        if kind and nic.link_layer == "Ethernet":
            files[f"gid_attrs/ndevs/{index}"] = nic.netdev
    for name, text in (files | nic.files).items():
        write_line(port / name, text)


def lay_nics(root, box):
    for number, nic in enumerate(box.cards):
        if nic.link_layer == "Slingshot":
            folder, device_file = root / "sys/class/cxi" / nic.name, root / "dev" / nic.name
            folder.mkdir(parents=True)
        else:
            folder, device_file = root / "sys/class/infiniband" / nic.name, root / f"dev/infiniband/uverbs{number}"
            _lay_verbs_port(folder / "ports/1", nic)
            write_line(root / f"sys/class/infiniband_verbs/uverbs{number}/ibdev", nic.name)
        (folder / "device").symlink_to(_lay_device(root, nic, number))
        if box.device_files and nic.accessible:
            write_line(device_file, "")


def describe_nics(box, root, timeout=30, env=None):
    """Return what the agent reports of the NICs that `lay_nics` put under `root`, with these variables set."""
    for name in box.libraries:
        write_line(root / "nic-lib" / name, "")  # the agent asks only whether the loader finds it
    path = os.pathsep.join(filter(None, [str(root / "nic-lib"), os.environ.get("LD_LIBRARY_PATH")]))
    addresses = [
        {"ip": nic.address.partition("/")[0], "prefix": int(nic.address.partition("/")[2]), "scope": 0}
        for nic in box.cards
        if nic.address
    ]
    with (
        mock.patch.dict(os.environ, {**(env or {}), "LD_LIBRARY_PATH": path}),
        mock.patch.object(interfaces, "addresses", return_value=addresses),
    ):
        found = rdma.describe(timeout, str(root))
    # The machine that runs the tests may have libraries of its own.
    return found | {"libraries": [name for name in found["libraries"] if name in box.libraries], "has_libmlx5": True}
