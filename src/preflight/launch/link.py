"""The way to the keeper of a job on one node. When a connection breaks or stalls, a new login takes its place."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from preflight.causes import access
from preflight.model import calls
from preflight.model.call import Call, Request
from preflight.model.observations import Loss
from preflight.survey.agent import Agent
from preflight.survey.connection import CallFailed, Connection
from preflight.transport.pipe import NodeLost, Pipe

T = TypeVar("T")

_RETRY_SECONDS = 5.0


class KeeperConnection:
    """A call waits for as long as it takes, and is repeated on the next connection."""

    def __init__(self, agent: Agent, keeper: str, log_in: Callable[[], Awaitable[Pipe]]) -> None:
        """Take over the connection of an agent that is attached to the keeper of this name."""
        self.node, self.index, self.options, self.token = agent.node, agent.index, agent.options, agent.token
        self._keeper, self._log_in = keeper, log_in
        # The first is closed last: a scheduler would end the job with it.
        self._first = self._connection = agent.connection
        self._connection.drop_deadlines()
        self._renewed = asyncio.Event()
        self._renewing: asyncio.Task[None] | None = None
        self._may_log_in = True
        self.failed_login: Loss | None = None  # the latest since the connection ended
        self.keeper_is_gone = False  # the connection has ended, and a new login found no keeper

    @property
    def silence(self) -> int:
        """For how many seconds nothing has been heard, not counting the time that the login node stood still."""
        return self._connection.silent_ticks

    @property
    def has_ended(self) -> bool:
        return self._connection.loss is not None

    async def send(self, call: Call[Any, T], request: Request) -> T:
        """Return the reply. Raises CallFailed."""
        while True:
            renewed = self._renewed
            with suppress(NodeLost):
                return await self._connection.call(call.name, call.reply, request.seconds, **request.arguments)
            await renewed.wait()

    def tick(self) -> None:
        """Send the heartbeat, and log in again where that is needed. It is called once a second."""
        self._connection.tick()
        is_broken = self.has_ended or self.silence > self.options.agent_timeout
        if is_broken and self._may_log_in and (not self._renewing or self._renewing.done()):
            self._renewing = asyncio.create_task(self._renew())

    async def _renew(self) -> None:
        had_ended = self.has_ended
        try:
            connection = await self._attached()
        except NodeLost as error:
            self.failed_login = error.loss if had_ended else None
            self._may_log_in = error.loss.cause.code is not access.SSH_AUTH  # further tries could lock the account
        except CallFailed:
            self.keeper_is_gone = had_ended
        else:
            old, self._connection = self._connection, connection
            self.failed_login, self.keeper_is_gone = None, False
            old.fail("a new connection has replaced it")
            self._renewed.set()
            self._renewed = asyncio.Event()
            if old is not self._first:
                await old.close()
            return
        await asyncio.sleep(_RETRY_SECONDS)

    async def _attached(self) -> Connection:
        connection = self._connection.successor(await self._log_in())
        connection.drop_deadlines()
        request = calls.attach_job.request(self, self._keeper)
        try:
            attaching = connection.call(calls.attach_job.name, type(None), 0, **request.arguments)
            await asyncio.wait_for(attaching, self.options.start_timeout)
        except BaseException as error:
            connection.fail("it was not attached")
            await connection.close()
            if isinstance(error, asyncio.TimeoutError):
                raise NodeLost(access.AGENT_STUCK, "the job's keeper does not answer") from None
            raise
        return connection

    async def close(self) -> None:
        if self._renewing:
            self._renewing.cancel()
            await asyncio.wait([self._renewing])
        await asyncio.gather(*(connection.close() for connection in {self._first, self._connection}))
