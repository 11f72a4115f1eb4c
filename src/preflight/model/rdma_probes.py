"""RDMA probes between ports, and their results."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from preflight.model.rdma import Gid, RdmaPort

AUTOMATIC_GID = -1  # the value of NCCL_IB_GID_INDEX that leaves the choice to NCCL
CROSS_NIC = "NCCL_CROSS_NIC"


class End(NamedTuple):
    """A port, with the entry of its GID table that it connects from."""

    node: str
    device: str
    port: int
    rail: str
    gid_index: int

    @property
    def label(self) -> str:
        """The port's name as NCCL_IB_HCA takes it. Most devices have only port 1."""
        return self.device if self.port == 1 else f"{self.device}:{self.port}"


class Path(NamedTuple):
    """Two ports. A probe writes both ways, since even a write in one direction needs acknowledgements in the other."""

    source: End
    target: End

    @property
    def rail(self) -> str:
        """The rail of both ports, or nothing for a path across rails."""
        return self.source.rail if self.source.rail == self.target.rail else ""


class PathFailure(NamedTuple):
    kind: Literal["dead", "mtu", "corrupt"]
    detail: str


Results = dict[Path, PathFailure | None]  # None is a pass


class SetupError(NamedTuple):
    """The call to libibverbs that failed before a port could be probed."""

    call: str
    errno: int


class Bandwidth(NamedTuple):
    sender: End
    receiver: End
    gbps: float


@dataclass(frozen=True, slots=True)
class OpenedPort:
    """What a peer needs to connect to a port, or else why the port could not be opened."""

    lid: int = 0
    gid: str = ""
    mtu: int = 0
    key: int = 0
    addresses: list[int] = field(default_factory=list)  # one for each connection, as in `queues`
    queues: list[int] = field(default_factory=list)
    failed_call: str = ""
    errno: int = 0


@dataclass(frozen=True, slots=True)
class StepAnswer:
    """An agent's answer to one step of the probes. Each step fills its own lists, or else `error` is set."""

    error: str = ""
    ports: list[OpenedPort] = field(default_factory=list)
    errors: list[int] = field(default_factory=list)
    small: list[int] = field(default_factory=list)
    full: list[int] = field(default_factory=list)
    intact: list[bool] = field(default_factory=list)
    gbps: list[float] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Probed:
    """The results under one set of settings. The cached views keep it cheap to judge a large cluster many times."""

    results: Results = field(default_factory=dict)

    @cached_property
    def failed(self) -> dict[Path, PathFailure]:
        return {path: failure for path, failure in self.results.items() if failure}

    @cached_property
    def working(self) -> set[End]:
        """The ends on which a probe passed."""
        return {end for path, failure in self.results.items() if not failure for end in path}

    @cached_property
    def passed_by_rail(self) -> dict[str, list[Path]]:
        passed: dict[str, list[Path]] = {}
        for path, failure in self.results.items():
            if not failure:
                passed.setdefault(path.rail, []).append(path)
        return passed


@dataclass(frozen=True)
class GidTrial(Probed):
    """The probes, repeated under other values of NCCL_IB_GID_INDEX. The results are filed under the job's own paths."""

    indexes: dict[str, int]  # by node
    moved: dict[End, End]  # the job's ends that these values change, and what each becomes


@dataclass(frozen=True)
class RdmaSurvey(Probed):
    """The RDMA probes of a run, under the job's own settings."""

    ports: dict[End, RdmaPort] = field(default_factory=dict)  # those that the job may use
    side_rails: frozenset[str] = frozenset()  # management and storage NICs, which NCCL passes over for faster ones
    unopened: dict[End, SetupError] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)  # the nodes whose libibverbs hung or crashed, and how
    trials: list[GidTrial] = field(default_factory=list)
    sampled: bool = False
    by_subnet: bool = False  # NCCL chooses a port in each peer's subnet, so a rail is a subnet, and may be one cable
    bandwidths: list[Bandwidth] = field(default_factory=list)

    def gid(self, end: End, index: int) -> Gid | None:
        """Return an entry of a port's GID table, or None if it is empty."""
        return next((gid for gid in self.ports[end].gids if gid.index == index), None)

    @cached_property
    def rails(self) -> dict[str, dict[str, End]]:
        """The ends of each rail, by node."""
        rails: dict[str, dict[str, End]] = {}
        for end in self.ports:
            rails.setdefault(end.rail, {})[end.node] = end
        return rails

    @cached_property
    def needed(self) -> dict[str, list[End]]:
        """Each node's ends that would carry the job's data."""
        needed: dict[str, list[End]] = {}
        for end in self.ports:
            if end.rail not in self.side_rails:
                needed.setdefault(end.node, []).append(end)
        return needed

    def rails_between(self, node: str, peer: str) -> set[str]:
        """Return the rails on which both nodes would carry data."""
        return {end.rail for end in self.needed[node] if peer in self.rails[end.rail]}

    @cached_property
    def probed_nodes(self) -> frozenset[str]:
        """The nodes that have a result, pass or fail."""
        return frozenset(end.node for end in self.working.union(*self.failed))

    @cached_property
    def untested(self) -> list[End]:
        """The needed ends that passed no probe, and failed none on their own rail."""
        tested = self.working.union(*(path for path in self.failed if path.rail))
        return [end for ends in self.needed.values() for end in ends if end not in tested]
