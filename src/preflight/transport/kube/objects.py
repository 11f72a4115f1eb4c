"""The parts of Kubernetes' objects that preflight reads."""

from __future__ import annotations

from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")


class _Object(msgspec.Struct, rename="camel", frozen=True):
    pass


class Named(_Object, frozen=True):
    name: str = ""


class Metadata(Named, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Named] = []
    deletion_timestamp: str | None = None


class Explained(_Object, frozen=True):
    reason: str = ""
    message: str = ""

    @property
    def why(self) -> str:
        return ": ".join(filter(None, [self.reason, self.message]))


class Condition(Explained, frozen=True):
    type: str = ""
    status: str = ""


class Termination(Explained, frozen=True):
    exit_code: int = 0


class ContainerState(_Object, frozen=True):
    waiting: Explained | None = None
    terminated: Termination | None = None


class ContainerStatus(Named, frozen=True):
    state: ContainerState = ContainerState()


class Status(Explained, frozen=True):
    phase: str = ""
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []

    def unmet(self, kind: str) -> Condition | None:
        return next((c for c in self.conditions if c.type == kind and c.status != "True"), None)


class PodSpec(_Object, frozen=True):
    containers: list[Named]
    node_name: str = ""


class Pod(_Object, frozen=True):
    metadata: Metadata
    spec: PodSpec
    status: Status = Status()

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")


class KubeNode(_Object, frozen=True):
    metadata: Metadata
    status: Status = Status()


class Event(Explained, frozen=True):
    type: str = ""


class Items(msgspec.Struct, Generic[T]):
    items: list[T]
