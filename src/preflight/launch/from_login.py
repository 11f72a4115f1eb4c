"""`preflight run -- COMMAND`: check the nodes, and start the job over the connections that the check has made."""

from __future__ import annotations

import asyncio
import os
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from preflight.advice.assess import Assessment
from preflight.advice.restart import calls_for_restart, faults_to_remember, is_final
from preflight.checks.view import ClusterView
from preflight.deepspeed import read_env_file
from preflight.errors import InputError
from preflight.hosts import HostList, brief
from preflight.launch import start
from preflight.launch.aftermath import ATTEMPT_VARIABLE, JobStart, Watcher
from preflight.launch.command import Command
from preflight.launch.job import Job
from preflight.launch.launchers import NodePlace, variables_on, words_on
from preflight.launch.link import KeeperConnection
from preflight.launch.log_files import LogFiles
from preflight.launch.screen import Screen
from preflight.launch.silence import inspect_when_silent
from preflight.launch.slurm_step import step_variables
from preflight.launch.spread import refuse_misfits, started_once
from preflight.launch.subset import with_master, with_need, with_node_count
from preflight.launch.torchrun import Torchrun, interpreter_of
from preflight.model import calls
from preflight.model.accelerate import AccelerateFile
from preflight.model.addresses import is_link_local
from preflight.model.gpu_use import visible_gpus
from preflight.model.launch import NodeFailure, Peer, Readiness, Start
from preflight.model.observations import EarlierFault
from preflight.model.report import Finding, Report
from preflight.options import Options
from preflight.survey.agent import Agent
from preflight.survey.cluster import Cluster, Progress
from preflight.survey.coordinator import survey
from preflight.survey.session import Stopwatch
from preflight.transport.connector import connector
from preflight.transport.pipe import Connect, in_thread
from preflight.transport.slurm import within_allocation

_HOST = "{host}"
_MOST_ADDRESSES = 4
_NOBODY_TO_BLAME = "The job is not started again, since nothing blames a node or a link."


@dataclass(frozen=True)
class Ending:
    """How it went. With neither an obstacle nor a failure, the job ended well."""

    interrupted: bool
    obstacle: str = ""
    failure: NodeFailure | None = None  # the one that ended the job
    remarks: Sequence[str] = ()
    report: Report | None = None  # the one to save, if more has shown since the checks
    findings: Sequence[Finding] = ()  # what has


class Console(Protocol):
    """Where preflight itself speaks, before and between the attempts."""

    def progress(self) -> AbstractContextManager[Progress]: ...

    def present(self, report: Report, remarks: Sequence[str]) -> None:
        """Print and save the report of the first checks."""

    def update(self, report: Report | None, findings: Sequence[Finding], remarks: Sequence[str]) -> None:
        """Save a later report, and print what is new in it."""


@dataclass(frozen=True)
class _Failure:
    """An attempt that has failed, and what a restart needs to know of it."""

    ending: Ending
    attempt: JobStart
    started: Assessment
    failed: Assessment
    ends_by: Mapping[str, float]


def _no_such_command(program: str, folder: str, lacking: Mapping[str, Readiness]) -> str:
    node, answer = next(iter(lacking.items()))
    if os.path.isabs(program):
        fix = "That file is missing there, or is not executable. Install it at the same path on every node."
    elif os.sep in program:
        where = folder if answer.entered else f"the login's folder, since {folder} cannot be entered"
        fix = f"It was looked for in {where}. Copy it there and make it executable, or give its full path."
    else:
        fix = (
            f"It was looked for in the PATH of {node}, which is {answer.path}. "
            "Activate the job's environment here first, if the nodes have it at the same path. Otherwise give the "
            "command's full path, or --python with the job's interpreter, or --remote-prefix 'module load NAME &&'."
        )
    return f"no such command on {brief(lacking)}: {program}. {fix}"


def _addresses(view: ClusterView, node: str, reached_at: str) -> list[str]:
    """Return the addresses at which the other nodes have reached this one. A job may live on any of them."""
    if node not in view.chosen:  # preflight failed to check it
        return [reached_at] if reached_at else []
    endpoints = (e for e in view.topology.endpoints[node] if view.topology.works(e, view.chosen))
    others = [endpoint.ip for endpoint in endpoints if not is_link_local(endpoint.ip)]
    return list(dict.fromkeys([view.address_of(node), *others]))[:_MOST_ADDRESSES]


def _new_findings(before: Report, after: Report) -> list[Finding]:
    known = {(f.code, f.summary, node) for f in before.findings if f.severity != "info" for node in f.nodes or [""]}
    alarms = (f for f in after.findings if f.severity != "info" or f not in before.findings)
    return [f for f in alarms if not all((f.code, f.summary, node) in known for node in f.nodes or [""])]


class Launch:
    def __init__(
        self, command: Sequence[str], hosts: HostList, options: Options, strict: bool, job_stdout: int
    ) -> None:
        """Take the rendezvous from COMMAND. `options` are the flags alone. Raises InputError."""
        self._command, self._strict = Command.read(command), strict
        refuse_misfits(self._command, options)
        self._torchrun = torchrun = Torchrun.read(command, options.env)
        self._job_stdout = job_stdout
        self._hosts = replace(
            within_allocation(hosts, options), notes=[*hosts.notes, *torchrun.notes, *self._command.notes]
        )
        options = with_need(options, self._command, torchrun, len(hosts.hosts), "the host list")
        address = torchrun.local_addr
        if len(hosts.hosts) > 1:
            torchrun.refuse_one_rank()
        if len(hosts.hosts) > 1 and address and _HOST not in address:
            raise InputError(f"torchrun's --local-addr would be the same on every node; write --local-addr {_HOST}")
        self._options = replace(
            self._command.applied_to(torchrun.applied_to(options)),
            python=options.python or interpreter_of(command[0]),
            program=command[0] if options.need and options.need < len(hosts.hosts) else None,
            local_addr={host.name: address.replace(_HOST, host.target) for host in hosts.hosts} if address else {},
            is_host={host.name: torchrun.is_host for host in hosts.hosts} if torchrun.is_host is not None else {},
        ).in_environment(os.environ)
        if self._command.step("deepspeed") and self._command.spreader:
            self._options = replace(self._options, deepspeed_env=read_env_file(os.environ))
        self._log_files = LogFiles(options.log_dir) if options.log_dir else None
        self._earlier_faults: list[EarlierFault] = []
        self._times_started = 0
        self._unconfirmed: dict[str, JobStart] = {}  # the nodes where preflight could not see an attempt to its end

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
        of_slurm = step_variables([readiness[node] for node in nodes], len(nodes) < len(self._hosts.hosts))
        command, options, infos = self._command, self._options, assessment.view.observations.nodes
        command = with_node_count(command, self._torchrun, options, len(nodes))
        if assessment.has_new_master:
            command = with_master(command, report.recommendation.env)
        targets = {host.name: host.target for host in self._hosts.hosts}
        starts, files = {}, assessment.view.observations.needs.accelerate
        for rank, node in enumerate(nodes):
            gpus = len(visible_gpus(infos[node])) if node in infos else 0
            place = NodePlace(rank, len(nodes), targets[node], gpus, accelerate=files.get(node, AccelerateFile()))
            env = ({} if command.spreader else of_slurm[rank]) | start.settings_of(report, node)
            env |= self._torchrun.variables(options, env, rank, len(nodes))
            env |= variables_on(command, place, env, options, options.job_env)
            env["PREFLIGHT_RESTART_COUNT"] = str(self._times_started)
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
        nodes = [*cluster.observations.nodes, *cluster.observations.unchecked]
        answers = await cluster.ask_each(nodes, lambda agent: calls.prepare_job(agent, program, folder))
        if self._options.need:  # what the others lack stops nothing
            answers = {node: answers[node] for node in cluster.assessment.job_nodes if node in answers}
        if lacking := {node: answer for node, answer in answers.items() if not answer.found}:
            raise InputError(_no_such_command(program, folder, lacking))
        elsewhere = brief(node for node, answer in answers.items() if not answer.entered)
        remark = f"{folder} cannot be entered on {elsewhere}, so the job runs in the login's folder there."
        of_hosts = self._command.hosts_notes(bool(self._hosts.scheduler)) if len(nodes) > 1 else []
        return answers, [remark] * bool(elsewhere) + of_hosts

    async def _run_job(
        self, cluster: Cluster, connect: Connect, attempt: JobStart, starts: Mapping[str, Start], stop: asyncio.Event
    ) -> Job | None:
        """Give each node a keeper, and run the job. Return None if a node is lost before anything has started."""
        view, job_nodes = cluster.assessment.view, cluster.assessment.job_nodes

        async def hand_over(agent: Agent) -> Peer:
            port = await calls.start_keeper(agent, attempt.keeper(agent.node))
            await calls.attach_job(agent, attempt.keeper(agent.node))
            return Peer(agent.index, _addresses(view, agent.node, agent.connection.pipe.peer_address), port)

        for node in cluster.agents.keys() - starts.keys():
            cluster.dismiss(node)  # its ports and GPUs are free for others now
        peers = await cluster.ask_each(starts, hand_over)
        if peers.keys() != starts.keys():
            return None
        hosts, screen = {host.name: host for host in self._hosts.hosts}, Screen(self._job_stdout)
        links = {}
        for node, own in starts.items():
            link = KeeperConnection(cluster.agents.pop(node), attempt.keeper(node), partial(connect, hosts[node]))
            links[link] = replace(own, env={**own.env, ATTEMPT_VARIABLE: attempt.id})
            if self._log_files:
                screen.open_log(node, self._log_files)
        counts = None if self._command.spreader else self._torchrun.nnodes
        job = Job(links, peers, self._options, counts.start if counts else len(links), screen)
        watcher = Watcher(attempt)
        self._times_started += 1
        in_use = HostList([host for host in self._hosts.hosts if host.name in job_nodes])
        mark = ATTEMPT_VARIABLE, attempt.id
        inspection = asyncio.create_task(inspect_when_silent(screen, in_use, self._options, connect, mark))
        try:
            await job.run(stop)
        finally:
            inspection.cancel()
            watcher.close(has_work=not job.is_released)
            screen.close_logs()
            await asyncio.gather(asyncio.wait([inspection]), *(link.close() for link in links))
        return job

    def _obstacle(self, assessment: Assessment, report: Report, readiness: Mapping[str, Readiness]) -> str:
        torchrun = self._torchrun
        obstacle = start.obstacle(assessment, report, self._strict, torchrun.fixed_addr, torchrun.fixed_port)
        if not obstacle and (unready := set(assessment.job_nodes) - readiness.keys()):
            return f"a bug in preflight keeps it from starting COMMAND on {brief(unready)}"
        return obstacle

    async def _attempt(
        self, connect: Connect, console: Console, last: _Failure | None, stop: asyncio.Event
    ) -> Ending | _Failure:
        """Check the nodes, and run the job once. `last` is the attempt before this one."""
        stopwatch = Stopwatch()
        async with AsyncExitStack() as stack:
            with console.progress() as progress:
                checks = survey(self._hosts, self._options, connect, progress, stop, tuple(self._earlier_faults))
                cluster = await stack.enter_async_context(checks)
                if back := self._unconfirmed.keys() & cluster.agents.keys():
                    await cluster.ask_each(back, lambda agent: self._unconfirmed.pop(agent.node).end_on(agent))
                readiness, remarks = ({}, []) if stop.is_set() else await self._prepare(cluster)
            assessment = cluster.assessment
            report = start.without_launch_options(stopwatch.report(assessment))
            obstacle = self._obstacle(assessment, report, readiness)
            report = replace(report, job_starts=not obstacle)
            remarks = [] if obstacle else [*remarks, *start.announcement(report)]
            if not last:
                await in_thread(partial(console.present, report, remarks))
            elif stop.is_set():
                return Ending(True)
            elif last.ending.failure and not calls_for_restart(last.started, last.failed, assessment):
                return Ending(False, failure=last.ending.failure, remarks=[_NOBODY_TO_BLAME])
            else:
                news = [f for f in _new_findings(last.ending.report or report, report) if f.severity != "info"]
                if obstacle:
                    return Ending(False, obstacle, last.ending.failure, report=report, findings=news)
                await in_thread(partial(console.update, report, news, remarks))
            if obstacle or stop.is_set():
                return Ending(stop.is_set(), obstacle or "the run was stopped")
            starts = self._starts(assessment, report, readiness)
            hosts = replace(self._hosts, hosts=[host for host in self._hosts.hosts if host.name in starts])
            attempt = JobStart(secrets.token_hex(8), hosts, self._options)
            job = await self._run_job(cluster, connect, attempt, starts, stop)
        if job and (stop.is_set() or not job.failures):
            return Ending(stop.is_set(), remarks=job.remarks)
        cluster.record(job=job and job.outcome)
        after = start.without_launch_options(stopwatch.report(cluster.assessment))
        ending = Ending(False, report=after, findings=_new_findings(report, after))
        if not job:
            lost = cluster.observations.lost.keys() & assessment.job_nodes
            ending = replace(ending, obstacle=f"{brief(lost)} left after the checks")
        elif job.has_failed:
            ending = replace(ending, failure=next(iter(job.failures.values())), remarks=job.remarks)
        else:
            return replace(ending, remarks=[*job.remarks, f"The job finished without {brief(job.failures)}."])
        return _Failure(ending, attempt, assessment, cluster.assessment, job.ends_by if job else {})

    async def _clear_away(self, connect: Connect, console: Console, last: _Failure, stop: asyncio.Event) -> None:
        """Say why the job has failed, and wait until none of its processes can write a checkpoint any more."""
        ending = last.ending
        remarks = [*ending.remarks, "Checking whether to start the job again (--restarts)."]
        if (seconds := max(last.ends_by.values(), default=0) - time.monotonic()) > 1:
            remarks.append(f"Waiting up to {seconds:.0f} s, until the job has surely ended on {brief(last.ends_by)}.")
        await in_thread(partial(console.update, ending.report, ending.findings, remarks))
        tasks = (
            asyncio.create_task(last.attempt.end_everywhere(connect, last.ends_by)),
            asyncio.create_task(stop.wait()),
        )
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if tasks[0].done():
                self._unconfirmed |= dict.fromkeys(tasks[0].result(), last.attempt)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def run(self, console: Console, stop: asyncio.Event) -> Ending:
        """Check and run the job, and do both again for as long as nodes or links fail it and --restarts allows."""
        restarts = self._options.restarts
        async with connector(self._hosts, self._options, for_job=True) as connect:
            result = await self._attempt(connect, console, None, stop)
            while isinstance(result, _Failure):
                ending = result.ending
                if not self._options.restarts or stop.is_set():
                    return ending
                if ending.failure and is_final(result.failed):
                    return replace(ending, remarks=[*ending.remarks, _NOBODY_TO_BLAME])
                if not restarts:
                    return replace(ending, remarks=[*ending.remarks, "No restart is left (--restarts)."])
                restarts -= 1
                self._earlier_faults += faults_to_remember(result.failed)
                await self._clear_away(connect, console, result, stop)
                result = Ending(True) if stop.is_set() else await self._attempt(connect, console, result, stop)
            return result
