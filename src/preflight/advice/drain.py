"""Which causes take a node out of service. A node is drained only for a fault of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from preflight.causes import Cause
from preflight.checks.fault import Fault
from preflight.model.observations import Observations


def causes_to_drain(faults: Iterable[Fault], observations: Observations) -> set[Cause]:
    """Return the causes that lie in single machines. What all nodes show alike lies in something that they share."""
    reached = observations.nodes.keys()
    if not reached:  # the login node's own network is the likelier cause
        return set()
    named: defaultdict[Cause, set[str]] = defaultdict(set)
    for fault in faults:
        if fault.cause.drains and fault.severity != "info":
            named[fault.cause].update(fault.nodes)
    return {cause for cause, nodes in named.items() if len(nodes) == 1 or not nodes.issuperset(reached)}
