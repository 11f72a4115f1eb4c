"""Every call to the agent, as a typed method."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from preflight.causes import Column
from preflight.model.collective import TaskResult
from preflight.model.counters import Snapshot
from preflight.model.facts import Facts, Software, TorchRuntime
from preflight.model.frameworks import VARIABLES, FrameworkFacts
from preflight.model.gpus import Hardware, Reading
from preflight.model.launch import JobOutput, Readiness
from preflight.model.network import Endpoint, Names, Port, PortOrErrno, Probe, Target
from preflight.model.observations import Gap
from preflight.model.ports import Capacity, HoldRequest, ScanAnswer, ScanRequest
from preflight.model.rdma import RdmaFacts
from preflight.model.rdma_probes import StepAnswer
from preflight.model.rendezvous import Binding, InitPath
from preflight.model.routes import Routing
from preflight.model.throughput import Throughput
from preflight.options import Options
from preflight.survey.connection import CallFailed, Connection
from preflight.transport.pipe import NodeLost

T = TypeVar("T")


class _Check(NamedTuple):
    """What a call finds out, for the report of a call that fails."""

    subject: str
    column: Column
    essential: bool = False  # without it nothing further can be checked on the node


_FACTS = _Check("the interfaces and settings", "host", essential=True)
_SOCKETS = _Check("the sockets", "in", essential=True)
_PORTS = _Check("the port range", "in")
_ROUTES = _Check("the routes", "out")
_SOFTWARE = _Check("torch and NCCL", "host")
_NEEDS = _Check("the required paths and modules", "host")
_FRAMEWORKS = _Check("the frameworks' addresses", "host")
_NAMES = _Check("name resolution", "master")
_GPUS = _Check("the GPUs", "gpu")
_RDMA = _Check("the RDMA ports", "rdma")
_RDMA_PATHS = _Check("the RDMA paths", "rdma")
_MASTER = _Check("the master port", "master")
_INIT_FILE = _Check("the init file", "master")
_COLLECTIVE = _Check("the all_reduce", "all_reduce")
_COUNTERS = _Check("the error counters", "in")
_JOB = _Check("COMMAND", "host", essential=True)
_THROUGHPUT = _Check("throughput", "out")


class ReaderFailed(Exception):
    """A check could not be made, and the node is otherwise still usable."""

    def __init__(self, gap: Gap) -> None:
        super().__init__(gap.error)
        self.gap = gap


class Agent:
    """Each method raises NodeLost when the node is gone, and ReaderFailed when only that call went wrong."""

    def __init__(self, node: str, index: int, connection: Connection, options: Options, token: str) -> None:
        self.node, self.index, self.connection = node, index, connection
        self._options, self._token = options, token

    async def _call(self, check: _Check, call: str, reply_type: type[T], seconds: float, /, **arguments: object) -> T:
        try:
            return await self.connection.call(call, reply_type, seconds, **arguments)
        except CallFailed as error:
            if check.essential:
                raise NodeLost("check.incomplete", f"reading {check.subject}: {error}") from None
            raise ReaderFailed(Gap(self.node, check.subject, check.column, str(error))) from None

    def _one_each(self, answers: list[T], questions: Sequence[object]) -> list[T]:
        if len(answers) != len(questions):
            raise NodeLost("agent.lost", f"it gave {len(answers)} answers to {len(questions)} questions")
        return answers

    async def ping(self) -> float:
        """Return the longest time that the agent went without running, since the last ping."""
        return await self._call(_SOCKETS, "main.ping", float, 0)

    # What the node is

    async def facts(self) -> Facts:
        """Give the agent the job's variables, and return what is quick to read."""
        return await self._call(_FACTS, "host.facts", Facts, 0, env=self._options.job_env)

    async def software(self) -> Software:
        seconds = self._options.gpu_timeout
        return await self._call(_SOFTWARE, "software.describe", Software, 2 * seconds, timeout=seconds)

    async def gpus(self) -> Hardware:
        seconds = self._options.gpu_timeout
        return await self._call(_GPUS, "gpus.describe", Hardware, 2 * seconds, timeout=seconds)

    async def gpu_health(self, nvidia: bool) -> Reading:
        """Read the state of the GPUs again. The reading is empty when the driver gave no answer."""
        seconds = self._options.gpu_timeout
        return await self._call(_GPUS, "gpu_health.read", Reading, 2 * seconds, timeout=seconds, nvidia=nvidia)

    async def rdma_ports(self) -> RdmaFacts:
        seconds = self._options.gpu_timeout
        return await self._call(_RDMA, "rdma.describe", RdmaFacts, 2 * seconds, timeout=seconds)

    async def resolve(self, names: list[str]) -> Names:
        seconds, with_fqdn = self._options.dns_timeout, self._options.rendezvous == "c10d"
        return await self._call(
            _NAMES, "names.resolve", Names, seconds, names=names, timeout=seconds, with_fqdn=with_fqdn
        )

    async def missing(self) -> dict[str, str]:
        """Return what is wrong with each of the required paths and modules that the node lacks."""
        options = self._options
        modules, seconds = options.require_import, options.import_timeout
        arguments = {"paths": options.require_path, "modules": modules, "folder": os.getcwd(), "timeout": seconds}
        return await self._call(_NEEDS, "needs.missing", dict[str, str], seconds * len(modules), **arguments)

    async def framework_facts(self) -> FrameworkFacts:
        seconds = self._options.dns_timeout
        return await self._call(
            _FRAMEWORKS, "needs.describe", FrameworkFacts, seconds, variables=VARIABLES, timeout=seconds
        )

    # Sockets

    async def listen(self, endpoints: list[Endpoint]) -> list[int]:
        """Listen on each endpoint, and return its port, or the negated errno where it cannot be bound."""
        addresses = [(endpoint.ip, endpoint.scope) for endpoint in endpoints]
        ports = await self._call(
            _SOCKETS, "listener.listen", list[PortOrErrno], 0, addresses=addresses, token=self._token, node=self.index
        )
        return self._one_each(ports, endpoints)

    async def probe(self, targets: list[Target]) -> list[Probe]:
        timeout = self._options.probe_timeout
        seconds = timeout * 4 + len(targets) / 4
        probes = await self._call(
            _SOCKETS, "prober.probe", list[Probe], seconds, targets=targets, token=self._token, timeout=timeout
        )
        return self._one_each(probes, targets)

    async def hold_ports(self, requests: list[HoldRequest]) -> list[list[int]]:
        """Listen on ports of a range, and return those that were free."""
        held = await self._call(_PORTS, "ports.hold", list[list[Port]], 0, requests=requests)
        return self._one_each(held, requests)

    async def scan_ports(self, requests: list[ScanRequest], timeout: float) -> list[ScanAnswer]:
        """Connect to ports that another agent holds."""
        patience = self._options.probe_timeout
        arguments = {"requests": requests, "timeout": timeout, "capacity_timeout": patience}
        seconds = timeout + patience * sum(request.connections for request in requests)
        answers = await self._call(_PORTS, "ports.scan", list[ScanAnswer], seconds, **arguments)
        for answer, request in zip(self._one_each(answers, requests), requests, strict=True):
            self._one_each(answer.errors, request.ports)
        return answers

    async def keep_connections(self, target: Target, count: int) -> Capacity:
        """Open connections to a listener, and keep them until `release_ports`."""
        timeout = self._options.probe_timeout
        arguments = {"ip": target.ip, "scope": target.scope, "port": target.port, "count": count, "timeout": timeout}
        return await self._call(_MASTER, "ports.keep_connections", Capacity, timeout * count, **arguments)

    async def release_ports(self) -> None:
        await self._call(_PORTS, "ports.release", type(None), 0)

    async def inspect_routes(self, paths: list[tuple[str, str]]) -> Routing:
        """Read the route and the next hop from each of the node's own addresses to a peer's."""
        return await self._call(_ROUTES, "routes.inspect", Routing, 0, paths=paths)

    async def measure(self, target: Target, seconds: float) -> Throughput:
        """Send to a listener for `seconds`."""
        options = self._options
        timeout = 2 * options.probe_timeout
        return await self._call(
            _THROUGHPUT,
            "transfer.measure",
            Throughput,
            seconds + timeout * options.streams,
            target=(target.ip, target.scope, target.port, target.node),
            token=self._token,
            seconds=seconds,
            streams=options.streams,
            budget=int(options.transfer_gigabytes * 1e9),
            timeout=timeout,
        )

    async def counters(self, interfaces: list[str], ports: list[str]) -> Snapshot:
        return await self._call(_COUNTERS, "counters.snapshot", Snapshot, 0, interfaces=interfaces, ports=ports)

    # RDMA

    async def rdma_step(self, name: str, seconds: float, arguments: dict[str, object]) -> StepAnswer:
        """Run one step of the RDMA probes, which spends up to `seconds` on the network besides the driver's time."""
        deadline = seconds + self._options.gpu_timeout
        request = {"name": name, "deadline": deadline, "arguments": arguments}
        return await self._call(_RDMA_PATHS, "rdma_probe.step", StepAnswer, deadline, **request)

    async def close_rdma(self) -> None:
        await self._call(_RDMA_PATHS, "rdma_probe.close", type(None), 0)

    # The rendezvous

    async def hold_master(self, port: int) -> Binding:
        """Listen on the master port as TCPStore would, once any other run has let go of it."""
        seconds = self._options.start_timeout
        arguments = {"port": port, "token": self._token, "node": self.index, "timeout": seconds}
        return await self._call(_MASTER, "listener.hold_master", Binding, seconds, **arguments)

    async def release_master(self) -> None:
        await self._call(_MASTER, "listener.release_master", type(None), 0)

    async def inspect_init_file(self, path: str) -> InitPath:
        return await self._call(_INIT_FILE, "initfile.inspect", InitPath, 0, path=path)

    async def plant_file(self, path: str) -> str:
        """Create and lock a scratch file. Return "ok", "unlockable", or why it cannot be written."""
        return await self._call(_INIT_FILE, "initfile.plant", str, 0, path=path)

    async def look_for_file(self, path: str) -> str:
        """Look for another node's scratch file. Return "ok", "unshared", "unlockable", or an error."""
        seconds = 2 * self._options.probe_timeout
        return await self._call(_INIT_FILE, "initfile.look", str, seconds, path=path, timeout=seconds)

    async def remove_file(self, path: str) -> None:
        await self._call(_INIT_FILE, "initfile.remove", type(None), 0, path=path)

    # The job of `run -- COMMAND`

    async def prepare_job(self, program: str, folder: str) -> Readiness:
        return await self._call(_JOB, "job.prepare", Readiness, 0, program=program, folder=folder)

    async def start_job(self, command: Sequence[str], env: Mapping[str, str], unset: Sequence[str]) -> None:
        await self._call(_JOB, "job.start", type(None), 0, command=command, env=env, unset=unset)

    async def read_job(self, most: int, seconds: float) -> JobOutput:
        """Return up to about `most` bytes of output, waiting at most `seconds` for the first."""
        return await self._call(_JOB, "job.read", JobOutput, 2 * seconds, most=most, timeout=seconds)

    async def end_job(self) -> None:
        await self._call(_JOB, "job.end", type(None), 0)

    # torch

    async def load_torch(self) -> TorchRuntime:
        seconds = self._options.import_timeout
        return await self._call(_COLLECTIVE, "collective.load_torch", TorchRuntime, seconds, timeout=seconds)

    async def count_gpus(self) -> TaskResult:
        """Ask torch how many GPUs it can use."""
        (result,) = await self.run_tasks([{"count_gpus": True}], self._options.gpu_timeout, related=False)
        return result

    async def reserve_port(self) -> int:
        """Return a free port for the store of a collective."""
        return await self._call(_COLLECTIVE, "listener.reserve_port", Port, 0)

    async def run_tasks(self, tasks: Sequence[object], seconds: float, related: bool) -> list[TaskResult]:
        """Run each task in a fresh fork of the torch process. Related tasks stop soon after one of them fails."""
        arguments = {"tasks": tasks, "timeout": seconds, "related": related}
        results = await self._call(_COLLECTIVE, "collective.run", list[TaskResult], seconds, **arguments)
        return self._one_each(results, tasks)

    async def stop_tasks(self) -> None:
        await self._call(_COLLECTIVE, "collective.stop", type(None), 0)
