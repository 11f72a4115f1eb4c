"""Find the closed parts of a range of ports, and limits on the number of connections."""

from __future__ import annotations

import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from preflight.model import calls
from preflight.model.network import Endpoint
from preflight.model.ports import HoldRequest, PortRange, PortScan, ScanAnswer, ScanRequest
from preflight.plan import ports as plan
from preflight.survey.agent import Agent, require_one_each
from preflight.survey.cluster import Cluster

_PORTS_CONFIRMED = 4
_MAX_CONFIRMATIONS = 3
_MAX_NARROWINGS = 10
_LOOKS = 2  # further grids, where the failures show no pattern yet
_SCANS_LOOKED_INTO = 2  # to each address, and from each
_ADDRESSES_FOR_LIMITS = 3  # of each node
_WITNESSES, _PORTS_WITNESSED = 2, 8


class _Question(NamedTuple):
    scan: PortScan  # the answer is added to it
    ports: list[int]
    connections: int = 0


def _nearest(held: list[int], port: int) -> int:
    """Return the port that the target listens on in place of this one. `held` is sorted."""
    at = bisect.bisect_left(held, port)
    if at < len(held) and held[at] == port:
        return port
    return min(held[max(0, at - 1) : at + 1], key=lambda other: abs(other - port))


def _worst_few(scans: Iterable[PortScan], most: int) -> list[PortScan]:
    """Return those with the most closed ports, a few for each address. One rule can fail a scan from every node."""
    chosen, taken = [], Counter[object]()
    for scan in sorted(scans, key=lambda scan: -len(scan.closed)):
        ends = (scan.target, (scan.source, scan.source_ip))
        if taken[scan.target] == 0 or all(taken[end] < most for end in ends):
            taken.update(ends)
            chosen.append(scan)
    return chosen


class _Scanner:
    def __init__(self, cluster: Cluster, listening: Mapping[Endpoint, int], budget: plan.Budget) -> None:
        self._cluster, self._listening, self._budget = cluster, listening, budget
        self._timeout = cluster.options.probe_timeout
        self._short_timeout = self._timeout / 4  # enough for a port that is tried again if it fails
        self.scans: list[PortScan] = []
        self._of_target: defaultdict[Endpoint, list[PortScan]] = defaultdict(list)  # the next node in the list first

    def _left(self, scan: PortScan) -> int:
        return self._budget.left(scan.source, scan.target.node)

    async def _hold(self, questions: list[_Question]) -> dict[Endpoint, list[int]]:
        """Have the targets listen, and return the ports that our agents hold. No other port is connected to."""
        ports: defaultdict[Endpoint, set[int]] = defaultdict(set)
        for question in questions:
            ports[question.scan.target].update(question.ports)
        wanted: defaultdict[str, dict[Endpoint, HoldRequest]] = defaultdict(dict)
        for target, own in ports.items():
            free = sorted(own - {self._listening.get(target)})
            wanted[target.node][target] = HoldRequest(target.ip, target.scope, free, self._of_target[target][0].within)
        answers = await self._cluster.ask_each(
            wanted, lambda agent: calls.hold_ports(agent, [*wanted[agent.node].values()])
        )
        return {e: sorted(held) for node, own in answers.items() for e, held in zip(wanted[node], own, strict=True)}

    def _affordable(self, question: _Question, held: list[int]) -> _Question:
        """Return a question as it can be asked, and count its connections. Every connection passes through here."""
        scan, listening = question.scan, self._listening.get(question.scan.target)
        ports = {p if p == listening else _nearest(held, p) for p in question.ports if held or p == listening}
        at_once = question.connections and question.connections + plan.RETRIES
        chosen = plan.spread(sorted(ports), self._left(scan) - at_once)
        self._budget.spend(scan.source, scan.target.node, len(chosen) + at_once if chosen else 0)
        return question._replace(ports=chosen)

    async def _ask(self, questions: Iterable[_Question], timeout: float) -> None:
        questions = [question for question in questions if question.ports]
        held = await self._hold(questions)
        by_source = defaultdict(list)
        for wanted in questions:
            if wanted.scan.target in held and (question := self._affordable(wanted, held[wanted.scan.target])).ports:
                by_source[question.scan.source].append(question)

        async def scan(agent: Agent) -> list[ScanAnswer]:
            own = by_source[agent.node]
            requests = [ScanRequest(q.scan.target.ip, q.scan.target.scope, q.ports, q.connections) for q in own]
            answers = await calls.scan_ports(agent, requests, timeout)
            for answer, request in zip(answers, requests, strict=True):
                require_one_each(answer.errors, request.ports)
            return answers

        for source, answers in (await self._cluster.ask_each(by_source, scan)).items():
            for question, answer in zip(by_source[source], answers, strict=True):
                question.scan.add(question.ports, answer)

    def _partly_closed(self) -> list[PortScan]:
        return [scan for scan in self.scans if scan.is_partly_closed]

    def _known_port(self, scan: PortScan) -> list[int]:
        return [self._listening[scan.target]] if scan.target in self._listening else []

    async def try_grids(self, ranges: Mapping[Endpoint, PortRange], used: Collection[Endpoint]) -> None:
        """Scan each endpoint from all of its peers in the mesh."""
        observations, questions = self._cluster.observations, []
        for source, target, ports in plan.grids(observations, ranges, used):
            probe = observations.mesh[target][source]
            scan = PortScan(source, probe.source, target, ranges[target])
            self.scans.append(scan)
            self._of_target[target].append(scan)
            questions.append(_Question(scan, ports if probe.connected else [*ports, *self._known_port(scan)]))
        await self._ask(questions, self._short_timeout)
        # A port that opens tells a range that is wholly closed from a node that cannot be reached.
        all_closed = (scan for scan in self.scans if scan.closed and not scan.open)
        await self._ask(
            (_Question(s, [p for p in self._known_port(s) if p not in s.closed]) for s in all_closed),
            self._timeout,  # it is tried only once, and a late answer would hide the closed range
        )

    async def try_limits(self, turn: int) -> None:
        """Hold many connections to one address of each node. Two at once would share a node's limit."""
        observations, questions, seen = self._cluster.observations, [], Counter[str]()
        for target, scans in self._of_target.items():
            if target.node in observations.nodes and (reaching := [scan for scan in scans if scan.open]):
                seen[target.node] += 1
                scan = reaching[turn % len(reaching)]
                count = plan.connections_for(observations.nodes[target.node], observations)
                is_affordable = not turn or self._budget.is_spare(scan.source, target.node, count + plan.RETRIES)
                if seen[target.node] == turn + 1 and is_affordable:
                    questions.append(_Question(scan, [min(scan.open)], count))
        await self._ask(questions, self._timeout)

    async def look_closer(self) -> None:
        """Try further ports where a few have failed, which shows whether the source or the target port decides."""
        for look in range(1, _LOOKS + 1):
            # Connections to one port get neighbouring source ports, so closed ones can also look like a limit.
            mixed = (scan for scan in self.scans if scan.open and scan.closed and not scan.closed_sources)
            failing, questions = _worst_few(mixed, _SCANS_LOOKED_INTO), []
            for scan in failing:
                scan.find_closed_sources()
                if len(scan.closed_ranges()) > 1 and not scan.closed_sources:
                    wanted = plan.FINE_GRID
                else:
                    wanted = plan.FINE_GRID // 2 - len(scan.tried)
                count = min(wanted, self._left(scan) - _PORTS_CONFIRMED * _MAX_CONFIRMATIONS)
                questions.append(_Question(scan, sorted({*plan.grid(scan.within, count, -look)} - scan.tried)))
            await self._ask(questions, self._short_timeout)
            for scan in failing:
                scan.find_closed_sources()

    async def try_closed_ports_elsewhere(self) -> None:
        """Try on all nodes what is closed on some, since their grids differ and their rules may not."""
        parts = {part for scan in self._partly_closed() for part in scan.closed_ranges()}
        suspects = plan.spread(sorted({part.low for part in parts}), _PORTS_CONFIRMED)
        clean = (scans[0] for scans in self._of_target.values() if not any(scan.closed for scan in scans))
        await self._ask(
            (_Question(s, [p for p in suspects if s.within.low <= p <= s.within.high]) for s in clean if s.open),
            self._short_timeout,
        )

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

    async def narrow(self) -> None:
        """Find the ends of each closed part, as exactly as the connections that are left allow."""
        scans = _worst_few(self._partly_closed(), most=1)
        for _ in range(_MAX_NARROWINGS):
            questions = (_Question(scan, plan.around_edges(scan, self._left(scan))) for scan in scans)
            await self._ask(questions, self._short_timeout / 2)  # a late answer only moves an edge

    async def ask_witnesses(self) -> None:
        """Try the same from other nodes, which tells a rule on the listening node from one on the connecting node."""
        questions, doubtful = [], []
        for scans in self._of_target.values():
            restricted = [scan for scan in scans if scan.is_restricted]
            others = [scan for scan in scans if scan.open and not scan.is_restricted]
            if limited := next((scan for scan in restricted if scan.is_limited), None):
                assert limited.capacity
                # Only one, since two at once would share the limit.
                witnesses = [scan for scan in scans if scan.open and scan is not limited][:1]
                questions += [_Question(scan, [min(scan.open)], limited.capacity.wanted) for scan in witnesses]
            elif by_source := next((scan for scan in restricted if scan.closed_sources), None):
                doubtful += others[:1]
                questions += [_Question(scan, sorted(by_source.tried - scan.tried)) for scan in others[:1]]
            else:
                ports = {port for scan in restricted for port in plan.spread(sorted(scan.closed), 2)}
                questions += [_Question(s, plan.spread(sorted(ports), _PORTS_WITNESSED)) for s in others[:_WITNESSES]]
        await self._ask(questions, self._timeout)
        for scan in doubtful:
            scan.find_closed_sources()

    def worth_keeping(self) -> list[PortScan]:
        """Return one scan of each address, and all that bear on a failure. A large mesh has too many to keep."""
        failing = [scan for scan in self.scans if scan.closed or scan.is_limited]
        targets, sources = {scan.target for scan in failing}, {scan.source for scan in failing}
        return [
            s for s in self.scans if s.target in targets or s.source in sources or s is self._of_target[s.target][0]
        ]


async def scan_ranges(
    cluster: Cluster,
    ranges: Mapping[Endpoint, PortRange],
    listening: Mapping[Endpoint, int],
    used: Collection[Endpoint],
    budget: plan.Budget,
) -> list[PortScan]:
    """Scan a range of ports on each of these endpoints, which the mesh must have probed.

    `listening` gives a port that the endpoint's agent holds already. The endpoints in `used` are tried the most.
    """
    scanner = _Scanner(cluster, listening, budget)
    await scanner.try_grids({e: ranges[e] for e in plan.scannable(cluster.observations, list(ranges))}, used)
    for turn in range(_ADDRESSES_FOR_LIMITS if any(within.ephemeral for within in ranges.values()) else 0):
        await scanner.try_limits(turn)
    await scanner.look_closer()
    await scanner.try_closed_ports_elsewhere()
    await scanner.confirm()
    await scanner.narrow()
    await scanner.ask_witnesses()
    await cluster.ask_each({scan.target.node for scan in scanner.scans}, calls.release_ports)
    return scanner.worth_keeping()
