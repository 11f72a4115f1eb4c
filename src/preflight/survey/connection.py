"""The coordinator's end of the conversation with one agent. Nothing that comes from a node is trusted."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, TypeVar, cast

import msgspec

from preflight.causes import Cause, access
from preflight.model.launch import JobOutput
from preflight.model.observations import Loss
from preflight.redaction import hide, hide_tree, may_hold_secrets
from preflight.text import printable, printable_tree
from preflight.transport.pipe import MAX_MESSAGE_BYTES, NodeLost, Pipe

T = TypeVar("T")

_BEAT_EVERY_TICKS = 5
_MAX_UNASKED_PER_TICK = 50_000  # more heartbeats than pile up while the login node stands still for a day
_Size = Annotated[int, msgspec.Meta(ge=0, le=MAX_MESSAGE_BYTES)]


class _Reply(msgspec.Struct, forbid_unknown_fields=True):
    """Without an id it is only a heartbeat."""

    id: int = 0
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: str | None = None
    attached: tuple[_Size, _Size] | None = None  # a job's stdout and stderr follow the line, with these sizes


@dataclass(slots=True)
class _Pending:
    call: str
    reply: asyncio.Future[_Reply | None]
    allowed: float
    waited: int = 0
    blocks: Sequence[bytes] = ()


class CallFailed(Exception):
    """The agent raised an exception while it answered. It is still there, and takes further calls."""


class Connection:
    """Requests to one agent, and its heartbeat.

    Time is counted in ticks of the login node's loop, so a login node that stalls calls nobody dead.
    """

    def __init__(self, pipe: Pipe, patience: float, secrets: list[str]) -> None:
        self.pipe = pipe
        self.loss: Loss | None = None
        self._patience, self._secrets = patience, secrets
        self._pending: dict[int, _Pending] = {}
        self._last_id = self._ticks = self.silent_ticks = self._unasked = 0
        self._heard = False
        self._has_deadlines = True
        self._reading = asyncio.create_task(self._read())

    def successor(self, pipe: Pipe) -> Connection:
        """Return a connection like this one, over a new pipe to the same node."""
        return Connection(pipe, self._patience, self._secrets)

    def drop_deadlines(self) -> None:
        """From now on no silence or delay loses the node, since a job runs on it. The node gets a beat every tick."""
        self._has_deadlines = False

    async def call(self, call: str, reply_type: type[T], seconds: float, /, **arguments: object) -> T:
        """Send a request and return its answer, allowing `seconds` for the work. Raises NodeLost or CallFailed."""
        if not self.loss:
            self._last_id += 1
            reply: asyncio.Future[_Reply | None] = asyncio.get_running_loop().create_future()
            pending = self._pending[self._last_id] = _Pending(call, reply, seconds + 4 * self._patience)
            request = {"id": self._last_id, "call": call, "arguments": arguments}
            self.pipe.write(json.dumps(request, default=msgspec.to_builtins).encode() + b"\n")
            if answer := await reply:
                if answer.error is not None:
                    raise CallFailed(printable(hide(answer.error, self._secrets))[:600])
                try:
                    result = self._decode(bytes(answer.result), reply_type)
                    if isinstance(result, JobOutput):  # it is its owner's to see as it is, and goes into no report
                        stdout, stderr = pending.blocks
                        return cast(T, replace(result, stdout=stdout, stderr=stderr))
                    return result
                except (ValueError, RecursionError) as error:
                    self.fail(f"its answer to {call} makes no sense: {error}")
        assert self.loss
        raise NodeLost(self.loss.cause, self.loss.detail)

    def _decode(self, raw: bytes, reply_type: type[T]) -> T:
        # Without a backslash, ASCII text stands for itself.
        plain = raw.isascii() and b"\\" not in raw and b"\x7f" not in raw
        if plain and not may_hold_secrets(raw, self._secrets):
            return msgspec.json.decode(raw, type=reply_type)
        return msgspec.convert(printable_tree(hide_tree(json.loads(raw), self._secrets)), reply_type)

    async def _read(self) -> None:
        while not self.loss:
            try:
                line = await self.pipe.reader.readline()
            except ValueError:
                return self.fail(f"it sent a message of over {MAX_MESSAGE_BYTES >> 20} MiB")
            if not line.endswith(b"\n"):
                return self._ended(await self.pipe.why_ended())
            try:
                reply = msgspec.json.decode(line, type=_Reply)
            except (ValueError, RecursionError):
                return self.fail(
                    f"it sent something that is no message: {hide(line.decode(errors='replace'), self._secrets)[:80]!r}"
                )
            try:
                blocks = [await self.pipe.reader.readexactly(size) for size in reply.attached or ()]
            except asyncio.IncompleteReadError:
                return self._ended(await self.pipe.why_ended())
            if reply.id in self._pending:
                self._pending[reply.id].blocks = blocks
            self.silent_ticks, self._heard = 0, True
            self._unasked += reply.id not in self._pending
            if self._unasked > _MAX_UNASKED_PER_TICK:
                return self.fail("it sent a flood of messages that nobody had asked for")
            self._resolve(reply.id, reply)
        return None

    def _ended(self, why: Loss) -> None:
        # Where the shell or the launcher reports an exit, the machine itself is still up.
        process_ended = why.cause in (access.SHELL_EXITED, access.LAUNCHER_FAILED, access.PROCESS_ENDED)
        self.fail(f"the connection ended: {why.detail}", access.PROCESS_ENDED if process_ended else access.NODE_DIED)

    def _resolve(self, number: int, reply: _Reply | None) -> None:
        if (pending := self._pending.pop(number, None)) and not pending.reply.done():
            pending.reply.set_result(reply)

    def tick(self) -> None:
        """Send the heartbeat and enforce the timeouts. It is called once a second."""
        self._ticks += 1
        self.silent_ticks += 1
        self._unasked = 0
        if self._ticks % _BEAT_EVERY_TICKS == 0 or not self._has_deadlines:
            self.pipe.write(b"{}\n")
        if not self._has_deadlines:
            return
        # Before its first word the agent is still loading modules, perhaps from a cold network file system.
        if self.silent_ticks > self._patience * (1 if self._heard else 2):
            self.fail(f"no heartbeat for {self.silent_ticks} s (--agent-timeout)", access.NODE_DIED)
        for pending in list(self._pending.values()):
            pending.waited += 1
            if pending.waited > pending.allowed:
                self.fail(f"it is alive, but did not finish {pending.call} in {pending.waited} s")

    def fail(self, detail: str, cause: Cause = access.AGENT_STUCK) -> None:
        """Give the node up for lost, and end every call that waits for it."""
        self.loss = self.loss or Loss(cause, hide(detail, self._secrets)[:600])
        for number in list(self._pending):
            self._resolve(number, None)

    async def close(self) -> None:
        self._reading.cancel()
        await self.pipe.close(gently=not self.loss)
