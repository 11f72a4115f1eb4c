"""One word that names hosts, such as `ann@gpu[1-4]:8`."""

from __future__ import annotations

import re
from dataclasses import dataclass

from preflight.errors import InputError
from preflight.hosts.ranges import HostPattern
from preflight.hosts.values import MAX_PORT, is_ipv6, is_number, port_number, quoted, slot_count, user_name

# After a colon, these are likelier to be an SSH port than a number of processes.
_USUAL_PORTS = (22, 222)
_MOST_SLOTS = 1000

_BRACKETED = re.compile(r"\[([^\[\]]+)\](?::([^\[\]]*))?")
_RANGES_ONLY = re.compile(r"[0-9,:/ -]+|[A-Za-z]:[A-Za-z]")
_POSITION = re.compile(r"\+(?:n[0-9]+|e(?::[0-9]+)?)")


@dataclass(slots=True)
class Entry:
    """What one place in a source says about one or more hosts."""

    pattern: HostPattern
    where: str
    address: str | None = None
    user: str | None = None
    port: int | None = None
    slots: int | None = None
    python: str | None = None
    excluded: bool = False
    groups: frozenset[str] = frozenset()  # in an inventory, with those above them
    service_groups: frozenset[str] = frozenset()  # those of them that make it a login or management host


def parse_entry(word: str, where: str, *, colon_is_port: bool = False) -> Entry:
    """Read `[^][user@]host[:number]`, `[host]:port` or `ssh://user@host:port`."""
    if word.startswith("@"):
        raise InputError(f"{quoted(word)} is a ClusterShell group or lacks a user; expand a group with `nodeset -e`")
    if _POSITION.fullmatch(word):
        raise InputError(f"{quoted(word)} is a position in an Open MPI allocation; write the host's name")
    rest = word.removeprefix("^")
    if rest.startswith("ssh://"):
        rest, colon_is_port = rest.removeprefix("ssh://").removesuffix("/"), True
    elif rest.startswith("ssh:") and not is_number(rest[4:]):  # how pdsh names a transport
        rest = rest.removeprefix("ssh:")
    login, at, rest = rest.rpartition("@")
    if ":" in login:
        raise InputError("a user name cannot hold ':', and a password does not belong in a host list")
    user = user_name(login) if at else None

    bracketed = _BRACKETED.fullmatch(rest)
    if bracketed and (is_ipv6(bracketed[1]) or not _RANGES_ONLY.fullmatch(bracketed[1])):
        host, number, colon_is_port = bracketed[1], bracketed[2], True
    else:
        host, number = _split_number(rest)

    entry = Entry(HostPattern.parse(host), where, user=user, excluded=word.startswith("^"))
    if number is not None and colon_is_port:
        entry.port = port_number(number)
    elif number is not None:
        entry.slots = unlabelled_slots(host, number, word)
    return entry


def unlabelled_slots(host: str, number: str, written: str) -> int:
    """Read a number with no key as a count of slots, and refuse one that looks like a port."""
    if not is_number(number):
        raise InputError(f"{quoted(written)} needs a number of slots after the colon; a port is written port=N")
    slots = slot_count(number)
    if slots > MAX_PORT:
        raise InputError(f"the number in {quoted(written)} is too large for a slot count or a port")
    if slots in _USUAL_PORTS or slots > _MOST_SLOTS:
        raise InputError(
            f"{quoted(written)} is ambiguous: write {quoted(f'{host} port={slots}')} for an SSH port, "
            f"or {quoted(f'{host} slots={slots}')} for a slot count"
        )
    return slots


def _split_number(text: str) -> tuple[str, str | None]:
    host, colon, number = text.rpartition(":")
    if not colon or "]" in number or is_ipv6(text):
        return text, None
    if ":" in host and "[" not in host:
        raise InputError(f"{quoted(text)} is not an IPv6 address, and a host takes only one ':'")
    return host, number
