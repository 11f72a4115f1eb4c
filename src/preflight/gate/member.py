"""What every process of `preflight gate` does: join node 0, run the agent if asked, and await the verdict."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from preflight.errors import InputError
from preflight.gate import client, guard
from preflight.gate import messages as wire
from preflight.gate.destinations import Destinations, is_this_machine, own_addresses
from preflight.gate.identity import JobIdentity
from preflight.gate.local_agent import LocalAgent
from preflight.gate.pod import OwnPod
from preflight.model.calls import CALLS
from preflight.model.gate import EventKind, GateEvent
from preflight.options import Options

_SILENCE_IN_AGENT_TIMEOUTS = 3  # node 0 is busy while it judges a large cluster, and must get to name a lost node first
_NODE_NAME = re.compile(r"\w[\w.-]*")
_SHORTEST_WAIT_SECONDS = 1.0
# Spare ports are tried seldom and briefly, or a guard against port scans could ban the node.
_SPARE_PORT_PAUSE_SECONDS, _SPARE_PORT_SECONDS = 5.0, 2.0
# A process that is turned away waits this long for its own node 0, which may come up on a spare port.
_TURNED_AWAY_SECONDS = 25.0


@dataclass(frozen=True)
class Setup:
    """What a process knows before it has met any other."""

    options: Options
    process: wire.Process
    job: JobIdentity
    token: str
    deadline: float  # for joining, on the monotonic clock
    pod: OwnPod | None = None
    first_node: str | None = None  # that of rank 0, where torchrun's endpoint may be on another

    def within_deadline(self, seconds: float) -> float:
        return min(seconds, max(_SHORTEST_WAIT_SECONDS, self.deadline - time.monotonic()))

    def connect(self, port: int, seconds: float) -> tuple[client.SocketChannel, wire.Greeting]:
        """Connect to a port of the master. Raises CannotJoin."""
        name, lookup = self.options.master_addr or "localhost", self.within_deadline(self.options.dns_timeout)
        addresses = client.resolve(name, lookup)
        if self.first_node:
            with suppress(client.CannotJoin):
                addresses = list(dict.fromkeys([*addresses, *client.resolve(self.first_node, lookup)]))
        return client.connect(name, addresses, port, self.within_deadline(seconds))


@dataclass(frozen=True)
class Outcome:
    verdict: wire.Verdict
    speaks_for_node: bool = True  # of the processes of a node, one is enough
    settings: wire.Prepare = field(default_factory=lambda: wire.Prepare({}, []))


class NodeZeroLost(Exception):
    def __init__(self, detail: str, began: bool) -> None:
        super().__init__(detail)
        self.began = began


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    """A call to the agent. Without one it is only a heartbeat."""

    id: int = 0
    call: str = ""
    arguments: dict[str, object] = msgspec.field(default_factory=dict)


class GateMember:
    """The conversation with node 0, from its greeting to the verdict."""

    def __init__(self, setup: Setup, node_zero: client.SocketChannel) -> None:
        self._setup, self._node_zero = setup, node_zero
        self._patience = max(_SILENCE_IN_AGENT_TIMEOUTS * setup.options.agent_timeout, 2 * wire.HEARTBEAT_SECONDS)
        self._begin: wire.Begin | None = None
        self._agent: LocalAgent | None = None
        self._settings: wire.Prepare | None = None
        self._destinations = self._destinations_among([])
        self._last_id = 0
        self._opening: dict[int, _Request] = {}  # the unanswered requests that open listeners, by id

    def _destinations_among(self, members: list[str]) -> Destinations:
        reached_at, own = self._node_zero.address, own_addresses()
        is_here = not reached_at or is_this_machine(reached_at) or reached_at in own
        return Destinations([*members, *own, reached_at.partition("%")[0]], self._setup.options.port, is_here)

    def follow(self, greeting: wire.Greeting) -> Outcome:
        """Return the verdict. Raises CannotJoin, NodeZeroLost or InputError."""
        setup = self._setup
        try:
            client.introduce(self._node_zero, greeting, setup.process, setup.token, self._patience)
            while not (outcome := self._take(self._node_zero.read_line(self._patience))):
                pass
            return outcome
        except InputError:
            raise
        except TimeoutError:
            raise NodeZeroLost(f"no heartbeat for {self._patience:g} s", bool(self._begin)) from None
        except (OSError, EOFError):
            raise NodeZeroLost("the connection ended", bool(self._begin)) from None
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise NodeZeroLost(f"it stopped making sense: {error}", bool(self._begin)) from None
        finally:
            self._node_zero.hang_up()
            self._end_agent()

    def _take(self, line: bytes) -> Outcome | None:
        if not line.startswith(wire.MARK):
            self._pass_on(msgspec.json.decode(line, type=_Request))
            return None
        match wire.decode(line):
            case wire.RollCall():
                self._node_zero.say(wire.Present(addresses=own_addresses()))
            case wire.Members(addresses) if not self._begin:
                self._destinations = self._destinations_among(addresses)
            case wire.Begin() as begin if not self._begin:
                self._begin = begin
                if begin.runs_agent:
                    self._start_agent(begin)
            case wire.EndAgent():
                self._end_agent()
            case wire.Prepare() as settings:
                self._node_zero.say(wire.Present(self._prepare(settings)))
            case wire.Verdict() as verdict if (
                verdict.status or self._settings or self._setup.process.rank in verdict.idle_ranks
            ):
                speaks = not self._begin or self._begin.runs_agent
                return Outcome(verdict, speaks, self._settings or wire.Prepare({}, []))
            case wire.BadInput(text):
                raise InputError(text)
            case wire.Heartbeat():
                pass
            case message:
                raise ValueError(f"{type(message).__name__} came out of turn")
        return None

    def _start_agent(self, begin: wire.Begin) -> None:
        try:
            guard.check_settings(begin.visible_gpus, (), os.environ)
            env = {**os.environ, **begin.visible_gpus}
            self._agent = LocalAgent(self._setup.options, env, self._node_zero, self._note_listeners)
        except (OSError, guard.Refused) as error:
            self._node_zero.say(wire.AgentEnded(str(error)))

    def _note_listeners(self, reply: dict[str, Any]) -> None:
        """Remember the ports that the agent has opened, which are the only ones on loopback that it may probe."""
        request = self._opening.pop(reply.get("id", 0), None)
        if request and "result" in reply and (listens := CALLS[request.call].listens):
            self._destinations.add_own_listeners(listens(request.arguments, reply["result"]))

    def _end_agent(self) -> None:
        if self._agent:
            self._agent.end()
            self._agent = None

    def _pass_on(self, request: _Request) -> None:
        if not self._agent:
            return
        if not request.call:
            self._agent.write(b"{}\n")
            return
        if request.id <= self._last_id:  # the reply to one call could pass for that to another
            raise ValueError("it used the number of a request twice")
        try:
            request.arguments = guard.checked_arguments(
                request.call, request.arguments, self._setup.options, os.environ
            )
            if not self._setup.token:
                guard.check_destinations(request.call, request.arguments, self._destinations)
        except guard.Refused as refusal:
            self._node_zero.send({"id": request.id, "error": str(refusal)})
        else:
            self._last_id = request.id
            if CALLS[request.call].listens:
                self._opening[request.id] = request
            self._agent.write(msgspec.json.encode(request) + b"\n")  # exactly what was checked

    def _prepare(self, settings: wire.Prepare) -> str:
        """Accept the settings for COMMAND, or return why not."""
        self._end_agent()
        try:
            guard.check_settings(settings.env, settings.unset, os.environ)
        except guard.Refused as refusal:
            return str(refusal)
        if settings.new_place and not all(map(_NODE_NAME.fullmatch, settings.new_place.nodes)):
            return "node 0 sent something that is no node's name"
        master = settings.env.get("MASTER_ADDR")
        is_the_new_master = settings.new_place and settings.node_rank == 0 and master == self._setup.process.hostname
        is_known = is_the_new_master or master == self._setup.options.master_addr
        if master and not is_known and not self._destinations.node_zero_is_here:
            with suppress(client.CannotJoin):
                if any(map(is_this_machine, client.resolve(master, self._setup.options.dns_timeout))):
                    return "node 0 may not make this node's own loopback the master"
        self._settings = settings
        return ""


def _alone(setup: Setup, kind: EventKind, detail: str) -> Outcome:
    """Return the outcome of a process that gets no verdict from node 0."""
    from preflight.gate.verdict import for_lone_node  # the checks are slow to import, and most members need none

    event = GateEvent(setup.process.pod or setup.process.hostname, kind, detail)
    return Outcome(for_lone_node(event, setup.options, setup.process))


class _Search:
    """Looks for this job's node 0 on the master port, and on the spare ports that it takes when that one is held."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._last_spare_round = time.monotonic()
        self._port_was_taken = False

    def _follow(self, port: int, seconds: float) -> Outcome:
        channel, greeting = self._setup.connect(port, seconds)
        return GateMember(self._setup, channel).follow(greeting)

    def _spare_ports_due(self, failure: client.CannotJoin) -> list[int]:
        is_news = failure.port_is_taken and not self._port_was_taken
        self._port_was_taken |= failure.port_is_taken
        waited = time.monotonic() - self._last_spare_round
        if failure.kind == "unresolved" or not (is_news or waited >= _SPARE_PORT_PAUSE_SECONDS):
            return []
        self._last_spare_round = time.monotonic()
        # Most often node 0 is only late. The last spare port is in the kernel's range, so it may be some job's.
        return self._setup.job.spare_ports[: None if self._port_was_taken else -1]

    def attempt(self) -> Outcome:
        """Try once, and follow node 0 if it is there. Raises CannotJoin, NodeZeroLost or InputError."""
        try:
            return self._follow(self._setup.job.port, self._setup.options.connect_timeout)
        except client.CannotJoin as failure:
            for port in self._spare_ports_due(failure):
                with suppress(client.CannotJoin):
                    return self._follow(port, _SPARE_PORT_SECONDS)
            raise


def join_node_zero(setup: Setup, say: Callable[[str], None]) -> Outcome:
    """Join node 0 and return its verdict. Until the checks begin, a node 0 that restarts is joined again."""
    search, failure = _Search(setup), client.CannotJoin("unreachable", "")
    turned_away_since: float | None = None
    for _ in client.attempts(setup.deadline):
        try:
            return search.attempt()
        except client.CannotJoin as error:
            if error.was_turned_away and turned_away_since is None:
                turned_away_since = time.monotonic()
                say("Another job's gate holds the master port. Waiting briefly for this job's node 0.")
            # That the other gate has since left says less than who it was.
            failure = error if error.was_turned_away or turned_away_since is None else failure
        except NodeZeroLost as error:
            if error.began:
                return _alone(setup, "node-zero-lost", str(error))
            failure = client.CannotJoin("unreachable", f"this node had joined, and then lost node 0: {error}")
            turned_away_since = None
        if turned_away_since is not None and time.monotonic() - turned_away_since > _TURNED_AWAY_SECONDS:
            break
    may_be_a_spare = (setup.options.need or setup.process.count) < setup.process.count
    if may_be_a_spare and failure.port_is_taken and not failure.was_turned_away:
        # Any other status would have the scheduler end the job. If that has not started, node 0 says so by its own.
        closing = ["This node starts nothing: a program holds the master port, so the job seems to run without it."]
        return Outcome(wire.Verdict(0, [], closing, idle_ranks=[setup.process.rank]))
    return _alone(setup, failure.kind, str(failure))


def look_for_other_node_zero(setup: Setup, identity: str, joining_over: threading.Event) -> None:
    """Make sure that the master's address leads to no second node 0 of this job. Raises InputError where it does."""
    for _ in client.attempts(setup.deadline):
        if joining_over.is_set():
            return
        try:
            channel, greeting = setup.connect(setup.job.port, setup.options.connect_timeout)
            if greeting.server != identity and setup.job.matches(greeting.job):
                GateMember(setup, channel).follow(
                    greeting
                )  # the other one finds rank 0 taken twice, and tells everyone
            return
        except client.CannotJoin as error:
            if error.port_is_taken:
                return
        except NodeZeroLost:
            pass
