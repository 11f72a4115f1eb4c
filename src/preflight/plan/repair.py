"""Which hosts take part when `sweep --only` confirms a repair."""

from __future__ import annotations

from collections.abc import Collection

from preflight.model.report import Report

_LEAST_PEERS = 4  # so that a busy or a bad one among them still leaves a usual speed


def peers_for(only: Collection[str], hosts: list[str], previous: Report | None) -> set[str]:
    """Return peers that were healthy in the earlier sweep, near in the host list, and those that a node failed with."""
    alarms = [f.nodes for f in (previous.findings if previous else []) if f.severity != "info"]
    other_ends = {node for nodes in alarms if len(nodes) == 2 and set(nodes) & set(only) for node in nodes}
    suspects = {node for nodes in alarms if 2 * len(nodes) <= len(hosts) for node in nodes}
    networks = previous.networks if previous else []
    were_idle = {transfer.source for network in networks for transfer in network.transfers}
    # Neighbours in the list often share a switch.
    places = [at for at, host in enumerate(hosts) if host in only]
    others = [
        (host in suspects, host not in were_idle, min(abs(at - place) for place in places), host)
        for at, host in enumerate(hosts)
        if host not in only
    ]
    nearest = [host for *_, host in sorted(others)[: max(_LEAST_PEERS, len(only) + 1)]]
    return {*nearest, *other_ends.intersection(hosts)}.difference(only)
