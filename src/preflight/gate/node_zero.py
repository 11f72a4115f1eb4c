"""What node 0 of `preflight gate` does beyond the others: it gathers them, runs the survey, and sends the verdict."""

from __future__ import annotations

import asyncio
import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec

from preflight.advice.assess import Assessment, assess
from preflight.causes import access
from preflight.causes.job.gate import SETTINGS_REFUSED
from preflight.deepspeed import EnvFile
from preflight.errors import INTERRUPTED, InputError
from preflight.gate import client
from preflight.gate import messages as wire
from preflight.gate.member import GateMember, Outcome, Setup, look_for_other_node_zero
from preflight.gate.roster import JoinedNode, Roster
from preflight.gate.server import MemberConnection, Server
from preflight.gate.verdict import for_all_nodes
from preflight.hosts import Host, HostList
from preflight.launch import start
from preflight.model.gate import GateEvent
from preflight.model.gpu_use import visible_gpus
from preflight.model.observations import Loss
from preflight.model.report import Report
from preflight.options import Options
from preflight.survey.cluster import NoProgress
from preflight.survey.coordinator import survey
from preflight.survey.session import Stopwatch, until_signal
from preflight.text import one_line
from preflight.transport.pipe import NodeLost, Pipe, in_thread

Present = Callable[[Report], None]

_FAREWELL_SECONDS = 3.0


def _job_options(options: Options, nodes: list[JoinedNode]) -> Options:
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
        in_job_step=True,
        deepspeed_env=EnvFile(),
    )


def _gpu_events(nodes: list[JoinedNode]) -> Iterator[GateEvent]:
    """Yield what the processes of each node show about its GPUs, which its one agent cannot see."""
    for node in nodes:
        count = len(node.links)
        for name, devices in node.visible_gpus.items():
            if count > 1 and devices.isdecimal():  # as under a cgroup for each task
                yield GateEvent(node.name, "hidden-gpus", f"each of its {count} processes has {name}={devices}")
        if node.repeats_torchrun:
            yield GateEvent(node.name, "shared-gpus", f"its {count} processes each start torchrun")


class _Checks:
    """The survey of the nodes that have joined, and the verdict for them all."""

    def __init__(self, setup: Setup, nodes: list[JoinedNode], strict: bool, notes: list[str]) -> None:
        self._setup, self._strict, self._notes = setup, strict, notes
        self._nodes = {node.name: node for node in nodes}
        self._links = {link: node.name for node in nodes for link in node.links}
        self._has_command = setup.process.has_command
        self._stopwatch = Stopwatch()

    def _host(self, node: JoinedNode) -> Host:
        """A node that did not join is taken for a pod if node 0 is one."""
        machine = node.process.pod_machine if node.links else "" if self._setup.pod else None
        return Host(node.name, machine=machine and one_line(machine)[:253])

    async def _connect(self, host: Host) -> Pipe:
        node = self._nodes[host.name]
        if not node.links:
            raise NodeLost(access.DID_NOT_JOIN, node.absence)
        await node.links[0].await_agent(2 * self._setup.options.agent_timeout)  # Python may be on a cold file system
        return node.links[0]

    async def _survey(self, stop: asyncio.Event) -> Assessment:
        nodes = list(self._nodes.values())
        if not self._setup.token:
            addresses = (
                address for link in self._links for address in (*(link.addresses or ()), link.reached_node_zero_at)
            )
            line = wire.encode(wire.Members(sorted(set(addresses))))
            for node in filter(lambda node: node.links, nodes):
                node.links[0].write(line)
        for node in nodes:
            for link in node.links:
                link.begin(wire.Begin(link is node.links[0], node.visible_gpus))
        # The master check tries an address that is on no interface only where it is known to lead to the node.
        for address, _ in Counter(filter(None, (link.reached_node_zero_at for link in self._links))).most_common(1):
            nodes[0].links[0].peer_address = address
        hosts, options = HostList(list(map(self._host, nodes)), self._notes), _job_options(self._setup.options, nodes)
        async with survey(hosts, options, self._connect, NoProgress(), stop) as cluster:
            if events := list(_gpu_events(nodes)):
                cluster.record(gate=events)
            return cluster.assessment

    def _report(self, assessment: Assessment) -> Report:
        report = replace(self._stopwatch.report(assessment), command="gate")
        return start.without_launch_options(report) if self._has_command else report

    def _job_links(self, assessment: Assessment) -> list[MemberConnection]:
        """Return the processes that start COMMAND, in the order of their ranks in the job."""
        if not self._has_command:
            return [link for link, node in self._links.items() if node not in assessment.view.observations.lost]
        if len(assessment.job_nodes) == len(self._nodes):
            return sorted(self._links, key=lambda link: link.process.rank)
        return [link for node in assessment.job_nodes for link in self._nodes[node].links]

    def _verdict(self, assessment: Assessment, report: Report) -> wire.Verdict:
        verdict = for_all_nodes(assessment, report, [link.process for link in self._links], self._strict)
        idle = self._links.keys() - set(self._job_links(assessment))
        return msgspec.structs.replace(verdict, idle_ranks=sorted(link.process.rank for link in idle))

    async def _prepare(self, assessment: Assessment, report: Report) -> dict[MemberConnection, str]:
        """Give every process its settings, and return the objections. None starts before all have agreed."""
        infos, links = assessment.view.observations.nodes, self._job_links(assessment)
        is_whole = len(assessment.job_nodes) == len(self._nodes)
        ranks = {node: rank for rank, node in enumerate(self._nodes if is_whole else assessment.job_nodes)}
        machines = {node.name: node.machine or node.name for node in report.nodes}
        names, has_new_master = [machines[node] for node in ranks], assessment.has_new_master

        def settings(node: str, rank: int) -> wire.Prepare:
            if self._has_command and report.recommendation:
                env, gpus = start.settings_of(report, node), len(visible_gpus(infos[node])) if node in infos else 0
                place = None if is_whole else wire.NewPlace(rank, len(links), names, has_new_master)
                return wire.Prepare(env, report.recommendation.unset, ranks[node], len(ranks), gpus, place)
            return wire.Prepare({}, [])

        timeout = self._setup.options.agent_timeout
        asking = (link.ask(settings(self._links[link], rank), timeout) for rank, link in enumerate(links))
        return {link: answer for link, answer in zip(links, await asyncio.gather(*asking), strict=True) if answer}

    def _reassess(
        self, assessment: Assessment, objections: Mapping[MemberConnection, str], interrupted: bool
    ) -> Assessment:
        """Add what has happened since the survey."""
        observations = assessment.view.observations
        lost = {
            node: Loss(
                access.PROCESS_ENDED, f"after the checks: {objections.get(link, 'its preflight gate has ended')}"
            )
            for link, node in self._links.items()
            if link.gone.is_set()
        }
        refusals = [
            GateEvent(self._links[link], "settings-refused", text)
            for link, text in objections.items()
            if not link.gone.is_set()
        ]
        if not (lost or refusals or interrupted):
            return assessment
        # A node that refuses its settings cannot start, whatever is ignored.
        refused = SETTINGS_REFUSED.code.name if refusals else None
        rules = [rule for rule in observations.options.ignore if rule.partition(":")[0] != refused]
        return assess(
            replace(
                observations,
                options=replace(observations.options, ignore=rules),
                nodes={name: info for name, info in observations.nodes.items() if name not in lost},
                lost=observations.lost | lost,
                gate=[*observations.gate, *refusals],
                interrupted=interrupted,
            )
        )

    async def run(self, present: Present, stop: asyncio.Event) -> wire.Verdict:
        assessment = await self._survey(stop)
        report = self._report(assessment)
        while not self._verdict(assessment, report).status and (objections := await self._prepare(assessment, report)):
            assessment = self._reassess(assessment, objections, stop.is_set())
            report = self._report(assessment)
        # Before the verdict is sent, since mpirun and Kubernetes end node 0 as soon as another process has failed.
        verdict = self._verdict(assessment, report)
        await in_thread(partial(present, replace(report, job_starts=not verdict.status if self._has_command else None)))
        if not verdict.status and (latest := self._reassess(assessment, {}, stop.is_set())) is not assessment:
            if latest.job_nodes == assessment.job_nodes and not stop.is_set():  # it was only a spare
                return verdict
            options = replace(latest.view.observations.options, need=None, most_nodes=None, ignore=())
            latest = assess(replace(latest.view.observations, options=options))  # the places have been given out
            verdict = self._verdict(latest, self._report(latest))
            # Node 0 prints only the closing lines, and the report that it has printed says none of this.
            return wire.Verdict(
                verdict.status, verdict.summary[:1], [*verdict.summary[1:], *verdict.closing], verdict.causes
            )
        return verdict


def _own_part(setup: Setup, connection: socket.socket) -> Outcome:
    """Take part as any other process does, over a pair of sockets."""
    channel = client.SocketChannel(connection, setup.options.start_timeout)
    return GateMember(setup, channel).follow(client.await_greeting(channel, setup.options.start_timeout))


async def _gather(server: Server, setup: Setup, stop: asyncio.Event) -> list[JoinedNode] | None:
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


def _with_need_in_nodes(setup: Setup, nodes: list[JoinedNode], server: Server) -> Setup:
    """Only now is it known how many nodes the processes make. torchrun's --nnodes counts processes."""
    options, count = setup.options, setup.process.count
    if not options.need or len(nodes) == count:
        return setup
    if options.most_nodes and count <= options.most_nodes:
        return replace(setup, options=replace(options, need=None, most_nodes=None))
    if options.most_nodes:
        problem = f"COMMAND's launcher is told of at most {options.most_nodes} nodes, but {count} processes start it"
    elif options.need > len(nodes):
        problem = f"--need is {options.need}, but the job has only {len(nodes)} nodes"
    else:
        return setup
    server.send_to_all(wire.BadInput(problem))
    raise InputError(problem)


async def _coordinate(setup: Setup, strict: bool, notes: list[str], present: Present, stop: asyncio.Event) -> Outcome:
    server = Server(setup.token, setup.job)
    if setup.process.count > 1:
        server.listen(setup.process.count)
    near, far = socket.socketpair()
    await server.adopt(near)
    own = asyncio.create_task(in_thread(partial(_own_part, setup, far)))
    farewell = _FAREWELL_SECONDS
    try:
        if (nodes := await _gather(server, setup, stop)) is None:
            farewell = 0
            # The others go on waiting, since a node 0 that is restarted can still gather them.
            return Outcome(wire.Verdict(INTERRUPTED, [], ["Node 0 was stopped before all nodes had joined."]))
        setup = _with_need_in_nodes(setup, nodes, server)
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
