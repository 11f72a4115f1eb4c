"""Find the closed parts of a range of ports, and limits on the number of connections."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from preflight.model import calls
from preflight.model.network import Endpoint
from preflight.model.ports import (
    FILTER_ERRORS,
    HoldRequest,
    PortRange,
    PortScan,
    ScanAnswer,
    ScanRequest,
    closed_source_ports,
)
from preflight.plan import ports as plan
from preflight.survey.agent import Agent, require_one_each
from preflight.survey.cluster import Cluster

_PORTS_CONFIRMED = 8
_MAX_CONFIRMATIONS = 4
_NARROWINGS = 2  # each divides the gap between an open and a closed port by 32
_WITNESSES = 2


class _Question(NamedTuple):
    scan: PortScan  # the answer is added to it
    ports: list[int]
    connections: int = 0


def _add_answer(scan: PortScan, ports: list[int], answer: ScanAnswer) -> None:
    if not scan.open and not scan.closed:  # later questions are about a few chosen ports, and show no pattern
        scan.closed_sources = closed_source_ports(ports, answer)
    for port, error in zip(ports, answer.errors, strict=True):
        if not error:
            scan.open.add(port)
            scan.closed.pop(port, None)
        elif error in FILTER_ERRORS and port not in scan.open:
            scan.closed[port] = error
    scan.capacity = answer.capacity or scan.capacity


class _Scanner:
    def __init__(self, cluster: Cluster, listening: Mapping[Endpoint, int]) -> None:
        self._cluster, self._listening = cluster, listening
        self._timeout = cluster.options.probe_timeout
        self._short_timeout = self._timeout / 4  # enough for a port that is tried again, or only marks an edge
        self.scans: list[PortScan] = []

    async def _hold(self, questions: list[_Question]) -> dict[Endpoint, list[int]]:
        """Have the targets listen, and return the ports that our agents hold. No other port is connected to."""
        wanted: defaultdict[str, dict[Endpoint, HoldRequest]] = defaultdict(dict)
        for scan, ports, _ in questions:
            target = scan.target
            request = wanted[target.node].setdefault(target, HoldRequest(target.ip, target.scope, [], scan.within))
            request.ports[:] = sorted({*request.ports, *ports} - {self._listening.get(target)})
        answers = await self._cluster.ask_each(
            wanted, lambda agent: calls.hold_ports(agent, [*wanted[agent.node].values()])
        )
        held = {e: ports for node, own in answers.items() for e, ports in zip(wanted[node], own, strict=True)}
        for endpoint in held.keys() & self._listening.keys():
            held[endpoint].append(self._listening[endpoint])
        return held

    async def _ask(self, questions: list[_Question], timeout: float) -> None:
        held = await self._hold(questions)
        by_source = defaultdict(list)
        for question in questions:
            if ports := held.get(question.scan.target):
                by_source[question.scan.source].append(question._replace(ports=ports))

        async def scan(agent: Agent) -> list[ScanAnswer]:
            own = by_source[agent.node]
            requests = [ScanRequest(q.scan.target.ip, q.scan.target.scope, q.ports, q.connections) for q in own]
            answers = await calls.scan_ports(agent, requests, timeout)
            for answer, request in zip(answers, requests, strict=True):
                require_one_each(answer.errors, request.ports)
            return answers

        for source, answers in (await self._cluster.ask_each(by_source, scan)).items():
            for question, answer in zip(by_source[source], answers, strict=True):
                _add_answer(question.scan, question.ports, answer)

    def _new_scan(self, source: str, target: Endpoint, within: PortRange) -> PortScan:
        self.scans.append(PortScan(source, self._cluster.observations.mesh[target][source].source, target, within))
        return self.scans[-1]

    def _partly_closed(self) -> list[PortScan]:
        return [scan for scan in self.scans if scan.is_partly_closed]

    async def try_grids(self, ranges: Mapping[Endpoint, PortRange]) -> None:
        """Scan each endpoint from the next node, so that every node is tried both inbound and outbound."""
        observations, questions = self._cluster.observations, []
        for target, ports in plan.grids(observations, ranges).items():
            peers = plan.peers_of(observations, target)
            connected = [peer for peer in peers if observations.mesh[target][peer].connected]
            sources = list(dict.fromkeys([*peers[:1], *connected[:1]]))
            for source in sources:
                connections = (
                    plan.connections_for(observations.nodes[target.node], observations) if source == sources[-1] else 0
                )
                questions.append(_Question(self._new_scan(source, target, ranges[target]), ports, connections))
        await self._ask(questions, self._short_timeout)

    async def try_closed_ports_elsewhere(self) -> None:
        """Try on all nodes what is closed on some, since their grids differ and their rules may not."""
        parts = {part for scan in self._partly_closed() for part in scan.closed_ranges()}
        suspects = plan.spread(sorted({part.low for part in parts}), _PORTS_CONFIRMED)
        questions = []
        for scan in self.scans if suspects else []:
            if scan.open and (ports := [port for port in suspects if scan.within.low <= port <= scan.within.high]):
                questions.append(_Question(scan, ports))
        await self._ask(questions, self._short_timeout)

    async def confirm(self) -> None:
        """Try a few closed ports again. Where one opens, the failures came from load, and the rest are forgotten."""
        doubtful = self._partly_closed()
        for _ in range(_MAX_CONFIRMATIONS):
            questions = [_Question(scan, plan.spread(sorted(scan.closed), _PORTS_CONFIRMED)) for scan in doubtful]
            await self._ask(questions, self._timeout)
            doubtful = []
            for scan, ports, _ in questions:
                if not scan.open.isdisjoint(ports):
                    scan.closed = {port: scan.closed[port] for port in ports if port in scan.closed}
                    if scan.closed:
                        doubtful.append(scan)

    async def ask_witnesses(self) -> None:
        """Try the same from other nodes, which tells a rule on the listening node from one on the connecting node."""
        observations, questions = self._cluster.observations, []
        asked = {(scan.source, scan.target) for scan in self.scans}
        restricted = {s.target: s for s in self.scans if s.is_restricted}
        for target, scan in restricted.items():
            peers = plan.peers_of(observations, target) if target.node in observations.nodes else []
            others = [peer for peer in peers if (peer, target) not in asked]
            ports = [min(scan.open)]
            if scan.capacity and scan.is_limited:
                count, connections = 1, scan.capacity.wanted  # two witnesses at once would share the limit
            elif scan.closed_sources:
                count, connections = 1, 0
                ports = sorted(scan.open | scan.closed.keys())
            else:
                count, connections = _WITNESSES, 0
                ports += plan.spread(sorted(scan.closed), _PORTS_CONFIRMED)
            questions += [_Question(self._new_scan(p, target, scan.within), ports, connections) for p in others[:count]]
        await self._ask(questions, self._short_timeout)

    async def narrow(self) -> None:
        """Find the exact ends of each closed part."""
        for _ in range(_NARROWINGS):
            edges = [_Question(scan, ports) for scan in self._partly_closed() if (ports := plan.around_edges(scan))]
            await self._ask(edges, self._short_timeout)


async def scan_ranges(
    cluster: Cluster, ranges: Mapping[Endpoint, PortRange], listening: Mapping[Endpoint, int] | None = None
) -> list[PortScan]:
    """Scan a range of ports on each of these endpoints, which the mesh must have probed.

    `listening` gives a port of the range that the endpoint's agent holds already. A healthy cluster takes one round.
    """
    scanner = _Scanner(cluster, listening or {})
    await scanner.try_grids(
        {endpoint: ranges[endpoint] for endpoint in plan.scannable(cluster.observations, list(ranges))}
    )
    await scanner.try_closed_ports_elsewhere()
    await scanner.confirm()
    await scanner.narrow()
    await scanner.ask_witnesses()
    await cluster.ask_each({scan.target.node for scan in scanner.scans}, calls.release_ports)
    return scanner.scans
