"""Address arithmetic, cached because a large mesh asks the same questions many times."""

from __future__ import annotations

import ipaddress
from functools import lru_cache

from preflight.model.network import Endpoint

Subnet = ipaddress.IPv4Network | ipaddress.IPv6Network


@lru_cache(maxsize=1 << 16)
def subnet(ip: str, prefix: int) -> Subnet:
    return ipaddress.ip_network((ip, prefix), strict=False)


def subnet_of(endpoint: Endpoint) -> Subnet:
    return subnet(endpoint.ip, endpoint.prefix)


def same_subnet(own_ip: str, prefix: int, other_ip: str) -> bool:
    return (":" in own_ip) == (":" in other_ip) and subnet(own_ip, prefix) == subnet(other_ip, prefix)


def is_loopback(ip: str) -> bool:
    return ip.removeprefix("::ffff:").startswith("127.") or ip in ("::1", "localhost")


def is_link_local(ip: str) -> bool:
    return ip.startswith("fe80:")
