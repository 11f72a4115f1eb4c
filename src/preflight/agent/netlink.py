"""The kernel's own view of links and routes. Unlike sysfs, it always belongs to this network namespace."""

from __future__ import annotations

import socket
import struct

GET_LINK, GET_ROUTE, GET_NEIGHBOUR, GET_RULE = 18, 26, 30, 34
_REQUEST, DUMP = 0x1, 0x300
_ERROR, _DONE = 2, 3
_LINK_NAME, _LINK_MTU, _LINK_STATE, _LINK_INFO, _INFO_KIND = 3, 4, 16, 18, 1
_ROUTE_DESTINATION, _ROUTE_SOURCE, _ROUTE_DEVICE, _ROUTE_PROTOCOL = 1, 2, 4, 27
_NAME_THE_TABLE = 0x1000
_STATES = ("unknown", "notpresent", "down", "lowerlayerdown", "testing", "dormant", "up")
_HARDWARE = {1: "ethernet", 32: "infiniband", 772: "loopback"}


def connect() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)


def ask(kernel: socket.socket, kind: int, flags: int, body: bytes) -> list[bytes]:
    replies: list[bytes] = []
    kernel.send(struct.pack("IHHII", 16 + len(body), kind, _REQUEST | flags, 1, 0) + body)
    while True:
        data = kernel.recv(1 << 16)
        while data:
            length, reply_kind = struct.unpack_from("IH", data)
            if reply_kind == _ERROR and kernel.proto != socket.NETLINK_ROUTE:
                # A kernel without a routing table of some kind has no entries. Rules that are hidden do exist.
                raise OSError(-struct.unpack_from("i", data, 16)[0], "the kernel refused to list a table")
            if reply_kind in (_ERROR, _DONE):
                return replies
            replies.append(data[16:length])
            data = data[(length + 3) & ~3 :]
        if not flags:
            return replies


def dump(kind: int, header_bytes: int) -> list[tuple[bytes, dict[int, bytes]]]:
    """Return the fixed header and the attributes of each entry in one of the kernel's tables."""
    with connect() as kernel:
        replies = ask(kernel, kind, DUMP, bytes(header_bytes))
    return [(reply[:header_bytes], attributes(reply[header_bytes:])) for reply in replies]


def attribute_list(data: bytes) -> list[tuple[int, bytes]]:
    found, offset = [], 0
    while offset + 4 <= len(data):
        length, kind = struct.unpack_from("HH", data, offset)
        found.append((kind & 0x3FFF, data[offset + 4 : offset + length]))
        offset += max(4, (length + 3) & ~3)
    return found


def attributes(data: bytes) -> dict[int, bytes]:
    return dict(attribute_list(data))


def packed(fields: dict[int, bytes]) -> bytes:
    return b"".join(
        struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4) for kind, value in fields.items()
    )


def text(value: bytes) -> str:
    return value.rstrip(b"\0").decode(errors="replace")


def number(fields: dict[int, bytes], kind: int) -> int:
    """Return a 32-bit attribute, or 0 where it is absent."""
    return int(struct.unpack("I", fields.get(kind, bytes(4)))[0])


def links() -> list[dict[str, object]]:
    found = []
    for header, fields in dump(GET_LINK, 16):
        hardware, index = struct.unpack_from("2xHi", header)
        virtual = text(attributes(fields.get(_LINK_INFO, b"")).get(_INFO_KIND, b""))
        found.append(
            {
                "name": text(fields[_LINK_NAME]),
                "index": index,
                "mtu": number(fields, _LINK_MTU),
                "state": _STATES[fields.get(_LINK_STATE, b"\0")[0]],
                "kind": virtual if virtual not in ("", "ipoib") else _HARDWARE.get(hardware, "other"),
            }
        )
    return found


def route(kernel: socket.socket, address: str, source: str = "") -> dict[int, bytes]:
    """Return the attributes of the route that TCP takes to `address`. They are empty where there is none."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    fields = {_ROUTE_DESTINATION: socket.inet_pton(family, address)}
    if source:
        fields[_ROUTE_SOURCE] = socket.inet_pton(family, source)
    bits, flags = 8 * len(fields[_ROUTE_DESTINATION]), _NAME_THE_TABLE if family == socket.AF_INET else 0
    body = struct.pack("BBB5xI", family, bits, bits if source else 0, flags)
    body += packed({**fields, _ROUTE_PROTOCOL: bytes([socket.IPPROTO_TCP])})
    replies = ask(kernel, GET_ROUTE, 0, body)
    return attributes(replies[0][12:]) if replies else {}


def device_of(route: dict[int, bytes]) -> int:
    """Return the index of the interface that a route leads out of, or 0 where there is no route."""
    return number(route, _ROUTE_DEVICE)
