"""The agents of a run, and the record of what they have shown so far."""

from __future__ import annotations

import asyncio
import os
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from preflight.advice.assess import Assessment, assess
from preflight.causes import access
from preflight.model import calls
from preflight.model.observations import Gap, Loss, Observations
from preflight.redaction import hide, secret_values
from preflight.survey.agent import Agent, ReaderFailed
from preflight.survey.connection import Connection
from preflight.text import printable
from preflight.transport.pipe import NodeLost, Pipe

T = TypeVar("T")


class Progress(Protocol):
    def step(self, label: str, done: int, total: int) -> None: ...

    def announce(self, text: str) -> None: ...


class NoProgress:
    def step(self, label: str, done: int, total: int) -> None:
        pass

    def announce(self, text: str) -> None:
        pass


class Cluster:
    def __init__(self, observations: Observations, progress: Progress) -> None:
        self.observations, self.progress = observations, progress
        self.options = options = observations.options
        self.token = secrets.token_hex(16)
        self.agents: dict[str, Agent] = {}
        variables = [*os.environ.items(), *options.env.items(), ("PASSWORD", options.password or "")]
        self._secrets = secret_values(variables)
        self._stage = "connect"
        self._losses: dict[str, Loss] = {}
        self._gaps: dict[Gap, None] = {}
        self._assessment: Assessment | None = None
        self._closing: list[asyncio.Task[None]] = []
        self._watchdog = asyncio.create_task(self._watch())

    @property
    def assessment(self) -> Assessment:
        """The judgement of what has been seen so far."""
        if not self._assessment:
            self._assessment = assess(self.observations)
        return self._assessment

    def record(self, **changes: Any) -> None:
        """Add observations. Nodes that were lost meanwhile leave the list of nodes here."""
        if self._losses != self.observations.lost or "nodes" in changes:
            nodes = changes.get("nodes", self.observations.nodes)
            changes["nodes"] = {name: info for name, info in nodes.items() if name not in self._losses}
            changes["lost"] = dict(self._losses)
        if len(self._gaps) != len(self.observations.gaps):
            changes["gaps"] = list(self._gaps)
        if changes:
            self.observations, self._assessment = replace(self.observations, **changes), None

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Show and time a stage of the run."""
        self._stage, start = name, time.monotonic()
        self.progress.step(name, 0, 0)
        yield
        self.record()
        timings = self.observations.timings  # changed in place, since no judgement depends on them
        timings[name] = timings.get(name, 0) + time.monotonic() - start

    def adopt(self, name: str, index: int, pipe: Pipe) -> Agent:
        connection = Connection(pipe, self.options.agent_timeout, self._secrets)
        self.agents[name] = Agent(name, index, connection, self.options, self.token)
        return self.agents[name]

    def dismiss(self, name: str) -> None:
        if agent := self.agents.pop(name, None):
            self._closing.append(asyncio.create_task(agent.connection.close()))

    def _lose(self, name: str, loss: Loss) -> None:
        detail = printable(hide(loss.detail, self._secrets))
        during = f"during {self._stage}: " if loss.cause.code is access.AGENT_LOST else ""
        if name not in self._losses or (self._losses[name].is_own_bug and not loss.is_own_bug):
            self._losses[name] = replace(loss, detail=during + detail)
        if not loss.is_own_bug:  # else the agent stays, since the job still starts there
            self.dismiss(name)

    async def ask(self, name: str, work: Callable[[Agent], Awaitable[T]]) -> T | None:
        """Return a node's answer, or None when the node is lost or its reader failed."""
        return await self.attempt(name, work(self.agents[name])) if name in self.agents else None

    async def attempt(self, name: str, work: Awaitable[T]) -> T | None:
        """Await work on a node, and record why if it gives no answer."""
        try:
            return await work
        except NodeLost as error:
            if (agent := self.agents.get(name)) and not error.loss.is_own_bug:
                agent.connection.fail(error.loss.detail, error.loss.cause)
            self._lose(name, error.loss)
        except ReaderFailed as error:
            self._gaps[error.gap] = None
        return None

    async def ask_each(self, nodes: Iterable[str], work: Callable[[Agent], Awaitable[T]]) -> dict[str, T]:
        """Ask the nodes at the same time. Those that give no answer are absent from the result."""
        return await self.collect({node: self.ask(node, work) for node in nodes})

    async def collect(self, jobs: Mapping[str, Awaitable[T | None]]) -> dict[str, T]:
        done, lost_before = 0, self.observations.lost.keys()

        async def counted(job: Awaitable[T | None]) -> T | None:
            nonlocal done
            result = await job
            done += 1
            self.progress.step(self._stage, done, len(jobs))
            return result

        tasks = [asyncio.create_task(counted(job)) for job in jobs.values()]
        try:
            results = await asyncio.gather(*tasks)
        except asyncio.CancelledError:
            await asyncio.wait(tasks)  # logins that are under way must get to end their processes
            raise
        self.record()
        present = self.agents.keys() - (self._losses.keys() - lost_before)
        return {n: result for n, result in zip(jobs, results, strict=True) if result is not None and n in present}

    async def roll_call(self) -> float:
        """Wait until every node has answered or is lost. Return the longest time that one of them stood still."""
        pauses = await self.ask_each(self.observations.nodes, calls.ping)
        return max(pauses.values(), default=0.0)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(1)
            for name, agent in list(self.agents.items()):
                agent.connection.tick()
                if agent.connection.loss:
                    self._lose(name, agent.connection.loss)

    async def close(self) -> None:
        self._watchdog.cancel()
        self.record()
        for name in list(self.agents):
            self.dismiss(name)
        await asyncio.gather(*self._closing)
