"""What changed on the nodes between two reports, whether or not a finding came of it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import msgspec

from preflight.model.addresses import is_link_local, is_loopback
from preflight.model.counters import rises
from preflight.model.network import Address
from preflight.model.report import Node, Report, unix_time
from preflight.text import size

_ABSENT = "none"


@dataclass(frozen=True, slots=True)
class Drift:
    """One thing that went from `old` to `new` on `nodes`."""

    item: str
    old: str
    new: str
    nodes: list[str]


@dataclass(frozen=True, slots=True)
class CounterRise:
    node: str
    link: str
    counter: str
    amount: int


@dataclass(frozen=True, slots=True)
class _Link:
    name: str
    mtu: int


@dataclass(frozen=True, slots=True)
class _Facts:
    """The part of a node's facts that is compared."""

    addresses: list[Address] = field(default_factory=list)
    links: list[_Link] = field(default_factory=list)
    limits: dict[str, Any] = field(default_factory=dict)
    shm: dict[str, Any] | None = None


_LIMITS = {"files": "open-file limit", "memlock": "locked-memory limit", "ports": "ephemeral ports"}


def _limit(value: object) -> str:
    if isinstance(value, list):
        return "-".join(map(str, value))
    return "unlimited" if value is None else str(value)


def _state(node: Node) -> dict[str, str] | None:
    """Return what can drift on a node, or None where the report does not say."""
    try:
        facts = msgspec.convert(node.facts, _Facts)
    except msgspec.ValidationError:
        return None
    if not node.facts:
        return None
    state = {setting.name: setting.value for setting in node.settings}
    # Containers' interfaces come and go, and have only link-local addresses.
    addresses = defaultdict(list)
    for address in facts.addresses:
        if not is_link_local(address.ip) and not is_loopback(address.ip):
            addresses[address.interface].append(f"{address.ip}/{address.prefix}")
    state |= {f"addresses of {name}": ", ".join(sorted(own)) for name, own in addresses.items()}
    state |= {f"MTU of {link.name}": str(link.mtu) for link in facts.links if link.name in addresses}
    state |= {words: _limit(facts.limits[name]) for name, words in _LIMITS.items() if name in facts.limits}
    if facts.shm:
        total = facts.shm.get("total")
        capacity = size(total) if isinstance(total, int) else "unlimited"
        state["/dev/shm"] = capacity if facts.shm.get("writable", True) else "not writable"
    return state


def drift(old: Report, new: Report) -> list[Drift]:
    """Return the settings, addresses, MTUs, limits and sizes of /dev/shm that changed."""
    earlier, nodes = {node.name: node for node in old.nodes}, defaultdict(list)
    for node in new.nodes:
        before, after = _state(earlier[node.name]) if node.name in earlier else None, _state(node)
        if before is not None and after is not None:
            for item in before | after:
                if before.get(item) != after.get(item):
                    nodes[item, before.get(item, _ABSENT), after.get(item, _ABSENT)].append(node.name)
    return [Drift(*change, names) for change, names in nodes.items()]


def counter_rises(old: Report, new: Report) -> list[CounterRise]:
    """Return the link counters that rose too far between two sweeps, on nodes that did not reboot."""
    seconds = (unix_time(new.started) or 0) - (unix_time(old.started) or 0)
    earlier = {(node.name, node.boot_id): node.counters for node in old.nodes}
    return [
        CounterRise(node.name, rise.link, rise.counter, rise.amount)
        for node in new.nodes
        for rise in rises(earlier.get((node.name, node.boot_id), {}), node.counters, seconds)
    ]
