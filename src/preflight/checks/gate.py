"""What the processes of `preflight gate` saw while they joined, and when they got their settings."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.causes import Cause, access, incomplete, rendezvous
from preflight.causes.job import gate
from preflight.checks.fault import Fault
from preflight.model.gate import EventKind
from preflight.model.observations import Observations
from preflight.model.ranks import backend_of

_FAILURES: dict[EventKind, Cause] = {
    "unresolved": rendezvous.UNRESOLVED,
    "unreachable": rendezvous.NO_ANSWER,
    "other-job": gate.OTHER_JOB,
    "other-token": access.WRONG_TOKEN,
    "node-zero-lost": access.NODE_ZERO_LOST,
    "settings-refused": gate.SETTINGS_REFUSED,
}


def gate_faults(observations: Observations) -> Iterator[Fault]:
    for event in observations.gate:
        nodes = {event.node: event.detail}
        if event.kind in _FAILURES:
            yield Fault(cause=_FAILURES[event.kind], nodes=nodes)
        elif event.kind == "shared-gpus" and backend_of(observations) == "nccl":
            yield Fault(cause=gate.SHARED_GPUS, nodes=nodes)
        elif event.kind == "hidden-gpus" and event.node in observations.nodes:
            yield Fault(cause=incomplete.GPUS_OF_OTHER_PROCESSES, severity="warn", nodes=nodes)
