"""Checks on single values. What passes is plain text to a shell and never an option to `ssh`."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterator
from contextlib import contextmanager

from preflight.errors import InputError
from preflight.redaction import hide_secrets_in

MAX_NAME_LENGTH = 253  # the limit of DNS
MAX_PORT = 65_535

_NOT_IN_HOST = re.compile(r"^[^A-Za-z0-9_]|[^A-Za-z0-9_.+-]")
_NOT_IN_USER = re.compile(r"^[^A-Za-z0-9_]|[^A-Za-z0-9_.+@-]")  # directory logins look like ann@example.org
_INTERPRETER = re.compile(r"[\w.~/][\w.+@~/-]{0,4095}(?<!/)")
_IPV4_SHAPE = re.compile(r"[0-9]+(?:\.[0-9]+){3}")
_IPV6_SHAPE = re.compile(r"[0-9A-Fa-f]{0,4}:[0-9A-Fa-f:.]{2,44}(?:%[A-Za-z0-9_.-]{1,32})?")
_QUOTED_LENGTH = 60


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put the file and line in front of an error raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def quoted(text: str) -> str:
    """Return input as a one-line message may show it."""
    text = hide_secrets_in(text[:4096])
    return repr(text if len(text) <= _QUOTED_LENGTH else text[:_QUOTED_LENGTH] + "...")


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit()


def ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    if not (_IPV4_SHAPE.fullmatch(text) or _IPV6_SHAPE.fullmatch(text)):
        return None
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def is_ipv6(text: str) -> bool:
    return ":" in text and ip_address(text) is not None


def host_name(text: str) -> str:
    if ip_address(text) is not None:
        return text
    _check_characters("host", text, _NOT_IN_HOST)
    if _IPV4_SHAPE.fullmatch(text):
        raise InputError(f"{quoted(text)} is not an IP address: each part is 0 to 255, with no leading zero")
    if is_number(text):
        raise InputError(f"{quoted(text)} is a number, not a host name")
    return text


def user_name(text: str) -> str:
    _check_characters("user", text, _NOT_IN_USER)
    return text


def interpreter(text: str) -> str:
    if not _INTERPRETER.fullmatch(text):
        raise InputError(
            f"python {quoted(text)} is not the path of an interpreter, in letters, digits and _ . + - @ ~ /"
        )
    return text


def port_number(text: str) -> int:
    if not is_number(text) or len(text) > 5 or not 1 <= int(text) <= MAX_PORT:
        raise InputError(f"port {quoted(text)} is not a number from 1 to {MAX_PORT}")
    return int(text)


def slot_count(text: str) -> int:
    if not is_number(text) or len(text) > 6 or int(text) == 0:
        raise InputError(f"slot count {quoted(text)} is not a number from 1 to 999999")
    return int(text)


def _check_characters(kind: str, text: str, forbidden: re.Pattern[str]) -> None:
    if not text:
        raise InputError(f"a {kind} name is empty")
    if len(text) > MAX_NAME_LENGTH:
        raise InputError(f"{kind} {quoted(text)} is longer than {MAX_NAME_LENGTH} characters")
    if text.startswith("-"):
        raise InputError(f"{kind} {quoted(text)} starts with '-', which ssh would read as an option")
    if "\ufffd" in text:
        raise InputError(f"{kind} {quoted(text)} holds a byte that is not UTF-8; save the file as UTF-8")
    if found := forbidden.search(text):
        # A dash or letter from a word processor looks just like the ASCII one.
        character = repr(found[0]) if found[0].isascii() else f"{found[0]!r} (U+{ord(found[0]):04X}, not ASCII)"
        raise InputError(f"{kind} {quoted(text)} cannot {'hold' if found.start() else 'start with'} {character}")
