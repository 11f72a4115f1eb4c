"""The part of a job that runs on one node: its status, its output, and whether the node is still there."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence

from preflight.causes import access
from preflight.launch.link import KeeperConnection
from preflight.launch.relay import Excerpt, Stream
from preflight.launch.screen import STDERR, STDOUT, Screen
from preflight.model import calls
from preflight.model.launch import NodeFailure, Peer, Start

LEAST_BYTES, MOST_BYTES = 16 << 10, 1 << 20
_QUIET_SECONDS = 5  # two heartbeats are missing
_POLL_SECONDS, _PARTIAL_LINE_SECONDS = 2.0, 1.0
_WITNESS_SECONDS = 6.0


class Part:
    def __init__(self, link: KeeperConnection, peer: Peer, start: Start, kept_bytes: int) -> None:
        self.node, self.link, self.peer, self.start = link.node, link, peer, start
        self.excerpt = Excerpt(kept_bytes)
        self.status: int | None = None  # of COMMAND
        self.was_ended = False  # by preflight, so neither its status nor its last words are evidence
        self.is_over = False  # no process is left to end
        self.is_relayed = False
        self.is_held_open = False  # by a process that COMMAND left running
        self.is_given_up = False
        self.last_contact = 0.0  # once it is given up: the latest that it can have heard from the login node
        self.unreached: int | None = None  # the seconds for which the other nodes have not reached it either
        self.is_refusing = False  # its machine answers the other nodes, and its keeper does not
        self._was_down = False

    @property
    def is_heard(self) -> bool:
        return not self.link.has_ended and self.link.silence <= _QUIET_SECONDS

    @property
    def is_running(self) -> bool:
        return self.status is None and not self.is_given_up

    @property
    def is_done(self) -> bool:
        return self.is_given_up or (self.is_over and self.is_relayed)

    async def relay(self, screen: Screen, most: int) -> None:
        """Ask for more output only once the last is written, so that memory stays bounded."""
        streams, size = (Stream(self.node, STDOUT), Stream(self.node, STDERR)), LEAST_BYTES
        try:
            while not self.is_relayed:
                seconds = _PARTIAL_LINE_SECONDS if any(stream.partial for stream in streams) else _POLL_SECONDS
                asked = time.monotonic()
                output = await calls.read_job(self.link, [stream.received for stream in streams], size, seconds)
                # On a slow link, heartbeats and answers queue behind a piece, so one should take under a second.
                if max(len(output.stdout), len(output.stderr)) >= size:
                    size = min(most, 2 * size) if time.monotonic() - asked < 0.5 else max(LEAST_BYTES, size // 2)
                pieces = [
                    (stream, stream.feed(data))
                    for stream, data in zip(streams, (output.stdout, output.stderr), strict=True)
                    if data or not (output.stdout or output.stderr)
                ]
                if writes := self._show(screen, pieces):
                    await asyncio.wait(writes)
                self.is_held_open |= output.is_held_open
                self.is_relayed |= output.is_last or output.is_held_open
        finally:
            self._show(screen, [(stream, stream.feed(b"")) for stream in streams])

    def _show(self, screen: Screen, pieces: list[tuple[Stream, bytes]]) -> list[asyncio.Task[None]]:
        for _, text in pieces:
            if text and not self.was_ended:
                self.excerpt.add(text)
        return [write for stream, text in pieces if text for write in screen.show(stream, text)]

    async def ask_after(self, witnesses: Sequence[Part]) -> None:
        """Have other nodes try to reach this one. Where none of them reports back, nothing is learnt."""
        asking = (asyncio.wait_for(calls.ask_peers(w.link, [self.peer]), _WITNESS_SECONDS) for w in witnesses)
        replies = await asyncio.gather(*asking, return_exceptions=True)
        answers = {answer for reply in replies if isinstance(reply, list) for answer in reply}
        if self.is_heard or not answers or answers - {"refused", "silent"}:
            self.note_contact()
            return
        self.is_refusing = "refused" in answers
        self._was_down |= not self.is_refusing
        if self.unreached is None:
            self.unreached = min(self.link.silence, _QUIET_SECONDS)

    def note_contact(self) -> None:
        self.unreached, self.is_refusing, self._was_down = None, False, False

    def absence(self, node_timeout: float, has_witnesses: bool) -> NodeFailure | None:
        """Return why this part counts as lost, if it does. Proof that it is dead needs no timeout."""
        link = self.link
        # A launcher may lead to another container each time, so the other nodes' word counts for more.
        if link.keeper_is_gone and (self.unreached is not None or not has_witnesses):
            if self._was_down:
                return NodeFailure(self.node, "was lost (it went down, and came back without the job)", absence="down")
            return NodeFailure(self.node, "was lost (the job's processes are gone)", absence="killed")
        if (login := link.failed_login) and login.cause is access.SRUN_FAILED:
            return NodeFailure(self.node, f"was lost (its step has ended: {login.detail})", absence="killed")
        if login and self.is_refusing:
            return NodeFailure(self.node, f"was lost (the job is gone, and no login works: {login.detail})", 1, "down")
        is_undecided = self.is_refusing and link.has_ended and node_timeout == 0  # the next login will tell
        if self.unreached is not None and self.unreached >= node_timeout and not is_undecided:
            return NodeFailure(self.node, f"was lost (nobody has reached it for {self.unreached} s)", absence="down")
        if link.silence > link.options.disconnect_timeout:
            what = f"was not heard for {link.options.disconnect_timeout:g} s (--disconnect-timeout)"
            return NodeFailure(self.node, what, absence="disconnected")
        return None
