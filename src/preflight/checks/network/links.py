"""Interfaces that have no link. The node's own kernel says so, which outranks any reading of the probes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from preflight.causes.network.connections import LINK_DOWN
from preflight.checks.fault import BY_NCCL_INTERFACE, Fault
from preflight.checks.view import ClusterView
from preflight.model.addresses import is_link_local, is_loopback, subnet, subnet_of
from preflight.model.network import Address, Endpoint
from preflight.model.node import NodeInfo
from preflight.model.topology import ProbedNetwork
from preflight.text import quote


def _unplugged(info: NodeInfo) -> list[Address]:
    return [a for a in info.facts.addresses if not a.running and info.link(a.interface).is_wired]


def dead_endpoints(view: ClusterView) -> set[Endpoint]:
    """Return the endpoints with no link. A node reaches its own address all the same."""
    return {job.info.endpoint(address) for job in view.jobs.values() for address in _unplugged(job.info)}


def _fault(info: NodeInfo, interface: str, evidence: list[str]) -> Fault:
    link = info.link(interface)
    return Fault(
        cause=LINK_DOWN,
        nodes={info.name: f"{link.name} is down or has no carrier"},
        evidence=evidence,
        commands={info.name: f"ip link show {quote(link.name)}"},
    )


def link_faults(view: ClusterView, network: ProbedNetwork) -> Iterator[Fault]:
    """Report the nodes that belong on a network and have no link to it, while others have one."""
    dead = dead_endpoints(view)
    live = [endpoint for endpoint in network.members.values() if endpoint not in dead]
    # The best network holds a node that is not on it by another of its interfaces.
    homes = Counter(view.topology.network_of[endpoint] for endpoint in live).most_common(1)
    up = {e.node: e for e in live for home, _ in homes if view.topology.network_of[e] is home}
    subnets = {subnet_of(e) for e in up.values() if not is_link_local(e.ip) and not is_loopback(e.ip)}
    if not subnets or len(up) == len(view.jobs):
        return
    ((usual_name, _),) = Counter(endpoint.device for endpoint in up.values()).most_common(1)
    by_address, by_name = {}, {}
    for node, job in view.jobs.items():
        if node in up:
            continue
        link, addresses = job.info.link(usual_name), job.info.facts.addresses
        if own := [a.interface for a in _unplugged(job.info) if subnet(a.ip, a.prefix) in subnets]:
            by_address[node] = own[0]
        # DHCP and NetworkManager take the address away with the carrier. Then only the name is left to go by.
        elif link.is_wired and link.state in ("down", "lowerlayerdown") and network.is_alive:
            has_address = any(a.interface == usual_name and not is_link_local(a.ip) for a in addresses)
            if not has_address or node in homes[0][0].members:
                by_name[node] = usual_name
    # Where most nodes have no link, a switch is off, or they were never cabled to it.
    are_few = len(by_address) + len(by_name) <= len(up)
    evidence = [f"Other nodes have a link to {view.topology.network(up.values()).name}."]
    for node, name in (by_address | by_name if are_few else by_address).items():
        yield replace(_fault(view.jobs[node].info, name, evidence), spared=frozenset(() if are_few else [node]))


def lone_link_faults(view: ClusterView) -> Iterator[Fault]:
    """Judge a node that is checked with no peer, where no probe leaves the machine."""
    if len({job.info.network_stack for job in view.jobs.values()}) > 1:
        return
    for job in view.jobs.values():
        info = job.info
        down = [address for address in _unplugged(info) if not is_link_local(address.ip)]
        routable = (a for a in info.facts.addresses if not is_loopback(a.ip) and not is_link_local(a.ip))
        # Docker's bridge runs whenever a container does. A bridge that is the LAN has a wired port that is up.
        has_port = any(link.state == "up" and link.is_wired and link.kind != "veth" for link in info.facts.links)
        is_online = any(a.running and (has_port or info.link(a.interface).kind != "bridge") for a in routable)
        if down and not is_online:
            yield replace(_fault(info, down[0].interface, ["No other interface has a link."]), excludes=True)
        elif used := [address for address in down if info.endpoint(address) in job.needed]:
            fault = _fault(info, used[0].interface, ["NCCL would use it, which works only within this node."])
            yield replace(fault, severity="warn", settings_fix=BY_NCCL_INTERFACE)
