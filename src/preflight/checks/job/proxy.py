"""A proxy that would catch the HTTP and gRPC connections between a framework's nodes."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from preflight.causes.job.frameworks import PROXY_BETWEEN_NODES
from preflight.checks.fault import Fault
from preflight.checks.view import ClusterView
from preflight.hosts import brief

_SPEAK_HTTP = {"ray", "vllm", "sglang"}


def _covered(no_proxy: str, addresses: dict[str, str]) -> set[str]:
    """Return the nodes that a no_proxy exempts. Frameworks connect to addresses, so a name there covers none."""
    entries = set(re.split(r"[,\s]+", no_proxy))
    if "*" in entries:
        return set(addresses)
    ranges = []
    for entry in entries:
        with suppress(ValueError):
            ranges += [ipaddress.ip_network(entry, strict=False)] if "/" in entry else []
    return {
        node
        for node, address in addresses.items()
        if {address, f"[{address}]"} & entries or any(ipaddress.ip_address(address) in block for block in ranges)
    }


def proxy_faults(view: ClusterView) -> Iterator[Fault]:
    if _SPEAK_HTTP.isdisjoint(view.observations.options.framework):
        return
    addresses = {node: view.address_of(node) for node in view.chosen}

    @cache
    def lacking(no_proxy: str) -> str:
        covered = _covered(no_proxy, addresses)
        return brief(node for node in addresses if node not in covered)

    for node, facts in view.observations.needs.facts.items():
        if facts.proxies and node in addresses and (nodes := lacking(facts.no_proxy)):
            detail = f"has {', '.join(facts.proxies)}, and no_proxy lacks the addresses of {nodes}"
            yield Fault(cause=PROXY_BETWEEN_NODES, severity="warn", nodes={node: detail})
