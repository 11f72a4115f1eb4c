"""Messages as lines of JSON over a pair of descriptors."""

from __future__ import annotations

import json
import os
import select
import threading
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Channel:
    def __init__(self, incoming: int, outgoing: int, longest_line: float = float("inf")) -> None:
        self._longest_line = longest_line
        self.incoming, self.outgoing = incoming, outgoing
        self._buffer = b""
        self._writing = threading.Lock()

    @classmethod
    def from_standard_streams(cls) -> Channel:
        """Take stdin and stdout for the messages alone, so that a library that prints cannot corrupt them."""
        channel = cls(os.dup(0), os.dup(1))
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        os.dup2(null, 1)
        os.close(null)
        return channel

    def write(self, *pieces: bytes) -> None:
        with self._writing:
            for piece in pieces:
                view = memoryview(piece)
                while view:
                    view = view[os.write(self.outgoing, view) :]

    def send(self, message: object) -> None:
        """Send a line. Bytes in the message follow it as they are, and `attached` gives their sizes."""
        blocks: list[bytes] = []

        def attach(value: object) -> None:
            if not isinstance(value, bytes):
                raise TypeError(f"JSON has no {type(value).__name__}")
            blocks.append(value)

        line = json.dumps(message, separators=(",", ":"), default=attach)
        if blocks:
            line = f'{line[:-1]},"attached":{[len(block) for block in blocks]}}}'
        self.write(line.encode() + b"\n", *blocks)

    def give_up(self) -> tuple[int, int]:
        """Return the descriptors, between two messages. Any later write fails."""
        with self._writing:
            descriptors, self.outgoing = (self.incoming, self.outgoing), -1
        return descriptors

    def close(self) -> None:
        for descriptor in self.give_up():
            os.close(descriptor)

    @property
    def has_line(self) -> bool:
        return b"\n" in self._buffer

    def read_line(self, timeout: float | None) -> bytes:
        """Return the next line. Raises TimeoutError, EOFError when the other side is gone, or ValueError."""
        deadline = None if timeout is None else time.monotonic() + timeout
        poll = select.poll()
        poll.register(self.incoming, select.POLLIN)
        while not self.has_line:
            if not poll.poll(None if deadline is None else max(0, deadline - time.monotonic()) * 1000):
                raise TimeoutError
            data = os.read(self.incoming, 1 << 16)
            if not data:
                raise EOFError
            self._buffer += data
            if len(self._buffer) > self._longest_line:
                raise ValueError("a message is too long")
        line, _, self._buffer = self._buffer.partition(b"\n")
        return line

    def receive(self, timeout: float | None) -> Any:
        return json.loads(self.read_line(timeout))
