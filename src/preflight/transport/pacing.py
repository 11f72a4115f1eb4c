"""Pace the logins that go through one sshd: a jump host, or a node with several entries."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from preflight.causes import access
from preflight.model.observations import Loss
from preflight.transport.failures import LoginFailed
from preflight.transport.pipe import NodeLost

T = TypeVar("T")

_MOST_LOGINS = 6  # by default, sshd starts to drop connections at ten that have not logged in
_SUCCESSES_FOR_ONE_MORE = 10
_HEAD_START_SECONDS = 3.0
_PAUSES_SECONDS = (0.5, 2.0)
_GATEWAY_PAUSES_SECONDS = (0.5, 1.0, 2.0, 4.0)  # other users' logins count towards a jump host's MaxStartups too
_MISSES_OF_A_DEAD_GATEWAY = 3


class SshServer:
    """Finds how many logins at once an sshd takes, since a client cannot ask for its MaxStartups."""

    def __init__(self, is_gateway: bool) -> None:
        self._is_gateway = is_gateway
        self._places = asyncio.Semaphore(_MOST_LOGINS)
        self._limit = _MOST_LOGINS
        self._first_login: asyncio.Event | None = None
        self._under_way = self._started = self._successes = self._misses = 0
        self._hopeless: Loss | None = None  # why no further login is tried

    async def log_in(self, login: Callable[[], Awaitable[T]]) -> T:
        """Run a login in its turn, and again if the server drops the connection before its banner."""
        first_login = await self._await_first_login()
        pauses = list(_GATEWAY_PAUSES_SECONDS if self._is_gateway else _PAUSES_SECONDS)
        while True:
            await self._places.acquire()
            self._under_way += 1
            self._started += 1
            began_alone, number, keep_place = self._under_way == 1, self._started, True
            try:
                if self._hopeless:
                    raise LoginFailed(self._hopeless)
                result = await login()
                self._note_success()
                return result
            except NodeLost as error:
                crowded = not began_alone or self._started != number
                if self._hopeless or error.loss.cause is not access.SSHD_DROPS or not (crowded or pauses):
                    self._note_failure(error.loss)
                    raise
                if crowded and self._limit > 1:
                    self._limit -= 1
                    keep_place = False
            finally:
                self._under_way -= 1
                first_login.set()
                if keep_place:
                    self._places.release()
            if not crowded:  # a drop that our own logins caused says nothing of the node, and uses up no try
                await asyncio.sleep(pauses.pop(0) * random.uniform(0.8, 1.2))

    async def _await_first_login(self) -> asyncio.Event:
        """Let the first login go ahead alone, so that a wrong key fails once and not six times."""
        if self._first_login is None:
            self._first_login = asyncio.Event()
        else:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._first_login.wait(), _HEAD_START_SECONDS)
        return self._first_login

    def _note_success(self) -> None:
        self._successes += 1
        if self._limit < _MOST_LOGINS and self._successes % _SUCCESSES_FOR_ONE_MORE == 0:
            self._limit += 1  # the server may only have been busy for a moment
            self._places.release()

    def _note_failure(self, loss: Loss) -> None:
        if self._is_gateway and not self._successes and loss.cause in (access.JUMP_HOST_DOWN, access.SSHD_DROPS):
            self._misses += 1
        if loss.cause is access.JUMP_HOST_REFUSED or (
            self._misses >= _MISSES_OF_A_DEAD_GATEWAY and not self._successes
        ):
            self._hopeless = self._hopeless or loss
