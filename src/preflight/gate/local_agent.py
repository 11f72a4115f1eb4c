"""The agent of a node under `preflight gate`, as a child of the process that passes node 0's calls on to it."""

from __future__ import annotations

import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from preflight.agent import boot
from preflight.gate.client import SocketChannel
from preflight.gate.messages import AgentEnded, AgentStarted
from preflight.gate.replies import Redactor
from preflight.options import Options

# Node 0 raises its own limit for its connections. The agent must report the job's, and the job must get it.
FILE_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)

_EXIT_SECONDS = 2.0


def _python(options: Options) -> str:
    if options.python:
        return os.path.expanduser(options.python)
    return shutil.which(options.active_python or "") or shutil.which("python3") or sys.executable


class LocalAgent:
    """Its replies go to `on_reply`, and then to node 0 with this node's secrets hidden."""

    def __init__(
        self, options: Options, env: Mapping[str, str], node_zero: SocketChannel, on_reply: Callable[[Any], None]
    ) -> None:
        """Start the agent. Raises OSError where its interpreter cannot be run."""
        self._redactor, self._on_reply = Redactor(env), on_reply
        ours, theirs = socket.socketpair()
        with theirs:
            command = [_python(options), *boot.python_arguments("main")]
            end = theirs.fileno()
            self._process = subprocess.Popen(command, stdin=end, stdout=end, env=env, start_new_session=True)
        self._channel = SocketChannel(ours, options.agent_timeout)
        with suppress(OSError):
            resource.prlimit(self._process.pid, resource.RLIMIT_NOFILE, FILE_LIMIT)
            # srun and mpirun bind a process to a few cores, and the agent runs a rank for every GPU of the node.
            os.sched_setaffinity(self._process.pid, range(os.cpu_count() or 1))
        threading.Thread(target=self._pass_answers_on, args=(node_zero,), daemon=True).start()
        self.write(boot.packed_sources())

    def write(self, data: bytes) -> None:
        """Send to the agent. One that has died or frozen shows at node 0 by its silence."""
        try:
            self._channel.write(data)
        except OSError:
            self._channel.hang_up()

    def _pass_answers_on(self, node_zero: SocketChannel) -> None:
        started, detail = False, ""
        with suppress(OSError, EOFError, ValueError):
            while not started:
                marker, _, rest = self._channel.read_line(None).decode(errors="replace").partition(" ")
                started = marker == boot.READY
                if marker == boot.TOO_OLD:
                    detail = self._redactor.text(rest)
            node_zero.say(AgentStarted())
            while True:
                self._on_reply(reply := json.loads(self._channel.read_line(None)))
                node_zero.write(self._redactor.reply(reply))
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        with suppress(OSError):
            node_zero.say(AgentEnded(detail or f"the agent exited with status {self._process.returncode}"))

    def end(self) -> None:
        """Have the agent end what it started, and wait for it, so that the job finds its GPUs and ports free."""
        self._channel.hang_up()
        for _ in range(2):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
                return
            self._process.kill()
