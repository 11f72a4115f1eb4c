"""A simulated agent's answers on RDMA probes."""

import errno
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

_NO_ANSWER = 12
_FULL_MEMBER = 0x8000
_STATUSES = {None: (0, 0), "corrupt": (0, 0), "dropped": (_NO_ANSWER, -1), "mtu": (0, _NO_ANSWER)}


class Nic(NamedTuple):
    node: str
    device: str
    gid: dict | None  # its entry in use, as the agent reported it; None where the port has no table
    pkey: int | None = None  # its entry of the partition table, where the agent reported one


@dataclass
class Fabric:
    # What becomes of writes between two Nics, asked in both orders: None, "dropped", "mtu", "corrupt" or "no-route".
    path: Callable = lambda one, other: None
    gbps: Callable = lambda sender, receiver: 380.0
    setup_errors: dict = field(default_factory=dict)  # (node, device) -> (call, errno)
    hangs_at: dict = field(default_factory=dict)  # node -> the step at which its library hangs
    nics: list = field(default_factory=list)  # every port that was opened; the index is its remote key
    sessions: dict = field(default_factory=dict)  # how often each node opened its ports


def _family(gid):
    return "ipv4" if gid["gid"].startswith("0000:") else gid["gid"].startswith("fe80:")


class RdmaAnswers:
    def rdma_probe_step(self, name, deadline, arguments):
        if self.world.fabric.hangs_at.get(self.machine.name) == name:
            return {"error": f"libibverbs did not answer within {deadline:g} s"}
        return getattr(self, f"verbs_{name}")(**arguments)

    def rdma_probe_close(self):
        self.own_nics, self.peer_nics, self.outcomes = [], {}, {}

    def verbs_open(self, ports, route, bulk):
        fabric, node = self.world.fabric, self.machine.name
        fabric.sessions[node] = fabric.sessions.get(node, 0) + 1
        tables = {
            (port["device"], port["port"]): port["gids"]
            for port in self.rdma_describe(0)["ports"]
            if port["link_layer"] == "Ethernet" and port.get("gids")
        }
        pkeys = {port["device"]: port.get("pkeys") for port in self.rdma_describe(0)["ports"]}
        self.rdma_probe_close()
        opened = []
        for device, number, index, partition, count in ports:
            table = tables.get((device, number))
            gid = table and next((gid for gid in table if gid["index"] == index), {})
            nic = Nic(node, device, gid, pkeys[device][partition] if pkeys.get(device) else None)
            self.own_nics += [nic] * count
            if error := fabric.setup_errors.get((node, device)):
                opened.append({"failed_call": error[0], "errno": error[1]})
            else:
                opened.append({"key": len(fabric.nics), "addresses": [0] * count, "queues": [0] * count})
                fabric.nics.append(nic)
        return {"ports": opened}

    def outcome(self, one, other):
        if one.gid == {} or other.gid == {}:
            return "no-gid"
        # Two ports talk if they are in one partition, and at least one of them is a full member.
        if (
            one.pkey
            and other.pkey
            and not one.pkey | other.pkey == one.pkey | _FULL_MEMBER == other.pkey | _FULL_MEMBER
        ):
            return "dropped"
        if one.gid and other.gid and (_family(one.gid), one.gid["type"]) != (_family(other.gid), other.gid["type"]):
            return "dropped"
        return self.world.fabric.path(one, other) or self.world.fabric.path(other, one)

    def verbs_connect(self, connections, peers, psn, timeout):
        for index, peer in zip(connections, peers, strict=True):
            self.peer_nics[index] = self.world.fabric.nics[peer[3]]
            self.outcomes[index] = self.outcome(self.own_nics[index], self.peer_nics[index])
        errors = {"no-gid": errno.EINVAL, "no-route": errno.ENETUNREACH}
        return {"errors": [errors.get(self.outcomes[index], 0) for index in connections]}

    def verbs_write(self, connections, timeout):
        small, full = zip(*(_STATUSES[self.outcomes[index]] for index in connections), strict=True)
        return {"small": small, "full": full}

    def verbs_compare(self, connections):
        return {"intact": [self.outcomes[index] is None for index in connections]}

    def verbs_measure(self, connections, seconds, budget, timeout):
        return {"gbps": [self.world.fabric.gbps(self.own_nics[index], self.peer_nics[index]) for index in connections]}
