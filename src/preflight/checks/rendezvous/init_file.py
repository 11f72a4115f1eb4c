"""The file through which ranks meet under a file:// rendezvous."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.causes import Cause, rendezvous, storage
from preflight.checks.fault import Fault
from preflight.checks.view import ClusterView
from preflight.model.rendezvous import InitFileTrial
from preflight.model.storage import NO_ANSWER
from preflight.text import quote

_UNSEEN = "a file made there on another node does not appear"


def _problems(trial: InitFileTrial, path: str) -> Iterator[tuple[Cause, str, str]]:
    """Yield the cause, the node and the detail of each problem."""
    for node, own in trial.paths.items():
        if own.stalled:
            yield storage.NO_ANSWER, node, f"{path}: no answer (--storage-timeout)"
        if own.unwritable:
            yield rendezvous.FILE_UNWRITABLE, node, own.unwritable
        if own.size:
            yield rendezvous.FILE_STALE, node, f"{path} holds {own.size:,} bytes"
    for node, sighting in trial.sightings.items():
        if sighting == "unshared":
            yield rendezvous.FILE_UNSHARED, node, _UNSEEN
        elif sighting == "unlockable":
            yield rendezvous.FILE_UNLOCKABLE, node, "a lock on a file there fails, or does not keep this node out"
        elif sighting == NO_ANSWER:
            yield storage.NO_ANSWER, node, f"{path}: no answer to a write or a lock beside it (--storage-timeout)"
        elif sighting != "ok":
            yield rendezvous.FILE_UNWRITABLE, node, sighting
    sightings = list(trial.sightings.values())
    if "unshared" in sightings and sightings.count("ok") <= 1:  # the node that made the file is alone as well
        yield rendezvous.FILE_UNSHARED, trial.planter, _UNSEEN


def init_file_faults(view: ClusterView, trial: InitFileTrial, path: str) -> Iterator[Fault]:
    for cause, node, detail in _problems(trial, path):
        if node in view.jobs:
            yield Fault(cause=cause, values={"path": quote(path)}, nodes={node: detail})
