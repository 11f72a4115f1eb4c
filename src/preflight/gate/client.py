"""A process's connection to node 0 under `preflight gate`. It blocks, since importing asyncio would slow every node."""

from __future__ import annotations

import queue
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from preflight.agent.channel import Channel
from preflight.gate import messages as wire
from preflight.model.gate import EventKind

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.03, 1.0
_MAX_LINE_BYTES = 32 << 20
_LEAST_PATIENCE_SECONDS = 20.0


class CannotJoin(Exception):
    """This job's node 0 was not reached."""

    def __init__(self, kind: EventKind, detail: str, port_is_taken: bool = False) -> None:
        super().__init__(detail)
        self.kind: EventKind = kind
        self.was_turned_away = kind in ("other-job", "other-token")
        self.port_is_taken = port_is_taken or self.was_turned_away


class SocketChannel(Channel):
    """Lines over a socket. A write to a frozen peer raises OSError after `patience` seconds."""

    def __init__(self, connection: socket.socket, patience: float, address: str = "") -> None:
        super().__init__(connection.fileno(), connection.fileno(), _MAX_LINE_BYTES)
        self.address = address
        connection.settimeout(None)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", int(patience) + 1, 0))
        self._connection = connection  # closes with the last reference, so no thread ever holds a stale descriptor

    def say(self, message: wire.Message) -> None:
        self.write(wire.encode(message))

    def hang_up(self) -> None:
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)


def attempts(deadline: float) -> Iterator[None]:
    """Yield at once, and then after growing pauses until the deadline."""
    pause = _FIRST_PAUSE_SECONDS
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 1.3, _LONGEST_PAUSE_SECONDS)
        yield


def resolve(name: str, seconds: float) -> list[str]:
    """Return the addresses of a name. Raises CannotJoin."""
    answers: queue.SimpleQueue[list[str] | str] = queue.SimpleQueue()

    def look_up() -> None:
        try:
            found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
            answers.put([socket.getnameinfo(address, socket.NI_NUMERICHOST)[0] for *_, address in found])
        except (OSError, UnicodeError) as error:
            answers.put(getattr(error, "strerror", str(error)))

    threading.Thread(target=look_up, daemon=True).start()  # the resolver has no deadline of its own
    try:
        answer = answers.get(timeout=seconds)
    except queue.Empty:
        answer = f"no answer in {seconds:g} s"
    if isinstance(answer, str):
        raise CannotJoin("unresolved", f"{name}: {answer}")
    return answer


def await_greeting(channel: SocketChannel, seconds: float) -> wire.Greeting:
    """Read node 0's first message. Raises OSError, EOFError or ValueError."""
    greeting = wire.decode(channel.read_line(seconds))
    if not isinstance(greeting, wire.Greeting):
        raise ValueError("no greeting")
    return greeting


def connect(name: str, addresses: list[str], port: int, seconds: float) -> tuple[SocketChannel, wire.Greeting]:
    """Try each address of the master once. Raises CannotJoin."""
    problems, is_taken = [], False
    for address in addresses:
        where = f"{address}, port {port}" if address == name else f"{name} is {address}, port {port}"
        try:
            connection = socket.create_connection((address, port), seconds)
        except OSError as error:
            problems.append(f"{where}: {error.strerror or 'no answer'}")
            continue
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            channel = SocketChannel(connection, max(4 * seconds, _LEAST_PATIENCE_SECONDS), address)
            return channel, await_greeting(channel, seconds)
        except (OSError, EOFError, ValueError):
            connection.close()
            problems.append(f"{where}: what listens there does not answer as preflight gate")
            is_taken = True
    raise CannotJoin("unreachable", "; ".join(problems[:4]), is_taken)


def introduce(channel: SocketChannel, greeting: wire.Greeting, own: wire.Process, token: str, seconds: float) -> None:
    """Answer the greeting, and verify that node 0 is of this job and knows the token. Raises CannotJoin."""
    nonce, answer = wire.new_nonce(), None
    if greeting.job:  # a release that names no job would let any process in
        with suppress(OSError, EOFError, ValueError):
            channel.say(wire.Hello(own, nonce, wire.sign(token, wire.Hello, greeting, nonce), channel.address))
            answer = wire.decode(channel.read_line(seconds))
    if not (own.job and own.job.matches(greeting.job)):
        raise CannotJoin("other-job", f"that gate has {greeting.job or 'an older release'}; this one has {own.job}")
    if answer is None:
        raise CannotJoin("unreachable", "node 0 accepted the connection, and then did not answer")
    if not (isinstance(answer, wire.Welcome) and wire.is_signed(token, answer, greeting, nonce)):
        raise CannotJoin("other-token", f"PREFLIGHT_TOKEN is {'set' if token else 'not set'} here")
