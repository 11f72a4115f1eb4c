"""`preflight run -- COMMAND`: check the nodes, and start the job over the connections that the check has made."""

from __future__ import annotations

import asyncio
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial

from preflight.advice.assess import Assessment
from preflight.checks.view import ClusterView
from preflight.deepspeed import read_env_file
from preflight.errors import InputError
from preflight.hosts import HostList, brief
from preflight.launch import start
from preflight.launch.command import Command
from preflight.launch.job import Job
from preflight.launch.launchers import NodePlace, variables_on, words_on
from preflight.launch.link import Link
from preflight.launch.slurm_step import step_variables
from preflight.launch.spread import refuse_misfits, started_once
from preflight.launch.torchrun import Torchrun, interpreter_of
from preflight.model import calls
from preflight.model.addresses import is_link_local
from preflight.model.gpu_use import visible_gpus
from preflight.model.launch import NodeFailure, Peer, Readiness, Start
from preflight.model.report import Finding, Report
from preflight.options import Options
from preflight.survey.agent import Agent
from preflight.survey.cluster import Cluster, Progress
from preflight.survey.coordinator import survey
from preflight.survey.session import Stopwatch
from preflight.transport.connector import connector
from preflight.transport.pipe import Connect, in_thread

_HOST = "{host}"
_MOST_ADDRESSES = 4


@dataclass(frozen=True)
class Ending:
    """How it went. With neither an obstacle nor a failure, the job ended well."""

    interrupted: bool
    obstacle: str = ""
    failure: NodeFailure | None = None  # the one that ended the job
    remarks: Sequence[str] = ()
    report: Report | None = None  # the one to save, if more has shown since the checks
    findings: Sequence[Finding] = ()  # what has


def _no_such_command(program: str, folder: str, lacking: Mapping[str, Readiness]) -> str:
    node, answer = next(iter(lacking.items()))
    if os.path.isabs(program):
        advice = "That file is missing there, or is not executable. Install it at the same path on every node."
    elif os.sep in program:
        where = folder if answer.entered else f"the login's folder, since {folder} cannot be entered"
        advice = f"It was looked for in {where}. Copy it there and make it executable, or give its full path."
    else:
        advice = (
            f"It was looked for in the PATH of {node}, which is {answer.path}. "
            "Activate the job's environment here first, if the nodes have it at the same path. Otherwise give the "
            "command's full path, or --python with the job's interpreter, or --remote-prefix 'module load NAME &&'."
        )
    return f"no such command on {brief(lacking)}: {program}. {advice}"


def _addresses(view: ClusterView, node: str, reached_at: str) -> list[str]:
    """Return the addresses at which the other nodes have reached this one. A job may live on any of them."""
    if node not in view.chosen:  # preflight failed to check it
        return [reached_at] if reached_at else []
    endpoints = (e for e in view.topology.endpoints[node] if view.topology.works(e, view.chosen))
    others = [endpoint.ip for endpoint in endpoints if not is_link_local(endpoint.ip)]
    return list(dict.fromkeys([view.address_of(node), *others]))[:_MOST_ADDRESSES]


def _new_findings(before: Report, after: Report) -> list[Finding]:
    known = {(finding.code, finding.summary, finding.severity) for finding in before.findings}
    return [finding for finding in after.findings if (finding.code, finding.summary, finding.severity) not in known]


class Launch:
    def __init__(self, command: Sequence[str], hosts: HostList, options: Options, strict: bool) -> None:
        """Take the rendezvous from COMMAND. `options` are the flags alone. Raises InputError."""
        self._command, self._strict = Command.read(command), strict
        refuse_misfits(self._command, options)
        self._torchrun = torchrun = Torchrun.read(command, options.env)
        self._hosts = replace(hosts, notes=[*hosts.notes, *torchrun.notes, *self._command.notes])
        torchrun.require_count(len(hosts.hosts), "the host list")
        address = torchrun.local_addr
        if len(hosts.hosts) > 1:
            torchrun.refuse_one_rank()
        if len(hosts.hosts) > 1 and address and _HOST not in address:
            raise InputError(f"torchrun's --local-addr would be the same on every node; write --local-addr {_HOST}")
        self._options = replace(
            self._command.applied_to(torchrun.applied_to(options)),
            python=options.python or interpreter_of(command[0]),
            local_addr={host.name: address.replace(_HOST, host.target) for host in hosts.hosts} if address else {},
            is_host={host.name: torchrun.is_host for host in hosts.hosts} if torchrun.is_host is not None else {},
        ).in_environment(os.environ)
        if self._command.step("deepspeed") and self._command.spreader:
            self._options = replace(self._options, deepspeed_env=read_env_file(os.environ))

    def _command_on(self, node: str, words: list[str]) -> list[str]:
        template = self._torchrun.local_addr
        if not template:
            return words
        own = self._options.local_addr[node]
        return [word.removesuffix(template) + own if word.endswith(template) else word for word in words]

    def _starts(self, assessment: Assessment, report: Report, readiness: Mapping[str, Readiness]) -> dict[str, Start]:
        """Return how the job starts on each node, in the order of their ranks."""
        assert report.recommendation
        nodes = assessment.job_nodes
        of_slurm = step_variables([readiness[node] for node in nodes])
        command, options, infos = self._command, self._options, assessment.view.observations.nodes
        targets = {host.name: host.target for host in self._hosts.hosts}
        starts = {}
        for rank, node in enumerate(nodes):
            place = NodePlace(rank, len(nodes), targets[node], len(visible_gpus(infos[node])) if node in infos else 0)
            env = ({} if command.spreader else of_slurm[rank]) | start.settings_of(report, node)
            env |= self._torchrun.variables(options, env, rank, len(nodes))
            env |= variables_on(command, place, env, options, options.job_env)
            words = self._command_on(node, words_on(command, place, env, options))
            starts[node] = Start(words, env, report.recommendation.unset)
        return {nodes[0]: self._start_once(starts, report, readiness)} if command.spreader else starts

    def _start_once(self, starts: Mapping[str, Start], report: Report, readiness: Mapping[str, Readiness]) -> Start:
        """Return how the first node starts a launcher that reaches the others. It sees Slurm's job, and no step."""
        node, first = next(iter(starts.items()))
        given = {"PYTHONUNBUFFERED": "1", **self._options.forwarded, **self._options.env}
        if len({readiness[node].path for node in starts}) == 1:  # with the job's Python first
            given["PATH"] = readiness[node].path
        of_job = {name: value for name, value in os.environ.items() if name.startswith(("SLURM_", "SRUN_"))}
        first = Start(first.command, {**of_job, **first.env}, [*first.unset, *readiness[node].slurm_variables])
        return started_once(first, given, report, {node: own.env for node, own in starts.items()})

    async def _prepare(self, cluster: Cluster) -> tuple[dict[str, Readiness], list[str]]:
        """Enter the current folder on the nodes. Return their answers, and what to say of them. Raises InputError."""
        program, folder = self._command.words[0], ""
        with suppress(OSError):  # it has been removed
            folder = os.getcwd()
        answers = await cluster.ask_each(
            [*cluster.observations.nodes, *cluster.observations.unchecked],
            lambda agent: calls.prepare_job(agent, program, folder),
        )
        if lacking := {node: answer for node, answer in answers.items() if not answer.found}:
            raise InputError(_no_such_command(program, folder, lacking))
        elsewhere = brief(node for node, answer in answers.items() if not answer.entered)
        remark = f"{folder} cannot be entered on {elsewhere}, so the job runs in the login's folder there."
        return answers, [remark] if elsewhere else []

    async def _run_job(
        self, cluster: Cluster, connect: Connect, starts: Mapping[str, Start], stop: asyncio.Event
    ) -> Job | None:
        """Give each node a keeper, and run the job. Return None if a node is lost before anything has started."""
        view, run_id = cluster.assessment.view, secrets.token_hex(8)
        keepers = {node: f"preflight-job-{run_id}-{rank}" for rank, node in enumerate(starts)}

        async def hand_over(agent: Agent) -> Peer:
            port = await calls.start_keeper(agent, keepers[agent.node])
            await calls.attach_job(agent, keepers[agent.node])
            return Peer(agent.index, _addresses(view, agent.node, agent.connection.pipe.peer_address), port)

        for node in cluster.agents.keys() - starts.keys() if self._command.spreader else ():
            cluster.dismiss(node)  # its ports and GPUs are the job's now
        peers = await cluster.ask_each(starts, hand_over)
        if peers.keys() != starts.keys():
            return None
        hosts = {host.name: host for host in self._hosts.hosts}
        links = {Link(cluster.agents.pop(n), keepers[n], partial(connect, hosts[n])): starts[n] for n in starts}
        counts = None if self._command.spreader else self._torchrun.nnodes
        job = Job(links, peers, self._options, least_nodes=max(1, counts.start) if counts else len(links))
        try:
            await job.run(stop)
        finally:
            await asyncio.gather(*(link.close() for link in links))
        return job

    async def run(
        self,
        display: AbstractContextManager[Progress],
        present: Callable[[Report, list[str]], None],
        stop: asyncio.Event,
    ) -> Ending:
        """Check, and then run the job. `present` gets the report, and what to say before the job starts."""
        hosts, options, torchrun, stopwatch = self._hosts, self._options, self._torchrun, Stopwatch()
        async with AsyncExitStack() as stack:
            connect = await stack.enter_async_context(connector(hosts, options, for_job=True))
            with display as progress:
                cluster = await stack.enter_async_context(survey(hosts, options, connect, progress, stop))
                readiness, remarks = ({}, []) if stop.is_set() else await self._prepare(cluster)
            assessment = cluster.assessment
            report = start.without_launch_options(stopwatch.report(assessment))
            obstacle = start.obstacle(assessment, report, self._strict, torchrun.fixed_addr, torchrun.fixed_port)
            if not obstacle and (unready := set(assessment.job_nodes) - readiness.keys()):
                obstacle = f"a bug in preflight keeps it from starting COMMAND on {brief(unready)}"
            report = replace(report, job_starts=not obstacle)
            await in_thread(partial(present, report, [] if obstacle else [*remarks, *start.announcement(report)]))
            if obstacle or stop.is_set():
                return Ending(stop.is_set(), obstacle or "the run was stopped")
            job = await self._run_job(cluster, connect, self._starts(assessment, report, readiness), stop)
        if job and (stop.is_set() or not job.failures):
            return Ending(stop.is_set(), remarks=job.remarks)
        cluster.record(job=job and job.outcome)
        after = start.without_launch_options(stopwatch.report(cluster.assessment))
        ending = Ending(False, report=after, findings=_new_findings(report, after))
        if not job:
            lost = cluster.observations.lost.keys() & assessment.job_nodes
            return replace(ending, obstacle=f"{brief(lost)} left after the checks")
        if job.has_failed:
            return replace(ending, failure=next(iter(job.failures.values())), remarks=job.remarks)
        return replace(ending, remarks=[*job.remarks, f"The job finished without {brief(job.failures)}."])
