"""Firewalls that close part of the ports which the kernel picks from, or that limit the number of connections."""

from __future__ import annotations

import errno
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from preflight.checks.fault import BY_GLOO_INTERFACE, BY_NCCL_INTERFACE, SYSTEM_ERROR, Fault
from preflight.checks.network import firewall
from preflight.checks.view import ClusterView
from preflight.model.network import Endpoint
from preflight.model.ports import Capacity, PortRange, PortScan, Restriction

LIFT_THE_LIMIT = "Exempt the other nodes from the limit, which the rules call connlimit, ct count or limit rate."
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


def _alternatives(found: Restriction) -> str:
    if found.direction == "outbound":
        return "Other nodes get through, so the rule is on the way out, or is about this address."
    if found.has_witness:
        return "If no firewall is on there, check the security group or the network ACL."
    return "If no firewall is on there, check the security group and the outbound rules of the other node."


def _fault(view: ClusterView, found: Restriction) -> Fault:
    scan, node = found.scan, found.node
    blocks = firewall.address_blocks(view.topology.network_of[scan.target].members.values())
    if scan.capacity and scan.is_limited:
        summary = f"A firewall limits the number of {found.direction} connections, and the job needs more."
        detail = describe_limit(scan.capacity)
        fix = f"{LIFT_THE_LIMIT} {_alternatives(found)}"
        command = firewall.list_command(view, node)
    elif scan.closed_sources:
        # Connections to the master use those source ports too.
        ports = firewall.ports_to_open(view, (scan.source, scan.target.node), with_master=True)
        summary = "A firewall closes some of the source ports that the kernel picks, so connections fail at random."
        detail = f"connections from ports {_list(scan.closed_sources)} fail"
        fix = f"Allow all of TCP {_list(ports)} between the nodes. A filter without state must let the replies in too."
        command = firewall.allow_commands(view, node, ["inbound", "outbound"], blocks, ports)
    else:
        summary = (
            f"A firewall closes some of the {found.direction} ports that NCCL picks from. "
            "The job starts only when it happens to miss them."
        )
        detail = describe_closed(scan)
        fix = f"Allow all of TCP {scan.within} between the nodes. {_alternatives(found)}"
        command = firewall.allow_commands(view, node, [found.direction], blocks, [scan.within])
    return Fault(
        code="link.blocked",
        nodes={node: ""},
        summary=summary,
        evidence=[f"{scan.source} -> {scan.target.node} {scan.target}: {detail}"],
        fix=fix,
        commands={node: command},
        job_error=SYSTEM_ERROR,
    )


def _by_use(view: ClusterView, fault: Fault, endpoint: Endpoint) -> Fault:
    """Weigh a fault by what the job does with the address. A passing all_reduce refutes none: it may have been luck."""
    job = view.jobs[endpoint.node]
    if view.main.members.get(endpoint.node) == endpoint:
        return fault
    if endpoint in job.needed:
        avoidable = replace(fault, settings_fix=BY_NCCL_INTERFACE)
        is_used = view.observations.options.backend != "gloo" or endpoint in job.gloo_endpoints
        return avoidable if is_used else avoidable.as_warning()
    if endpoint in job.gloo_endpoints:
        avoidable = replace(fault, settings_fix=BY_GLOO_INTERFACE, summary=f"On Gloo's interface: {fault.summary}")
        return avoidable if view.needs_gloo else avoidable.as_warning()
    summary = f"On a network that the job's TCP traffic does not use: {fault.summary}"
    return replace(fault, severity="info", summary=summary, job_error="")


def restricted_nodes(view: ClusterView, endpoints: dict[str, Endpoint]) -> set[str]:
    """Return the nodes whose endpoint among these has closed ports or a connection limit."""
    found = view.topology.restrictions
    return {each.node for each in found if each.node in endpoints and endpoints[each.node].ip == each.ip}


def _untested_faults(view: ClusterView) -> Iterator[Fault]:
    with_gaps = {gap.node for gap in view.observations.gaps}  # these have a warning of their own
    for scan in view.observations.port_scans:
        is_untested = len(scan.open) + len(scan.closed) <= 1 < scan.within.high - scan.within.low
        is_needed = scan.target in view.needed and scan.source in view.jobs
        if is_untested and is_needed and with_gaps.isdisjoint((scan.source, scan.target.node)):
            yield Fault(
                code="check.incomplete",
                severity="warn",
                nodes={scan.target.node: f"ports {scan.within} on {scan.target}"},
                summary="The range of ports was not tested, because no port or file descriptor was free.",
                fix="Run again when the node is less busy, or raise ulimit -n.",
                column="in",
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
            yield _by_use(view, _fault(view, found), own)
    yield from _untested_faults(view)
