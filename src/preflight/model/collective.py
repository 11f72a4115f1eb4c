"""Collectives that were tried, and how each rank ended."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from preflight.model.report import Backend, Setting
from preflight.model.settings import Settings

# In the order in which a rank runs them.
OPERATIONS = ("all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all", "barrier")
PHASES = ("start", "init_process_group", "ncclCommInitRank", *OPERATIONS, "done")

Symptom = Literal["wrong", "error", "timeout"]
Change = Mapping[str, str | None]  # the variables that a trial sets, or with None unsets


@dataclass(frozen=True, slots=True)
class TaskResult:
    """How one child of the torch process ended. It is "untested" where a call of preflight's own failed."""

    status: Literal["ok", "wrong", "error", "timeout", "stopped", "lost", "untested"]
    phase: str
    error: str = ""
    log: list[str] = field(default_factory=list)
    active_seconds: float = 0.0  # from its start to the last progress that it made
    address_space: int | None = None  # its `ulimit -v` in bytes, if it had one
    seconds: float = 0.0  # for one timed all_reduce or matrix product
    gpus: int = 0
    model: str = ""  # of the GPU that computed a product


class Slot(NamedTuple):
    """The place of one rank. With Gloo it has no GPU."""

    node: str
    gpu: int | None


@dataclass(frozen=True, kw_only=True)
class Group:
    """Ranks that are to run the collectives together.

    A "check" is expected to pass. "job" tries the job's own settings where they differ from the recommended ones.
    A "trial" helps to explain the failure of another attempt.
    """

    role: Literal["check", "job", "bandwidth", "trial"]
    purpose: str
    backend: Backend
    slots: tuple[Slot, ...]
    operations: tuple[str, ...]
    recommended: Settings  # as they were at the time
    job_settings: Mapping[str, Mapping[str, Setting]]  # by node; kept here, since a node can be lost later
    as_job: bool = False  # the recommended settings are not applied
    change: Change = field(default_factory=dict)  # applied last
    deadline: float | None = None  # in seconds, where it is shorter than --collective-timeout
    benchmark_bytes: int = 0
    diagnostics: tuple[str, ...] = ()  # the variables that turn on NCCL's own diagnostics
    explains: int | None = None  # for a trial, the place of the failed attempt among all attempts
    is_repeat: bool = False

    @cached_property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(slot.node for slot in self.slots))

    @cached_property
    def settings(self) -> Settings:
        """How the ranks' environment differs from the job's."""
        base = Settings() if self.as_job else self.recommended
        if not self.change:
            return base
        removed = [name for name, value in self.change.items() if value is None]
        env = {}
        for node in self.nodes:
            merged = {**base.env.get(node, {}), **self.change}
            env[node] = {name: value for name, value in merged.items() if value is not None}
        return Settings(env, [*base.unset, *removed])


@dataclass(frozen=True)
class Attempt:
    """A group that has run."""

    group: Group
    results: list[TaskResult]  # by rank
    seconds: float

    def __hash__(self) -> int:
        return hash((self.group.slots[0], self.seconds))

    @property
    def backend(self) -> Backend:
        return self.group.backend

    @property
    def settings(self) -> Settings:
        return self.group.settings

    @cached_property
    def ok(self) -> bool:
        return all(result.status == "ok" for result in self.results)

    @cached_property
    def symptom(self) -> Symptom | None:
        """The most telling way in which a rank failed. The others only wait for a rank that has an error."""
        statuses = {result.status for result in self.results}
        if "wrong" in statuses:
            return "wrong"
        if "error" in statuses:
            return "error"
        return None if self.ok else "timeout"

    @cached_property
    def witnesses(self) -> list[tuple[Slot, TaskResult]]:
        """The ranks that show the symptom."""
        statuses = ("timeout", "stopped") if self.symptom == "timeout" else (self.symptom,)
        return [rank for rank in zip(self.group.slots, self.results, strict=True) if rank[1].status in statuses]

    @property
    def failed_operation(self) -> str:
        """The earliest collective that a rank failed in. A failure before the first one counts as the first."""
        phases = {result.phase for _, result in self.witnesses}
        earliest = next((phase for phase in PHASES if phase in phases), "")
        return earliest if earliest in OPERATIONS else OPERATIONS[0]

    @property
    def fails_on_extra_demand(self) -> bool:
        """Only the all_to_all fails. It connects every pair of ranks, which DDP and FSDP never ask for."""
        return self.symptom in ("error", "timeout") and self.failed_operation == "all_to_all"

    @property
    def was_cut_short(self) -> bool:
        """It ran into a shortened deadline, so it may only have been slow."""
        return self.symptom == "timeout" and self.group.deadline is not None

    @cached_property
    def active_seconds(self) -> float:
        return max(result.active_seconds for result in self.results)

    @property
    def bus_gigabytes_per_second(self) -> float | None:
        """The bus bandwidth as nccl-tests defines it: each byte crosses the slowest link 2(n-1)/n times."""
        ranks, slowest = len(self.results), max(result.seconds for result in self.results)
        if self.group.role != "bandwidth" or not self.ok or slowest <= 0:
            return None
        return self.group.benchmark_bytes / slowest / 1e9 * 2 * (ranks - 1) / ranks


class Product(NamedTuple):
    """A matrix product that one GPU computed, or with Gloo one CPU."""

    slot: Slot
    size: int
    result: TaskResult
