"""The one rule for any program that advertises an address: the other nodes must reach this node at it."""

from __future__ import annotations

import ipaddress

from preflight.causes.incomplete import NAME_UNTESTED
from preflight.checks.fault import Fault
from preflight.checks.network.probes import probe_evidence
from preflight.checks.view import ClusterView
from preflight.model.addresses import is_loopback


def why_unreachable(view: ClusterView, node: str, address: str) -> list[str] | None:
    """Return the evidence that others cannot reach a node at this address, or None where they can."""
    if is_loopback(address):
        return ["a loopback address leads each node to itself"]
    if address not in view.jobs[node].info.ips:
        return [f"{node} has no such address"]
    probed = [endpoint for endpoint in view.topology.endpoints[node] if endpoint.ip == address][:1]
    failures = [(s, e, probe) for e in probed for s, probe in view.topology.failures(e, view.chosen).items()]
    return probe_evidence(failures, view.observations.hosts, 2) or None


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def untested_name(node: str, title: str, detail: str) -> Fault:
    return Fault(cause=NAME_UNTESTED, values={"framework": title}, severity="warn", nodes={node: detail})
