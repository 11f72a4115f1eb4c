"""What node 0 of `preflight gate` does beyond the others: it gathers them, runs the survey, and gives the verdict."""

from __future__ import annotations

import asyncio
import os
import socket
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from preflight.advice.assess import Assessment, assess
from preflight.causes import access, incomplete
from preflight.deepspeed import EnvFile
from preflight.errors import INTERRUPTED
from preflight.gate import client
from preflight.gate import messages as wire
from preflight.gate.member import Member, Outcome, Setup, look_for_other_node_zero
from preflight.gate.roster import Node, Roster
from preflight.gate.server import Server
from preflight.hosts import Host, HostList, brief
from preflight.launch import start
from preflight.model.observations import Gap, Loss
from preflight.model.report import SCHEMA, Check, Finding, Report
from preflight.model.report import Node as ReportedNode
from preflight.options import Options
from preflight.report.outcome import fails
from preflight.survey.cluster import NoProgress
from preflight.survey.coordinator import survey
from preflight.survey.session import Stopwatch, until_signal
from preflight.transport.pipe import NodeLost, Pipe, in_thread
from preflight.version import __version__

Present = Callable[[Report], None]

_FAREWELL_SECONDS = 3.0
_LISTED_FINDINGS = 20


def _job_options(options: Options, nodes: list[Node]) -> Options:
    """Add what the nodes' own command lines say. Each node keeps its own variables, so none are passed on."""
    joined = {node.name: node.process for node in nodes if node.links}
    # An operator may call the master localhost on the master alone.
    addresses = Counter(process.master_addr for process in joined.values() if process.rank)
    return replace(
        options,
        master_addr=addresses.most_common(1)[0][0] if addresses else options.master_addr,
        local_addr={name: process.local_addr for name, process in joined.items() if process.local_addr},
        is_host={name: process.is_host for name, process in joined.items() if process.is_host is not None},
        env={},
        forwarded={},
        deepspeed_env=EnvFile(),
    )


def _hidden_gpus(nodes: list[Node]) -> list[Gap]:
    """Find the nodes whose processes all call their only GPU the same, as under a cgroup for each task."""
    return [
        Gap(
            node.name,
            "the GPUs of the other processes",
            "gpu",
            f"each of its {len(node.links)} processes has {name}={devices}",
            cause=incomplete.GPUS_OF_OTHER_PROCESSES,
        )
        for node in nodes
        for name, devices in node.visible_gpus.items()
        if len(node.links) > 1 and devices.isdecimal()
    ]


def _summary(report: Report, node_zero: str) -> list[str]:
    alarms = [finding for finding in report.findings if finding.severity != "info"]
    lines = [f"preflight: {report.verdict.upper()}. The full report is in the log of {node_zero}."]
    for finding in alarms[:_LISTED_FINDINGS]:
        where = f" on {brief(finding.nodes)}" if finding.nodes else ""
        lines.append(f"  {finding.code}{where}: {finding.summary}")
    if more := dict.fromkeys(finding.code for finding in alarms[_LISTED_FINDINGS:]):
        lines.append(f"  and more: {', '.join(more)}")
    return lines


class _Checks:
    """The survey of the nodes that have joined, and the verdict for them all."""

    def __init__(self, setup: Setup, nodes: list[Node], strict: bool, notes: list[str]) -> None:
        self._setup, self._strict, self._notes = setup, strict, notes
        self._nodes = {node.name: node for node in nodes}
        self._links = {link: node.name for node in nodes for link in node.links}
        self._has_command = setup.process.has_command
        self._stopwatch = Stopwatch()

    async def _connect(self, host: Host) -> Pipe:
        node = self._nodes[host.name]
        if not node.links:
            raise NodeLost(access.DID_NOT_JOIN, node.absence)
        await node.links[0].await_agent(2 * self._setup.options.agent_timeout)  # Python may be on a cold file system
        return node.links[0]

    async def _survey(self, stop: asyncio.Event) -> Assessment:
        nodes = list(self._nodes.values())
        for node in nodes:
            for link in node.links:
                link.begin(wire.Begin(link is node.links[0], node.visible_gpus))
        # The master check tries an address that is on no interface only where it is known to lead to the node.
        for address, _ in Counter(filter(None, (link.reached_node_zero_at for link in self._links))).most_common(1):
            nodes[0].links[0].peer_address = address
        hosts, options = HostList(list(map(Host, self._nodes)), self._notes), _job_options(self._setup.options, nodes)
        async with survey(hosts, options, self._connect, NoProgress(), stop) as cluster:
            observations = cluster.observations
            gaps = [gap for gap in _hidden_gpus(nodes) if gap.node in observations.nodes]
            return assess(replace(observations, gaps=[*observations.gaps, *gaps])) if gaps else cluster.assessment

    def _report(self, assessment: Assessment) -> Report:
        report = replace(self._stopwatch.report(assessment), command="gate")
        return start.without_launch_options(report) if self._has_command else report

    def _obstacle(self, assessment: Assessment, report: Report) -> str:
        """Return why the processes must exit with 1, or nothing."""
        if not self._has_command:
            return f"the verdict is {report.verdict}" if fails(report, self._strict) else ""
        crowded = [name for name, node in self._nodes.items() if node.repeats_torchrun]
        if crowded and assessment.view.backend == "nccl":
            return f"several torchruns would share the GPUs of {brief(crowded)}; start one process on each node"
        processes = [link.process for link in self._links]
        fixed_addr, fixed_port = any(p.fixed_addr for p in processes), any(p.fixed_port for p in processes)
        return start.obstacle(assessment, report, self._strict, fixed_addr, fixed_port)

    async def _prepare(self, report: Report) -> dict[str, str]:
        """Give every process its settings, and return the objections by node. None starts before all have agreed."""

        def settings(node: str) -> wire.Prepare:
            if self._has_command and report.recommendation:
                return wire.Prepare(start.settings_of(report, node), report.recommendation.unset)
            return wire.Prepare({}, [])

        timeout = self._setup.options.agent_timeout
        answers = await asyncio.gather(*(link.ask(settings(node), timeout) for link, node in self._links.items()))
        return {node: answer for node, answer in zip(self._links.values(), answers, strict=True) if answer}

    def _departed(self) -> set[str]:
        return {node for link, node in self._links.items() if link.gone.is_set()}

    async def run(self, present: Present, stop: asyncio.Event) -> wire.Verdict:
        assessment = await self._survey(stop)
        report = self._report(assessment)
        obstacle = self._obstacle(assessment, report)
        if not obstacle and (objections := await self._prepare(report)):
            obstacle = "; ".join(f"on {node}, {text}" for node, text in list(objections.items())[:3])
            if lost := objections.keys() & self._departed():
                report = self._report(_with_losses(assessment, {node: objections[node] for node in lost}))
        # Before the verdict, since mpirun and Kubernetes end node 0 as soon as another process has failed.
        await in_thread(partial(present, report))
        if not obstacle and (lost := self._departed()):
            obstacle = f"{brief(lost)} left after the checks (agent.lost)"
        if stop.is_set():
            obstacle = "node 0 was stopped"
        summary = _summary(report, next(iter(self._nodes)))
        if not obstacle:
            return wire.Verdict(0, summary, start.announcement(report) if self._has_command else [])
        if self._has_command:
            return wire.Verdict(1, summary, [f"{start.NOT_STARTED}: {obstacle}."])
        return wire.Verdict(1, summary, [] if report.verdict == "fail" else [f"The gate stays closed: {obstacle}."])


def _with_losses(assessment: Assessment, details: dict[str, str]) -> Assessment:
    observations = assessment.view.observations
    lost = {node: Loss(access.PROCESS_ENDED, f"after the checks: {detail}") for node, detail in details.items()}
    nodes = {name: info for name, info in observations.nodes.items() if name not in lost}
    return assess(replace(observations, nodes=nodes, lost=observations.lost | lost))


def _port_taken(setup: Setup, error: OSError) -> Report:
    """Report that no node could join, so that nothing was checked."""
    name, port = setup.process.hostname, setup.options.port
    finding = Finding(
        code="master.port-in-use",
        severity="fail",
        nodes=[name],
        summary="Node 0 cannot listen on the master port. No node could join, so nothing else was checked.",
        evidence=[f"port {port}: {os.strerror(error.errno or 0)}"],
        fix=f"Give the job another port, or end the process if it is left over from an earlier job. On {name}:\n"
        f"  ss -tanp 'sport = :{port}'",
        job_error="The server socket has failed to listen on any local network address",
    )
    nodes = [ReportedNode(name, "fail", {"master": Check("fail")}, hostname=name)]
    return Report(SCHEMA, "fail", nodes, [finding], None, [], command="gate", version=__version__)


def _own_part(setup: Setup, connection: socket.socket) -> Outcome:
    """Take part as any other process does, over a pair of sockets."""
    channel = client.SocketChannel(connection, setup.options.start_timeout)
    return Member(setup, channel).follow(client.await_greeting(channel, setup.options.start_timeout))


async def _gather(server: Server, setup: Setup, stop: asyncio.Event) -> list[Node] | None:
    """Return the nodes, or None where a signal came first."""
    joining_over = threading.Event()

    async def watch_for_twin() -> None:
        if setup.process.count > 1:
            await in_thread(partial(look_for_other_node_zero, setup, server.identity, joining_over))
        await stop.wait()

    gathering = asyncio.create_task(Roster(server, setup).gather())
    tasks = (gathering, asyncio.create_task(watch_for_twin()), asyncio.create_task(stop.wait()))
    try:
        for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()
        return gathering.result() if gathering.done() else None
    finally:
        joining_over.set()
        for task in tasks:
            task.cancel()
        await server.stop_listening()


async def _coordinate(setup: Setup, strict: bool, notes: list[str], present: Present, stop: asyncio.Event) -> Outcome:
    server = Server(setup.token)
    try:
        if setup.process.count > 1:
            server.listen(setup.options.port, setup.process.count)
    except OSError as error:
        present(report := _port_taken(setup, error))
        return Outcome(wire.Verdict(1, _summary(report, setup.process.hostname), []))
    near, far = socket.socketpair()
    await server.adopt(near)
    own = asyncio.create_task(in_thread(partial(_own_part, setup, far)))
    farewell = _FAREWELL_SECONDS
    try:
        if (nodes := await _gather(server, setup, stop)) is None:
            farewell = 0
            # The others go on waiting, since a node 0 that is restarted can still gather them.
            return Outcome(wire.Verdict(INTERRUPTED, [], ["Node 0 was stopped before all nodes had joined."]))
        verdict = await _Checks(setup, nodes, strict, notes).run(present, stop)
        server.send_to_all(verdict)
        if verdict.status == 0:
            farewell = setup.options.agent_timeout  # a process that missed this verdict would fail alone
            return await own
    finally:
        await server.close(farewell)
        with suppress(Exception):
            await own  # it ends the agent
    return Outcome(wire.Verdict(INTERRUPTED, verdict.summary, verdict.closing) if stop.is_set() else verdict)


def coordinate(setup: Setup, strict: bool, notes: list[str], present: Present) -> Outcome:
    """Run the gate as node 0, and return its own verdict. `present` prints and saves the report."""
    return until_signal(partial(_coordinate, setup, strict, notes, present))
