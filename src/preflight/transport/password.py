"""Ration the uses of a password, because accounts lock after a few failures."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from preflight.causes import access
from preflight.model.observations import Loss
from preflight.transport.pipe import NodeLost

_SPARE_REFUSALS = 2
_AFTER_THE_LOGIN = (access.PASSWORD_EXPIRED, access.NO_SHELL, access.SHELL_EXITED)
_TURN_SECONDS = 10.0  # a login that hangs must not hold up the others


class Password:
    """A password that one server at a time gets at first, and one more for each server that accepts it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._turns = asyncio.Semaphore(1)
        self._accepted = self._refused = 0

    async def _take_turn(self) -> None:
        await self._turns.acquire()
        if self._refused >= self._accepted + _SPARE_REFUSALS:
            self._turns.release()
            raise NodeLost(access.LOGIN_REFUSED, "the password was not tried here, since other nodes had refused it")

    @contextmanager
    def offer(self) -> Iterator[Offer]:
        """Offer the password to one login. It counts only if the server asks for it, which a login by key does not."""
        offer, loss = Offer(self), None
        try:
            yield offer
        except NodeLost as error:
            loss = error.loss
            raise
        finally:
            if offer.used:
                self._count(loss)
            offer.end()

    def _count(self, loss: Loss | None) -> None:
        if not loss or not loss.cause.code.name.startswith("ssh.") or loss.cause in _AFTER_THE_LOGIN:
            self._accepted += 1
            self._turns.release()
        elif loss.cause.code is access.SSH_AUTH:
            self._refused += 1


class Offer:
    """One login's chance to use the password."""

    def __init__(self, password: Password) -> None:
        self._password, self._loop = password, asyncio.get_running_loop()
        self._turn: asyncio.TimerHandle | None = None
        self._ended = self.used = False

    async def ask(self) -> str:
        """Return the password in this login's turn. Raises NodeLost when too many servers have refused it."""
        if not self.used:  # a jump host may have asked already
            await self._password._take_turn()
            self.used, self._turn = True, self._loop.call_later(_TURN_SECONDS, self._end_turn)
            if self._ended:
                self._end_turn()
        return self._password.text

    def ask_from_thread(self) -> str:
        return asyncio.run_coroutine_threadsafe(self.ask(), self._loop).result()

    def _end_turn(self) -> None:
        if self._turn:
            self._turn.cancel()
            self._turn = None
            self._password._turns.release()

    def end(self) -> None:
        self._ended = True
        self._end_turn()
