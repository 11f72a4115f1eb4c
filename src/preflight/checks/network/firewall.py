"""Commands that open ports to the cluster's own addresses, ahead of any rule that denies them."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from preflight.checks.view import ClusterView
from preflight.model.addresses import Subnet, subnet, subnet_of
from preflight.model.network import Endpoint
from preflight.model.ports import Direction, PortRange
from preflight.model.routes import FilterChain, Firewall, Routing
from preflight.text import quote

_MOST_BLOCKS = 8
_PLACEHOLDER = "PEER_ADDRESS"
_WIDTH = 70  # with the indent of a fix and a backslash, this fits 80 columns
_HOOKS: dict[Direction, str] = {"inbound": "input", "outbound": "output"}
_IPTABLES_TABLES = ("filter", "raw", "mangle", "security")
_UNTIL_REBOOT = "# This lasts until the next reboot, or until the rules are reloaded."
_LASTS: dict[Firewall, str] = {
    "ufw": "# ufw keeps this after a reboot.",
    "firewalld": "# To keep this after a reboot, run it again with --permanent.",
}
_GUESSES: dict[Firewall, str] = {
    "iptables": "# Only root can see which tool holds the rule. This assumes iptables.",
    "nft": "# Only root can see the names of the table and the chain. If these\n"
    "# are wrong, take them from: sudo nft list chains",
}
_NO_RULES = "# No firewall rule here drops them. Look outside the node."


class _Holder(NamedTuple):
    """A tool and the chain in which it may drop the job's packets. An accept ends only its own chain."""

    tool: Firewall
    chain: FilterChain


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


def _routing(view: ClusterView, node: str) -> Routing:
    return view.observations.routing.get(node) or Routing()


def _usual_holder(tool: Firewall, direction: Direction) -> _Holder:
    hook = _HOOKS[direction]
    return _Holder(tool, FilterChain("inet", "filter", hook if tool == "nft" else hook.upper(), direction))


def _tool_of(chain: FilterChain, tools: list[Firewall]) -> Firewall:
    if chain.table == "firewalld":
        return "firewalld"
    if chain.family != "inet" and chain.table in _IPTABLES_TABLES and chain.name.isupper():
        # iptables may refuse to read a table that nft has changed.
        return "ufw" if "ufw" in tools and chain.table == "filter" else "iptables"
    return "nft"


def _holders(routing: Routing, direction: Direction, family: str) -> list[_Holder]:
    """Return what can drop these packets. Where the rules cannot be read, that is the likeliest tool."""
    tools: list[Firewall] = [tool for tool in routing.firewalls if tool != "firewalld" or direction == "inbound"]
    if routing.chains is None:
        return [_usual_holder(tools[0] if tools else "iptables", direction)]
    chains = (c for c in routing.chains if c.direction == direction and c.family in ("inet", family))
    found = [_Holder(_tool_of(chain, tools), chain) for chain in chains]
    found = [holder for holder in found if holder.tool != "firewalld" or direction == "inbound"]
    if routing.has_legacy_rules and not found:
        managers = [tool for tool in tools if tool not in ("iptables", "nft")]
        return [_usual_holder(managers[0] if managers else "iptables", direction)]
    return found


def may_filter(view: ClusterView, node: str, direction: Direction) -> bool:
    """Tell whether the node has rules that can drop packets, or rules that cannot be read."""
    return any(_holders(_routing(view, node), direction, family) for family in ("ip", "ip6"))


def _family(block: str) -> str:
    return "ip6" if ":" in block else "ip"


def _rule(holder: _Holder, block: str, ports: PortRange) -> list[str]:
    """Return a command, in the pieces between which a line may break."""
    chain, with_colon = holder.chain, str(ports).replace("-", ":")
    is_inbound, family = chain.direction == "inbound", _family(block)
    if holder.tool == "ufw":
        peers = f"from {block} to any" if is_inbound else f"out to {block}"
        return ["sudo ufw prepend allow", peers, f"port {with_colon} proto tcp"]
    if holder.tool == "firewalld":
        start = f'--add-rich-rule="rule priority=-100 family={"ipv6" if family == "ip6" else "ipv4"}'
        return ["sudo firewall-cmd", start, f"source address={block}", f'port port={ports} protocol=tcp accept"']
    if holder.tool == "nft":
        where = f"sudo nft insert rule {chain.family} {quote(chain.table)} {quote(chain.name)}"
        return [where, f"{family} {'saddr' if is_inbound else 'daddr'} {block}", f"tcp dport {ports} accept"]
    table = "" if chain.table == "filter" else f" -t {chain.table}"
    where = f"sudo {holder.tool.replace('ip', family, 1)}{table} -I {quote(chain.name)}"
    return [where, f"{'-s' if is_inbound else '-d'} {block}", f"-p tcp --dport {with_colon} -j ACCEPT"]


def _folded(pieces: list[str]) -> str:
    lines = pieces[:1]
    for piece in pieces[1:]:
        if len(lines[-1]) + len(piece) < _WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines.append(f"  {piece}")
    return " \\\n".join(lines)


def _notes(routing: Routing, tools: Iterable[Firewall]) -> Iterator[str]:
    for tool in tools:
        if routing.chains is None and tool in _GUESSES:
            yield _GUESSES[tool]
        yield _LASTS.get(tool, _UNTIL_REBOOT)


def allow_commands(
    view: ClusterView, node: str, directions: Iterable[Direction], blocks: Sequence[str], ports: Sequence[PortRange]
) -> str:
    """Return the commands that let TCP through between a node and these address blocks, and how long that lasts."""
    routing = _routing(view, node)
    rules = {
        _folded(_rule(holder, block, each)): holder.tool
        for direction, block, each in product(directions, blocks, ports)
        for holder in _holders(routing, direction, _family(block))
    }
    repeat = [f"# Repeat it with the address of each other node as {_PLACEHOLDER}."] if _PLACEHOLDER in blocks else []
    return "\n".join([*rules, *repeat, *dict.fromkeys(_notes(routing, rules.values()))]) if rules else _NO_RULES


def list_command(view: ClusterView, node: str) -> str:
    """Return the command that shows a node's firewall rules."""
    routing = _routing(view, node)
    tools = {holder.tool for holder in _holders(routing, "inbound", "ip")} or set(routing.firewalls)
    if "nft" in tools or "firewalld" in tools:
        return "sudo nft list ruleset"
    return "sudo iptables-legacy-save" if tools == {"iptables-legacy"} else "sudo iptables-save"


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
