"""Where a host list comes from, and how its bytes become lines."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from preflight.errors import InputError
from preflight.text import decode, one_line

MAX_FILE_BYTES = 16 * 2**20
STDIN = "-"

_FILE_ENDING = re.compile(
    r"(?:\.(?:txt|ini|hosts|nodes|machines|hostfile|list|lst|cfg|conf|csv|tsv|xlsx?|ya?ml|json)"
    r"|^(?:hosts|hostfile|machinefile|nodefile))$",
    re.IGNORECASE,
)
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods, and .xls
_STEPPED_RANGE = re.compile(r"\[[0-9,/ -]*\]")
# Zero-width characters from web pages, and colour codes from `grep --color`.
_INVISIBLE = re.compile(r"[\ufeff\u00ad\u200b-\u200f\u2060]|\x1b\[[0-9;]*[mK]")
_ODD_SPACE = re.compile("[\v\f\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]")
# Excel on Windows writes a non-breaking space as this one byte, which in UTF-8 never follows an ASCII character.
_ONE_BYTE_SPACES = re.compile(rb"(?<![\x80-\xff])\xa0+")
_CODE_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)  # around a list that was copied from a chat or a wiki
_LINE_END = re.compile("\r{0,2}\n|[\r\u2028\u2029]")


@dataclass(frozen=True, slots=True)
class Source:
    label: str  # a path, an option or a variable, as messages name it
    text: str  # lines end in "\n", and the only other white space is " "
    text_with_tabs: str  # the same with its tabs, which part the cells of a TSV file
    is_file: bool

    @classmethod
    def of(cls, label: str, text: str, *, is_file: bool = False) -> Source:
        text = _LINE_END.sub("\n", _ODD_SPACE.sub(" ", _INVISIBLE.sub("", text)))
        text = _CODE_FENCE.sub("", text)
        return cls(label, text.replace("\t", " "), text, is_file)

    @property
    def has_lines(self) -> bool:
        """Whether this is a file or the like, and not a list on the command line."""
        return self.is_file or "\n" in self.text

    def where(self, line_number: int) -> str:
        return f"{self.label}, line {line_number}" if self.has_lines else self.label

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield the numbered lines that are not blank, with single spaces between their words."""
        for number, line in enumerate(self.text.split("\n"), 1):
            if line := line.strip(" "):
                yield number, " ".join(filter(None, line.split(" "))) if "  " in line else line


def open_source(argument: str | os.PathLike[str], option: str) -> Source:
    """Read the file or stream that an option names, or take its value as the list itself."""
    if not isinstance(argument, str):
        return read_file(os.fspath(argument))
    if argument == STDIN:
        return _read_stdin(option)
    if os.path.lexists(argument) or _looks_like_path(argument):
        return read_file(argument)
    return Source.of(option, argument)


def read_file(path: str) -> Source:
    label = one_line(path)
    try:
        with open(os.path.expanduser(path), "rb") as stream:
            return _read(stream, label)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{label}: no such file") from None
    except IsADirectoryError:
        hint = "" if _looks_like_path(path) else f"; for a host of that name, write '{label},'"
        raise InputError(f"{label}: is a directory, not a host file{hint}") from None
    except OSError as error:
        raise InputError(f"{label}: cannot be read: {error.strerror or error}") from None
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{label}: is not a possible file name") from None


def _looks_like_path(argument: str) -> bool:
    if "\n" in argument or "ssh://" in argument or " python=" in argument or argument.startswith(("pod/", "{")):
        return False
    return (
        argument.startswith(("~", "."))
        or "/" in _STEPPED_RANGE.sub("", argument)
        or _FILE_ENDING.search(argument) is not None
    )


def _read_stdin(option: str) -> Source:
    label = "standard input"
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError(f"{option} - reads standard input, but nothing is piped to it")
    try:
        if hasattr(sys.stdin, "buffer"):
            return _read(sys.stdin.buffer, label)
        return _from_bytes(sys.stdin.read(MAX_FILE_BYTES + 1).encode(errors="replace"), label)
    except OSError as error:
        raise InputError(f"{label}: cannot be read: {error.strerror or error}") from None


def _read(stream: BinaryIO, label: str) -> Source:
    # Pipes have no size to ask for, so read one byte past the limit.
    return _from_bytes(stream.read(MAX_FILE_BYTES + 1), label)


def _from_bytes(data: bytes, label: str) -> Source:
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{label}: is larger than {MAX_FILE_BYTES // 2**20} MiB, the limit for a host file")
    if data.startswith(_WORKBOOK_STARTS):
        raise InputError(f"{label}: is a workbook or an archive; export the sheet as CSV")
    text = decode(_ONE_BYTE_SPACES.sub(lambda found: b" " * len(found[0]), data))
    if "\0" in text:
        raise InputError(f"{label}: is a binary file, not a list of hosts")
    return Source.of(label, text.removesuffix("\x1a"), is_file=True)  # DOS tools end a file with Ctrl-Z
