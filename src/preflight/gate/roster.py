"""Who takes part in `preflight gate`: node 0 waits for the processes, and sorts them into nodes."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from preflight.errors import InputError
from preflight.gate import messages as wire
from preflight.gate.member import Setup
from preflight.gate.server import MemberConnection, Server
from preflight.text import one_line

_TWIN_SECONDS = 5.0  # a live process that is wrongly taken for dead connects again, so this may be short
_LATE_ARRIVAL_SECONDS = 30.0


@dataclass(frozen=True)
class JoinedNode:
    """The processes of one machine, by rank. The first runs the agent. A node that did not join has none."""

    name: str
    links: list[MemberConnection]
    absence: str = ""

    @property
    def process(self) -> wire.Process:
        return self.links[0].process

    @property
    def visible_gpus(self) -> dict[str, str]:
        """The GPUs of all its processes, where a launcher gives each its own."""
        found: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for link in self.links:
            for name, value in link.process.visible_gpus.items():
                found[name].update(dict.fromkeys(value.split(",")))
        return {name: ",".join(devices) for name, devices in found.items()}

    @property
    def repeats_torchrun(self) -> bool:
        """Whether several torchruns would start here with the same GPUs, and each give its first worker the first."""
        launchers = [link.process for link in self.links if link.process.runs_torchrun]
        return len({tuple(process.visible_gpus.items()) for process in launchers}) < len(launchers)


def _contradiction(own: wire.Process, other: wire.Process) -> str:
    """Return why these two cannot be processes of one job, or nothing."""
    if other.problem:
        return f"on {other.hostname}: {other.problem}"
    if other.version != own.version:
        return f"{own.hostname} has preflight {own.version}, but {other.hostname} has {other.version}"
    if other.count != own.count or other.rank not in range(own.count):
        return f"the job's size is {own.count} on {own.hostname}, but {other.count} on {other.hostname}"
    if other.has_command != own.has_command:
        return f"of {own.hostname} and {other.hostname}, only one is given a COMMAND"
    return ""


class Roster:
    def __init__(self, server: Server, setup: Setup) -> None:
        self._server, self._setup = server, setup
        self._links: dict[int, MemberConnection] = {}
        self._departed: dict[int, str] = {}

    async def _next_arrival(self, deadline: float) -> MemberConnection | None:
        if not self._server.arrivals.empty():
            return self._server.arrivals.get_nowait()
        with suppress(asyncio.TimeoutError):
            return await asyncio.wait_for(self._server.arrivals.get(), deadline - time.monotonic())
        return None

    async def gather(self) -> list[JoinedNode]:
        """Wait until every process is there, or the deadline has passed. Raises InputError."""
        count = self._setup.process.count
        deadline = self._setup.deadline if self._server.ports else 0  # with no port, nobody can come
        while len(self._links) < count:
            # However short the time to join is, node 0 does not count itself as missing.
            own_deadline = time.monotonic() + self._setup.options.start_timeout
            link = await self._next_arrival(deadline if 0 in self._links else own_deadline)
            if link:
                await self._admit(link)
            if not link or (len(self._links) == count and time.monotonic() < deadline):
                await self._call_roll(list(self._links.values()))
            if not link:
                break
        while not self._server.arrivals.empty():
            await self._admit(self._server.arrivals.get_nowait())
        await self._call_roll([link for link in self._links.values() if link.addresses is None])
        return self._nodes()

    async def _admit(self, link: MemberConnection) -> None:
        process = link.process
        problem = _contradiction(self._setup.process, process)
        if not problem and (earlier := self._links.get(process.rank)):
            # A restarted pod comes with the rank of a process that no longer answers.
            objection = await earlier.ask(wire.RollCall(), _TWIN_SECONDS)
            if not objection:
                problem = f"{earlier.process.hostname} and {process.hostname} both have rank {process.rank}"
        if problem:
            await self._refuse_everyone(problem, link)
        self._links[process.rank] = link

    async def _refuse_everyone(self, problem: str, latest: MemberConnection) -> NoReturn:
        """Tell those that are there, and for a while those that come, so that none waits for its deadline."""
        links = [*self._links.values(), latest]
        for link in links:
            link.send(wire.BadInput(problem))
        deadline = min(self._setup.deadline, time.monotonic() + _LATE_ARRIVAL_SECONDS)
        for _ in range(self._setup.process.count - len(links)):
            if late := await self._next_arrival(deadline):
                late.send(wire.BadInput(problem))
        raise InputError(problem)

    async def _call_roll(self, links: list[MemberConnection]) -> None:
        """Learn the addresses of these processes, and free the ranks of those that died, which may come back."""
        timeout = self._setup.options.agent_timeout
        objections = await asyncio.gather(*(link.ask(wire.RollCall(), timeout) for link in links))
        for link, objection in zip(links, objections, strict=True):
            if objection:
                del self._links[link.process.rank]
                self._departed[link.process.rank] = f"{one_line(link.process.hostname)} had joined, but {objection}"

    def _nodes(self) -> list[JoinedNode]:
        machines: defaultdict[tuple[str, str], list[MemberConnection]] = defaultdict(list)
        for _, link in sorted(self._links.items()):
            machines[link.process.hostname, link.process.machine].append(link)
        nodes: dict[int, JoinedNode] = {}
        names: set[str] = set()
        for (hostname, _), links in machines.items():
            rank, name = links[0].process.rank, one_line(links[0].process.pod or hostname)[:253]
            if name in names:  # cloned machines can share a host name
                name = f"{name}-rank{rank}"
            names.add(name)
            nodes[rank] = JoinedNode(name, links)
        present = [[link.process.rank for link in links] for links in machines.values()]
        for rank, name in absent_names(present, self._setup.process.count).items():
            nodes[rank] = JoinedNode(f"missing-{name}" if name in names else name, [], self._absence(rank))
        return [node for _, node in sorted(nodes.items())]

    def _absence(self, rank: int) -> str:
        if rank in self._departed:
            return self._departed[rank]
        if self._server.turned_away:
            return f"it did not join, and node 0 turned away a process that had {self._server.turned_away}"
        if not self._server.ports:
            return "node 0 found the master port and its spare ports taken"
        return f"it did not connect to port {' or '.join(map(str, self._server.ports))} of node 0"


def absent_names(present: Collection[list[int]], count: int) -> Mapping[int, str]:
    """Name what did not join, by its first rank: by node index where the ranks of the others show it, else by rank."""
    size = max(map(len, present), default=1)
    in_blocks = count % size == 0 and all(ranks[0] // size == ranks[-1] // size for ranks in present)
    joined = {rank for ranks in present for rank in ranks}
    blocks = {rank // size for rank in joined}
    names = {}
    for rank in range(count):
        if in_blocks and rank // size not in blocks:
            names[rank - rank % size] = f"node-rank-{rank // size}"
        elif rank not in joined:
            names[rank] = f"rank-{rank}"
    return names
