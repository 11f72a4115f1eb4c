"""The node's own routes, neighbours and firewall tools. They are read only after a connection has failed."""

from __future__ import annotations

import ipaddress
import socket
import struct

from . import firewall, netlink

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LINK_ADDRESS, _LINK_NAME = 1, 3
_ROUTE_DESTINATION, _ROUTE_GATEWAY, _ROUTE_TABLE = 1, 5, 15
_NEIGHBOUR_IP, _NEIGHBOUR_MAC = 1, 2
_RULE_PRIORITY = 6
_BUILT_IN_RULES = (0, 32766, 32767)
_NEIGHBOUR_STATES = {0x01: "unanswered", 0x20: "unanswered", 0x80: "permanent"}
_DISCARDING = {6: "blackhole", 7: "unreachable", 8: "prohibit"}


def _mac(packed: bytes) -> str:
    """Spell an Ethernet address. Other kinds, such as InfiniBand's, hold parts that change, and give ""."""
    return packed.hex(":") if len(packed) == 6 and any(packed) else ""


def _ip(packed: bytes) -> str:
    return socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed) if packed else ""


def _neighbours() -> dict[tuple[int, str], dict[str, str]]:
    found = {}
    for header, fields in netlink.dump(netlink.GET_NEIGHBOUR, 12):
        family, index, state = struct.unpack_from("B3xiH", header)
        if family in (socket.AF_INET, socket.AF_INET6):
            entry = {"state": _NEIGHBOUR_STATES.get(state, "learned"), "mac": _mac(fields.get(_NEIGHBOUR_MAC, b""))}
            found[index, _ip(fields[_NEIGHBOUR_IP])] = entry
    return found


def _discarding_routes() -> list[dict[str, Any]]:
    """Return the routes that discard packets, the most specific first. A default route has no destination."""
    found = [
        {
            "kind": _DISCARDING[header[7]],
            "network": _ip(fields[_ROUTE_DESTINATION]),
            "prefix": header[1],
            "table": netlink.number(fields, _ROUTE_TABLE),
        }
        for header, fields in netlink.dump(netlink.GET_ROUTE, 12)
        if header[0] in (socket.AF_INET, socket.AF_INET6) and header[7] in _DISCARDING and _ROUTE_DESTINATION in fields
    ]
    return sorted(found, key=_prefix, reverse=True)


def _prefix(route: dict[str, Any]) -> int:
    return int(route["prefix"])


def _holds(route: dict[str, Any], address: str) -> bool:
    return ipaddress.ip_address(address) in ipaddress.ip_network((route["network"], route["prefix"]))


def inspect(paths: list[list[str]]) -> dict[str, object]:
    """Describe the route and the next hop of each path, which is an address of this node and one of a peer."""
    links = {struct.unpack_from("4xi", header)[0]: fields for header, fields in netlink.dump(netlink.GET_LINK, 16)}
    names = {index: netlink.text(fields[_LINK_NAME]) for index, fields in links.items()}
    neighbours = _neighbours()
    routes: list[dict[str, Any]] = []
    with netlink.connect() as kernel:
        for source, peer in paths:
            route = netlink.route(kernel, peer, source)
            device, gateway = netlink.device_of(route), _ip(route.get(_ROUTE_GATEWAY, b""))
            routes.append(
                {
                    "source": source,
                    "peer": peer,
                    "interface": names.get(device, ""),
                    "gateway": gateway,
                    "table": netlink.number(route, _ROUTE_TABLE),
                    "next_hop": neighbours.get((device, gateway or peer)),
                }
            )
    unrouted = [path for path in routes if not path["interface"]]
    discarding = _discarding_routes() if unrouted else []
    for path in unrouted:
        path["discarded_by"] = next((each for each in discarding if _holds(each, path["peer"])), None)
    priorities = [netlink.number(fields, _RULE_PRIORITY) for _, fields in netlink.dump(netlink.GET_RULE, 12)]
    return {
        "routes": routes,
        "macs": {names[index]: _mac(fields.get(_LINK_ADDRESS, b"")) for index, fields in links.items()},
        "has_rules": any(priority not in _BUILT_IN_RULES for priority in priorities),
        **firewall.describe(),
    }
