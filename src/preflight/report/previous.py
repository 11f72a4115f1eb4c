"""Find the last whole sweep of a cluster among saved reports."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from preflight.errors import InputError
from preflight.model.report import unix_time
from preflight.saved import load_as


class _Named(TypedDict):
    name: str


class _Outline(TypedDict, total=False):
    schema: int
    nodes: list[_Named]
    command: str
    started: str
    interrupted: bool
    name: str
    resume: list[str]
    not_resumed: dict[str, str]


def _is_whole_sweep_of(saved: _Outline, name: str, hosts: Collection[str]) -> bool:
    """Nodes come and go, so a cluster is the same while it has its name and the sweep covered most of today's nodes."""
    shared = {node["name"] for node in saved.get("nodes", [])}.intersection(hosts)
    is_whole = saved.get("command") == "sweep" and not any(map(saved.get, ("interrupted", "resume", "not_resumed")))
    return is_whole and saved.get("name", "") == name and 2 * len(shared) > len(hosts)


def _json_files(folders: Iterable[Path]) -> list[tuple[float, str]]:
    """Return each JSON file with the time of its last change, the newest first."""
    found = []
    for path in (path for folder in folders for path in folder.glob("*.[jJ][sS][oO][nN]")):
        with suppress(OSError):
            if path.is_file():
                found.append((path.stat().st_mtime, str(path)))
    return sorted(found, reverse=True)


def last_whole_sweep(outputs: Iterable[str], name: str, hosts: Collection[str]) -> str | None:
    """Return the report of the sweep that started last, in the folders of these outputs."""
    best, found = (False, -math.inf), None
    for changed, path in _json_files({Path(output).parent for output in outputs}):
        if (True, changed) < best:  # a sweep starts before it is saved, so the older files need not be read
            break
        with suppress(InputError):  # the folder may hold any other JSON
            saved = load_as(path, _Outline)
            if (started := unix_time(saved.get("started", ""))) is None or not _is_whole_sweep_of(saved, name, hosts):
                continue
            # A sweep of a suspect and one peer must not become the measure of the next one.
            if (rank := (len(saved["nodes"]) > 2, started)) > best:
                best, found = rank, path
    return found
