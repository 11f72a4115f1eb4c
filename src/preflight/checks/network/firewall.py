"""Commands that open ports to the cluster's own addresses, ahead of any rule that denies them."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from preflight.checks.view import ClusterView
from preflight.model.addresses import Subnet, subnet, subnet_of
from preflight.model.network import Endpoint
from preflight.model.ports import Direction, PortRange
from preflight.model.routes import Firewall

_MOST_BLOCKS = 8
_PLACEHOLDER = "PEER_ADDRESS"


def _merged(blocks: list[Subnet]) -> list[Subnet]:
    """Join adjacent blocks of one family, and widen many private ones to the block that holds them all."""
    merged: list[Subnet] = list(ipaddress.collapse_addresses(blocks))  # type: ignore[type-var]
    if len(merged) <= _MOST_BLOCKS:
        return merged
    whole = merged[0]
    while merged[-1].broadcast_address not in whole:
        whole = whole.supernet()
    return merged if whole.network_address.is_global or not whole.prefixlen else [whole]


def address_blocks(endpoints: Iterable[Endpoint]) -> list[str]:
    """Return the subnets of these endpoints. Strangers share a public subnet, so there only the addresses count."""
    blocks = set()
    for endpoint in endpoints:
        block = subnet_of(endpoint)
        is_shared = block.network_address.is_global or not block.prefixlen
        blocks.add(subnet(endpoint.ip, block.max_prefixlen) if is_shared else block)
    merged = [block for version in (4, 6) for block in _merged([b for b in blocks if b.version == version])]
    return [str(block) for block in merged] if len(merged) <= 2 * _MOST_BLOCKS else [_PLACEHOLDER]


def _iptables_rule(direction: Direction, block: str, ports: PortRange) -> str:
    program = "ip6tables" if ":" in block else "iptables"
    peers = f"INPUT -s {block}" if direction == "inbound" else f"OUTPUT -d {block}"
    return f"sudo {program} -I {peers} -p tcp --dport {str(ports).replace('-', ':')} -j ACCEPT"


def _ufw_rule(direction: Direction, block: str, ports: PortRange) -> str:
    peers = f"from {block} to any" if direction == "inbound" else f"out to {block}"
    return f"sudo ufw prepend allow {peers} port {str(ports).replace('-', ':')} proto tcp"


def _firewalld_rule(block: str, ports: PortRange) -> str:
    rule = f"rule priority=-100 family={'ipv6' if ':' in block else 'ipv4'} source address={block}"
    return f"sudo firewall-cmd --add-rich-rule='{rule} port port={ports} protocol=tcp accept'"


def _nft_rule(direction: Direction, block: str, ports: PortRange, beside_iptables: bool) -> str:
    """Return a command that puts the rule in every chain on the hook, since an accept ends only its own chain."""
    hook, side = ("input", "saddr") if direction == "inbound" else ("output", "daddr")
    family = "ip6" if ":" in block else "ip"
    # iptables keeps its rules in ip and ip6 tables, and may refuse to read one that nft has changed.
    tables = "inet" if beside_iptables else f"(inet|{family})"
    return (
        "sudo nft list chains | awk '/^table/ {f=$2; t=$3} /chain/ {c=$2}\n"
        f'  /filter hook {hook}/ && f ~ /^{tables}$/ {{print "insert rule", f, t, c,\n'
        f'  "{family} {side} {block} tcp dport {ports} accept"}}\' | sudo nft -f -'
    )


def _rules(tools: list[Firewall], direction: Direction, block: str, ports: PortRange) -> Iterator[str]:
    if "ufw" in tools:
        yield _ufw_rule(direction, block, ports)
    elif "firewalld" in tools and direction == "inbound":
        yield _firewalld_rule(block, ports)
    else:
        if tools != ["nft"]:
            yield _iptables_rule(direction, block, ports)
        if "nft" in tools:
            yield _nft_rule(direction, block, ports, beside_iptables="iptables" in tools)


def _tools(view: ClusterView, node: str) -> list[Firewall]:
    return view.observations.routing[node].firewalls if node in view.observations.routing else []


def allow_commands(
    view: ClusterView, node: str, directions: Iterable[Direction], blocks: Sequence[str], ports: Sequence[PortRange]
) -> str:
    """Return the commands that let TCP through between a node and these address blocks."""
    tools = _tools(view, node)
    return "\n".join(rule for wanted in product(directions, blocks, ports) for rule in _rules(tools, *wanted))


def list_command(view: ClusterView, node: str) -> str:
    """Return the command that shows a node's firewall rules."""
    tools = _tools(view, node)
    return "sudo nft list ruleset" if "nft" in tools or "firewalld" in tools else "sudo iptables-save"


def ephemeral_ports(view: ClusterView, nodes: Iterable[str]) -> PortRange:
    """Return a range that holds every port which the kernels of these nodes can pick."""
    ranges = {view.jobs[node].info.facts.limits.ports for node in nodes}
    return PortRange(min(low for low, _ in ranges), max(high for _, high in ranges))


def ports_to_open(view: ClusterView, nodes: Iterable[str], *, with_master: bool) -> list[PortRange]:
    """Return these nodes' ephemeral range, and the master port where it is wanted and lies outside that range."""
    ephemeral, master_port = ephemeral_ports(view, nodes), view.observations.options.port
    if with_master and not ephemeral.low <= master_port <= ephemeral.high:
        return [ephemeral, PortRange(master_port, master_port)]
    return [ephemeral]
