"""The keeper's side of its connection to the login node, which may break and be made again while the job runs."""

from __future__ import annotations

import array
import os
import socket
import threading
import time
from contextlib import suppress

from . import processes
from .channel import Channel
from .main import BEAT_SECONDS, answer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The login node sends a heartbeat every second. A connection that ends after a longer silence was ended by sshd or
# by TCP, and says nothing about preflight.
QUIET_SECONDS = 3.5
DISMISSAL = b"leave"  # what an agent sends in place of a connection


class Attendance:
    def __init__(self, name: str, find: Callable[[str], Any]) -> None:
        """Wait for agents to bring connections. `find` returns the function that a request names."""
        self._find = find
        self._server = socket.socket(socket.AF_UNIX)
        self._server.bind(f"\0{name}")
        self._server.listen()
        self._agents: list[socket.socket] = []
        self._last_used: Channel | None = None
        self._last_heard = time.monotonic()
        self.hung_up = False  # the connection in use was closed while it worked
        self.is_dismissed = False  # preflight will not come back
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def silence(self) -> float:
        return time.monotonic() - self._last_heard

    @property
    def is_present(self) -> bool:
        return not self.hung_up and self.silence < QUIET_SECONDS

    def _accept(self) -> None:
        while True:
            with suppress(OSError, ValueError, IndexError):
                agent, _ = self._server.accept()
                if processes.user_of_peer(agent) == os.geteuid():
                    request_id, ancillary, _, _ = agent.recvmsg(32, socket.CMSG_SPACE(8), socket.MSG_CMSG_CLOEXEC)
                    if request_id == DISMISSAL:
                        self._agents.append(agent)
                        self.is_dismissed = True
                        continue
                    incoming, outgoing = array.array("i", ancillary[0][2])
                    self._attach(agent, Channel(incoming, outgoing), int(request_id))
                else:
                    agent.close()

    def _attach(self, agent: socket.socket, channel: Channel, request_id: int) -> None:
        self._agents.append(agent)
        self._last_used = self._last_used or channel
        threading.Thread(target=self._serve, args=(agent, channel), daemon=True).start()
        threading.Thread(target=self._beat, args=(channel, request_id), daemon=True).start()

    def _serve(self, agent: socket.socket, channel: Channel) -> None:
        with suppress(OSError, EOFError, ValueError):
            while True:
                request = channel.receive(None)
                self._last_used, self._last_heard, self.hung_up = channel, time.monotonic(), False
                if request:
                    threading.Thread(target=answer, args=(channel, request, self._find), daemon=True).start()
        if channel is self._last_used:
            self.hung_up = self.is_present
        if agent is not self._agents[0]:  # a scheduler counts the job as part of the first agent's task
            agent.close()
        channel.close()

    def _beat(self, channel: Channel, request_id: int) -> None:
        with suppress(OSError):
            channel.send({"id": request_id})
            while True:
                time.sleep(BEAT_SECONDS)
                channel.send({})

    def dismiss_agents(self) -> None:
        for agent in self._agents:
            agent.close()
