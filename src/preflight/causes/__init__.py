"""Every cause, written once. Among findings of one severity, those with earlier codes are shown first."""

from __future__ import annotations

from types import ModuleType
from typing import TypeVar

from preflight.causes import (
    access,
    collective,
    gpus,
    hangs,
    host,
    incomplete,
    job,
    logs,
    network,
    pods,
    rdma,
    rendezvous,
    storage,
)
from preflight.causes.cause import Action, Cause, Code, Column, Fix, Place, fill

__all__ = ["CAUSES", "CODES", "SECTIONS", "Action", "Cause", "Code", "Column", "Fix", "Place", "causes_of", "fill"]

T = TypeVar("T")

_SUBJECTS = {
    "Reaching the nodes": access,
    "Pods": pods,
    "The network": network,
    "The rendezvous": rendezvous,
    "The job, its software and its settings": job,
    "GPUs": gpus,
    "RDMA": rdma,
    "Shared memory, limits and clocks": host,
    "Storage": storage,
    "Collectives": collective,
    "Jobs that hang": hangs,
    "What could not be checked": incomplete,
    "How a job ended": logs,
}


def _constants(subject: ModuleType, kind: type[T]) -> list[T]:
    """Return a subject's constants in the order of its source. A subject that is a folder lists its files in PARTS."""
    parts = getattr(subject, "PARTS", (subject,))
    return list(dict.fromkeys(value for part in parts for value in vars(part).values() if isinstance(value, kind)))


SECTIONS = {title: _constants(subject, Code) for title, subject in _SUBJECTS.items()}
CODES = {code.name: code for codes in SECTIONS.values() for code in codes}
CAUSES = [cause for subject in _SUBJECTS.values() for cause in _constants(subject, Cause)]


def causes_of(code: str) -> list[Cause]:
    """Return the causes that share a code. A later release's code has none."""
    return [cause for cause in CAUSES if cause.code.name == code]
