"""Reports to JSON and back. `python -m preflight.saved` prints their JSON Schema."""

from __future__ import annotations

import io
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import fields, is_dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec

from preflight.errors import InputError
from preflight.model.report import SCHEMA, Report
from preflight.text import decode, one_line, printable_tree, size

T = TypeVar("T")
MAX_BYTES = 1 << 30
_CHUNK_BYTES, _START_BYTES = 1 << 20, 4096
# Deeper values stay on one line, which gives each pair, rank, check and fact a line of its own for grep. msgspec's
# formatter indents every level, and its output takes two thirds more space and memory.
_INDENTED_LEVELS = 4
_FRAGMENTS_IN_A_PIECE = 4096
_BEYOND_ASCII = re.compile("[^\x00-\x7e]+")
_SIGNS_OF_CONTROLS = ("\\u", "\\r", "\\b", "\\f", "\x7f")  # how JSON can hold what a terminal would act on


class _Versioned(msgspec.Struct):
    schema: int


def json_pieces(report: Report) -> Iterator[str]:
    """Yield the report as indented JSON, in pieces, since that of a large cluster is hundreds of megabytes.

    It is pure ASCII, so that no locale or terminal can misread it.
    """
    fragments = chain(_indented(report, 0), [b"\n"])
    while piece := b"".join(islice(fragments, _FRAGMENTS_IN_A_PIECE)):
        yield _BEYOND_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], piece.decode())


def _on_one_line(value: Any) -> bytes:
    try:
        encoded = msgspec.json.encode(value)
    except UnicodeEncodeError:  # undecodable bytes from a command line or an environment
        encoded = msgspec.json.encode(printable_tree(msgspec.to_builtins(value)))
    return msgspec.json.format(encoded, indent=0)


def _indented(value: Any, level: int) -> Iterator[bytes]:
    if level < _INDENTED_LEVELS and is_dataclass(value):
        value = {entry.name: getattr(value, entry.name) for entry in fields(value)}
    if level >= _INDENTED_LEVELS or not value or not isinstance(value, dict | list):
        yield _on_one_line(value)
        return
    outer = b"\n" + b"  " * level
    opening, closing = (b"{", b"}") if isinstance(value, dict) else (b"[", b"]")
    for at, item in enumerate(value):
        yield (b"," if at else opening) + outer + b"  "
        if isinstance(value, dict):
            yield _on_one_line(item) + b": "
            item = value[item]
        yield from _indented(item, level + 1)
    yield outer + closing


def load_report(path: str | Path) -> Report:
    """Read a saved report, from stdin when `path` is `-`."""
    return load_as(path, Report)


def load_as(path: str | Path, kind: type[T]) -> T:
    """Read a report into `kind`. Fields that it does not have are skipped while parsing, which saves time."""
    from_stdin = str(path) == "-"
    name = "standard input" if from_stdin else one_line(str(path))
    try:
        with nullcontext(sys.stdin.buffer) if from_stdin else open(path, "rb") as file:
            data = _read(file, name)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    try:
        text = decode(data).strip()
        _check_schema(text, name)
        value = msgspec.json.decode(text, type=kind)
        is_plain = text.isascii() and not any(sign in text for sign in _SIGNS_OF_CONTROLS)
        return value if is_plain else msgspec.convert(printable_tree(msgspec.to_builtins(value)), kind)
    except msgspec.DecodeError as error:
        raise InputError(f"{name} is not a valid preflight report: {error}") from None
    except RecursionError:
        raise InputError(f"{name} is not a preflight report: it is nested too deeply") from None


def _read(file: BinaryIO, name: str) -> bytes:
    """Read a report, and refuse as soon as it shows that the file is something else or is too large."""
    too_large = InputError(f"{name} is over {size(MAX_BYTES)}, the limit for a report")
    with suppress(io.UnsupportedOperation):
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise too_large
    data = bytearray(file.read(_CHUNK_BYTES))
    if decode(bytes(data[:_START_BYTES])).lstrip()[:1] not in "{[":
        raise InputError(f"{name} is not JSON; save a report with --output RUN.json or --format json")
    while chunk := file.read(_CHUNK_BYTES):
        data += chunk
        if len(data) > MAX_BYTES:
            raise too_large
    return bytes(data)


def _check_schema(text: str, name: str) -> None:
    if not text:
        raise InputError(f"{name} is empty")
    try:
        schema = msgspec.json.decode(text, type=_Versioned).schema
    except msgspec.ValidationError:
        schema = 0
    except msgspec.DecodeError as error:
        if "truncated" in str(error):
            raise InputError(f"{name} is truncated: the JSON stops before its end") from None
        raise InputError(f"{name} is truncated or damaged: {error}") from None
    if schema < 1:
        raise InputError(f"{name} is not a preflight report: it has no schema number")
    if schema > SCHEMA:
        raise InputError(f"{name} has schema {schema} and this preflight reads up to {SCHEMA}; upgrade preflight")


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of a report. It allows unknown fields, since releases may add some."""
    schema = msgspec.json.schema(Report)
    schema["$defs"]["Report"]["properties"]["schema"] = {"const": SCHEMA}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "preflight report", **schema}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
