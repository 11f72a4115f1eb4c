"""The host files of MPI, schedulers and launchers, which share one grammar: hosts, each followed by its settings."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from preflight.errors import InputError
from preflight.hosts.entry import Entry, parse_entry, unlabelled_slots
from preflight.hosts.lookalikes import refuse_table_without_heading
from preflight.hosts.ranges import Tally
from preflight.hosts.source import Source
from preflight.hosts.values import (
    interpreter,
    ip_address,
    is_number,
    located,
    port_number,
    quoted,
    slot_count,
    user_name,
)
from preflight.text import count

_COMMENT = re.compile(r"#[^\n]*|^ *;[^\n]*|(?<![^ \n])//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL | re.MULTILINE)
_INCLUDE = re.compile(r"#include +(\S+) *")
_WORD = re.compile(r"([ ,]*)((?:[^ ,\[]+|\[[^\[\]]*\]|\[+)+)")
_QUOTES = re.compile(r"""(?<![^ ,=])(["'])([^"']*)\1(?![^ ,])""")
_RANK_LINE = re.compile(r"rank [0-9]+=([^ ]+)(?: slots?=.*)?")
_GRID_ENGINE_LINE = re.compile(r"([^ ]+) ([0-9]+) [^ @]+@[^ ]+(?: (?:UNDEFINED|<NULL>|[0-9,:]+))?")

_KUBECTL_KIND = re.compile(r"(?<![^ ,])(?:pods?|nodes?)/")
_LINE_NUMBER = re.compile(r"^ *[0-9]{1,6}(?:[.):]? +|[,;] *|\))(?=\S)", re.MULTILINE)

_SLOT_KEYS = ("slots", "cpu", "count")
_USER_KEYS = ("user", "username", "user_name")
_LIMIT_KEYS = ("max_slots", "slots_max", "max_cpu", "cpu_max", "max_count", "count_max")
_UNUSED_KEYS = ("binding", "ifhn")


class _Word(NamedTuple):
    text: str
    after_comma: bool


def parse_plain(source: Source, notes: list[str], *, colon_is_port: bool = False) -> list[Entry]:
    source = _without_comments(source, notes)
    if source.has_lines:
        source = _without_line_numbers(source, notes)
        refuse_table_without_heading(source)
    entries: list[Entry] = []
    seen: set[str] = set()
    tally = Tally()
    for number, line in source.lines():
        if line in seen:
            continue
        seen.add(line)
        where = source.where(number)
        with located(where):
            for entry in _Line(where, source.is_file, colon_is_port).entries(line):
                tally.add(entry.pattern, entry.port)
                entries.append(entry)
    return _without_stock_addresses(entries, source, notes)


def _without_line_numbers(source: Source, notes: list[str]) -> Source:
    """Drop the number that starts every line of a numbered list, or of the output of `uniq -c`."""
    text, numbered = _LINE_NUMBER.subn("", source.text)
    if not numbered:
        return source
    if unnumbered := next((number for number, line in source.lines() if not _LINE_NUMBER.match(line)), None):
        raise InputError(f"{source.where(unnumbered)}: this looks like a numbered list, but this line has no number")
    notes.append(f"{source.label}: the number at the start of each line is skipped")
    return replace(source, text=text)


def _without_comments(source: Source, notes: list[str]) -> Source:
    line_number, position = 1, 0

    def where(comment: re.Match[str]) -> str:
        nonlocal line_number, position
        line_number += source.text.count("\n", position, comment.start())
        position = comment.start()
        return source.where(line_number)

    def blank(comment: re.Match[str]) -> str:
        if included := _INCLUDE.fullmatch(comment[0]):
            notes.append(
                f"{where(comment)}: #include is not followed, so the hosts of {quoted(included[1])} are left out"
            )
        if comment[0].startswith("/*") and not comment[0].endswith("*/"):
            raise InputError(f"{where(comment)}: the comment that starts with /* is never closed")
        return " " + "\n" * comment[0].count("\n")

    return replace(source, text=_COMMENT.sub(blank, source.text))


def _without_stock_addresses(entries: list[Entry], source: Source, notes: list[str]) -> list[Entry]:
    """Drop the loopback and multicast lines that every /etc/hosts has, unless they are all there is."""
    kept = [entry for entry in entries if not _is_stock_address(entry)]
    if kept and len(kept) < len(entries):
        notes.append(f"{source.label}: skipped {count(len(entries) - len(kept), 'loopback or multicast line')}")
    return kept or entries


def _is_stock_address(entry: Entry) -> bool:
    address = ip_address(entry.address or "")
    if address is None or entry.port is not None:
        return False
    return address.is_loopback or address.is_multicast or address.is_reserved or address.is_unspecified


class _Line(NamedTuple):
    """How to read one line."""

    where: str
    in_file: bool
    colon_is_port: bool

    def entries(self, line: str) -> Iterator[Entry]:
        line = _QUOTES.sub(r"\2", line.replace(" =", "=").replace("= ", "=")).strip(" ,")
        line = _KUBECTL_KIND.sub("", line)
        if rank := _RANK_LINE.fullmatch(line):
            line = rank[1]
        elif queue := _GRID_ENGINE_LINE.fullmatch(line):
            line = f"{queue[1]} slots={queue[2]}"

        hosts: list[_Word] = []
        settings: list[_Word] = []
        is_first_group = True
        for found in _WORD.finditer(line):
            word = _Word(found[2], "," in found[1])
            if (hosts and is_number(word.text)) or ("=" in word.text and not word.text.startswith("-")):
                settings.append(word)
                continue
            if settings:
                yield from self._group(hosts, settings)
                hosts, settings, is_first_group = [], [], False
            hosts.append(word)
        if not is_first_group and not settings and not hosts[0].after_comma:
            extra = hosts[0].text
            raise InputError(
                f"{quoted(extra)} after the settings is ambiguous: write {quoted(f', {extra}')} for another host, "
                f"or {quoted(f'# {extra}')} for a comment"
            )
        if is_first_group and settings and len(hosts) > 1 and not _names_an_address(hosts):
            first, last, setting = hosts[0].text, hosts[-1].text, settings[0].text
            for name in (first, last):
                self._entry(name)  # a bad name is the better explanation
            raise InputError(
                f"{quoted(setting)} after several hosts is ambiguous: write "
                f"{quoted(f'{first} {setting}, {last} {setting}')} for each, or {quoted(f'{last} {setting}')} "
                "on a line of its own"
            )
        yield from self._group(hosts, settings)

    def _entry(self, word: str) -> Entry:
        return parse_entry(word, self.where, colon_is_port=self.colon_is_port)

    def _group(self, hosts: list[_Word], settings: list[_Word]) -> Iterator[Entry]:
        """Yield hosts that follow each other. The settings belong to the last."""
        if not hosts:
            if settings:
                raise InputError(f"the setting {quoted(settings[0].text.partition('=')[0])} has no host before it")
            return
        if _names_an_address(hosts):
            entry, *_aliases = [self._entry(word.text) for word in hosts[1:]]
            entry.address = hosts[0].text
        else:
            _refuse_name_then_address(hosts)
            yield from (self._entry(word.text) for word in hosts[:-1])
            entry = self._entry(hosts[-1].text)
        self._apply(entry, settings)
        yield entry

    def _apply(self, entry: Entry, settings: list[_Word]) -> None:
        limit = None
        for word in settings:
            key, equals, value = word.text.partition("=")
            key = key.lower().replace("-", "_")
            if not equals:
                _set_once(entry, "slots", self._bare_count(entry.pattern.text, word))
            elif key in _SLOT_KEYS:
                _set_once(entry, "slots", slot_count(value))
            elif key in _USER_KEYS:
                _set_once(entry, "user", user_name(value))
            elif key == "port":
                _set_once(entry, "port", port_number(value))
            elif key == "python":
                _set_once(entry, "python", interpreter(value))
            elif key in _LIMIT_KEYS:
                limit = slot_count(value)
            elif key not in _UNUSED_KEYS:
                raise InputError(f"unknown setting {quoted(key)}; a host takes slots=, user=, port= and python=")
        entry.slots = entry.slots or limit

    def _bare_count(self, host: str, word: _Word) -> int:
        number = word.text
        if word.after_comma and (not self.in_file or number.startswith("0")):
            raise InputError(
                f"{quoted(f'{host},{number}')} is ambiguous: write {quoted(host.rstrip('0123456789') + number)} "
                f"for another host, or {quoted(f'{host} slots={number}')} for a slot count"
            )
        return unlabelled_slots(host, number, f"{host} {number}")


def _set_once(entry: Entry, field: str, value: str | int) -> None:
    earlier = getattr(entry, field)
    if earlier not in (None, value):
        raise InputError(f"{quoted(entry.pattern.text)} has both {field}={earlier} and {field}={value}")
    setattr(entry, field, value)


def _names_an_address(hosts: list[_Word]) -> bool:
    """Return whether this is `address name alias...`, as in /etc/hosts."""
    return (
        len(hosts) > 1
        and ip_address(hosts[0].text) is not None
        and not any(word.after_comma or "[" in word.text or ip_address(word.text) for word in hosts[1:])
    )


def _refuse_name_then_address(hosts: list[_Word]) -> None:
    if len(hosts) != 2 or hosts[1].after_comma:
        return
    name, address = hosts[0].text, hosts[1].text
    if ip_address(address) and not ip_address(name):
        raise InputError(
            f"{quoted(f'{name} {address}')} is ambiguous: write {quoted(f'{address} {name}')} for one host, "
            f"or {quoted(f'{name},{address}')} for two"
        )
