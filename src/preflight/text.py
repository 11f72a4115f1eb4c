"""Small helpers for text that people read."""

from __future__ import annotations

import io
import json
import re
import shlex
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")

# Control characters other than tab and newline, direction overrides, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would act on."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_tree(value: Any) -> Any:
    """Apply `printable` to every string of a decoded JSON value."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, list):
        return [printable_tree(item) for item in value]
    if isinstance(value, dict):
        return {printable(key): printable_tree(item) for key, item in value.items()}
    return value


def one_line(text: str) -> str:
    """Return text, such as a path, in a form that fits one line of a message."""
    return printable(text).replace("\n", "\\n")


def decode(data: bytes) -> str:
    """Return a file's text. It may be UTF-16, which PowerShell's `>` writes, or start with a byte order mark."""
    return data.decode(json.detect_encoding(data), errors="replace")


def text_stream(file: io.BufferedReader) -> io.TextIOWrapper:
    """Read a file as `decode` does, a piece at a time. Line ends stay as they are."""
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="replace", newline="")


def quote(text: str) -> str:
    """Quote text as one word for a shell."""
    quoted = shlex.quote(text)
    return f"'{text}'" if quoted.startswith("=") else quoted  # zsh expands a leading = to a command's path


def group_by(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Group items by a key, in the order in which they come."""
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def rate(gbps: float) -> str:
    return f"{gbps:.1f} Gb/s" if gbps >= 1 else f"{gbps * 1000:.0f} Mb/s"


def size(number: float) -> str:
    return f"{number / 2**30:.1f} GiB" if number >= 2**30 else f"{number / 2**20:.0f} MiB"
