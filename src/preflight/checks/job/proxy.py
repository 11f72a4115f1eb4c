"""A proxy that would catch the HTTP and gRPC connections between a framework's nodes."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from preflight.causes.job.frameworks import PROXY_BETWEEN_NODES
from preflight.checks.fault import Fault
from preflight.checks.network.advertised import is_address
from preflight.checks.view import ClusterView
from preflight.hosts import brief

_SPEAK_HTTP = {"ray", "vllm", "sglang"}
_READ_BY_GRPC = {"grpc_proxy", "https_proxy", "http_proxy"}


def _covered(no_proxy: str, addresses: dict[str, str]) -> set[str]:
    """Return the nodes that a no_proxy exempts. A name there covers no address."""
    entries = set(re.split(r"[,\s]+", no_proxy))
    if "*" in entries:
        return set(addresses)
    ranges = []
    for entry in entries:
        with suppress(ValueError):
            ranges += [ipaddress.ip_network(entry, strict=False)] if "/" in entry else []

    def covers(address: str) -> bool:
        if not is_address(address):
            return any(f".{address}".endswith(f".{entry.lstrip('.')}") for entry in entries)
        return bool({address, f"[{address}]"} & entries) or any(ipaddress.ip_address(address) in b for b in ranges)

    return {node for node, address in addresses.items() if covers(address)}


def _destinations(view: ClusterView) -> dict[str, str]:
    """Return what the frameworks connect to, by node. JAX speaks gRPC only to its coordinator."""
    options, master = view.observations.options, view.intended_master
    if not _SPEAK_HTTP.isdisjoint(options.framework):
        return {node: view.address_of(node) for node in view.chosen}
    if "jax" in options.framework and master and master in view.chosen:
        return {master: options.master_addr or view.address_of(master)}
    return {}


def proxy_faults(view: ClusterView) -> Iterator[Fault]:
    addresses = _destinations(view)
    is_only_grpc = _SPEAK_HTTP.isdisjoint(view.observations.options.framework)

    @cache
    def lacking(no_proxy: str) -> str:
        covered = _covered(no_proxy, addresses)
        return brief(node for node in addresses if node not in covered)

    for node, facts in view.observations.needs.facts.items():
        proxies = [name for name in facts.proxies if name in _READ_BY_GRPC or not is_only_grpc]
        if proxies and node in view.chosen and (nodes := lacking(facts.no_proxy)):
            detail = f"has {', '.join(proxies)}, and no_proxy lacks the addresses of {nodes}"
            yield Fault(cause=PROXY_BETWEEN_NODES, severity="warn", nodes={node: detail})
