"""A job that `preflight run` starts: what its nodes say, and how it went."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

# What a node finds when it asks after another. With the first three, the other node's keeper has answered.
Standing = Literal["attended", "unattended", "ending", "refused", "silent"]
Absence = Literal[
    "down",  # neither the login node nor the other nodes reach it
    "killed",  # it takes a login, and the job is no longer there
    "disconnected",  # the login node was out of touch for --disconnect-timeout
]


@dataclass(frozen=True, slots=True)
class Readiness:
    found: bool  # COMMAND's program
    entered: bool  # the login node's current folder
    path: str  # where the program was looked for
    slurm_step: str  # the id of the step that the agent runs in, if any
    slurm_node: str
    slurm_variables: Sequence[str] = ()  # the names of those that the agent has


@dataclass(frozen=True, slots=True)
class Peer:
    """Where the keeper of a job answers the other nodes."""

    node: int
    addresses: Sequence[str]
    port: int


@dataclass(frozen=True)
class Start:
    """How the job starts on one node."""

    command: Sequence[str]
    env: Mapping[str, str]
    unset: Sequence[str]


@dataclass(frozen=True, slots=True)
class JobOutput:
    is_last: bool
    is_held_open: bool  # COMMAND is over, and a silent process still has its streams
    stdout: bytes = b""  # these two are attached to the reply
    stderr: bytes = b""


@dataclass(frozen=True, slots=True)
class NodeFailure:
    """How the job failed on one node, other than by preflight's ending it."""

    node: str
    what: str  # as in "exited with status 3"
    status: int = 1
    absence: Absence | None = None
    last_line: str = ""


@dataclass(frozen=True)
class JobOutcome:
    failures: Sequence[NodeFailure] = field(default_factory=list)  # in the order in which they showed
    output: str = ""  # from before the job was ended, with the node's name before each line
