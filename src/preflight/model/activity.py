"""The work that a node's CPUs and links were doing before a sweep put any load on them."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Activity:
    cores: int = 0
    busy_cores: float = 0.0  # of the whole machine, even in a container
    gbps: dict[str, float] = field(default_factory=dict)  # sent and received, by interface or RDMA port
