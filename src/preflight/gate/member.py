"""What every process of `preflight gate` does: join node 0, run the agent if it is told to, and await the verdict."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from preflight.errors import InputError
from preflight.gate import client, guard
from preflight.gate import messages as wire
from preflight.gate.local_agent import LocalAgent
from preflight.options import Options

_SILENCE_IN_AGENT_TIMEOUTS = 3  # node 0 is busy while it judges a large cluster, and must get to name a lost node first
_SHORTEST_WAIT_SECONDS = 1.0


@dataclass(frozen=True)
class Setup:
    """What a process knows before it has met any other."""

    options: Options
    process: wire.Process
    token: str
    deadline: float  # for joining, on the monotonic clock

    def within_deadline(self, seconds: float) -> float:
        return min(seconds, max(_SHORTEST_WAIT_SECONDS, self.deadline - time.monotonic()))

    def connect(self) -> tuple[client.SocketChannel, wire.Greeting]:
        """Connect to the master's address and port. Raises CannotJoin."""
        options = self.options
        timeouts = self.within_deadline(options.connect_timeout), self.within_deadline(options.dns_timeout)
        return client.connect(options.master_addr or "localhost", options.port, *timeouts)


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


class Member:
    """The conversation with node 0, from its greeting to the verdict."""

    def __init__(self, setup: Setup, node_zero: client.SocketChannel) -> None:
        self._setup, self._node_zero = setup, node_zero
        self._patience = max(_SILENCE_IN_AGENT_TIMEOUTS * setup.options.agent_timeout, 2 * wire.HEARTBEAT_SECONDS)
        self._begin: wire.Begin | None = None
        self._agent: LocalAgent | None = None
        self._settings: wire.Prepare | None = None

    def follow(self, greeting: wire.Greeting) -> Outcome:
        """Return the verdict. Raises CannotJoin, WrongToken, NodeZeroLost or InputError."""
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
                self._node_zero.say(wire.Present())
            case wire.Begin() as begin if not self._begin:
                self._begin = begin
                if begin.runs_agent:
                    self._start_agent(begin)
            case wire.EndAgent():
                self._end_agent()
            case wire.Prepare() as settings:
                self._node_zero.say(wire.Present(self._prepare(settings)))
            case wire.Verdict() as verdict if verdict.status or self._settings:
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
            self._agent = LocalAgent(self._setup.options, {**os.environ, **begin.visible_gpus}, self._node_zero)
        except (OSError, guard.Refused) as error:
            self._node_zero.say(wire.AgentEnded(str(error)))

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
        try:
            request.arguments = guard.checked_arguments(
                request.call, request.arguments, self._setup.options, os.environ
            )
        except guard.Refused as refusal:
            self._node_zero.send({"id": request.id, "error": str(refusal)})
        else:
            self._agent.write(msgspec.json.encode(request) + b"\n")  # exactly what was checked

    def _prepare(self, settings: wire.Prepare) -> str:
        """Accept the settings for COMMAND, or return why not."""
        self._end_agent()
        try:
            guard.check_settings(settings.env, settings.unset, os.environ)
        except guard.Refused as refusal:
            return str(refusal)
        self._settings = settings
        return ""


def _own_failure(setup: Setup, code: str, summary: str, *details: str) -> Outcome:
    """Return the verdict of a process that gets none from node 0."""
    lines = [f"preflight: FAIL on {setup.process.hostname}.", f"  {code}: {summary}", *(f"    {d}" for d in details)]
    return Outcome(wire.Verdict(1, lines, ["The job was not started."] if setup.process.has_command else []))


_CANNOT_JOIN = {
    "master.unresolved": (
        "The master's name did not resolve within --join-timeout.",
        "Fix: check the name. On Kubernetes it needs a headless Service with publishNotReadyAddresses: true.",
    ),
    "master.unreachable": (
        "Node 0 could not be reached within --join-timeout.",
        "Fix: read node 0's log to see whether it started, and check that the master port is open to this node.",
    ),
}


def join_node_zero(setup: Setup) -> Outcome:
    """Join node 0 and return its verdict. Until the checks begin, a node 0 that restarts is joined again."""
    code, detail = "master.unreachable", ""
    for _ in client.attempts(setup.deadline):
        try:
            channel, greeting = setup.connect()
            return Member(setup, channel).follow(greeting)
        except client.CannotJoin as error:
            code, detail = error.code, str(error)
        except client.WrongToken:
            summary = "This node could not join, since its PREFLIGHT_TOKEN differs from node 0's."
            return _own_failure(setup, "node.missing", summary, "Fix: give all nodes the same PREFLIGHT_TOKEN.")
        except NodeZeroLost as error:
            if error.began:
                summary = "Node 0 died or froze during the checks."
                return _own_failure(setup, "agent.lost", summary, str(error), "Fix: read node 0's log.")
            code, detail = "master.unreachable", f"this node had joined, and then lost node 0: {error}"
    summary, fix = _CANNOT_JOIN[code]
    return _own_failure(setup, code, summary, detail, fix)


def look_for_other_node_zero(setup: Setup, identity: str, joining_over: threading.Event) -> None:
    """Make sure that the master's address leads to this node 0. Raises InputError where it leads to another."""
    for _ in client.attempts(setup.deadline):
        if joining_over.is_set():
            return
        with suppress(client.CannotJoin, client.WrongToken, NodeZeroLost):
            channel, greeting = setup.connect()
            if greeting.server != identity:
                Member(setup, channel).follow(greeting)  # the other one finds rank 0 taken twice, and tells everyone
            return
