"""What one rank's flight recorder holds."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from preflight.model.live.readings import Frame


@dataclass(frozen=True, slots=True)
class RecordedCall:
    """One collective, or one send or receive."""

    process_group: tuple[str, str]  # its name, which is the same on all members, and what it is for
    profiling_name: str  # such as "nccl:all_reduce" or "nccl:recv 2<-3"
    collective_seq_id: int
    pg_id: int = -1  # the group's number on this rank alone
    input_sizes: list[list[int]] = field(default_factory=list)
    input_dtypes: list[str] = field(default_factory=list)
    state: str = ""
    retired: bool = False
    is_p2p: bool = False
    frames: list[Frame] = field(default_factory=list)

    @property
    def group(self) -> str:
        return self.process_group[0]

    @property
    def operation(self) -> str:
        return self.profiling_name.rpartition(":")[2]

    @property
    def is_pending(self) -> bool:
        return not self.retired and self.state != "completed"


@dataclass(frozen=True, slots=True)
class GroupConfig:
    ranks: str | list[int] = ""

    @property
    def members(self) -> list[int]:
        return self.ranks if isinstance(self.ranks, list) else list(map(int, re.findall(r"\d{1,9}", self.ranks)))


@dataclass(frozen=True, slots=True)
class GroupStatus:
    last_completed_collective: int = -1


@dataclass(frozen=True, slots=True)
class Dump:
    pg_config: dict[str, GroupConfig]  # by name
    entries: list[RecordedCall] = field(default_factory=list)  # oldest first; it may hold only those that are pending
    pg_status: dict[str, GroupStatus] = field(default_factory=dict)  # by pg_id
