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

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.03, 1.0
_MAX_LINE_BYTES = 8 << 20


class CannotJoin(Exception):
    """Node 0 was not reached. `code` is that of the finding."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class WrongToken(Exception):
    """One side does not know the other's token."""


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


def _resolve(name: str, seconds: float) -> list[str]:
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
        raise CannotJoin("master.unresolved", f"{name}: {answer}")
    return answer


def await_greeting(channel: SocketChannel, seconds: float) -> wire.Greeting:
    """Read node 0's first message. Raises OSError, EOFError or ValueError."""
    greeting = wire.decode(channel.read_line(seconds))
    if not isinstance(greeting, wire.Greeting):
        raise ValueError("no greeting")
    return greeting


def connect(name: str, port: int, seconds: float, dns_seconds: float) -> tuple[SocketChannel, wire.Greeting]:
    """Try each address of the master once. Raises CannotJoin."""
    problems = []
    for address in _resolve(name, dns_seconds):
        where = f"{address}, port {port}" if address == name else f"{name} is {address}, port {port}"
        try:
            connection = socket.create_connection((address, port), seconds)
        except OSError as error:
            problems.append(f"{where}: {error.strerror or 'no answer'}")
            continue
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            channel = SocketChannel(connection, 4 * seconds, address)
            return channel, await_greeting(channel, seconds)
        except (OSError, EOFError, ValueError):
            connection.close()
            problems.append(f"{where}: what listens there does not answer as preflight gate")
    raise CannotJoin("master.unreachable", "; ".join(problems[:4]))


def introduce(channel: SocketChannel, greeting: wire.Greeting, own: wire.Process, token: str, seconds: float) -> None:
    """Answer the greeting, and verify that node 0 knows the token too. Raises WrongToken or CannotJoin."""
    nonce = wire.new_nonce()
    try:
        channel.say(wire.Hello(own, nonce, wire.sign(token, wire.Hello, greeting, nonce), channel.address))
        answer = wire.decode(channel.read_line(seconds))
    except (OSError, EOFError, ValueError):
        raise CannotJoin("master.unreachable", "node 0 accepted the connection, and then did not answer") from None
    if not (isinstance(answer, wire.Welcome) and wire.is_signed(token, answer, greeting, nonce)):
        raise WrongToken
