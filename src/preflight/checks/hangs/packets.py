"""Connections of a running job whose packets are lost."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from preflight.causes import hangs
from preflight.checks.fault import Fault
from preflight.checks.hangs.ranks import RankActivity
from preflight.model.live.observations import JobObservations
from preflight.model.live.readings import Flow

_RETRANSMISSIONS = 3  # in a row, which congestion does not explain


class DeadFlow(NamedTuple):
    source: str
    target: str | None  # None where the address is that of no node that answered
    flow: Flow

    def __str__(self) -> str:
        what = "connect" if self.flow.is_connecting else "send"
        peer = f"{self.target} ({self.flow.peer})" if self.target else self.flow.peer
        port = f" on port {self.flow.peer_port}" if self.flow.is_connecting else ""
        return f"{self.source} tries to {what} to {peer}{port}, and its retransmissions get no answer"


def dead_flows(observations: JobObservations, members: list[RankActivity]) -> list[DeadFlow]:
    return [
        DeadFlow(own.member.node, observations.addresses.node_of(flow.peer, own.member.node), flow)
        for own in members
        for flow in own.usage.flows
        if flow.unanswered >= _RETRANSMISSIONS and not flow.sent
    ]


def _common_ends(pairs: set[frozenset[str]]) -> list[str]:
    """Return few nodes that account for all the pairs. Where nodes do so equally well, all of them are named."""
    blamed: list[str] = []
    while pairs:
        counts = Counter(node for pair in pairs for node in pair)
        most = max(counts.values())
        worst = {node for node, number in counts.items() if number == most}
        blamed += sorted(worst)
        pairs = {pair for pair in pairs if pair.isdisjoint(worst)}
    return blamed


def packet_fault(observations: JobObservations, dead: list[DeadFlow]) -> Fault | None:
    inside = [own for own in dead if own.target in observations.job.nodes]
    if not inside:
        return None
    pairs = {frozenset((own.source, own.target or "")) for own in inside}
    # If no probe passes, the cluster may only allow the job's own ports.
    failed = (
        [pair for pair, passed in observations.probes.items() if not passed]
        if any(observations.probes.values())
        else []
    )
    blamed = _common_ends(pairs | set(map(frozenset, failed)))
    # Nodes that cannot connect to one port, and reach its node otherwise, point at that node.
    if not failed and all(own.flow.is_connecting for own in inside) and len(blamed) > 1:
        blamed = sorted({own.target or "" for own in inside})
    evidence = [
        *dict.fromkeys(map(str, inside)),
        *(f"a probe from {one} to {other} failed too" for one, other in failed),
    ]
    return Fault(cause=hangs.PACKETS_LOST, nodes=dict.fromkeys(blamed, ""), evidence=evidence)
