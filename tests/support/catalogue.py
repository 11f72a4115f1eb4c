"""The machines of tests/data/machines, as simulated clusters whose hardware the agent's real readers describe.

In an address, {n} stands for the node's number. In a group of NICs, {i} stands for a NIC's place in the group.
A group's `fabric` says which NICs reach each other: those with the same text, unless that is "none".
"""

from dataclasses import replace
from ipaddress import ip_interface
from pathlib import Path

import msgspec

from support.hardware import Box
from support.nics import DOWN, Card, describe_nics, lay_nics, write_line
from support.simulation import Port, Simulation, machines

FOLDER = Path(__file__).parents[1] / "data/machines"


class Log(msgspec.Struct, forbid_unknown_fields=True):
    """What NCCL prints during an all_reduce that passes."""

    network: str
    devices: list[str] = []
    used: int | None = None  # how many of the devices carry a channel, if not all
    gpudirect: bool = True
    lines: list[str] = []

    def messages(self):
        yield from self.lines
        if self.network.startswith("IB"):
            listing = " ".join(f"[{at}]{name}:1/IB" for at, name in enumerate(self.devices))
            yield f"NET/IB : Using {listing} [RO]; OOB eth0:10.0.0.1<0>"
        yield f"Using network {self.network}"
        for at, name in enumerate(self.devices):
            yield f"NET/{self.network} : GPU Direct RDMA Enabled for HCA {at} '{name}'"
        suffix = "/GDRDMA" if self.gpudirect else ""
        for at, _ in enumerate(self.devices[: self.used]):
            yield f"Channel {at:02}/0 : 0[0] -> 8[0] [send] via NET/{self.network}/{at}{suffix}"


class Twin(msgspec.Struct, forbid_unknown_fields=True):
    """The machine with one fault, and the only alarm that it may raise."""

    name: str
    code: str
    severity: str
    shows: str  # a text in the finding's summary, evidence or fix
    on: list[str] = []  # the nodes that have the fault, if not all
    blames: list[str] | None = None  # the finding's nodes, if not those
    box: dict = {}
    nics: dict[str, dict] = {}  # fields of Card by a NIC's name or its group's; also down = true and absent = true
    env: dict[str, str] = {}
    torch: dict | None = None
    nccl: int | None = None
    log: dict | None = None  # fields of Log; without it NCCL's log is empty
    options: dict = {}


class Kind(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    broken: list[Twin]
    nodes: int = 3
    cabled: bool = False  # its NICs are joined by a cable for each subnet, with no switch
    transport: str = "sockets"  # what NCCL should be predicted to choose
    torch: dict = {}  # what differs from a CUDA 12.4 build of torch 2.6.0
    architectures: list[str] = []
    nccl: int = 22705
    env: dict[str, str] = {}
    nccl_conf: str = ""
    box: dict = {}  # fields of hardware.Box
    nics: list[dict] = []  # groups: their `names`, an optional `group` name, `fabric` and `on`, and fields of Card
    interfaces: list[dict] = []  # fields of simulation.Port, beside eth0 and those of NICs that have an address
    log: Log | None = None
    options: dict = {}


def load_kinds():
    return {path.stem: msgspec.toml.decode(path.read_bytes(), type=Kind) for path in sorted(FOLDER.glob("*.toml"))}


def _filled(fields, **numbers):
    return {name: value.format(**numbers) if isinstance(value, str) else value for name, value in fields.items()}


def _nics(kind, changes, number):
    """Yield each of a node's NICs, with its fabric."""
    known = {name for group in kind.nics for name in (*group["names"], group.get("group"))}
    assert changes.keys() <= known, f"no NIC is called {changes.keys() - known}"
    for group in kind.nics:
        for place, name in enumerate(group["names"]):
            fields = group | changes.get(group.get("group"), {}) | changes.get(name, {})
            if not fields.get("absent") and f"n{number}" in fields.get("on", [f"n{number}"]):
                own = {key: value for key, value in fields.items() if key not in ("names", "group", "down", "on")}
                own = _filled(own | (DOWN if fields.get("down") else {}), n=number, i=place)
                fabric = own.pop("fabric", "")
                yield Card(name, **own), fabric


def _interfaces(kind, nics, number):
    for fields in kind.interfaces:
        yield Port(**_filled(fields, n=number))
    for nic in nics:
        if nic.address and "ACTIVE" in nic.state:
            yield Port(
                nic.netdev,
                nic.address,
                switch=str(ip_interface(nic.address).network) if kind.cabled else nic.netdev,
                gbps=float(nic.rate.split()[0]),
            )


def _log_lines(kind, twin, is_broken):
    log = kind.log
    if twin and twin.log is None:
        return []
    if is_broken:
        log = Log(**((msgspec.structs.asdict(log) if log else {}) | twin.log))
    return [f"node:7:7 [0] NCCL INFO {message}" for message in log.messages()] if log else []


def build_cluster(kind, twin, read_box, folder):
    """Return a cluster of this kind, with the twin's fault if there is one."""
    cluster, fabrics = Simulation(machines(kind.nodes)), {}
    cluster.fabric.path = lambda one, other: None if fabrics[one[:2]] == fabrics[other[:2]] != "none" else "dropped"
    for number, machine in enumerate(cluster.machines, 1):
        is_broken = twin is not None and machine.name in (twin.on or [machine.name])
        fault = twin if is_broken else Twin("", "", "", "")
        box = Box(**(kind.box | fault.box))
        cards = list(_nics(kind, fault.nics, number))
        fabrics |= {(machine.name, card.name): fabric for card, fabric in cards}
        with_nics = replace(box, cards=[card for card, _ in cards])
        machine.ports += _interfaces(kind, with_nics.cards, number)
        machine.env, machine.nccl_conf = kind.env | fault.env, kind.nccl_conf
        machine.torch = {"version": "2.6.0", "cuda": "12.4"} | kind.torch | (fault.torch or {})
        machine.nccl = fault.nccl or kind.nccl
        machine.architectures = tuple(kind.architectures) or machine.architectures
        machine.nccl_log = _log_lines(kind, twin, is_broken)

        root = folder / machine.name
        lay_nics(root, with_nics)
        write_line(root / "nccl.conf", machine.nccl_conf)
        nics = describe_nics(with_nics, root, env=machine.env | {"NCCL_CONF_FILE": str(root / "nccl.conf")})
        machine.hardware = read_box(box) | {"rdma": nics}
    return cluster
