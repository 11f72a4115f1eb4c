"""A job's output on its way to the screen: in whole lines, each with its node, and with enough kept for `explain`."""

from __future__ import annotations

import re

_LONGEST_LINE_BYTES = 1 << 16
# After a line feed or a progress bar's carriage return, where something is shown before the next carriage return.
_ROW_STARTS = re.compile(rb"(?<=\n)(?=[^\r]|\r\n)|(?<=\r)(?=[^\r\n])")
_REDRAWS = re.compile(rb"[^\n]*?\r(?!\n)")


class Stream:
    """The stdout or the stderr of one node."""

    def __init__(self, node: str, descriptor: int) -> None:
        self.label, self.descriptor = f"{node}: ".encode(errors="replace"), descriptor
        self.node, self.received = node, 0
        self.partial = b""
        self.last_shown = b"\n"

    def feed(self, data: bytes) -> bytes:
        """Return whole lines, and a progress bar as it stands. With no data the stream has paused: the rest comes."""
        self.received += len(data)
        text, self.partial = self.partial + data, b""
        cut = text.rfind(b"\n") + 1
        if data and len(text) - cut < _LONGEST_LINE_BYTES and text.find(b"\r", cut) < 0:
            text, self.partial = text[:cut], text[cut:]
        return text


class Labeller:
    """Puts the node's name before each line of the streams that share a file, as pdsh does."""

    def __init__(self) -> None:
        self._open: Stream | None = None  # whose line has not been ended
        self._is_bar = False

    def label(self, stream: Stream, text: bytes) -> bytes:
        """Return what to write. The progress bars of several nodes take turns on one line."""
        before, last = b"", stream.last_shown
        if self._open is not stream:
            if last != b"\n":  # its line has been ended for it
                text = text.removeprefix(b"\n")
            if not text:
                stream.last_shown = b"\n"
                return b""
            if self._open:
                before = b"\r" if self._is_bar and _REDRAWS.match(text) else b"\n"
                text = text.removeprefix(b"\r") or text
            last = b"\n"
        whole = last + text
        if b"\r" in whole:
            labelled = stream.label.join(_ROW_STARTS.split(whole))
        else:
            labelled = whole[:-1].replace(b"\n", b"\n" + stream.label) + whole[-1:]
        stream.last_shown = text[-1:]
        self._open = None if stream.last_shown == b"\n" else stream
        shown = before + labelled[1:]
        line_start = shown.rfind(b"\n") + 1
        self._is_bar = b"\r" in shown[line_start:] or (self._is_bar and not line_start)
        return shown

    def end_line(self) -> bytes:
        was_open, self._open = self._open, None
        return b"\n" if was_open else b""


class Excerpt:
    """The start of a node's output, where NCCL says what it chose, and the end, where the failure is."""

    def __init__(self, size: int) -> None:
        self._head_size, self._tail_size = size // 4, size - size // 4
        self._head, self._tail = bytearray(), bytearray()

    def add(self, text: bytes) -> None:
        if not text.endswith(b"\n"):  # the other stream may come next
            text += b"\n"
        if not self._tail:
            cut = text.rfind(b"\n", 0, self._head_size - len(self._head)) + 1
            self._head += text[:cut]
            text = text[cut:]
        self._tail += text
        if len(self._tail) > self._tail_size:
            del self._tail[: self._tail.find(b"\n", -self._tail_size - 1, -1) + 1 or -self._tail_size]

    @property
    def lines(self) -> list[str]:
        return [line.decode(errors="replace") for line in (self._head + self._tail).splitlines() if line.strip()]
