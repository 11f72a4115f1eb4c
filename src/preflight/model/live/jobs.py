"""Pick the ranks and launchers out of the nodes' processes, and sort them into jobs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from preflight.model.facts import Facts
from preflight.model.live.readings import ProcessList, ProcessReading
from preflight.text import group_by


class _Numbering(NamedTuple):
    """The variables in which a launcher gives a process its place."""

    rank: str
    size: str
    local_rank: str
    local_size: str


# A launcher that can run inside another comes first. A batch script has SLURM_PROCID too, but is no step.
_NUMBERINGS = (
    _Numbering("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    _Numbering(*(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))),
    _Numbering("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    _Numbering("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""),
)
_JOB_IDS = ("SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")
_LAUNCHER_VARIABLES = [f"PET_{name}" for name in ("NNODES", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT", "RDZV_ENDPOINT")]
VARIABLES = [
    *(name for numbering in _NUMBERINGS for name in numbering if name),
    *_JOB_IDS,
    *_LAUNCHER_VARIABLES,
    *("MASTER_ADDR", "MASTER_PORT", "NCCL_RAS_ADDR", "PREFLIGHT_ATTEMPT_ID"),
]
_LOOPBACK = ("127.", "::1", "localhost")
_MOST_RANKS = 1_000_000


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 and int(text) <= _MOST_RANKS else None


class Position(NamedTuple):
    rank: int
    size: int
    on_node: range  # the ranks that its launcher has started on the same node, where that is known


def _position(process: ProcessReading) -> Position | None:
    for numbering in _NUMBERINGS:
        rank, size, local_rank, local_size = (_number(process.env.get(name)) for name in numbering)
        if rank is not None and size:
            first = rank - (local_rank or 0)
            return Position(rank, size, range(first, first + (local_size or 0)))
    return None


def _is_launcher(process: ProcessReading) -> bool:
    """A fork of torchrun has its name and its command line, and may be a rank."""
    return (process.is_torchrun or process.name == "pt_elastic") and not _has_group(process)


def _has_group(process: ProcessReading) -> bool:
    return process.has_thread("pt_gloo", "gloo_tcp", "pt_nccl")


@dataclass(frozen=True)
class JobProcess:
    """A rank or a launcher."""

    node: str
    process: ProcessReading
    rank: int = -1

    @property
    def key(self) -> tuple[str, int]:
        return self.node, self.process.pid

    @cached_property
    def position(self) -> Position | None:
        return _position(self.process)

    def option(self, name: str) -> str:
        return self.process.options.get(name) or self.process.env.get(f"PET_{name.upper()}", "")

    @cached_property
    def master(self) -> tuple[str, int | None]:
        """The address and the port at which it was told to meet the others."""
        if not _is_launcher(self.process):
            return self.process.env.get("MASTER_ADDR", ""), _number(self.process.env.get("MASTER_PORT"))
        if endpoint := self.option("rdzv_endpoint"):
            host, _, port = endpoint.rpartition(":")
            return (host, _number(port)) if port.isdecimal() else (endpoint, 29400)
        # On a single node, torchrun may pick a free port.
        usual = None if self.option("nnodes") in ("", "1", "1:1") else 29500
        return self.option("master_addr") or "localhost", _number(self.option("master_port")) or usual


@dataclass(frozen=True)
class LiveJob:
    ranks: list[JobProcess]  # in order
    launchers: list[JobProcess]
    ports: list[int]  # of its stores, the master port first
    size: int | None  # its ranks, seen or not
    is_numbered: bool = True  # by the launcher; otherwise in the order of the hosts and of the processes' starts

    @property
    def members(self) -> list[JobProcess]:
        return [*self.ranks, *self.launchers]

    @cached_property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(member.node for member in self.members))

    @property
    def age(self) -> float:
        return max(member.process.age for member in self.members)

    @property
    def slurm_id(self) -> str:
        return next(filter(None, (member.process.env.get("SLURM_JOB_ID") for member in self.members)), "")

    @property
    def least_nodes(self) -> int:
        """How many nodes its launchers wait for."""
        return max((_number(own.option("nnodes").partition(":")[0]) or 1 for own in self.launchers), default=1)

    @cached_property
    def unseen_ranks(self) -> list[int]:
        return sorted(set(range(self.size or 0)) - {member.rank for member in self.ranks})

    @cached_property
    def uses_gpus(self) -> bool:
        """Whether it may use NCCL. Such a rank spins while it waits, and its data need not pass a socket."""
        return any(
            process.uses_gpu
            or process.has_thread("pt_nccl")
            or (bool(process.libraries) and not any("libtorch" in path for path in process.libraries))
            for process in (member.process for member in self.ranks)
        )


def _ranks_among(processes: list[ProcessReading]) -> list[ProcessReading]:
    """Tell the ranks of one node from what wraps them, and from their helpers, which have the same variables."""

    def weight(process: ProcessReading) -> int:
        return 2 if _has_group(process) else bool(process.libraries)

    def wraps(outer: ProcessReading, inner: ProcessReading) -> bool:
        is_another = _is_launcher(inner) or _position(inner) not in (None, _position(outer))
        return outer.pid in inner.ancestors and (is_another or weight(inner) > weight(outer))

    joined = [p for p in processes if not _is_launcher(p) and (_has_group(p) or p.has_thread("pt_tcpstore"))]
    parents = {process.ancestors[0] for process in joined if process.is_spawned}
    possible = [
        process
        for process in processes
        if not _is_launcher(process)
        and (process in joined or _position(process) or (process.is_spawned and process.ancestors[0] in parents))
        and not any(wraps(process, inner) for inner in processes)
        # multiprocessing keeps a helper of its own beside the ranks that it spawns.
        and (process.is_spawned or process.ancestors[0] not in parents)
    ]
    pids = {process.pid for process in possible}
    return [p for p in processes if _has_group(p) or (p in possible and pids.isdisjoint(p.ancestors))]


def _own_processes(lists: Mapping[str, ProcessList], facts: Mapping[str, Facts]) -> dict[str, list[ProcessReading]]:
    """Containers that share their process ids see each other's processes. Each belongs where its network is."""
    at_home = {
        (process.pid, process.started, process.net_namespace)
        for node, found in lists.items()
        for process in found.processes
        if process.net_namespace == facts[node].net_namespace
    }
    return {
        node: [
            p
            for p in found.processes
            if p.net_namespace == facts[node].net_namespace or (p.pid, p.started, p.net_namespace) not in at_home
        ]
        for node, found in lists.items()
    }


class AddressOwners:
    """Which node an address leads to. One that several nodes have, such as docker0's, leads back to the asker."""

    def __init__(self, facts: Mapping[str, Facts]) -> None:
        self._owners = group_by(((a.ip, node) for node, own in facts.items() for a in own.addresses), lambda p: p[0])

    def node_of(self, address: str, asker: str) -> str | None:
        owners = [node for _, node in self._owners.get(address, [])]
        return asker if address.startswith(_LOOPBACK) or asker in owners else next(iter(owners), None)


def _ties(
    member: JobProcess, addresses: AddressOwners, listening: set[tuple[str, int]], pids: set[int]
) -> Iterator[Hashable]:
    """Yield what a member has in common with others only if they are of the same job."""
    node, process, (host, port) = member.node, member.process, member.master
    yield "process", node, process.pid
    # A rank's parent is its launcher, or the program that spawned it.
    if parent := next((pid for pid in process.ancestors if pid in pids), None):
        yield "process", node, parent
    elif process.is_spawned:
        yield "process", node, process.ancestors[0]
    if port:
        yield "master", node if host.startswith(_LOOPBACK) else host, port
    elif member.position and not _is_launcher(process) and any(ids := tuple(map(process.env.get, _JOB_IDS))):
        yield ids
    ends = [(addresses.node_of(ip, node), port) for ip, port in process.peers]
    yield from (end for end in ends if end in listening)
    yield from ((node, port) for port in process.listens if (node, port) in listening)


def _job(members: list[JobProcess], listening: set[tuple[str, int]]) -> LiveJob:
    launchers = [member for member in members if _is_launcher(member.process)]
    ranks = [member for member in members if not _is_launcher(member.process)]
    ports = list(dict.fromkeys(port for member in (*ranks, *launchers) if (port := member.master[1])))
    # Every rank connects to the store, so that is found even where the program sets its port itself.
    hosted = {port for m in members if m.process.has_thread("pt_tcpstore") for port in m.process.listens}
    called = Counter(port for member in members for _, port in member.process.peers if port in hosted)
    ports += [port for port, _ in called.most_common(1) if port not in ports]
    positions = [member.position for member in ranks if member.position]
    if len({position.rank for position in positions}) == len(ranks):
        numbered = [replace(member, rank=position.rank) for member, position in zip(ranks, positions, strict=True)]
        size = max((position.size for position in positions), default=None)
        return LiveJob(sorted(numbered, key=lambda member: member.rank), launchers, ports, size)
    # The variables, if there are any, count nodes. Without them, the node with the store is the first.
    by_node = group_by(sorted(ranks, key=lambda m: (m.process.started, m.process.pid)), lambda member: member.node)
    nodes = sorted(
        dict.fromkeys(member.node for member in ranks),
        key=lambda node: (
            not any((node, port) in listening for port in ports[:1]),
            min((member.position.rank for member in by_node[node] if member.position), default=0),
        ),
    )
    ordered = [member for node in nodes for member in by_node[node]]
    return LiveJob([replace(member, rank=rank) for rank, member in enumerate(ordered)], launchers, ports, None, False)


def _is_a_job(job: LiveJob) -> bool:
    """srun and mpirun also number programs that have nothing to do with torch."""
    return bool(job.launchers) or any(
        m.process.libraries or "RANK" in m.process.env or m.process.threads for m in job.ranks
    )


def find_jobs(lists: Mapping[str, ProcessList], facts: Mapping[str, Facts]) -> list[LiveJob]:
    """Return the jobs that run on the nodes, which are given in the order of the host list."""
    members = [
        JobProcess(node, process)
        for node, processes in _own_processes(lists, facts).items()
        for process in (*filter(_is_launcher, processes), *_ranks_among(processes))
    ]
    # A port that several processes share, as that of NCCL's RAS, says nothing of their jobs.
    listeners = Counter((member.node, port) for member in members for port in member.process.listens)
    listening, addresses = {end for end, number in listeners.items() if number == 1}, AddressOwners(facts)
    pids = {node: {m.process.pid for m in own} for node, own in group_by(members, lambda m: m.node).items()}
    leaders: dict[Hashable, Hashable] = {}

    def leader(tie: Hashable) -> Hashable:
        while (above := leaders.setdefault(tie, tie)) != tie:
            leaders[tie] = tie = leaders[above]
        return tie

    for member in members:
        for tie in _ties(member, addresses, listening, pids[member.node]):
            leaders[leader(member.key)] = leader((member.process.user, tie))
    groups = group_by(members, lambda member: leader(member.key))
    return [job for group in groups.values() if _is_a_job(job := _job(group, listening))]
