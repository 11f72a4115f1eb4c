"""Node 0's end of `preflight gate`: the master port, and a pipe to each process that has connected to it."""

from __future__ import annotations

import asyncio
import resource
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from preflight.causes import access
from preflight.errors import InputError
from preflight.gate import messages as wire
from preflight.gate.identity import JobIdentity
from preflight.model.observations import Loss
from preflight.transport.pipe import MAX_MESSAGE_BYTES, NodeLost

_MOST_STRANGERS = 2048
_SPARE_FILES = 128
_BACKLOG = 4096
# The connections run over the network under test. In small packets they survive a wrong MTU, and can report it.
_SEGMENT_BYTES = 1000
_ENDED = "its preflight gate has ended"


class MemberConnection(asyncio.Protocol):
    """The connection to one process. Once the process runs the agent, it is that agent's `Pipe`."""

    process: wire.Process
    _transport: asyncio.Transport

    def __init__(self, greeting: wire.Greeting, on_hello: Callable[[MemberConnection, wire.Hello], None]) -> None:
        self.reader = asyncio.StreamReader(MAX_MESSAGE_BYTES)
        self.peer_address = ""
        self.reached_node_zero_at = ""
        self.addresses: list[str] | None = None  # known after a roll call
        self.greeting, self._on_hello = greeting, on_hello
        self.gone = asyncio.Event()
        self.is_admitted = False
        self._buffer = bytearray()
        self._answer: asyncio.Future[str] | None = None
        self._carries_agent = False
        self._agent_known = asyncio.Event()  # to have started, or to be gone
        self._loss = Loss(access.PROCESS_ENDED, _ENDED)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        self.send(self.greeting)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        if len(self._buffer) > (2 * MAX_MESSAGE_BYTES if self.is_admitted else wire.MAX_HANDSHAKE_BYTES):
            self.drop()
        elif b"\n" in data:
            *lines, self._buffer = self._buffer.split(b"\n")
            try:
                for line in lines:
                    self._take(bytes(line))
            except ValueError:
                self.drop()

    def _take(self, line: bytes) -> None:
        if self.is_admitted and not line.startswith(wire.MARK):
            if self._carries_agent:
                self.reader.feed_data(line + b"\n")
            return
        match wire.decode(line):
            case wire.Hello() as hello if not hasattr(self, "process"):
                self.process, self.reached_node_zero_at = hello.process, hello.reached_at
                self._on_hello(self, hello)
            case wire.Present(refusal, addresses) if self.is_admitted:
                self.addresses = addresses or self.addresses or []
                self._resolve(refusal)
            case wire.AgentStarted() if self.is_admitted:
                self._agent_known.set()
            case wire.AgentEnded(detail) if self.is_admitted:
                self._loss = Loss(
                    access.PROCESS_ENDED if self._agent_known.is_set() else access.NO_PYTHON, detail[:500]
                )
                self._end_of_agent()
            case _:
                raise ValueError("a message out of turn")

    def _resolve(self, objection: str) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(objection)

    def _end_of_agent(self) -> None:
        self._carries_agent = False
        self._agent_known.set()
        self.reader.feed_eof()

    def connection_lost(self, exc: Exception | None) -> None:
        self.gone.set()
        self._buffer.clear()
        self._end_of_agent()
        self._resolve(_ENDED)

    def send(self, message: wire.Message) -> None:
        self.write(wire.encode(message))

    def begin(self, message: wire.Begin) -> None:
        self._carries_agent = message.runs_agent and not self.gone.is_set()
        self.send(message)

    async def await_agent(self, seconds: float) -> None:
        """Wait until the process has started its agent. Raises NodeLost."""
        try:
            await asyncio.wait_for(self._agent_known.wait(), seconds)
        except asyncio.TimeoutError:
            raise NodeLost(access.AGENT_STUCK, f"no agent started within {seconds:g} s (--agent-timeout)") from None
        if not self._carries_agent:
            raise NodeLost(self._loss.cause, self._loss.detail)

    async def ask(self, question: wire.RollCall | wire.Prepare, seconds: float) -> str:
        """Return why the process does not go along, or nothing if it does. One that stays silent is dropped."""
        if self.gone.is_set():
            return _ENDED
        self._answer = asyncio.get_running_loop().create_future()
        self.send(question)
        try:
            return await asyncio.wait_for(self._answer, seconds)
        except asyncio.TimeoutError:
            self.drop()
            return f"its preflight gate did not answer for {seconds:g} s (--agent-timeout)"

    def drop(self) -> None:
        self._transport.abort()

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    async def why_ended(self) -> Loss:
        return self._loss

    async def close(self, gently: bool) -> None:
        """End the agent. The connection stays, since the process still needs the verdict."""
        self._end_of_agent()
        self.send(wire.EndAgent())


def _room_for_strangers(processes: int) -> int:
    """Raise the limit of open files, and return how many connections may be waiting for their handshake."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < processes + 2 * _SPARE_FILES:
        raise InputError(f"{processes:,} processes need more open files on node 0 than its hard limit of {hard:,}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return min(hard - processes - _SPARE_FILES, processes + _MOST_STRANGERS)


class Server:
    """Admits the processes of this job that know the token, and sends them heartbeats."""

    def __init__(self, token: str, job: JobIdentity) -> None:
        self.identity = wire.new_nonce()
        self.arrivals: asyncio.Queue[MemberConnection] = asyncio.Queue()
        self.turned_away = ""  # what was wrong with the last process that was
        self.ports: list[int] = []  # on which it listens
        self._token, self._job = token, job
        self._strangers: dict[MemberConnection, None] = {}  # oldest first
        self._admitted: list[MemberConnection] = []
        self._listeners: dict[socket.socket, asyncio.Task[None]] = {}
        self._beating = asyncio.create_task(self._beat())

    def listen(self, processes: int) -> None:
        """Listen on the master port or, where that cannot be had, on those of the job's spare ports that can."""
        room = _room_for_strangers(processes)
        if not self._listen_on(self._job.port, room):
            for port in self._job.spare_ports:
                self._listen_on(port, room)

    def _listen_on(self, port: int, room: int) -> bool:
        """Listen on every address, as TCPStore does."""
        dual = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if dual else socket.AF_INET
        try:
            listener = socket.create_server(("", port), family=family, backlog=_BACKLOG, dualstack_ipv6=dual)
        except OSError:
            return False
        # Connections inherit this and end with a reset, so none stays in TIME_WAIT on the job's port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SEGMENT_BYTES)
        listener.setblocking(False)
        self._listeners[listener] = asyncio.create_task(self._accept(listener, room))
        self.ports.append(port)
        return True

    async def _accept(self, listener: socket.socket, room: int) -> None:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await self.adopt(connection)
            except OSError:
                await asyncio.sleep(0.01)  # the peer has gone already, or descriptors have run out
            if len(self._strangers) > room:
                self._turn_away(next(iter(self._strangers)))  # a real node would connect again

    async def adopt(self, connection: socket.socket) -> None:
        """Greet a connected socket."""
        link = MemberConnection(wire.Greeting(self.identity, wire.new_nonce(), self._job), self._on_hello)
        await asyncio.get_running_loop().connect_accepted_socket(lambda: link, connection)
        if not link.is_admitted:
            self._strangers[link] = None

    def _turn_away(self, link: MemberConnection) -> None:
        del self._strangers[link]
        link.drop()

    def _on_hello(self, link: MemberConnection, hello: wire.Hello) -> None:
        is_of_this_job = self._job.matches(hello.process.job)
        if not (is_of_this_job and wire.is_signed(self._token, hello, link.greeting, hello.nonce)):
            self.turned_away = (
                "another PREFLIGHT_TOKEN" if is_of_this_job else f"{hello.process.job or 'an older release'}"
            )
            link.send(wire.TurnedAway())
            return
        self._strangers.pop(link, None)
        link.is_admitted = True
        link.send(wire.Welcome(wire.sign(self._token, wire.Welcome, link.greeting, hello.nonce)))
        self._admitted.append(link)
        self.arrivals.put_nowait(link)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(wire.HEARTBEAT_SECONDS)
            self._admitted = [link for link in self._admitted if not link.gone.is_set()]
            self.send_to_all(wire.Heartbeat())

    def send_to_all(self, message: wire.Message) -> None:
        line = wire.encode(message)
        for link in self._admitted:
            link.write(line)

    async def stop_listening(self) -> None:
        """Free the port, so that the master check can try it as the job will."""
        while self._listeners:
            listener, accepting = self._listeners.popitem()
            accepting.cancel()
            await asyncio.wait([accepting])
            listener.close()
        for link in list(self._strangers):
            self._turn_away(link)

    async def close(self, seconds: float) -> None:
        """End every connection. Processes get `seconds` to hang up first, since a reset could overtake a message."""
        await self.stop_listening()
        self._beating.cancel()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(link.gone.wait() for link in self._admitted)), seconds)
        for link in self._admitted:
            link.drop()
        await asyncio.sleep(0)  # the sockets close in the loop's next turn
