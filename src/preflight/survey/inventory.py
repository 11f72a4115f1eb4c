"""Get onto the nodes and learn what each is."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from preflight.hosts import Host
from preflight.model import calls
from preflight.model.collective import TaskResult
from preflight.model.facts import Software, TorchRuntime
from preflight.model.gpu_use import mig_count
from preflight.model.gpus import Hardware
from preflight.model.nccl.settings import with_own_files
from preflight.model.network import Names
from preflight.model.node import NodeInfo
from preflight.model.rdma import RdmaFacts
from preflight.survey.agent import Agent
from preflight.survey.cluster import Cluster
from preflight.transport.pipe import Connect

_LULL_SECONDS = 0.5


class _Equipment(NamedTuple):
    hardware: Hardware | None
    rdma: RdmaFacts | None
    torch: TorchRuntime | None
    libnccl: TorchRuntime | None


class Inventory:
    """Slow questions start as soon as a node is there, and are answered while the mesh runs."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._joined: list[NodeInfo] = []
        self._names: dict[str, asyncio.Task[Names | None]] = {}
        self._equipment: dict[str, asyncio.Task[_Equipment]] = {}

    async def connect(self, hosts: list[Host], connect: Connect, meanwhile: Callable[[], Awaitable[None]]) -> None:
        """Start an agent on each host. While a few logins drag on, `meanwhile` works with the nodes that are there."""
        cluster, everyone_is_in = self._cluster, asyncio.Event()

        async def head_start() -> None:
            before = -1
            while before != len(self._joined) or 2 * before <= len(hosts):
                before = len(self._joined)
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(everyone_is_in.wait(), _LULL_SECONDS)
                    return
            cluster.record(nodes=self._distinct()[0])
            await meanwhile()

        early = asyncio.create_task(head_start())
        try:
            await cluster.collect(
                {host.name: cluster.attempt(host.name, self._join(host, at, connect)) for at, host in enumerate(hosts)}
            )
            everyone_is_in.set()
            await early
        finally:
            early.cancel()
        infos, aliases = self._distinct()
        for name in aliases:
            cluster.dismiss(name)
        cluster.record(nodes=infos, aliases=aliases)

    def _distinct(self) -> tuple[dict[str, NodeInfo], dict[str, str]]:
        """Return the first entry for each node, and the later entries with the first that each repeats."""
        first, aliases = dict[object, NodeInfo](), {}
        for info in sorted(self._joined, key=lambda info: info.index):
            # NCCL itself tells hosts apart by name and boot id, unless NCCL_HOSTID overrides that.
            identity = (info.network_stack, info.facts.hostname, info.facts.env.get("NCCL_HOSTID"))
            if info.name in self._cluster.agents and first.setdefault(identity, info) is not info:
                aliases[info.name] = first[identity].name
        return {info.name: info for info in first.values()}, aliases

    async def _join(self, host: Host, index: int, connect: Connect) -> None:
        cluster, node = self._cluster, host.name
        pipe = await connect(host)
        agent = cluster.adopt(node, index, pipe)
        asked = time.time()
        facts = await calls.facts(agent)
        ahead = None if facts.clock is None else (facts.clock - time.time(), facts.clock - asked)
        software = await cluster.ask(node, calls.software)
        names = [facts.hostname, *filter(None, [cluster.options.master_addr])]
        facts = with_own_files(facts, software or Software())
        info = NodeInfo(node, index, facts, software or Software(), pipe.peer_address, software_known=bool(software))
        info = replace(info, clock_ahead=ahead)
        self._names[node] = asyncio.create_task(cluster.attempt(node, calls.resolve(agent, names)))
        self._equipment[node] = asyncio.create_task(_read_equipment(cluster, node, info.software))
        self._joined.append(info)

    async def await_names(self) -> None:
        cluster = self._cluster
        found = await cluster.collect({node: self._names[node] for node in cluster.observations.nodes})
        cluster.record(
            nodes={node: replace(info, names=found.get(node)) for node, info in cluster.observations.nodes.items()}
        )

    async def await_equipment(self) -> None:
        cluster = self._cluster
        found = await cluster.collect({node: self._equipment[node] for node in cluster.observations.nodes})
        cluster.record(
            nodes={node: replace(cluster.observations.nodes[node], **own._asdict()) for node, own in found.items()}
        )

    def abandon(self) -> None:
        for task in (*self._names.values(), *self._equipment.values()):
            task.cancel()


async def _read_equipment(cluster: Cluster, node: str, software: Software) -> _Equipment:
    """Read the GPUs and the RDMA ports, and import torch, at the same time."""

    async def load_torch(agent: Agent) -> TorchRuntime | None:
        return await calls.load_torch(agent) if software.torch and cluster.options.backend != "none" else None

    async def count_gpus(agent: Agent) -> TaskResult:
        return (await calls.run_tasks(agent, [{"count_gpus": True}], cluster.options.gpu_timeout, related=False))[0]

    hardware, rdma, torch = await asyncio.gather(
        cluster.ask(node, calls.gpus), cluster.ask(node, calls.rdma_ports), cluster.ask(node, load_torch)
    )
    hung = hardware and hardware.hung  # a driver that has hung once is not asked again
    if torch and not torch.error and software.torch and software.torch.uses_gpus and not hung:
        counted = await cluster.ask(node, count_gpus)
        torch = replace(torch, gpus=counted.gpus, gpu_error=counted.error) if counted else None
        if torch and hardware and hardware.cuda.devices and mig_count(hardware):
            # Before CUDA starts, torch counts whole GPUs. CUDA then shows only MIG instances.
            torch = replace(torch, gpus=min(torch.gpus, len(hardware.cuda.devices)))
        if counted and counted.status == "timeout":
            hardware = replace(hardware or Hardware(), hung=["torch.cuda.is_available()"])
    libnccl = None
    if software.nccl and not software.torch and hardware and hardware.cuda.devices and not hung:
        # A job that is known to use torch would not load this library.
        is_wanted = cluster.options.backend in ("auto", "nccl") and not cluster.options.needs_torch
        loaded = await cluster.ask(node, calls.load_nccl) if is_wanted else None
        libnccl = loaded and replace(loaded, gpus=len(hardware.cuda.devices))
    return _Equipment(hardware, rdma, torch, libnccl)
