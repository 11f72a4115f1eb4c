"""`preflight run -- COMMAND`: check the nodes, and start the job over the connections that the check has made."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial

from preflight.advice.assess import Assessment
from preflight.errors import InputError
from preflight.explain import read_text
from preflight.hosts import HostList, brief
from preflight.launch import start
from preflight.launch.job import Failure, Job, Start
from preflight.launch.torchrun import Torchrun, interpreter_of
from preflight.model import calls
from preflight.model.report import SCHEMA, Report, verdict_of
from preflight.options import Options
from preflight.report.explanation import findings_in
from preflight.survey.cluster import Cluster, Progress
from preflight.survey.coordinator import survey
from preflight.survey.session import Stopwatch
from preflight.transport.connector import connector
from preflight.transport.pipe import in_thread
from preflight.version import __version__

_HOST = "{host}"


@dataclass(frozen=True)
class Ending:
    """How it went. With neither an obstacle nor a failure, the job ended well."""

    interrupted: bool
    obstacle: str = ""
    failure: Failure | None = None
    output: str = ""  # of a job that failed

    def explanation(self) -> Report | None:
        """Return what `explain` reads in the output, if it finds a cause there."""
        findings = [finding for finding in findings_in(read_text(self.output)) if finding.code != "log.inconclusive"]
        if verdict_of(findings) != "fail":
            return None
        return Report(SCHEMA, "fail", [], findings, None, [], command="explain", version=__version__)


class Launch:
    def __init__(self, command: Sequence[str], hosts: HostList, options: Options, strict: bool) -> None:
        """Take the rendezvous from COMMAND. `options` are the flags alone. Raises InputError."""
        self._command, self._strict = command, strict
        self._torchrun = torchrun = Torchrun.read(command, options.env)
        self._hosts = replace(hosts, notes=[*hosts.notes, *torchrun.notes])
        torchrun.require_count(len(hosts.hosts), "the host list")
        address = torchrun.local_addr
        if len(hosts.hosts) > 1 and torchrun.node_rank is not None and torchrun.backend in (None, "static"):
            raise InputError("torchrun's --node-rank would be the same on every node; leave it out")
        if len(hosts.hosts) > 1 and address and _HOST not in address:
            raise InputError(f"torchrun's --local-addr would be the same on every node; write --local-addr {_HOST}")
        self._options = replace(
            torchrun.applied_to(options),
            python=options.python or interpreter_of(command[0]),
            local_addr={host.name: address.replace(_HOST, host.target) for host in hosts.hosts} if address else {},
            is_host={host.name: torchrun.is_host for host in hosts.hosts} if torchrun.is_host is not None else {},
        ).in_environment(os.environ)

    def _command_on(self, node: str) -> list[str]:
        template = self._torchrun.local_addr
        if not template:
            return list(self._command)
        own = self._options.local_addr[node]
        return [word.removesuffix(template) + own if word.endswith(template) else word for word in self._command]

    def _starts(self, assessment: Assessment, report: Report) -> dict[str, Start]:
        assert report.recommendation
        # Only node rank 0 opens the master port.
        master = assessment.master.plan.node if assessment.master else assessment.usable[0]
        nodes = sorted(assessment.usable, key=lambda node: node != master)
        starts = {}
        for rank, node in enumerate(nodes):
            env = start.settings_of(report, node)
            env |= self._torchrun.variables(self._options, env, rank, len(nodes))
            starts[node] = Start(self._command_on(node), env, report.recommendation.unset)
        return starts

    async def _prepare(self, cluster: Cluster) -> list[str]:
        """Enter the current folder on the nodes, and return what to say of that. Raises InputError."""
        program, folder = self._command[0], ""
        with suppress(OSError):  # it has been removed
            folder = os.getcwd()
        answers = await cluster.ask_each(
            cluster.observations.nodes, lambda agent: calls.prepare_job(agent, program, folder)
        )
        if lacking := [node for node, answer in answers.items() if not answer.found]:
            raise InputError(f"no such command on {brief(lacking)}: {program}")
        if elsewhere := [node for node, answer in answers.items() if not answer.entered]:
            return [f"{folder} cannot be entered on {brief(elsewhere)}, so the job runs in the login's folder there."]
        return []

    async def run(
        self,
        display: AbstractContextManager[Progress],
        present: Callable[[Report, list[str]], None],
        stop: asyncio.Event,
    ) -> Ending:
        """Check, and then run the job. `present` gets the report, and what to say before the job starts."""
        hosts, options, torchrun, stopwatch = self._hosts, self._options, self._torchrun, Stopwatch()
        async with AsyncExitStack() as stack:
            connect = await stack.enter_async_context(connector(hosts, options))
            with display as progress:
                cluster = await stack.enter_async_context(survey(hosts, options, connect, progress, stop))
                remarks = [] if stop.is_set() else await self._prepare(cluster)
            assessment = cluster.assessment
            report = start.without_launch_options(stopwatch.report(assessment))
            obstacle = start.obstacle(assessment, report, self._strict, torchrun.fixed_addr, torchrun.fixed_port)
            await in_thread(partial(present, report, [] if obstacle else [*remarks, *start.announcement(report)]))
            if not obstacle and (lost := set(assessment.usable) - cluster.agents.keys()):
                obstacle = f"{brief(lost)} left after the checks (agent.lost)"
            if obstacle or stop.is_set():
                return Ending(stop.is_set(), obstacle or "the run was stopped")
            job = Job(dict(cluster.agents))
            await job.run(self._starts(assessment, report), stop)
            return Ending(stop.is_set(), failure=job.failure, output=job.output if job.failure else "")
