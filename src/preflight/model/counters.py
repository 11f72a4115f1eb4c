"""A link's counters, and how far each may rise before that is a fault."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

Counts = dict[str, dict[str, int]]  # by link, then by counter
Snapshot = dict[str, Counts]  # by the interface or RDMA port that was asked for


@dataclass(frozen=True, slots=True)
class Reading:
    time: float  # on the login node, in seconds since 1970
    snapshots: dict[str, Snapshot]  # by node


class Limit(NamedTuple):
    """A rise is a fault from `least`, and from `per_hour` over a long time."""

    code: str
    least: int
    per_hour: float = 0


LIMITS = {
    "carrier_changes": Limit("link.flapping", 1),
    "link_downed": Limit("link.flapping", 1),
    "rx_crc_errors": Limit("link.loss", 10, 120),
    "rx_errors": Limit("link.loss", 100, 36_000),
    "tx_errors": Limit("link.loss", 100, 36_000),
    "excessive_buffer_overrun_errors": Limit("rdma.errors", 1),
    "local_link_integrity_errors": Limit("rdma.errors", 1),
    "symbol_error": Limit("rdma.errors", 10, 120),
    "link_error_recovery": Limit("rdma.errors", 2, 300),
    "port_rcv_errors": Limit("rdma.errors", 100, 36_000),
    "port_xmit_discards": Limit("rdma.errors", 1000, 360_000),
}


class Rise(NamedTuple):
    link: str
    counter: str
    amount: int
    code: str


def rises(before: Counts, after: Counts, seconds: float) -> Iterator[Rise]:
    """Yield the counters that rose too far. Totals mean nothing, and one that fell has been reset."""
    for link, counters in after.items():
        for counter, value in counters.items():
            limit, old = LIMITS.get(counter), before.get(link, {}).get(counter)
            if limit and old is not None and value - old >= max(limit.least, limit.per_hour * seconds / 3600):
                yield Rise(link, counter, value - old, limit.code)


def flattened(snapshot: Snapshot, wanted: Collection[str]) -> Counts:
    """Return the counts of the links under the wanted interfaces and ports."""
    return {link: own for name, links in snapshot.items() if name in wanted for link, own in links.items()}


@dataclass(frozen=True, slots=True)
class EarlierSweep:
    """The counters and speeds that an earlier sweep saved."""

    time: float
    boot_ids: dict[str, str]
    counts: dict[str, Counts]
    usual_gbps: dict[tuple[str, str], float]  # on the network of each node and interface
