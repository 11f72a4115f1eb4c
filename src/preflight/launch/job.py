"""A job that `preflight run` has started on every node, until it ends."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from preflight.agent.keeper import GRACE_SECONDS
from preflight.launch.relay import Excerpt, Labeller
from preflight.model import calls
from preflight.survey.agent import Agent
from preflight.transport.pipe import NodeLost, in_thread

_STDOUT, _STDERR = 1, 2
_POLL_SECONDS = 1.0
_LAST_WORDS_SECONDS = 2.0  # the first node to exit may only be a victim, so the others get to print their errors
# Shared among the nodes, within the bounds for one node.
_BYTES_IN_FLIGHT, _BYTES_KEPT = 16 << 20, 32 << 20
_LEAST_BYTES, _MOST_BYTES = 16 << 10, 1 << 20


@dataclass(frozen=True)
class Start:
    """How the job starts on one node."""

    command: Sequence[str]
    env: Mapping[str, str]
    unset: Sequence[str]


@dataclass(frozen=True)
class Failure:
    node: str
    status: int
    what: str  # as in "exited with status 3"


def _write(descriptor: int, data: bytes) -> None:
    """Write all of it. The job goes on when its output has nowhere to go."""
    view = memoryview(data)
    with suppress(OSError):
        while view:
            view = view[os.write(descriptor, view) :]


class Job:
    """A node is asked for more output only once the last is written, so a slow screen slows the job and no more."""

    def __init__(self, agents: Mapping[str, Agent]) -> None:
        self._agents = agents
        self._chunk = min(_MOST_BYTES, max(_LEAST_BYTES, _BYTES_IN_FLIGHT // len(agents)))
        kept = min(_MOST_BYTES, max(_LEAST_BYTES, _BYTES_KEPT // len(agents)))
        self._excerpts = {node: Excerpt(kept) for node in agents}
        self._screen = asyncio.Lock()
        self._failed = asyncio.Event()
        self._is_ending = False
        self.failure: Failure | None = None  # the first

    @property
    def output(self) -> str:
        """What is kept of the output, from before preflight began to end the job."""
        return "".join(excerpt.text for excerpt in self._excerpts.values())

    def _fail(self, failure: Failure) -> None:
        self.failure = self.failure or failure
        self._failed.set()

    async def _show(self, node: str, descriptor: int, lines: bytes) -> None:
        if not lines:
            return
        if not self._is_ending:
            self._excerpts[node].add(lines)
        async with self._screen:
            # On the loop, a full pipe would stop the heartbeats, and the agents would end the job.
            await in_thread(partial(_write, descriptor, lines))

    async def _run_on(self, node: str, start: Start) -> None:
        agent, labellers = self._agents[node], {_STDOUT: Labeller(node), _STDERR: Labeller(node)}
        status = None
        try:
            await calls.start_job(agent, start.command, start.env, start.unset)
            if self._is_ending:
                await calls.end_job(agent)
            while status is None:
                output = await calls.read_job(agent, self._chunk, _POLL_SECONDS)
                status, is_idle = output.status, not (output.stdout or output.stderr)
                for descriptor, data in ((_STDOUT, output.stdout), (_STDERR, output.stderr)):
                    if data or is_idle:
                        await self._show(node, descriptor, labellers[descriptor].feed(data))
            if status:
                self._fail(Failure(node, status if status > 0 else 128 - status, f"exited with status {status}"))
        except NodeLost as error:
            self._fail(Failure(node, 1, f"was lost ({error})"))
        for descriptor, labeller in labellers.items():
            await self._show(node, descriptor, labeller.feed(b""))

    async def _end_on(self, node: str) -> None:
        with suppress(NodeLost):
            await calls.end_job(self._agents[node])

    async def run(self, starts: Mapping[str, Start], stop: asyncio.Event) -> None:
        """Start the job and relay its output. A failure on one node, or `stop`, ends it on all."""
        running = asyncio.gather(*(self._run_on(node, start) for node, start in starts.items()))
        stopping, failing = asyncio.create_task(stop.wait()), asyncio.create_task(self._failed.wait())
        waits: list[asyncio.Future[object]] = [running, stopping, failing]  # type: ignore[list-item]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait(waits[:2], timeout=_LAST_WORDS_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if not running.done():
                self._is_ending = True
                waits.append(asyncio.gather(*map(self._end_on, starts)))  # type: ignore[arg-type]
                await asyncio.wait([running], timeout=GRACE_SECONDS + 5)
            if running.done():
                running.result()
        finally:
            for wait in waits:
                wait.cancel()
            await asyncio.gather(*waits, return_exceptions=True)
