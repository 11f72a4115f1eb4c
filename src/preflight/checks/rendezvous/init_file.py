"""The file through which ranks meet under a file:// rendezvous."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from preflight.checks.fault import Fault
from preflight.checks.view import ClusterView
from preflight.model.rendezvous import InitFileTrial
from preflight.text import quote


class _Kind(NamedTuple):
    summary: str
    fix: str
    job_error: str = "A hang in init_process_group, then Wait timeout"


_STALE = _Kind(
    "The init file is left over from an earlier job, whose keys the ranks would read.",
    "Use a new path for each job, or remove the file if no job is using it.",
    "Connection refused, as ranks connect to the earlier job's addresses, or a hang",
)
_UNWRITABLE = _Kind(
    "The init file cannot be written.",
    "Use a folder that is mounted and writable on every node.",
    "Read-only file system or Permission denied; with no folder, a hang in init_process_group",
)
_UNSHARED = _Kind(
    "The init file's folder is not shared with the other nodes.",
    "Mount the same file system at this path on every node.",
)
_UNLOCKABLE = _Kind(
    "flock does not hold between the nodes on this file system.",
    "Mount it with locking on (no nolock or localflock), or use a TCP rendezvous.",
)
_UNSEEN = "a file made there on another node does not appear"


def _problems(trial: InitFileTrial, path: str) -> Iterator[tuple[_Kind, str, str]]:
    """Yield the kind, the node and the detail of each problem."""
    for node, own in trial.paths.items():
        if own.unwritable:
            yield _UNWRITABLE, node, own.unwritable
        if own.size:
            yield _STALE, node, f"{path} holds {own.size:,} bytes"
    for node, sighting in trial.sightings.items():
        if sighting == "unshared":
            yield _UNSHARED, node, _UNSEEN
        elif sighting == "unlockable":
            yield _UNLOCKABLE, node, "a lock on a file there fails, or does not keep this node out"
        elif sighting != "ok":
            yield _UNWRITABLE, node, sighting
    sightings = list(trial.sightings.values())
    if "unshared" in sightings and sightings.count("ok") <= 1:  # the node that made the file is alone as well
        yield _UNSHARED, trial.planter, _UNSEEN


def init_file_faults(view: ClusterView, trial: InitFileTrial, path: str) -> Iterator[Fault]:
    for kind, node, detail in _problems(trial, path):
        if node in view.jobs:
            yield Fault(
                code="rendezvous.file",
                nodes={node: detail},
                summary=kind.summary,
                fix=kind.fix,
                commands={node: f"rm -f {quote(path)}"} if kind is _STALE else {},
                job_error=kind.job_error,
            )
