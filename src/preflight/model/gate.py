"""What only the processes of `preflight gate` can observe, since no agent takes part in it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

EventKind = Literal[
    "unresolved",  # the master's name did not resolve while there was time to join
    "unreachable",  # no gate answered at the master
    "other-job",  # only the gate of another job or user did
    "other-token",
    "node-zero-lost",  # during the checks
    "hidden-gpus",  # each process of the node sees one GPU, with the same index
    "shared-gpus",  # several torchruns of the node see the same GPUs
    "settings-refused",  # the node's guard did not accept what node 0 chose for COMMAND
]


@dataclass(frozen=True, slots=True)
class GateEvent:
    node: str
    kind: EventKind
    detail: str
