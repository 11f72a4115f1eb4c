"""Pick the dumps out of the files that the user named, and read them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import msgspec

from preflight.errors import InputError
from preflight.explain.dumps.plain_pickle import load_plain
from preflight.model.dumps import Dump
from preflight.text import one_line

MOST_BYTES = 64 << 20
_START_BYTES = 1024
_PICKLE = re.compile(rb"\x80[\x02-\x05](?:\x95.{8})?\}.*?(?:pg_config|pg_status|entries)", re.DOTALL)
_JSON = re.compile(rb'\s*\{.*?"(?:pg_config|pg_status|collective_seq_id|nccl_comm_state)"\s*:', re.DOTALL)
_RANK = re.compile(r"(\d{1,7})(?:\.[a-z]+)?$")


@dataclass
class Dumps:
    by_rank: dict[int, Dump] = field(default_factory=dict)
    unreadable: dict[int, str] = field(default_factory=dict)  # each with a sentence that says why


def is_dump(path: str) -> bool:
    """Tell a dump by its start. Only plain files are looked at, since a pipe can be read only once."""
    if path == "-" or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            start = file.read(_START_BYTES)
    except OSError:
        return False
    return bool(_PICKLE.match(start) or _JSON.match(start))


def _load(path: str) -> Dump:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES >> 20} MiB")
        data = file.read(MOST_BYTES)
    dump = msgspec.convert(load_plain(data) if data[:1] == b"\x80" else msgspec.json.decode(data), Dump, strict=False)
    # Most of a dump is the stacks of collectives that are long over.
    last = len(dump.entries) - 1
    return replace(
        dump, entries=[e if e.is_pending or at == last else replace(e, frames=[]) for at, e in enumerate(dump.entries)]
    )


def load_dumps(paths: Sequence[str]) -> Dumps:
    """Read the dumps of one job. Raises InputError."""
    by_rank: dict[int, str] = {}
    for path in paths:
        if not (number := _RANK.search(os.path.basename(path))):
            raise InputError(f"{one_line(path)} is a flight recorder dump, and its name must end in its rank")
        first = by_rank.setdefault(int(number[1]), path)
        if os.path.splitext(first)[0] != os.path.splitext(path)[0]:  # the same dump may be there as JSON too
            raise InputError(
                f"{one_line(first)} and {one_line(path)} are both dumps of rank {int(number[1])}; give those of one job"
            )
    dumps = Dumps()
    for rank, path in sorted(by_rank.items()):
        try:
            dumps.by_rank[rank] = _load(path)
        except (OSError, ValueError, RecursionError) as error:
            dumps.unreadable[rank] = one_line(f"{path} cannot be read as a flight recorder dump: {str(error)[:200]}")
    if dumps.unreadable and not dumps.by_rank:
        raise InputError(next(iter(dumps.unreadable.values())))
    return dumps
