"""Every call to the agent, declared once. The members of `gate` import this, so it must not import asyncio.

    ports = await calls.listen(agent, endpoints)
    pauses = await cluster.ask_each(nodes, calls.ping)

A call's name is `module.function` in the agent, and its arguments are that function's.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

from preflight.model.accelerate import AccelerateFile
from preflight.model.activity import Activity
from preflight.model.call import Call, Callee, Connects, Listens, Request, Subject
from preflight.model.collective import TaskResult
from preflight.model.counters import Snapshot
from preflight.model.facts import Facts, Software, TorchRuntime
from preflight.model.frameworks import VARIABLES, FrameworkFacts, Script
from preflight.model.gpus import Hardware, Reading
from preflight.model.launch import JobOutput, Peer, Readiness, Standing, Start
from preflight.model.live.readings import Frame, ProcessList, Sample
from preflight.model.network import Endpoint, Names, Port, PortOrErrno, Probe, Target
from preflight.model.ports import Capacity, HoldRequest, ScanAnswer, ScanRequest
from preflight.model.rdma import RdmaFacts
from preflight.model.rdma_probes import StepAnswer
from preflight.model.rendezvous import Binding, InitPath
from preflight.model.routes import Routing
from preflight.model.storage import PathState
from preflight.model.throughput import Throughput

P = ParamSpec("P")
T = TypeVar("T")
CALLS: dict[str, Call[Any, Any]] = {}


def _call(
    name: str,
    reply: type[T],
    subject: Subject,
    *,
    gate: bool,
    one_each: str | None = None,
    connects: Connects | None = None,
    listens: Listens | None = None,
) -> Callable[[Callable[Concatenate[Callee, P], Request]], Call[P, T]]:
    """Declare a call. The decorated function makes its request."""

    def declare(request: Callable[Concatenate[Callee, P], Request]) -> Call[P, T]:
        call = CALLS[name] = Call(name, reply, subject, gate, one_each, connects, listens, request)
        return call

    return declare


def _bare_call(name: str, reply: type[T], subject: Subject, *, gate: bool) -> Call[[], T]:
    """Declare a call that has no arguments, and answers at once."""
    return _call(name, reply, subject, gate=gate)(lambda _: Request())


def working_folder() -> str:
    """Return the current folder, in which the job starts on each node that has it."""
    with suppress(OSError):  # it has been removed
        return os.getcwd()
    return ""


def _driver_request(agent: Callee, **arguments: object) -> Request:
    return Request(2 * agent.options.gpu_timeout, timeout=agent.options.gpu_timeout, **arguments)


_NOTHING = type(None)
_SOCKETS = Subject("the sockets", "in", essential=True)
_PORTS = Subject("the port range", "in")
_GPUS = Subject("the GPUs", "gpu")
_RDMA_PATHS = Subject("the RDMA paths", "rdma")
_MASTER = Subject("the master port", "master")
_INIT_FILE = Subject("the init file", "master")
_FOLDERS = Subject("the folders of --checkpoint-dir", "host")
_COLLECTIVE = Subject("the all_reduce", "all_reduce")
_JOB = Subject("COMMAND", "host", essential=True)
_LIVE_JOB = Subject("the job's processes", "host", essential=True)
_STACKS = Subject("the stacks", "host")
_RAS = Subject("NCCL's RAS service", "host")

# The host

# Gives the longest time that the agent went without running, since the last ping.
ping = _bare_call("main.ping", float, _SOCKETS, gate=True)


@_call("host.facts", Facts, Subject("the interfaces and settings", "host", essential=True), gate=True)
def facts(agent: Callee) -> Request:
    """Give the agent the job's variables, and read what is quick to read."""
    options, timeout = agent.options, agent.options.storage_timeout
    folder = "" if options.sweep else working_folder()
    templates = [item for item in options.deepspeed_env.templates.items() if item[0] not in options.env]
    return Request(
        2 * timeout,
        **({"templates": templates} if templates else {}),
        env=options.job_env,
        required=options.require_path,
        folder=folder,
        script=options.script or "",
        timeout=timeout,
    )


@_call("software.describe", Software, Subject("torch and NCCL", "host"), gate=True)
def software(agent: Callee) -> Request:
    return _driver_request(agent)


@_call("needs.missing", dict[str, str], Subject("the required modules", "host"), gate=True)
def missing(agent: Callee) -> Request:
    """Find what is wrong with each of the required modules that the node lacks."""
    modules, timeout = agent.options.require_import, agent.options.import_timeout
    return Request(timeout * len(modules), modules=modules, folder=working_folder(), timeout=timeout)


@_call("script.describe", list[Script], Subject("the job's script", "host"), gate=True)
def scripts(agent: Callee) -> Request:
    options = agent.options
    return _storage_request(agent, path=options.script, others=options.other_scripts, folder=working_folder())


@_call("accelerate_file.describe", AccelerateFile, Subject("accelerate's config file", "host"), gate=True)
def accelerate_file(agent: Callee) -> Request:
    given = agent.options.accelerate
    return _storage_request(agent, path=given.config_file if given else "", folder=working_folder())


@_call("needs.describe", FrameworkFacts, Subject("the frameworks' addresses", "host"), gate=True)
def framework_facts(agent: Callee) -> Request:
    return Request(agent.options.dns_timeout, variables=VARIABLES, timeout=agent.options.dns_timeout)


# Storage


def _storage_request(agent: Callee, seconds: float = 0, /, **arguments: object) -> Request:
    return Request(seconds + agent.options.storage_timeout, timeout=agent.options.storage_timeout, **arguments)


@_call("storage.plant", list[PathState], _FOLDERS, gate=True, one_each="folders")
def plant_in_folders(agent: Callee, name: str) -> Request:
    """Write a scratch file in each --checkpoint-dir."""
    return _storage_request(agent, folders=agent.options.checkpoint_dir, name=name)


@_call("storage.look", PathState, _FOLDERS, gate=True)
def look_in_folder(agent: Callee, folder: str, names: list[str]) -> Request:
    return _storage_request(agent, folder=folder, names=names)


@_call("storage.release", _NOTHING, Subject("the removal of its scratch files", "host"), gate=True)
def remove_scratch_files(agent: Callee) -> Request:
    return _storage_request(agent)


# GPUs


@_call("gpus.describe", Hardware, _GPUS, gate=True)
def gpus(agent: Callee) -> Request:
    return _driver_request(agent)


@_call("gpu_health.read", Reading, _GPUS, gate=True)
def gpu_health(agent: Callee, nvidia: bool) -> Request:
    """Read the state of the GPUs again. The reading is empty when the driver gave no answer."""
    return _driver_request(agent, nvidia=nvidia)


# The network


@_call(
    "listener.listen",
    list[PortOrErrno],
    _SOCKETS,
    gate=True,
    one_each="addresses",
    listens=lambda given, ports: [(ip, port) for (ip, _), port in zip(given["addresses"], ports, strict=True)],
)
def listen(agent: Callee, endpoints: list[Endpoint]) -> Request:
    """Listen on each endpoint. Gives its port, or the negated errno where it cannot be bound."""
    return Request(addresses=[(e.ip, e.scope) for e in endpoints], token=agent.token, node=agent.index)


@_call(
    "prober.probe",
    list[Probe],
    _SOCKETS,
    gate=True,
    one_each="targets",
    connects=lambda given: [(ip, port) for ip, _, port, *_ in given["targets"]],
)
def probe(agent: Callee, targets: list[Target]) -> Request:
    timeout = agent.options.probe_timeout
    return Request(timeout * 4 + len(targets) / 4, targets=targets, token=agent.token, timeout=timeout)


@_call(
    "ports.hold",
    list[list[Port]],
    _PORTS,
    gate=True,
    one_each="requests",
    listens=lambda given, held: [(ip, p) for (ip, *_), own in zip(given["requests"], held, strict=True) for p in own],
)
def hold_ports(_: Callee, requests: list[HoldRequest]) -> Request:
    """Listen on ports of a range. Gives those that were free."""
    return Request(requests=requests)


@_call(
    "ports.scan",
    list[ScanAnswer],
    _PORTS,
    gate=True,
    one_each="requests",
    connects=lambda given: [(ip, port) for ip, _, ports, *_ in given["requests"] for port in ports],
)
def scan_ports(agent: Callee, requests: list[ScanRequest], timeout: float) -> Request:
    """Connect to ports that another agent holds."""
    patience = agent.options.probe_timeout
    seconds = timeout + patience * sum(request.connections for request in requests)
    return Request(seconds, requests=requests, timeout=timeout, capacity_timeout=patience)


release_ports = _bare_call("ports.release", _NOTHING, _PORTS, gate=True)


@_call("routes.inspect", Routing, Subject("the routes", "out"), gate=True)
def inspect_routes(_: Callee, paths: list[tuple[str, str]]) -> Request:
    """Read the route and the next hop from each of the node's own addresses to a peer's."""
    return Request(paths=paths)


@_call(
    "transfer.measure",
    Throughput,
    Subject("throughput", "out"),
    gate=True,
    connects=lambda given: [(given["target"][0], given["target"][2])],
)
def measure(agent: Callee, target: Target, seconds: float) -> Request:
    """Send to a listener for `seconds`."""
    options = agent.options
    timeout = 2 * options.probe_timeout
    return Request(
        seconds + timeout * options.streams,
        target=(target.ip, target.scope, target.port, target.node),
        token=agent.token,
        seconds=seconds,
        streams=options.streams,
        budget=int(options.transfer_gigabytes * 1e9),
        timeout=timeout,
    )


@_call("counters.snapshot", Snapshot, Subject("the error counters", "in"), gate=True)
def counters(_: Callee, interfaces: list[str], ports: list[str]) -> Request:
    return Request(interfaces=interfaces, ports=ports)


@_call("counters.activity", Activity, Subject("the load of the CPUs and links", "host"), gate=True)
def activity(_: Callee, interfaces: list[str], ports: list[str]) -> Request:
    return Request(1, interfaces=interfaces, ports=ports)


# RDMA


@_call("rdma.describe", RdmaFacts, Subject("the RDMA ports", "rdma"), gate=True)
def rdma_ports(agent: Callee) -> Request:
    return _driver_request(agent)


@_call("rdma_probe.step", StepAnswer, _RDMA_PATHS, gate=True)
def rdma_step(agent: Callee, name: str, seconds: float, arguments: dict[str, object]) -> Request:
    """Run one step of the RDMA probes, which spends up to `seconds` on the network besides the driver's time."""
    deadline = seconds + agent.options.gpu_timeout
    return Request(deadline, name=name, deadline=deadline, arguments=arguments)


close_rdma = _bare_call("rdma_probe.close", _NOTHING, _RDMA_PATHS, gate=True)

# The rendezvous


@_call("names.resolve", Names, Subject("name resolution", "master"), gate=True)
def resolve(agent: Callee, names: list[str]) -> Request:
    timeout = agent.options.dns_timeout
    return Request(timeout, names=names, timeout=timeout, with_fqdn=agent.options.rendezvous == "c10d")


@_call("listener.hold_master", Binding, _MASTER, gate=True, listens=lambda _, bound: [("", bound.get("port", 0))])
def hold_master(agent: Callee, port: int) -> Request:
    """Listen on the master port as TCPStore would, once any other run has let go of it."""
    timeout = agent.options.start_timeout
    return Request(timeout, port=port, token=agent.token, node=agent.index, timeout=timeout)


release_master = _bare_call("listener.release_master", _NOTHING, _MASTER, gate=True)


@_call("ports.keep_connections", Capacity, _MASTER, gate=True, connects=lambda given: [(given["ip"], given["port"])])
def keep_connections(agent: Callee, target: Target, count: int) -> Request:
    """Open connections to a listener, and keep them until `release_ports`."""
    timeout = agent.options.probe_timeout
    return Request(timeout * count, ip=target.ip, scope=target.scope, port=target.port, count=count, timeout=timeout)


@_call("initfile.inspect", InitPath, _INIT_FILE, gate=True)
def inspect_init_file(agent: Callee, path: str) -> Request:
    return _storage_request(agent, path=path)


@_call("initfile.plant", str, _INIT_FILE, gate=True)
def plant_file(agent: Callee, path: str) -> Request:
    """Create and lock a scratch file. Gives "ok", "unlockable", or why it cannot be written."""
    return _storage_request(agent, path=path)


@_call("initfile.look", str, _INIT_FILE, gate=True)
def look_for_file(agent: Callee, path: str) -> Request:
    """Look for another node's scratch file. Gives "ok", "unshared", "unlockable", or an error."""
    patience = 2 * agent.options.probe_timeout
    return _storage_request(agent, patience, path=path, patience=patience)


# Collectives


@_call("collective.load_torch", TorchRuntime, _COLLECTIVE, gate=True)
def load_torch(agent: Callee) -> Request:
    return Request(agent.options.import_timeout, timeout=agent.options.import_timeout)


@_call("collective.load_nccl", TorchRuntime, _COLLECTIVE, gate=True)
def load_nccl(agent: Callee) -> Request:
    """Load libnccl in place of torch."""
    return Request(agent.options.import_timeout, timeout=agent.options.import_timeout)


@_call("listener.reserve_port", Port, _COLLECTIVE, gate=True, listens=lambda _, port: [("", port)])
def reserve_port(_: Callee) -> Request:
    """Find a free port for the store of a collective."""
    return Request()


@_call(
    "collective.run",
    list[TaskResult],
    _COLLECTIVE,
    gate=True,
    one_each="tasks",
    connects=lambda given: [task["store"] for task in given["tasks"] if "store" in task],
)
def run_tasks(_: Callee, tasks: Sequence[object], seconds: float, related: bool) -> Request:
    """Run each task in a fresh fork of the torch process. Related tasks stop soon after one of them fails."""
    return Request(seconds, tasks=tasks, timeout=seconds, related=related)


stop_tasks = _bare_call("collective.stop", _NOTHING, _COLLECTIVE, gate=True)

# The job of `run -- COMMAND`. Under `gate`, COMMAND comes only from the node's own command line.


@_call("job.prepare", Readiness, _JOB, gate=False)
def prepare_job(_: Callee, program: str, folder: str) -> Request:
    return Request(program=program, folder=folder)


@_call("job.start_keeper", Port, _JOB, gate=False)
def start_keeper(agent: Callee, name: str) -> Request:
    """Start the process that will be the job's parent. Gives the port on which it answers the other nodes."""
    return Request(name=name, token=agent.token, node=agent.index)


@_call("job.attach", _NOTHING, _JOB, gate=False)
def attach_job(agent: Callee, name: str) -> Request:
    """Hand the connection over to the keeper. The calls below are methods of that, and each can safely be repeated."""
    return Request(name=name, stop_timeout=agent.options.stop_timeout)


@_call("keeper.start", _NOTHING, _JOB, gate=False)
def start_job(agent: Callee, start: Start, peers: Sequence[Peer], needs_every_peer: bool) -> Request:
    options = agent.options
    timeouts = {"disconnect": options.disconnect_timeout, "node": options.node_timeout, "stop": options.stop_timeout}
    return Request(
        command=start.command,
        env=start.env,
        unset=start.unset,
        peers=peers,
        timeouts=timeouts,
        needs_every_peer=needs_every_peer,
    )


@_call("keeper.read", JobOutput, _JOB, gate=False)
def read_job(_: Callee, received: Sequence[int], most: int, seconds: float) -> Request:
    """Read up to `most` further bytes of stdout and of stderr, waiting at most `seconds` for the first."""
    return Request(seconds, received=received, most=most, timeout=seconds)


@_call("keeper.wait", list[int], _JOB, gate=False)
def wait_for_job(_: Callee, for_all: bool, seconds: float) -> Request:
    """Wait for COMMAND or, with `for_all`, for all that must be ended. Gives COMMAND's status, or nothing yet."""
    return Request(seconds, for_all=for_all, timeout=seconds)


@_call("keeper.signal", _NOTHING, _JOB, gate=False)
def signal_job(_: Callee, name: str, serial: int) -> Request:
    return Request(name=name, serial=serial)


@_call("keeper.ask_peers", list[Standing], _JOB, gate=False)
def ask_peers(_: Callee, peers: Sequence[Peer]) -> Request:
    return Request(asked=peers)


@_call("aftermath.dismiss_keeper", _NOTHING, _JOB, gate=False)
def dismiss_keeper(agent: Callee, name: str) -> Request:
    return Request(agent.options.stop_timeout, name=name, stop_timeout=agent.options.stop_timeout)


@_call("aftermath.end_attempt", _NOTHING, _JOB, gate=False)
def end_attempt(agent: Callee, name: str, mark: str) -> Request:
    return Request(2 * agent.options.stop_timeout, name=name, mark=mark, stop_timeout=agent.options.stop_timeout)


end_job = _bare_call("keeper.end", float, _JOB, gate=False)
release_job = _bare_call("keeper.release", _NOTHING, _JOB, gate=False)

# A running job, for `inspect`


@_call("job_processes.find", ProcessList, _LIVE_JOB, gate=False)
def find_processes(_: Callee, variables: list[str]) -> Request:
    return Request(variables=variables)


@_call("watch.sample", Sample, _LIVE_JOB, gate=False)
def sample_job(_: Callee, pids: list[int], store_ports: list[int]) -> Request:
    """Read what these processes have done since the first such call."""
    return Request(pids=pids, store_ports=store_ports)


@_call("stacks.install", _NOTHING, _STACKS, gate=False)
def install_py_spy(_: Callee, packed: str) -> Request:
    return Request(600, packed=packed)  # it queues behind the copies for all other nodes


@_call("stacks.read", list[list[Frame]], _STACKS, gate=False, one_each="pids")
def read_stacks(_: Callee, pids: list[int]) -> Request:
    return Request(10, pids=pids, seconds=10)


@_call("ras.release", list[int], _RAS, gate=False)
def nccl_release(_: Callee, pid: int, library: str) -> Request:
    return Request(pid=pid, library=library)


@_call("ras.query", str, _RAS, gate=False)
def query_ras(_: Callee, port: int) -> Request:
    return Request(10, port=port, timeout=5)
