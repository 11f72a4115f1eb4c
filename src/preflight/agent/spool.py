"""A job's output, kept on its node until the login node says that it has arrived."""

from __future__ import annotations

import fcntl
import os
import threading
import time
from contextlib import suppress

# For each stream. Beyond these the job waits, as it would on a full pipe.
USUAL_BYTES, RESERVE_BYTES = 2 << 20, 64 << 20
_GATHERING_SECONDS = 0.005
_SET_PIPE_SIZE, _PIPE_BYTES = 1031, 1 << 20


class Spool:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._kept = [bytearray(), bytearray()]  # stdout and stderr
        self._offsets = [0, 0]  # of the first byte that is kept
        self._room: int | None = USUAL_BYTES
        self.open_streams = 0
        self.last_output = time.monotonic()

    def collect(self, stream: int, descriptor: int) -> None:
        """Read a stream in the background, until no process has it open."""
        with suppress(OSError):
            fcntl.fcntl(descriptor, _SET_PIPE_SIZE, _PIPE_BYTES)
        with self._changed:
            self.open_streams += 1
        threading.Thread(target=self._fill, args=(self._kept[stream], descriptor), daemon=True).start()

    def _fill(self, kept: bytearray, descriptor: int) -> None:
        for data in iter(lambda: os.read(descriptor, _PIPE_BYTES), b""):
            with self._changed:
                self._changed.wait_for(lambda: self._room is None or len(kept) < self._room)
                if self._room is not None:
                    kept.extend(data)
                self.last_output = time.monotonic()
                self._changed.notify_all()
        with self._changed:
            self.open_streams -= 1
            self._changed.notify_all()

    def set_room(self, size: int | None) -> None:
        """Say how much may be kept. With None nobody will read it, and the job can write without waiting."""
        with self._changed:
            self._room = size
            self._changed.notify_all()

    @property
    def is_empty(self) -> bool:
        return not any(self._kept)

    def read(self, received: list[int], most: int, timeout: float) -> dict[str, object]:
        """Forget the first `received` bytes of each stream, and return what follows. Asking twice loses nothing."""
        with self._changed:
            for stream, offset in enumerate(received):
                if offset > self._offsets[stream]:
                    del self._kept[stream][: offset - self._offsets[stream]]
                    self._offsets[stream] = offset
            self._changed.notify_all()
            self._changed.wait_for(lambda: not (self.is_empty and self.open_streams), timeout)
            self._changed.wait_for(lambda: sum(map(len, self._kept)) >= most, _GATHERING_SECONDS)
            stdout, stderr = (bytes(memoryview(kept)[:most]) for kept in self._kept)
            is_last = not self.open_streams and all(len(kept) <= most for kept in self._kept)
        return {"blocks": [stdout, stderr], "is_last": is_last}
