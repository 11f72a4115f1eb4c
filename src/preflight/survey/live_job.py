"""Find a running job on the nodes and watch it. Each further step is taken only if the last leaves a doubt."""

from __future__ import annotations

import asyncio
import base64
import platform
import sys
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cache
from importlib import metadata
from typing import Any

from preflight.advice.inspection import JobAssessment, assess_job
from preflight.causes import hangs
from preflight.errors import InputError
from preflight.hosts import Host, HostList, brief
from preflight.model import calls
from preflight.model.facts import Facts
from preflight.model.live import ras, stacks
from preflight.model.live.jobs import VARIABLES, LiveJob, find_jobs
from preflight.model.live.observations import NOT_ALLOWED, JobObservations
from preflight.model.live.readings import ProcessList
from preflight.model.network import Endpoint, Target
from preflight.model.observations import Observations
from preflight.model.report import Report
from preflight.options import Options
from preflight.report.inspection import inspection_report
from preflight.survey.cluster import Cluster, Progress
from preflight.text import group_by
from preflight.transport.pipe import Connect, in_thread

_STACK_SAMPLES = 3
_LONG_STEP_SECONDS = 30  # where no rank stands out, a pause shorter than this may be one step
_PROBED_NODES = 6


@dataclass(frozen=True)
class Watch:
    """Which job to inspect, and how."""

    choose: Callable[[list[LiveJob], int], LiveJob]  # given the jobs and the login's user id; it may raise InputError
    seconds: float = 5.0
    ras: bool = False


@cache
def _packed_py_spy() -> str:
    """Return the program in py-spy's wheel, which is for this machine's system and architecture."""
    program = next(file for file in metadata.files("py-spy") or [] if file.name == "py-spy")
    return base64.b64encode(zlib.compress(program.read_binary(), 1)).decode()


class _Inspection:
    def __init__(self, cluster: Cluster, observations: JobObservations, lists: dict[str, ProcessList]) -> None:
        self._cluster, self._observations, self._lists = cluster, observations, lists
        self._members = group_by(observations.job.members, lambda member: member.node)
        self._ranks = group_by(observations.job.ranks, lambda member: member.node)
        self._traced: list[str] = []

    def _record(self, **changes: Any) -> None:
        self._observations = replace(self._observations, cluster=self._cluster.observations, **changes)

    async def _sample(self) -> JobAssessment:
        ports, before = self._observations.job.ports, self._observations.samples
        found = await self._cluster.ask_each(
            self._members,
            lambda agent: calls.sample_job(agent, [m.process.pid for m in self._members[agent.node]], ports),
        )
        if found and not any(sample.processes for sample in found.values()):
            raise InputError("the job ended while it was watched; preflight explain reads its logs")
        self._record(samples={node: [*before.get(node, []), sample] for node, sample in found.items()})
        return assess_job(self._observations)

    async def _send_py_spy(self) -> None:
        stackless = {}
        for node, ranks in self._ranks.items():
            if not any(rank.process.can_trace for rank in ranks):
                stackless[node] = NOT_ALLOWED
            elif (sys.platform, platform.machine()) != ("linux", architecture := self._lists[node].architecture):
                stackless[node] = f"the py-spy installed here is not for Linux on {architecture}"
            else:
                self._traced.append(node)
        if self._traced:
            packed = await in_thread(_packed_py_spy)
            await self._cluster.ask_each(self._traced, lambda agent: calls.install_py_spy(agent, packed))
        self._record(stackless=stackless)

    async def _read_stacks(self, pids: dict[str, list[int]]) -> None:
        found = await self._cluster.ask_each(pids, lambda agent: calls.read_stacks(agent, pids[agent.node]))
        known = dict(self._observations.stacks)
        for node, own in found.items():
            for pid, stack in zip(pids[node], own, strict=True):
                if stack:
                    known[node, pid] = [*known.get((node, pid), []), stack]
        self._record(stacks=known)

    async def _look_at_stacks(self) -> None:
        """Read the ranks' stacks, and then those of the workers for which a rank waits."""
        await self._read_stacks({node: [rank.process.pid for rank in self._ranks[node]] for node in self._traced})
        workers: dict[str, list[int]] = {}
        for node, samples in self._observations.samples.items():
            for usage in samples[-1].processes:
                if stacks.waits_for_loader(self._observations.stacks.get((node, usage.pid), [[]])[-1]):
                    workers.setdefault(node, []).extend(child.pid for child in usage.children)
        await self._read_stacks(workers)
        read = {node for node, _ in self._observations.stacks}
        stackless = {node: why for node, why in self._observations.stackless.items() if node not in read}
        self._record(
            stackless=stackless | {node: "py-spy could not read them" for node in self._traced if node not in read}
        )

    async def _probe(self, assessment: JobAssessment) -> None:
        """Tell which end of a dead connection is at fault, by probing between a few nodes on preflight's own ports."""
        observations = self._observations
        dead = [own for own in assessment.dead_flows if own.target in observations.job.nodes]
        used = {address for own in dead for address in (own.flow.address, own.flow.peer)}
        endpoints = {
            node: [Endpoint(node, a.interface, a.ip, a.prefix, a.scope) for a in observations.facts[node].addresses]
            for node in observations.job.nodes
        }
        interfaces = {endpoint.interface for own in endpoints.values() for endpoint in own if endpoint.ip in used}
        versions = {":" in address for address in used}
        fitting = [
            e for own in endpoints.values() for e in own if e.interface in interfaces and (":" in e.ip) in versions
        ]
        by_node = group_by(sorted(fitting, key=lambda e: e.ip not in used), lambda endpoint: endpoint.node)
        chosen = {node: own[0] for node, own in list(by_node.items())[:_PROBED_NODES]}
        ports = await self._cluster.ask_each(chosen, lambda agent: calls.listen(agent, [chosen[agent.node]]))
        targets = {
            node: Target(chosen[node].ip, 0, port, self._cluster.agents[node].index, 0)
            for node, (port,) in ports.items()
            if port > 0
        }
        others = {node: [other for other in targets if other != node] for node in targets}
        found = await self._cluster.ask_each(
            others, lambda agent: calls.probe(agent, [targets[other] for other in others[agent.node]])
        )
        self._record(
            probes={(node, to): p.ok for node, own in found.items() for to, p in zip(others[node], own, strict=True)}
        )

    async def _ras_service(self) -> tuple[str, int] | str:
        """Return a node and a port at which only this job answers, or why RAS must not be asked."""
        job = self._observations.job
        libraries = {
            (rank.node, path): rank.process.pid
            for rank in job.ranks
            for path in rank.process.libraries
            if "libnccl" in path
        }
        if not libraries:
            return "the job has not loaded libnccl.so"
        # A query reaches every rank, so all of them must be known to bear it.
        if job.unseen_ranks:
            return "the release of NCCL is unknown for the ranks that were not found"
        releases = await asyncio.gather(
            *(
                self._cluster.ask(node, lambda agent, pid=pid, path=path: calls.nccl_release(agent, pid, path))  # type: ignore[misc]
                for (node, path), pid in libraries.items()
            )
        )
        if refusal := next(filter(None, (ras.refusal(release or []) for release in releases)), ""):
            return refusal
        ours = {member.key for member in job.members}
        for rank in job.ranks:
            named = rank.process.env.get("NCCL_RAS_ADDR", "").rpartition(":")[2]
            port = int(named) if named.isdecimal() else ras.DEFAULT_PORT
            holders = [p for p in self._lists[rank.node].processes if port in p.listens]
            is_ours = all(
                any((rank.node, pid) in ours for pid in (p.pid, *p.ancestors))
                for p in holders
                if p.net_namespace == rank.process.net_namespace
            )
            if port in rank.process.listens and is_ours:
                return rank.node, port
        return "no node has a RAS port on which only this job listens"

    async def _ask_ras(self) -> None:
        """Ask twice, since the counts of a healthy job differ too at any one moment."""
        service = await self._ras_service()
        if isinstance(service, str):
            return self._record(ras_refusal=service)
        node, port = service
        reports = []
        for pause in (1, 0):
            reply = await self._cluster.ask(node, lambda agent: calls.query_ras(agent, port)) or ""
            if not (report := ras.parse_report(reply)):
                return self._record(ras_refusal=f"it gave no report that can be read ({reply[:60]!r})")
            reports.append(report)
            await asyncio.sleep(pause)
        return self._record(ras=reports)

    async def run(self, watch: Watch) -> JobAssessment:
        await self._sample()
        await asyncio.sleep(watch.seconds)
        assessment = await self._sample()
        if assessment.is_exchanging and assessment.progress:
            if watch.ras:
                self._record(ras_refusal="the job moves, and a query is a risk")
            return assess_job(self._observations)
        deadline = time.monotonic() + watch.seconds
        await asyncio.gather(self._send_py_spy(), self._probe(assessment))
        for left in reversed(range(_STACK_SAMPLES)):
            await self._look_at_stacks()
            assessment = await self._sample()
            if assessment.progress or any(fault.severity == "fail" for fault in assessment.faults):
                break
            await asyncio.sleep(max(0, deadline - time.monotonic()) / left if left else 0)
        if watch.ras and not assessment.progress:
            await self._ask_ras()
            assessment = await self._sample()
        while _may_be_a_long_step(assessment, watch):
            await asyncio.sleep(watch.seconds / 2)
            await self._look_at_stacks()
            assessment = await self._sample()
        if assessment.dead_flows and not self._observations.probes:
            await self._probe(assessment)
        return assess_job(self._observations)


def _may_be_a_long_step(assessment: JobAssessment, watch: Watch) -> bool:
    observations = assessment.observations
    is_early = assessment.still_seconds < _LONG_STEP_SECONDS and observations.seconds < 5 * watch.seconds
    return is_early and any(fault.cause is hangs.NO_RANK_STANDS_OUT for fault in assessment.faults)


async def _list_processes(
    cluster: Cluster, hosts: list[Host], connect: Connect
) -> tuple[dict[str, Facts], dict[str, ProcessList]]:
    async def join(host: Host, index: int) -> tuple[Facts, ProcessList]:
        agent = cluster.adopt(host.name, index, await connect(host))
        return await calls.facts(agent), await calls.find_processes(agent, VARIABLES)

    found = await cluster.collect(
        {host.name: cluster.attempt(host.name, join(host, at)) for at, host in enumerate(hosts)}
    )
    # Two entries that lead to one node would show each rank twice.
    alike = group_by(
        found,
        lambda n: (found[n][0].boot_id, found[n][0].net_namespace, found[n][0].hostname, str(found[n][0].addresses)),
    )
    nodes = [names[0] for names in alike.values()]
    return {node: found[node][0] for node in nodes}, {node: found[node][1] for node in nodes}


def _none_found(cluster: Cluster, reached: list[str]) -> InputError:
    lost = cluster.observations.lost
    parts = [f"no running job of yours was found on {brief(reached)}"] if reached else []
    if lost:
        parts.append(f"{brief(lost)} could not be reached ({next(iter(lost.values())).detail})")
    return InputError(", and ".join(parts))


async def inspect_job(hosts: HostList, options: Options, connect: Connect, progress: Progress, watch: Watch) -> Report:
    """Log in to the nodes, and report on the job. Raises InputError."""
    started, clock = datetime.now(timezone.utc).isoformat(timespec="seconds"), time.monotonic()
    cluster = Cluster(
        Observations(options, [host.name for host in hosts.hosts], hosts.pods, notes=hosts.notes), progress
    )
    try:
        with cluster.stage("connect"):
            facts, lists = await _list_processes(cluster, hosts.hosts, connect)
        if not (jobs := find_jobs(lists, facts)):
            raise _none_found(cluster, list(facts))
        observations = JobObservations(cluster.observations, facts, watch.choose(jobs, next(iter(lists.values())).user))
        with cluster.stage("watch"):
            assessment = await _Inspection(cluster, observations, lists).run(watch)
    finally:
        await cluster.close()
    return inspection_report(assessment, started, time.monotonic() - clock)
