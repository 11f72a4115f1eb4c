"""Which tool filters the node's packets. Only root can read the rules, so for others the tools must tell."""

from __future__ import annotations

import os
import socket

from . import netlink
from .files import read

_NETFILTER, _GET_CHAIN, _GET_RULE = 12, 10 << 8 | 4, 10 << 8 | 7
_TABLE, _CHAIN_NAME, _CHAIN_HOOK, _CHAIN_POLICY, _RULE_CHAIN, _RULE_EXPRESSIONS = 1, 3, 4, 5, 2, 4
_FAMILIES = {1: "inet", 2: "ip", 10: "ip6"}
_DIRECTIONS = {0: "inbound", 1: "inbound", 3: "outbound", 4: "outbound"}  # by hook; 2 is forwarding
_DROP = bytes(4)
_PROGRAM_FOLDERS = ("/usr/sbin", "/sbin", "/usr/bin")
_SERVICES = {"nftables": "nft", "iptables": "iptables", "netfilter-persistent": "iptables"}


def _tools() -> list[str]:
    """Return the manager or the service that is switched on, or else the low-level tools that are installed."""
    if "ENABLED=yes" in read("/etc/ufw/ufw.conf").split():
        return ["ufw"]
    if os.path.isdir("/run/firewalld"):
        return ["firewalld"]
    started = [t for unit, t in _SERVICES.items() if os.path.lexists(f"/run/systemd/units/invocation:{unit}.service")]
    tools = ("iptables", "nft", "iptables-legacy")
    return started or [tool for tool in tools if any(os.path.exists(f"{at}/{tool}") for at in _PROGRAM_FOLDERS)]


def _expressions(kernel: socket.socket, family: int, table: bytes, chain: bytes) -> list[tuple[str, dict[int, bytes]]]:
    request = bytes([family, 0, 0, 0]) + netlink.packed({_TABLE: table, _RULE_CHAIN: chain})
    rules = (netlink.attributes(reply[4:]) for reply in netlink.ask(kernel, _GET_RULE, netlink.DUMP, request))
    parts = (
        netlink.attributes(p) for rule in rules for _, p in netlink.attribute_list(rule.get(_RULE_EXPRESSIONS, b""))
    )
    return [(netlink.text(part[1]), netlink.attributes(part.get(2, b""))) for part in parts]


def _can_drop(kernel: socket.socket, family: int, table: bytes, chain: bytes) -> bool:
    """Tell whether a rule of this chain, or of one that it jumps to, drops or rejects. A map of verdicts may."""
    chains = [chain]
    for current in chains:
        for name, fields in _expressions(kernel, family, table, current):
            is_verdict_map = name == "lookup" and fields.get(3) == bytes(4)
            if name == "reject" or is_verdict_map or (name == "target" and netlink.text(fields[1]) == "REJECT"):
                return True
            if name == "immediate":
                verdict = netlink.attributes(netlink.attributes(fields[2]).get(2, b""))
                if verdict.get(1) == _DROP:
                    return True
                if 2 in verdict and verdict[2] not in chains:
                    chains.append(verdict[2])
    return False


def _chains() -> list[dict[str, str]]:
    found = []
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETFILTER) as kernel:
        for reply in netlink.ask(kernel, _GET_CHAIN, netlink.DUMP, bytes(4)):
            family, fields = reply[0], netlink.attributes(reply[4:])
            if family not in _FAMILIES or _CHAIN_HOOK not in fields:
                continue
            direction = _DIRECTIONS.get(int.from_bytes(netlink.attributes(fields[_CHAIN_HOOK])[1], "big"))
            table, name = fields[_TABLE], fields[_CHAIN_NAME]
            if direction and (fields.get(_CHAIN_POLICY) == _DROP or _can_drop(kernel, family, table, name)):
                names = {"table": netlink.text(table), "name": netlink.text(name)}
                found.append({"family": _FAMILIES[family], "direction": direction, **names})
    return found


def describe() -> dict[str, object]:
    try:
        chains = _chains()
    except OSError:
        chains = None
    legacy = read("/proc/net/ip_tables_names") + " " + read("/proc/net/ip6_tables_names")
    return {"firewalls": _tools(), "chains": chains, "has_legacy_rules": "filter" in legacy.split()}
