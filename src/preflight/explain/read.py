"""Step 1: turn the files, folders and pipes that the user named into blocks of text."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import re
import stat
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, cast

from preflight.errors import InputError
from preflight.text import one_line, text_stream

BLOCK_SIZE = 1 << 19  # characters
_SAMPLE_SIZE = 1 << 16
_CONTROL_CHARACTER = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_ARCHIVES = {b"PK\x03\x04": "a zip archive", b"\x28\xb5\x2f\xfd": "compressed with zstd"}
_DECOMPRESSORS: dict[bytes, Callable[[io.BufferedReader], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh[1-9]1AY&SY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError)
_SAVED_REPORT = re.compile(r'\{\s*"schema": ?\d+,\s*"verdict":.*\n(?:[ \t].*\n)*\}\s*')


class NotALog(InputError):
    """The source holds no text."""


class CutShort(InputError):
    """The compressed stream broke off. The blocks before the break are good."""


@dataclass(frozen=True, slots=True)
class LogSource:
    path: str  # "-" is standard input

    @property
    def name(self) -> str:
        return "stdin" if self.path == "-" else one_line(self.path)


def find_sources(paths: Sequence[str]) -> list[LogSource]:
    """List each file once. Folders are walked in the order of their names."""
    if not paths:
        raise InputError("no log given: name a file or a folder, or - for standard input")
    found: dict[str, LogSource] = {}
    for path in paths:
        sources = list(_walk(path)) if path != "-" and os.path.isdir(path) else [LogSource(path)]
        if not sources:
            raise InputError(f"{LogSource(path).name} holds no files")
        for source in sources:
            found.setdefault("-" if source.path == "-" else os.path.realpath(source.path), source)
    return list(found.values())


def _walk(folder: str) -> Iterator[LogSource]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {LogSource(error.filename).name}: {error.strerror}")

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            path = os.path.join(parent, name)
            if not name.startswith(".") and os.path.isfile(path):  # opening a FIFO would wait for ever
                yield LogSource(path)


def read_blocks(source: LogSource) -> Iterator[str]:
    """Yield the text of a source, decompressed, in blocks of bounded size."""
    try:
        with ExitStack() as stack:
            content = _Content(stack.enter_context(_open(source)))
            file: io.BufferedReader = io.BufferedReader(content, BLOCK_SIZE)
            if decompress := _decompressor(file.peek(), source):
                content = _Content(stack.enter_context(decompress(file)), damage=_DAMAGE)
                file = io.BufferedReader(content, BLOCK_SIZE)
            _skip_hole(file)
            stream = text_stream(file)
            has_text = False
            while block := stream.read(BLOCK_SIZE):
                if not has_text and block.strip("\0 \t\r\n"):
                    _refuse_other_files(block, source)
                    has_text = True
                yield block
    except OSError as error:
        raise InputError(f"cannot read {source.name}: {error.strerror or error}") from error
    if content.damaged:
        raise CutShort(f"{source.name} is damaged or cut short")
    if not has_text:
        raise NotALog(f"{source.name} is empty")


class _Content(io.RawIOBase):
    """A stream that fills every read, so that `peek` sees enough of a slow pipe, and that ends at any damage.

    It also remembers its end, because a terminal would otherwise wait for a second Ctrl-D.
    """

    def __init__(self, stream: io.BufferedIOBase, damage: tuple[type[Exception], ...] = ()) -> None:
        self._stream, self._damage = stream, damage
        self._ended = self.damaged = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        filled = 0
        while filled < len(buffer) and not self._ended:
            try:
                piece = self._stream.read1(len(buffer) - filled)
            except self._damage:
                piece, self.damaged = b"", True
            self._ended = not piece
            buffer[filled : filled + len(piece)] = piece
            filled += len(piece)
        return filled


@contextmanager
def _open(source: LogSource) -> Iterator[io.BufferedIOBase]:
    if source.path == "-":
        if sys.stdin is None:
            raise NotALog("stdin is closed")
        yield cast(io.BufferedIOBase, sys.stdin.buffer)
        return
    with open(source.path, "rb") as file:
        if stat.S_ISCHR(os.fstat(file.fileno()).st_mode) and not file.isatty():  # /dev/zero never ends
            raise NotALog(f"{source.name} is a device, not a log")
        yield file


def _decompressor(start: bytes, source: LogSource) -> Callable[[io.BufferedReader], io.BufferedIOBase] | None:
    for magic, kind in _ARCHIVES.items():
        if start.startswith(magic):
            raise NotALog(f"{source.name} is {kind}: unpack it first")
    return next((decompress for magic, decompress in _DECOMPRESSORS.items() if re.match(magic, start)), None)


def _skip_hole(file: io.BufferedReader) -> None:
    """Skip the NULs at the start of a log that was truncated while the job still wrote to it."""
    while (start := file.peek()).startswith(b"\0"):
        file.read(len(start) - len(start.lstrip(b"\0")))


def _refuse_other_files(block: str, source: LogSource) -> None:
    # NULs do not make a file binary: a log that several nodes write over NFS has holes full of them.
    sample = block.replace("\0", "")[:_SAMPLE_SIZE]
    has_controls = len(_CONTROL_CHARACTER.findall(sample)) > max(2, len(sample) // 25)
    if has_controls or sample.startswith("\x7fELF") or sample.count("\ufffd") > len(sample) // 2:
        raise NotALog(f"{source.name} is a binary file, not a log")
    if _SAVED_REPORT.fullmatch(block):
        raise NotALog(f"{source.name} is a saved report, not a log: open it with preflight report")
