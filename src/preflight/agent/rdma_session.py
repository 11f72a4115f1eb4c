"""The process that holds a node's RDMA connections for one round of probes.

Connections are numbered across the ports, in the order in which they were asked for.
"""

from __future__ import annotations

import errno
import os
import resource
import threading
import time
from collections import deque
from contextlib import suppress

from . import verbs
from .channel import Channel
from .files import read
from .verbs_port import Port, QueuePair, VerbsError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NO_COMPLETION = -1
_SMALL_BYTES = 64
_FULL_BYTES = 3 * 4096  # three packets of the largest MTU
_PATTERN = (bytes(range(1, 252)) * _FULL_BYTES)[:_FULL_BYTES]  # a prime period, so that no two packets are alike
_POLL_SECONDS = 0.002
_CONNECTING_THREADS = 256

_BULK_BYTES = 256 << 10
_LONGEST_CHAIN, _CHAINS_IN_FLIGHT = 32, 4
_QUICK_SECONDS = 0.001


def cpus_near(device: str, allowed: set[int], root: str = "") -> set[int]:
    """Return the allowed CPUs on a NIC's NUMA node, or all of them if none is known to be there."""
    mask = read(f"{root}/sys/class/infiniband/{device}/device/local_cpus").replace(",", "")
    return {cpu for cpu in allowed if int(mask or "0", 16) >> cpu & 1} or allowed


class Session:
    def __init__(self) -> None:
        self._connections: dict[int, QueuePair] = {}
        self._inboxes: dict[int, int] = {}  # where each connection's peer writes, as an offset in the port's memory

    def open(self, ports: list[Any], route: dict[str, int], bulk: bool) -> dict[str, object]:
        """Open each port with its number of connections, and return what their peers need to know."""
        library = verbs.load()
        devices, first = verbs.devices(library), 0
        opened, allowed = [], os.sched_getaffinity(0)
        for name, number, gid_index, pkey_index, count in ports:
            try:
                if name not in devices:
                    raise VerbsError("ibv_get_device_list", errno.ENODEV)
                if (
                    bulk
                ):  # memory comes from the NUMA node that asks for it, and a far one would make the port look slow
                    os.sched_setaffinity(0, cpus_near(name, allowed))
                # The memory starts with what is sent. Nobody reads bulk data, so all peers write it to one place.
                inboxes = [_BULK_BYTES] * count if bulk else [_FULL_BYTES * (at + 1) for at in range(count)]
                relaxed = bulk and bool(route.get("relaxed_ordering"))  # it changes only the speed
                port = Port(library, devices[name], number, gid_index, inboxes[-1] + inboxes[0], relaxed)
                depth = _LONGEST_CHAIN * _CHAINS_IN_FLIGHT if bulk else 2
                own = {**route, "pkey_index": pkey_index}
                opened.append(self._add(first, [QueuePair(port, depth, own) for _ in inboxes], inboxes))
            except VerbsError as error:
                opened.append({"failed_call": error.call, "errno": error.errno})
            first += count
        if bulk:
            os.sched_setaffinity(0, allowed)
        return {"ports": opened}

    def _add(self, first: int, connections: list[QueuePair], inboxes: list[int]) -> dict[str, object]:
        port = connections[0].port
        port.memory[:_FULL_BYTES] = _PATTERN
        self._connections.update(enumerate(connections, first))
        self._inboxes.update(enumerate(inboxes, first))
        return {
            "lid": port.attributes.lid,
            "gid": port.gid.hex(),
            "mtu": port.attributes.active_mtu,
            "key": port.region.rkey,
            "addresses": [port.address + inbox for inbox in inboxes],
            "queues": [connection.number for connection in connections],
        }

    def connect(self, connections: list[int], peers: list[Any], psn: int, timeout: float) -> dict[str, object]:
        """Connect each to its peer, and return 0 or an errno for each."""
        waiting, errors = deque(zip(connections, peers)), {}

        def work() -> None:
            with suppress(IndexError):
                while True:
                    index, peer = waiting.popleft()
                    errors[index] = self._connections[index].connect(peer, psn, timeout)

        # On RoCE the kernel looks up the peer's MAC address here, and takes a second to give up on each.
        threads = [threading.Thread(target=work) for _ in connections[:_CONNECTING_THREADS]]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return {"errors": [errors[index] for index in connections]}

    def _post(self, index: int, size: int) -> None:
        connection = self._connections[index]
        (request,) = connection.writes(1, size)
        request.wr_id = index
        connection.post(request)

    def write(self, connections: list[int], timeout: float) -> dict[str, object]:
        """Write a few bytes on each connection, then full-size packets, and return the status of both writes."""
        small, full = dict.fromkeys(connections, NO_COMPLETION), dict.fromkeys(connections, NO_COMPLETION)
        ports = {self._connections[index].port for index in connections}
        for index in connections:
            self._post(index, _SMALL_BYTES)
        # The time runs from the last success, so that a slow device with many connections is not called dead.
        pending, deadline = len(connections), time.monotonic() + timeout
        while pending:
            is_late = time.monotonic() > deadline
            completed = [completion for port in ports for completion in port.poll()]
            for index, status in completed:
                is_first = small[index] == NO_COMPLETION
                (small if is_first else full)[index] = status
                if status == verbs.IBV_WC_SUCCESS:
                    deadline = time.monotonic() + timeout
                if is_first and status == verbs.IBV_WC_SUCCESS:
                    self._post(index, _FULL_BYTES)
                else:
                    pending -= 1
            if not completed:
                if is_late:
                    break
                time.sleep(_POLL_SECONDS)
        return {"small": list(small.values()), "full": list(full.values())}

    def compare(self, connections: list[int]) -> dict[str, object]:
        """Tell for each connection whether the bytes that its peer wrote are here."""
        places = [(self._connections[index].port.memory, self._inboxes[index]) for index in connections]
        return {"intact": [memory[start : start + _FULL_BYTES] == _PATTERN for memory, start in places]}

    def measure(self, connections: list[int], seconds: float, budget: int, timeout: float) -> dict[str, object]:
        """Write on one connection after the other, each for `seconds` or `budget` bytes, and return their Gb/s."""
        return {"gbps": [self._bandwidth(index, seconds, budget, timeout) for index in connections]}

    def _bandwidth(self, index: int, seconds: float, budget: int, timeout: float) -> float:
        """Python is too slow to post each write to a fast NIC, so the chains grow while they complete quickly."""
        connection = self._connections[index]
        chain = connection.writes(_LONGEST_CHAIN, _BULK_BYTES)
        chain[-1].wr_id = index
        in_flight: deque[int] = deque()
        length, left, written = 1, max(1, budget // _BULK_BYTES), 0
        start = progress = time.monotonic()
        while True:
            while left and len(in_flight) < _CHAINS_IN_FLIGHT and progress - start < seconds:
                in_flight.append(min(length, left))
                left -= in_flight[-1]
                try:
                    connection.post(chain[-in_flight[-1]])
                except VerbsError:  # an earlier measurement left the queue full, or in its error state
                    return 0.0
            if not in_flight:
                return written * _BULK_BYTES * 8 / (progress - start) / 1e9
            is_late = time.monotonic() - progress > timeout
            statuses = [status for owner, status in connection.port.poll() if owner == index]
            if any(statuses) or (is_late and not statuses):
                return 0.0
            if statuses:
                written += sum(in_flight.popleft() for _ in statuses if in_flight)
                now = time.monotonic()
                if now - progress < _QUICK_SECONDS:
                    length = min(2 * length, _LONGEST_CHAIN)
                progress = now


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a library that crashes must leave no file
    channel, session = Channel.from_standard_streams(), Session()
    with suppress(EOFError, BrokenPipeError):
        while True:
            request = channel.receive(None)
            channel.send(getattr(session, request["step"])(**request["arguments"]))
