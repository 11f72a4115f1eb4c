"""The ways in which a job's ranks meet, and how each fared when it was tried."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from preflight.model.network import Port, Probe, Resolution
from preflight.model.ports import Capacity


@dataclass(frozen=True, slots=True)
class Binding:
    port: Port = 0
    error: str = ""
    owner: str = ""


@dataclass(frozen=True, slots=True)
class InitPath:
    size: int = 0
    unwritable: str = ""
    stalled: bool = False


@dataclass(frozen=True, slots=True)
class MasterPlan:
    role: Literal["job", "fallback", "rank 0"]
    node: str
    address: str
    port: int  # 0 lets the kernel choose


@dataclass(frozen=True, slots=True)
class MasterTrial:
    plan: MasterPlan
    binding: Binding
    resolved: dict[str, Resolution]
    probes: dict[str, Probe]  # each node's deciding probe, where the name has several addresses
    addresses: dict[str, str] = field(default_factory=dict)  # where that probe went
    capacity: Capacity | None = None  # of all the nodes that took part together

    @property
    def is_limited(self) -> bool:
        return self.capacity is not None and self.capacity.is_limited

    def works_for(self, nodes: list[str]) -> bool:
        all_connect = all(node in self.probes and self.probes[node].ok for node in nodes)
        return self.plan.node in nodes and all_connect and not self.is_limited


@dataclass(frozen=True, slots=True)
class InitFileTrial:
    paths: dict[str, InitPath]
    planter: str = ""
    sightings: dict[str, str] = field(default_factory=dict)  # "ok", "unshared", "unlockable", NO_ANSWER or an error
