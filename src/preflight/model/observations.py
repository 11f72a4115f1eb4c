"""Everything that a survey saw and tried. A stage that did not run leaves its field empty."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from preflight.causes import Cause, Column, Place, incomplete
from preflight.model.collective import Attempt, Product
from preflight.model.counters import EarlierSweep, Reading
from preflight.model.frameworks import Needs
from preflight.model.gate import GateEvent
from preflight.model.launch import JobOutcome
from preflight.model.network import Endpoint, Probe
from preflight.model.node import NodeInfo
from preflight.model.ports import PortScan
from preflight.model.rdma_probes import RdmaSurvey
from preflight.model.rendezvous import InitFileTrial, MasterTrial
from preflight.model.routes import Routing
from preflight.model.storage import FolderTrial
from preflight.model.throughput import TcpTransfer
from preflight.options import Options


@dataclass(frozen=True, slots=True)
class KnownHost:
    """An entry of a known_hosts file."""

    name: str
    file: str | None


@dataclass(frozen=True, slots=True)
class Loss:
    """Why a node takes no further part in the checks."""

    cause: Cause
    detail: str  # only for people to read
    login: str = ""  # the arguments with which ssh reaches the node, quoted for a shell
    stale_key: KnownHost | None = None

    @property
    def is_own_bug(self) -> bool:
        return self.cause is incomplete.READER_FAILED


@dataclass(frozen=True, slots=True)
class Gap:
    """A check that one of preflight's own readers failed to make."""

    node: str
    subject: str  # as in "the GPUs"
    column: Column
    error: str


@dataclass(frozen=True, slots=True)
class EarlierFault:
    """A fault of these nodes' own, which ended an earlier attempt of the job."""

    cause: Cause
    values: Mapping[str, str]
    nodes: Mapping[str, str]
    evidence: list[str]


@dataclass(frozen=True)
class Observations:
    options: Options
    hosts: list[str]
    pods: dict[str, str] = field(default_factory=dict)  # the machine of each host that is listed as a pod, if known
    nodes: dict[str, NodeInfo] = field(default_factory=dict)  # only those that are still there
    lost: dict[str, Loss] = field(default_factory=dict)
    gaps: list[Gap] = field(default_factory=list)
    gate: list[GateEvent] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)  # entry -> the earlier entry for the same node
    mesh: dict[Endpoint, dict[str, Probe]] = field(default_factory=dict)  # by target, then by source
    sampled: bool = False
    port_scans: list[PortScan] = field(default_factory=list)  # of the ports that the kernel picks from
    routing: dict[str, Routing] = field(default_factory=dict)  # only of the nodes where a connection failed
    samples: list[TcpTransfer] = field(default_factory=list)  # brief, to compare networks
    moving_samples: list[TcpTransfer] = field(default_factory=list)  # brief, to price a move off a faulty network
    needs: Needs = field(default_factory=Needs)
    folders: list[FolderTrial] = field(default_factory=list)  # one for each --checkpoint-dir
    rdma: RdmaSurvey = field(default_factory=RdmaSurvey)
    master: list[MasterTrial] = field(default_factory=list)
    init_file: InitFileTrial | None = None
    attempts: list[Attempt] = field(default_factory=list)
    products: list[Product] = field(default_factory=list)
    transfers: list[TcpTransfer] = field(default_factory=list)
    counters: list[Reading] = field(default_factory=list)  # in order of time
    earlier_sweep: EarlierSweep | None = None
    job: JobOutcome | None = None  # of COMMAND, once it has failed on some node
    earlier_attempts: Sequence[EarlierFault] = ()
    timings: dict[str, float] = field(default_factory=dict)  # of the stages that ended
    notes: list[str] = field(default_factory=list)
    interrupted: bool = False

    @property
    def places(self) -> dict[str, Place]:
        """The kind of place that each node is in, where that is known."""
        return {name: info.facts.place for name, info in self.nodes.items()} | dict.fromkeys(self.pods, "pod")

    def machine_of(self, node: str) -> str | None:
        """Return what Kubernetes or the scheduler calls a node's machine. A pod's may be unknown, and so empty."""
        info = self.nodes.get(node)
        options = self.options
        # A --launcher on this machine passes on this machine's SLURMD_NODENAME.
        own = info.facts.machine if info and (info.facts.place == "pod" or not options.launcher) else ""
        earlier = "" if info else options.earlier_machines.get(node, "")
        machine = self.pods.get(node) or own or options.slurm_names.get(node) or earlier
        return machine if machine or node in self.pods else None

    @property
    def unchecked(self) -> list[str]:
        """The nodes that are there, and that a bug in preflight kept out of the checks. They stay in the job."""
        return [node for node in self.hosts if node in self.lost and self.lost[node].is_own_bug]
