"""Throughput measurements."""

from __future__ import annotations

from dataclasses import dataclass

from preflight.model.network import Endpoint


@dataclass(frozen=True, slots=True)
class Throughput:
    gbps: float = 0.0
    rtt_us: int = 0
    retransmitted: int = 0
    segments: int = 0
    cpu_bound: bool = False
    error: str = ""

    @property
    def retransmit_ratio(self) -> float:
        return self.retransmitted / max(1, self.segments + self.retransmitted)


@dataclass(frozen=True, slots=True)
class TcpTransfer:
    source: str
    target: Endpoint
    result: Throughput
    alone: bool = False  # no other transfer of the sweep ran at the same time
