"""One set of RDMA connections between agents, from opening the ports to closing them."""

from __future__ import annotations

import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from preflight.model import calls
from preflight.model.job import Jobs
from preflight.model.nccl.routing import partition_index
from preflight.model.nccl.settings import integer
from preflight.model.rdma_probes import Bandwidth, End, Path, PathFailure, Results, SetupError, StepAnswer
from preflight.survey.cluster import Cluster

_ROUTE_VARIABLES = {"service_level": "NCCL_IB_SL", "traffic_class": "NCCL_IB_TC"}
_NO_ANSWER = (-1, 12)  # no completion in time, and IBV_WC_RETRY_EXC_ERR
_WRITE_ERRORS = {4: "local protection error", 9: "invalid request", 10: "remote access error", 11: "remote error"}

# A path has one connection at each end. That at the source of path n is number 2n, and that at its target 2n + 1.
Side = int


def _peer(side: Side) -> Side:
    return side ^ 1


def _write_failure(small: tuple[int, int], full: tuple[int, int]) -> PathFailure | None:
    """Read the statuses of the writes from both ends. 0 is a success."""
    if not any(full):
        return None
    # An end that gives up on its full-size packets stops answering, so one small write that passed is enough.
    if any(one == 0 and other in _NO_ANSWER for one, other in zip(small, full, strict=True)):
        return PathFailure("mtu", "small writes pass, and full-size packets get no answer")
    if status := next((status for status in (*small, *full) if status and status not in _NO_ANSWER), None):
        return PathFailure(
            "dead", f"the write completed with status {status} ({_WRITE_ERRORS.get(status, 'an error')})"
        )
    return PathFailure("dead", "no answer")


class ProbeSession:
    """Connect some paths, and probe or measure them.

    A path gets no result if a node is lost or a library breaks on the way, since that says nothing of the path.
    """

    def __init__(self, cluster: Cluster, jobs: Jobs, paths: list[Path]) -> None:
        self._cluster, self._jobs, self._paths = cluster, jobs, paths
        self._timeout = cluster.options.probe_timeout / 2  # a failed path is tried in two rounds
        self._sides: defaultdict[str, dict[End, list[Side]]] = defaultdict(dict)
        self._nodes: list[str] = []
        for side, end in enumerate(end for path in paths for end in path):
            self._sides[end.node].setdefault(end, []).append(side)
            self._nodes.append(end.node)
        self._numbers: dict[Side, int] = {}  # as each agent counts its connections
        self._connected: set[Side] = set()
        self.results: Results = {}
        self.unopened: dict[End, SetupError] = {}
        self.broken: dict[str, str] = {}

    async def _step(
        self, name: str, seconds: float, requests: Mapping[str, dict[str, object]]
    ) -> dict[str, StepAnswer]:
        answers = await self._cluster.ask_each(
            requests, lambda agent: calls.rdma_step(agent, name, seconds, requests[agent.node])
        )
        self.broken.update((node, answer.error) for node, answer in answers.items() if answer.error)
        return {node: answer for node, answer in answers.items() if not answer.error}

    async def _on_sides(
        self, name: str, sides: Iterable[Side], seconds: float, arguments: Callable[[list[Side]], dict[str, object]]
    ) -> list[tuple[list[Side], StepAnswer]]:
        """Run a step on these connections, and return the answer of each node with the connections that it covers."""
        by_node = defaultdict(list)
        for side in sides:
            if self._nodes[side] not in self.broken:
                by_node[self._nodes[side]].append(side)
        requests = {
            node: {"connections": [self._numbers[side] for side in own], **arguments(own)}
            for node, own in by_node.items()
        }
        answers = await self._step(name, seconds, requests)
        return [(by_node[node], answer) for node, answer in answers.items()]

    async def _open(self, bulk: bool) -> dict[Side, tuple[object, ...]]:
        """Open the ports, and return what the peer of each connection needs to know."""
        requests: dict[str, dict[str, object]] = {}
        for node, ends in self._sides.items():
            job = self._jobs[node]
            env, partitions = job.env, {p.name: partition_index(p, job.env, job.version) for p in job.transport.ports}
            route = {key: max(0, integer(env.get(name, ""), 0)) for key, name in _ROUTE_VARIABLES.items()}
            route["relaxed_ordering"] = integer(env.get("NCCL_IB_PCI_RELAXED_ORDERING", ""), 2)
            ports = [
                (end.device, end.port, end.gid_index, partitions.get(f"{end.device}:{end.port}") or 0, len(sides))
                for end, sides in ends.items()
            ]
            requests[node] = {"ports": ports, "route": route, "bulk": bulk}
            self._numbers.update((side, at) for at, side in enumerate(side for own in ends.values() for side in own))
        addresses: dict[Side, tuple[object, ...]] = {}
        for node, answer in (await self._step("open", 4 * self._timeout, requests)).items():
            for (end, sides), port in zip(self._sides[node].items(), answer.ports, strict=False):
                if port.failed_call:
                    self.unopened[end] = SetupError(port.failed_call, port.errno)
                for side, address, queue in zip(sides, port.addresses, port.queues, strict=False):
                    addresses[side] = (port.lid, port.gid, port.mtu, port.key, address, queue)
        return addresses

    async def connect(self, bulk: bool = False) -> None:
        """Open the ports and connect them. `bulk` prepares them for measuring, and not for probing."""
        addresses = await self._open(bulk)
        # A random first sequence number keeps a stray packet from being taken by a connection of a live job.
        shared = {"psn": secrets.randbits(23), "timeout": self._timeout}
        sides = (side for side in addresses if _peer(side) in addresses)
        answers = await self._on_sides(
            "connect", sides, self._timeout, lambda own: {"peers": [addresses[_peer(side)] for side in own], **shared}
        )
        errors = {side: error for own, answer in answers for side, error in zip(own, answer.errors, strict=False)}
        for side, error in errors.items():
            if error:
                detail = f"ibv_modify_qp failed on {self._nodes[side]}: {os.strerror(error % 256)}"
                self.results.setdefault(self._paths[side // 2], PathFailure("dead", detail))
            elif errors.get(_peer(side)) == 0:
                self._connected.add(side)

    async def probe(self) -> None:
        """Write both ways on every connection, and compare the bytes that arrived."""
        answers = await self._on_sides(
            "write", self._connected, 2 * self._timeout, lambda _: {"timeout": self._timeout}
        )
        small = {side: status for own, answer in answers for side, status in zip(own, answer.small, strict=False)}
        full = {side: status for own, answer in answers for side, status in zip(own, answer.full, strict=False)}
        written = small.keys() & full.keys()
        # This also shows that both ends were still there after the writes, so that silence is the path's fault.
        answers = await self._on_sides("compare", written, 0, lambda _: {})
        intact = {side: same for own, answer in answers for side, same in zip(own, answer.intact, strict=False)}
        for at, path in enumerate(self._paths):
            one, other = 2 * at, 2 * at + 1
            if one in intact and other in intact:
                failure = _write_failure((small[one], small[other]), (full[one], full[other]))
                if not failure and not (intact[one] and intact[other]):
                    failure = PathFailure("corrupt", "the write completed, and other bytes arrived")
                self.results[path] = failure

    @cached_property
    def _sender_sides(self) -> dict[tuple[End, End], Side]:
        return {
            ends: 2 * at + turn
            for at, path in enumerate(self._paths)
            for turn, ends in enumerate((path, (path.target, path.source)))
        }

    async def measure(self, transfers: Iterable[Path]) -> list[Bandwidth]:
        """Write from each source to its target. A node's ports share one round's time and volume between them."""
        options = self._cluster.options
        by_side = {side: path for path in transfers if (side := self._sender_sides[path]) in self._connected}
        timeout = 2 * options.probe_timeout

        def arguments(own: list[Side]) -> dict[str, object]:
            budget = int(options.transfer_gigabytes * 1e9 / len(own))
            return {"seconds": options.transfer_seconds / len(own), "budget": budget, "timeout": timeout}

        most_ports = max(map(len, self._sides.values()))
        answers = await self._on_sides("measure", by_side, options.transfer_seconds + most_ports * timeout, arguments)
        return [
            Bandwidth(*by_side[side], gbps)
            for own, answer in answers
            for side, gbps in zip(own, answer.gbps, strict=False)
            if self._nodes[_peer(side)] not in self.broken
        ]

    async def close(self) -> None:
        await self._cluster.ask_each(self._sides, calls.close_rdma)
