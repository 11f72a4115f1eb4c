"""Firewalls that close part of the ports which the kernel picks from, or that limit the number of connections."""

from __future__ import annotations

import errno
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from preflight.causes.incomplete import PORT_RANGE_UNTESTED
from preflight.causes.network.connections import (
    CLOSED_PORTS,
    CLOSED_PORTS_BETWEEN,
    CONNECTION_LIMIT,
    UNUSED_NETWORK_BLOCKED,
)
from preflight.checks.fault import BY_GLOO_INTERFACE, BY_NCCL_INTERFACE, Fault
from preflight.checks.network import firewall
from preflight.checks.view import ClusterView
from preflight.model.network import Endpoint
from preflight.model.ports import Capacity, PortRange, PortScan, Restriction

_RANGES_NAMED = 4


def _describe_error(error: int) -> str:
    return {errno.ETIMEDOUT: "dropped", errno.ECONNREFUSED: "refused"}.get(error, "rejected")


def _list(parts: list[PortRange]) -> str:
    named = ", ".join(map(str, parts[:_RANGES_NAMED]))
    return named if len(parts) <= _RANGES_NAMED else f"{named} and {len(parts) - _RANGES_NAMED} more parts"


def describe_closed(scan: PortScan) -> str:
    """Return words such as `ports 56000-60999 of 32768-60999 are refused`."""
    ((error, _),) = Counter(scan.closed.values()).most_common(1)
    if scan.within.low == scan.within.high:
        return f"port {scan.within} is {_describe_error(error)}"
    return f"ports {_list(scan.closed_ranges())} of {scan.within} are {_describe_error(error)}"


def describe_limit(capacity: Capacity) -> str:
    return f"{capacity.opened} of {capacity.wanted} connections opened, and more were {_describe_error(capacity.errno)}"


def _other_place(found: Restriction) -> list[str]:
    """Return where else the rule can be, as far as the scans show."""
    if found.direction == "outbound" and found.has_witness:
        return ["Other nodes get through, so the rule is on the way out, or is about this address."]
    peer = found.scan.source if found.direction == "inbound" else found.scan.target.node
    return [] if found.has_witness else [f"No third node tried this, so the rule may be on {peer} instead."]


def _fault(view: ClusterView, found: Restriction) -> Fault:
    scan, node = found.scan, found.node
    blocks = firewall.address_blocks(view.topology.network_of[scan.target].members.values())
    side: str = found.direction
    if scan.capacity and scan.is_limited:
        cause, detail = CONNECTION_LIMIT, describe_limit(scan.capacity)
        commands = {node: firewall.list_command(view, node)}
    elif scan.closed_sources:
        cause, detail, side = CLOSED_PORTS, f"connections from ports {_list(scan.closed_sources)} fail", "source"
        # Connections to the master use those source ports too.
        ports = firewall.ports_to_open(view, (scan.source, scan.target.node), with_master=True)
        commands = {node: firewall.allow_commands(view, node, ["inbound", "outbound"], blocks, ports)}
    else:
        cause, detail = CLOSED_PORTS, describe_closed(scan)
        commands = {node: firewall.allow_commands(view, node, [found.direction], blocks, [scan.within])}
        if found.is_for_one_peer:
            cause = CLOSED_PORTS_BETWEEN
            commands[scan.source] = firewall.allow_commands(view, scan.source, ["outbound"], blocks, [scan.within])
    return Fault(
        cause=cause,
        values={"side": side},
        nodes=dict.fromkeys(commands, ""),
        evidence=[f"{scan.source} -> {scan.target.node} {scan.target}: {detail}", *_other_place(found)],
        commands=commands,
        side=None if found.is_for_one_peer else "in" if found.direction == "inbound" else "out",
        spared=frozenset(() if found.has_witness else [node]),  # the rule may be on its peer
    )


def _by_use(view: ClusterView, fault: Fault, found: Restriction, endpoint: Endpoint) -> Fault:
    """Weigh a fault by what the job does with the address. A passing all_reduce refutes none: it may have been luck."""
    job = view.jobs[endpoint.node]
    if view.main.members.get(endpoint.node) == endpoint:
        return fault
    if endpoint in job.needed:
        avoidable = replace(fault, settings_fix=BY_NCCL_INTERFACE)
        is_used = view.observations.options.backend != "gloo" or endpoint in job.gloo_endpoints
        return avoidable if is_used else avoidable.as_warning()
    if endpoint in job.gloo_endpoints:
        evidence = [*fault.evidence, f"Only Gloo would use {endpoint.interface}."]
        avoidable = replace(fault, settings_fix=BY_GLOO_INTERFACE, evidence=evidence)
        return avoidable if view.needs_gloo else avoidable.as_warning()
    direction = "between" if found.is_for_one_peer else "to" if found.direction == "inbound" else "from"
    values = {"direction": direction, "network": view.topology.network_of[found.scan.target].name}
    return replace(fault, cause=UNUSED_NETWORK_BLOCKED, values=values, severity="info")


def _untested_faults(view: ClusterView) -> Iterator[Fault]:
    with_gaps = {gap.node for gap in view.observations.gaps}  # these have a warning of their own
    for scan in view.observations.port_scans:
        is_untested = len(scan.open) + len(scan.closed) <= 1 < scan.within.high - scan.within.low
        is_needed = scan.target in view.needed and scan.source in view.jobs
        if is_untested and is_needed and with_gaps.isdisjoint((scan.source, scan.target.node)):
            yield Fault(
                cause=PORT_RANGE_UNTESTED,
                severity="warn",
                nodes={scan.target.node: f"ports {scan.within} on {scan.target}"},
            )


def endpoint_of(view: ClusterView, found: Restriction) -> Endpoint:
    """Return the endpoint of the node at fault, or its best one where it connects from an address not probed."""
    own = [endpoint for endpoint in view.topology.endpoints[found.node] if endpoint.ip == found.ip]
    return own[0] if own else view.topology.best_endpoint(found.node) or found.scan.target


def port_faults(view: ClusterView, explained: Collection[Endpoint]) -> Iterator[Fault]:
    """Report closed parts of the ephemeral range and connection limits, on every network that was scanned."""
    closed = {(found.node, found.ip) for found in view.topology.restrictions if found.scan.is_partly_closed}
    for found in view.topology.restrictions:
        if found.scan.closed_sources and (found.node, found.ip) in closed:
            continue  # one rule without state closes a port to connections and to replies alike
        if (own := endpoint_of(view, found)) not in explained:
            yield _by_use(view, _fault(view, found), found, own)
    yield from _untested_faults(view)
