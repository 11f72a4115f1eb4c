"""Ending a job through new logins: before it is started again, and when preflight has been killed."""

from __future__ import annotations

import asyncio
import hashlib
import pickle
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from preflight.causes import access
from preflight.hosts import Host, HostList
from preflight.model import calls
from preflight.model.observations import Observations
from preflight.options import Options
from preflight.survey.agent import Agent
from preflight.survey.cluster import Cluster, NoProgress
from preflight.transport.connector import connector
from preflight.transport.pipe import Connect

ATTEMPT_VARIABLE = "PREFLIGHT_ATTEMPT_ID"
_RETRY_SECONDS = 5.0
# Its input ends when preflight does. It leaves preflight's tree of processes, which may be killed as a whole.
_WATCHER = """\
import os, pickle, sys
if not os.fork():
    sys.path[:], orders = pickle.load(sys.stdin.buffer)
    if not sys.stdin.buffer.read():
        pickle.loads(orders).end_without_preflight()
"""


@dataclass(frozen=True)
class JobStart:
    """One start of the job. `hosts` are its nodes."""

    id: str
    hosts: HostList
    options: Options

    def keeper(self, node: str) -> str:
        """The name is that of a socket, so it is short, and differs for nodes that share a network stack."""
        return f"preflight-job-{self.id}-{hashlib.sha256(node.encode(errors='replace')).hexdigest()[:16]}"

    async def _on_every_node(
        self, connect: Connect, work: Callable[[Agent], Awaitable[None]], retry_until: Mapping[str, float]
    ) -> list[str]:
        """Log in, do the work, and return the nodes where that failed. Those in `retry_until` are tried until then."""

        async def try_once(host: Host) -> bool:
            """Tell whether it is done."""
            cluster = Cluster(Observations(self.options, [host.name]), NoProgress())

            async def log_in_and_work() -> bool:
                await work(cluster.adopt(host.name, 0, await connect(host)))
                return True

            try:
                is_done = await cluster.attempt(host.name, log_in_and_work())
            finally:
                await cluster.close()
            if (loss := cluster.observations.lost.get(host.name)) and loss.cause.code is access.SSH_AUTH:
                await asyncio.sleep(
                    retry_until.get(host.name, 0) - time.monotonic()
                )  # more tries could lock the account
            return bool(is_done)

        async def keep_trying(host: Host) -> bool:
            while not await try_once(host):
                left = retry_until.get(host.name, 0) - time.monotonic()
                if left < _RETRY_SECONDS + self.options.connect_timeout:
                    await asyncio.sleep(left)
                    return False
                await asyncio.sleep(_RETRY_SECONDS)
            return True

        results = await asyncio.gather(*map(keep_trying, self.hosts.hosts))
        return [host.name for host, is_done in zip(self.hosts.hosts, results, strict=True) if not is_done]

    async def end_on(self, agent: Agent) -> None:
        await calls.end_attempt(agent, self.keeper(agent.node), f"{ATTEMPT_VARIABLE}={self.id}")

    async def end_everywhere(self, connect: Connect, ends_by: Mapping[str, float]) -> list[str]:
        """End its processes, and return the nodes that were not reached. Those have ended them by `ends_by`."""
        return await self._on_every_node(connect, self.end_on, ends_by)

    def end_without_preflight(self) -> None:
        async def dismiss_keepers() -> None:
            async with connector(self.hosts, self.options) as connect:
                await self._on_every_node(connect, lambda a: calls.dismiss_keeper(a, self.keeper(a.node)), {})

        if not self.options.kube_nodes:  # there the job ends with its pods, and new logins would start new pods
            asyncio.run(dismiss_keepers())


class Watcher:
    """A process on this machine that ends the job if preflight is killed.

    A node cannot tell that from a jump host that restarts, since all its connections simply close in both cases.
    """

    def __init__(self, attempt: JobStart) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WATCHER],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._process.stdin
        pickle.dump((sys.path, pickle.dumps(attempt)), self._process.stdin)
        self._process.stdin.flush()
        self._process.wait()

    def close(self, has_work: bool) -> None:
        """`has_work` says that some keeper may not know yet that preflight is about to exit."""
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            pipe.write(b"" if has_work else b"done")
