"""A simulated cluster, and the pipe to each of its agents."""

from __future__ import annotations

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from preflight.causes import CAUSES, access
from preflight.hosts import Host, HostList
from preflight.model.observations import Loss
from preflight.options import Options
from preflight.report.build import build_report
from preflight.survey.cluster import NoProgress
from preflight.survey.coordinator import survey
from preflight.transport.pipe import MAX_MESSAGE_BYTES, NodeLost
from support.simulation.collective import CollectiveAnswers
from support.simulation.frameworks import FrameworkAnswers
from support.simulation.host import HostAnswers
from support.simulation.network import NetworkAnswers
from support.simulation.nodes import Machine, Port, machines
from support.simulation.rdma import Fabric, RdmaAnswers
from support.simulation.storage import StorageAnswers
from support.simulation.throughput import ThroughputAnswers


def alarms(report):
    return [(f.code, " ".join(f.nodes)) for f in report.findings if f.severity != "info"]


@dataclass
class Simulation:
    machines: list[Machine]
    # What becomes of a probe from one node to a port of another: None lets it through.
    firewall: Callable = lambda source, target, port: None
    # How an all_reduce of these (node, GPU) slots ends under these settings: None passes.
    collective: Callable = lambda slots, env: None
    # The same in more detail: given a list of collective.Rank, the ending on each node that has one of its own.
    endings: Callable = lambda ranks: None
    product: Callable = lambda node, gpu: {}  # overrides of the answer to a matrix product
    link: Callable = lambda source, target: {}  # overrides of a throughput answer
    # The same for the transfers of one round, which may share links: (source, target) pairs in, overrides by pair out.
    crowd: Callable = lambda pairs: {}
    counters: Callable = lambda node, link: {"carrier_changes": 2}
    fabric: Fabric = field(default_factory=Fabric)
    own_cpu_seconds: float = 0.0

    def __getitem__(self, name):
        return next(machine for machine in self.machines if machine.name == name)

    def run(self, **options):
        return build_report(self.assess(**options))

    def assess(self, **options):
        self.by_name = {machine.name: machine for machine in self.machines}
        self.owners = {(port.switch, port.ip): (m, port) for m in reversed(self.machines) for port in m.ports}
        self.round, self.files = {}, defaultdict(set)
        self.job_env = Options(**options).job_env
        self.groups, self.last_port = defaultdict(list), 40000
        hosts = HostList([Host(machine.name, machine=machine.pod_on) for machine in self.machines], [], None)

        async def connect(host):
            await asyncio.sleep(self.by_name[host.name].login_seconds)
            if down := self.by_name[host.name].down:
                raise NodeLost(_cause(down), "simulated")
            return _Agent(self, self.by_name[host.name])

        async def main():
            async with survey(hosts, Options(**options), connect, NoProgress(), asyncio.Event()) as cluster:
                return cluster.assessment

        return asyncio.run(main())


def _cause(down):
    """A code stands for its first cause."""
    return next(cause for cause in CAUSES if down in (cause, cause.code.name))


def broken_cluster(size):
    """A large cluster with Docker on every node and three faults, and the alarms that it should give."""
    down, blocked, bridged = (f"n{size * part // 4}" for part in (1, 2, 3))
    cluster = Simulation(machines(size, lambda _: [Port("docker0", "172.17.0.1/16", None)]))
    cluster[down].down = "ssh.unreachable"
    cluster.firewall = lambda source, target, port: "dropped" if target == blocked else None
    cluster[bridged].ports.append(Port("br-7c21", "172.19.0.1/16", None))
    return cluster, [("ssh.unreachable", down), ("link.blocked", blocked), ("ifname.unreachable", bridged)]


class _Agent(
    StorageAnswers, FrameworkAnswers, HostAnswers, NetworkAnswers, CollectiveAnswers, ThroughputAnswers, RdmaAnswers
):
    """A pipe whose far end answers as an agent on that machine would."""

    def __init__(self, simulation, machine):
        self.reader = asyncio.StreamReader(MAX_MESSAGE_BYTES)
        self.peer_address = machine.ports[0].ip
        self.world, self.machine, self.waiting, self.dead = simulation, machine, None, False

    async def why_ended(self):
        return Loss(access.NODE_DIED, "simulated")

    async def close(self, gently):
        pass

    def reply(self, number, result):
        if not self.dead:
            line = json.dumps({"id": number, "result": result}, separators=(",", ":"))  # as the agent writes it
            self.reader.feed_data(line.encode() + b"\n")

    def write(self, data):
        start, request = time.process_time(), json.loads(data)
        if not request:
            self.reply(0, None)
        elif request["call"] == self.machine.dies_at:
            self.dead = True
            self.reader.feed_eof()
        elif request["call"] == self.machine.raises_at:
            self.reader.feed_data(json.dumps({"id": request["id"], "error": "ValueError: planted"}).encode() + b"\n")
        elif request["call"] == "transfer.measure":
            self.join_round(request["id"], request["arguments"]["target"])
        elif request["call"] == "collective.run":
            self.join_collective(request["id"], request["arguments"]["tasks"])
        else:
            self.reply(request["id"], getattr(self, request["call"].replace(".", "_"))(**request["arguments"]))
        self.world.own_cpu_seconds += time.process_time() - start

    def main_ping(self):
        return 0.0
