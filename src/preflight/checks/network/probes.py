"""Failed probes in words."""

from __future__ import annotations

import errno
from collections import defaultdict
from collections.abc import Iterable

from preflight.checks.evidence import shorten
from preflight.hosts import brief
from preflight.model.network import Endpoint, Probe
from preflight.model.topology import Pair, ProbedNetwork

_WORDS = {
    "dropped": "no answer, packets are dropped",
    "refused": "connection refused",
    "prohibited": "forbidden by a firewall or routing rule",
    "silent": "something accepts the connection and says nothing",
    "closed": "something accepts the connection and closes it",
    "stranger": "something other than the node answers",
    "stalled": "small packets pass, full-size ones do not",
    "own-address": "the connecting node has this address too, so it would reach itself",
    "no-listener": "the node cannot listen on the address",
    "other-host": "this is not an address of the master, so it was not tried",
    "error": "the connection failed",
}


def has_no_route(probe: Probe) -> bool:
    """Tell whether the kernel had nowhere to send it. After a packet has left, a firewall can say "no route"."""
    if not probe.source:
        return probe.outcome in ("no-route", "prohibited")
    return probe.outcome == "no-route" and probe.errno != errno.EHOSTUNREACH


def describe(probe: Probe, hosts: list[str]) -> str:
    if probe.outcome == "wrong-node":
        number = probe.answered_by or 0
        return f"{hosts[number] if 0 <= number < len(hosts) else 'another node'} answers instead"
    if probe.outcome == "no-route":
        return (
            "no route, network is unreachable"
            if has_no_route(probe)
            else "no route to host (no ARP reply, or an ICMP reject)"
        )
    code = errno.errorcode.get(probe.errno) if probe.outcome in ("error", "no-listener") else None
    return _WORDS.get(probe.outcome, probe.outcome) + (f" ({code})" if code else "")


def probe_evidence(failures: Iterable[tuple[str, Endpoint, Probe]], hosts: list[str], limit: int = 4) -> list[str]:
    """Return lines such as `n[1-2] -> n3 eth0 (10.0.0.3): connection refused`, folded on both sides."""
    sources = defaultdict(list)
    for source, target, probe in failures:
        sources[target, describe(probe, hosts)].append(source)
    by_reason = defaultdict(list)
    for (target, reason), names in sources.items():
        by_reason[reason].append((target, names))
    lines = []
    for reason, entries in by_reason.items():
        if len(entries) <= 2:
            lines += [f"{brief(names, 30)} -> {target.node} {target}: {reason}" for target, names in entries]
        else:
            clients, targets = {name for _, names in entries for name in names}, [target for target, _ in entries]
            lines.append(
                f"{brief(clients, 30)} -> {brief({t.node for t in targets}, 30)}, for example at {targets[0]}: {reason}"
            )
    return shorten(lines, limit)


def cell_evidence(network: ProbedNetwork, cells: Iterable[Pair], hosts: list[str]) -> list[str]:
    """Describe the probes of these pairs on one network."""
    return probe_evidence(((s, network.members[t], network.cells[s, t]) for s, t in cells), hosts)
