"""A job that `preflight run` has started on every node, until it ends."""

from __future__ import annotations

import asyncio
import random
import signal
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from preflight.hosts import brief
from preflight.launch.link import KeeperConnection
from preflight.launch.part import LEAST_BYTES, MOST_BYTES, Part
from preflight.launch.screen import Screen
from preflight.model import calls
from preflight.model.launch import JobOutcome, NodeFailure, Peer, Start
from preflight.options import Options
from preflight.survey.connection import CallFailed

_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2)
_LAST_WORDS_SECONDS = 2.0  # the first node to exit may only be a victim, so the others get to print their errors
_WAIT_SECONDS = 30.0
_PARTING_SECONDS = 10  # of silence, after which a job that is being ended no longer waits for a node
_HEARSAY_SECONDS = 4  # for such a node to learn from its peers that the job is being ended
_NOTICING_SECONDS = 10  # beyond its timeouts, for a keeper to miss the login node and ask its peers a last time
_WITNESSES = 3
_BYTES_IN_FLIGHT, _BYTES_KEPT = 16 << 20, 32 << 20  # shared among the nodes


def _share(total: int, nodes: int) -> int:
    return min(MOST_BYTES, max(LEAST_BYTES, total // nodes))


def _how_it_exited(status: int) -> str:
    signals = {128 + number: f" ({number.name})" for number in signal.Signals}
    return f"exited with status {status}{signals.get(status, '')}"


class Job:
    def __init__(
        self,
        starts: Mapping[KeeperConnection, Start],
        peers: Mapping[str, Peer],
        options: Options,
        least_nodes: int,
        screen: Screen,
    ) -> None:
        """The job fails once fewer than `least_nodes` run it or have finished it."""
        kept = _share(_BYTES_KEPT, len(starts))
        self._parts = [Part(link, peers[link.node], start, kept) for link, start in starts.items()]
        self._options, self._least_nodes, self._screen = options, least_nodes, screen
        self._needs_every_peer = bool(options.restarts) and self._least_nodes == len(starts)
        self._last_answer_to_peers = 0.0
        self.is_released = False  # every keeper that can be heard knows that preflight is leaving
        self._tasks: dict[asyncio.Future[None], Part | None] = {}
        self._changed = asyncio.Event()
        self._asking: dict[Part, asyncio.Future[None]] = {}
        self._notices: dict[Part, str] = {}
        self.failures: dict[str, NodeFailure] = {}
        self._signals = 0
        self._last_contact, self._longest_absence = time.time(), 0.0
        self._is_ending = False
        self._ending_ticks = 0
        self.remarks: list[str] = []  # for the last screen

    @property
    def has_failed(self) -> bool:
        return len(self._parts) - len(self.failures) < self._least_nodes

    @property
    def outcome(self) -> JobOutcome:
        """What the failures showed. Where the job outlived them, the output of the other nodes is no evidence."""
        lines = {p.node: p.excerpt.lines for p in self._parts if self.has_failed or p.node in self.failures}
        return JobOutcome(
            [replace(failure, last_line="".join(lines[node][-1:])) for node, failure in self.failures.items()],
            "".join(f"{node}: {line}\n" for node, own in lines.items() for line in own),
        )

    def _neighbours(self, rank: int) -> list[Part]:
        count = len(self._parts)
        return [self._parts[at] for at in {(rank + step) % count for step in (1, 2, count // 2, -1)} - {rank}]

    @property
    def ends_by(self) -> dict[str, float]:
        """When each node that was given up has ended its part by itself, on the monotonic clock.

        One that hears a neighbour which is lost too holds out until that has gone, and then for the timeout again.
        """
        options, needs = self._options, any if self._needs_every_peer else all
        lost = {p: self._neighbours(at) for at, p in enumerate(self._parts) if p.is_given_up and not p.is_over}
        ending = options.stop_timeout + _NOTICING_SECONDS
        times = {part.node: part.last_contact + options.disconnect_timeout + ending for part in lost}
        when = max([self._last_answer_to_peers, *(part.last_contact for part in lost)])
        while next_ones := [p for p, own in lost.items() if needs(other not in lost for other in own)]:
            when += options.node_timeout + ending
            for part in next_ones:
                times[part.node] = min(times[part.node], when)
                del lost[part]
        return times

    def _spawn(self, work: Awaitable[None], part: Part | None = None) -> asyncio.Future[None]:
        task = asyncio.ensure_future(work)
        self._tasks[task] = part
        task.add_done_callback(lambda _: self._changed.set())
        return task

    async def _until(self, holds: Callable[[], bool], seconds: float = float("inf")) -> None:
        deadline = time.monotonic() + seconds
        while not holds() and time.monotonic() < deadline:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._changed.wait(), 0.1)
            self._changed.clear()
            for task in [task for task in self._tasks if task.done()]:
                del self._tasks[task]
                if not task.cancelled():
                    task.result()

    def _fail(self, failure: NodeFailure) -> None:
        is_news = not self.has_failed and not self._is_ending
        self.failures.setdefault(failure.node, failure)
        if is_news and not self.has_failed:
            left = len(self._parts) - len(self.failures)
            self._screen.say(f"{failure.node} {failure.what}. The job goes on with {left} of its nodes.")

    async def _run_part(self, part: Part, rank: int) -> None:
        count, peers = len(self._parts), [other.peer for other in self._neighbours(rank)]
        try:
            await calls.start_job(part.link, part.start, peers, self._needs_every_peer)
        except CallFailed as error:
            part.is_given_up = True
            self._fail(NodeFailure(part.node, f"could not start it ({error})"))
            return
        self._spawn(part.relay(self._screen, _share(_BYTES_IN_FLIGHT, count)), part)
        while part.status is None:
            part.status = next(iter(await calls.wait_for_job(part.link, False, _WAIT_SECONDS)), None)
        if part.status and not part.was_ended:
            self._fail(NodeFailure(part.node, _how_it_exited(part.status), part.status))
        self._changed.set()
        while not await calls.wait_for_job(part.link, True, _WAIT_SECONDS):
            pass
        part.is_over = True

    def _pass_on(self, number: signal.Signals) -> None:
        self._signals += 1
        for part in self._parts:
            if part.is_running:
                self._spawn(calls.signal_job(part.link, number.name, self._signals), part)

    def _give_up(self, part: Part, failure: NodeFailure | None) -> None:
        for task, owner in self._tasks.items():
            if owner is part:
                task.cancel()
        part.is_given_up = True
        part.last_contact = time.monotonic() - (0 if part.unreached is None else part.link.silence)
        if part.status == 0:
            self.remarks.append(f"{part.node} finished, but the end of its output did not arrive.")
        elif failure and failure.absence == "killed" and self._longest_absence > self._options.disconnect_timeout:
            self._fail(NodeFailure(part.node, "did not hear from this machine for too long", absence="disconnected"))
        elif failure:
            self._fail(failure)
        else:
            self.remarks.append(f"{part.node} does not answer. It ends the job by itself, within --disconnect-timeout.")

    def _look_after(self, part: Part, heard: list[Part], stop: asyncio.Event) -> None:
        """Find out what has become of a node that the login node does not hear."""
        if part not in self._asking or self._asking[part].done():
            self._asking[part] = self._spawn(part.ask_after(random.sample(heard, min(_WITNESSES, len(heard)))), part)
        if part.unreached is not None:
            part.unreached += 1
        is_needless = self._is_ending or sum(other.status == 0 for other in self._parts) >= self._least_nodes
        patience = _PARTING_SECONDS + (0 if stop.is_set() else self._options.stop_timeout)
        if failure := part.absence(0 if is_needless else self._options.node_timeout, bool(heard)):
            self._give_up(part, failure)
        elif self._ending_ticks > _HEARSAY_SECONDS and part.link.silence > patience:
            self._give_up(part, None)

    def _notice(self, part: Part) -> str:
        """Return what the user should know about a node, with a blank for the nodes of which the same holds."""
        options = self._options
        if part.unreached is not None:
            return f"Nobody can reach {{}}. The job ends if that lasts {options.node_timeout:g} s (--node-timeout)."
        if not part.is_heard and part.link.silence > options.agent_timeout:
            return f"No answer from {{}}. The job goes on for up to {options.disconnect_timeout:g} s; its output waits."
        return "{} can be reached again." if part.is_heard and part in self._notices else self._notices.get(part, "")

    async def _watch(self, stop: asyncio.Event) -> None:
        while True:
            await asyncio.sleep(1)
            self._ending_ticks += self._is_ending
            present = [part for part in self._parts if not part.is_given_up]
            for part in present:
                part.link.tick()
            heard = [part for part in present if part.is_heard]
            # The wall clock also counts the time that this machine was suspended.
            self._longest_absence = max(self._longest_absence, time.time() - self._last_contact)
            if heard:
                self._last_contact = time.time()
            news: dict[str, list[str]] = {}
            for part in present:
                if part.is_heard:
                    part.note_contact()
                elif not part.is_done:
                    self._look_after(part, heard, stop)
                if not (part.is_done or self._is_ending) and (text := self._notice(part)) != self._notices.get(
                    part, ""
                ):
                    self._notices[part] = text
                    news.setdefault(text, []).append(part.node)
            for text, nodes in news.items():
                self._screen.say(text.format(brief(nodes)))

    async def _end_part(self, part: Part) -> None:
        seconds_ago = await calls.end_job(part.link)
        self._last_answer_to_peers = max(self._last_answer_to_peers, time.monotonic() - seconds_ago)

    async def _end(self, stop: asyncio.Event) -> None:
        """End the job wherever it still runs."""

        def running() -> list[Part]:
            return [part for part in self._parts if part.is_running]

        await self._until(lambda: stop.is_set() or not running(), _LAST_WORDS_SECONDS)
        self._is_ending = True
        if running():
            first = next(iter(self.failures.values()), None)
            reason = f"{first.node} {first.what}. " if first and self.has_failed else ""
            self._screen.say(f"{reason}Ending the job, which has {self._options.stop_timeout:g} s to exit.")
        for part in self._parts:
            part.was_ended = part.is_running
            if not part.is_given_up:  # one that has finished still tells its peers
                self._spawn(self._end_part(part), part)
        await self._until(lambda: all(part.is_over or part.is_given_up for part in self._parts))

    async def _finish_output(self, stop: asyncio.Event) -> None:
        """Relay what is left. After a failure, a reader that has stopped must not keep preflight from reporting it."""

        def is_relayed() -> bool:
            if stop.is_set() or self.has_failed:
                paths = self._screen.divert_stalled(
                    _LAST_WORDS_SECONDS if stop.is_set() else self._options.stop_timeout
                )
                self.remarks += [f"Nothing was reading the job's output, so the rest is in {path}." for path in paths]
            return all(part.is_done for part in self._parts) and not self._screen.is_busy

        await self._until(lambda: is_relayed() or stop.is_set() or self.has_failed)
        await self._until(is_relayed, _PARTING_SECONDS + (0 if stop.is_set() else self._options.stop_timeout))
        for part in self._parts:
            if part.status == 0 and not part.is_done:  # what COMMAND left running there may never stop writing
                part.is_relayed = part.is_held_open = True
        await self._until(is_relayed)
        self._screen.end_lines()
        await self._until(is_relayed)
        if holding := [part.node for part in self._parts if part.is_held_open and part.status == 0]:
            self.remarks.append(f"COMMAND left processes running on {brief(holding)}. Their output is no longer shown.")

    async def run(self, stop: asyncio.Event) -> None:
        """Start the job and relay its output. A failure, or `stop`, ends it on all nodes."""
        loop = asyncio.get_running_loop()
        for number in _PASSED_ON:
            loop.add_signal_handler(number, self._pass_on, number)
        try:
            self._spawn(self._watch(stop))
            for rank, part in enumerate(self._parts):
                self._spawn(self._run_part(part, rank), part)
            await self._until(lambda: stop.is_set() or self.has_failed or not any(p.is_running for p in self._parts))
            if stop.is_set() or self.has_failed:
                await self._end(stop)
            await self._finish_output(stop)
            releases = [self._spawn(calls.release_job(part.link)) for part in self._parts if part.is_heard]
            await self._until(lambda: all(release.done() for release in releases), _LAST_WORDS_SECONDS)
            self.is_released = all(release.done() for release in releases)
        finally:
            for number in _PASSED_ON:
                loop.add_signal_handler(number, lambda: None)
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
