"""The INI syntax of an Ansible inventory."""

from __future__ import annotations

import re
import shlex

from preflight.errors import InputError
from preflight.hosts.entry import Entry
from preflight.hosts.inventory import AnsibleInventory
from preflight.hosts.source import Source
from preflight.hosts.values import located, quoted

_SECTION = r"\[(?![0-9,-]+\])([\w.-]+)(?::(?!:)([a-z]{2,}))?\][ ,]*(?:[#;].*)?"
_SECTION_LINE = re.compile(_SECTION)
_SIGN_OF_ANSIBLE = re.compile(rf"^ *{_SECTION}$|^[^#;\n]* ansible_\w+ ?=", re.MULTILINE)
_NEEDS_SHELL_RULES = re.compile(r"""["'\\#]""")
_MAX_QUOTED_LINE = 65_536  # shlex takes quadratic time on a long word


def is_inventory(source: Source) -> bool:
    return source.has_lines and _SIGN_OF_ANSIBLE.search(source.text) is not None


def parse_inventory(source: Source, notes: list[str]) -> list[Entry]:
    inventory = AnsibleInventory()
    group, kind = "ungrouped", "hosts"
    for number, line in source.lines():
        line = line.rstrip(" ,")
        if not line or line.startswith(("#", ";")):
            continue
        where = source.where(number)
        with located(where):
            if section := _SECTION_LINE.fullmatch(line):
                group, kind = section[1], section[2] or "hosts"
                if kind not in ("hosts", "vars", "children"):
                    raise InputError(f"unknown section type {quoted(kind)}; an inventory has :vars and :children")
            elif kind == "hosts":
                _add_host_line(inventory, line, group, where)
            elif kind == "vars":
                _add_variable_line(inventory, line, group, where)
            else:
                inventory.parents[re.split("[ #;]", line)[0]].add(group)
    notes.extend(inventory.unused.values())
    return inventory.entries()


def _add_host_line(inventory: AnsibleInventory, line: str, group: str, where: str) -> None:
    words = _shell_words(line)
    variables = {}
    for position, word in enumerate(words[1:], 2):
        key, equals, value = word.partition("=")
        if not equals:
            # The word is not quoted, since it may be the second half of a password.
            raise InputError(f"word {position} is not key=value; an inventory has one host or range a line")
        variables[key] = value
    if words:
        inventory.add_hosts(words[0], variables, group, where)


def _add_variable_line(inventory: AnsibleInventory, line: str, group: str, where: str) -> None:
    key, equals, value = line.partition("=")
    if not equals:
        raise InputError(f"a line under [{group}:vars] must be key=value")
    inventory.add_variable(key.strip(), value.partition(" #")[0].strip().strip("\"'"), group, where)


def _shell_words(line: str) -> list[str]:
    if not _NEEDS_SHELL_RULES.search(line):
        return line.split(" ")
    if len(line) > _MAX_QUOTED_LINE:
        raise InputError(f"a host line with quotes is longer than {_MAX_QUOTED_LINE:,} characters")
    try:
        return shlex.split(line, comments=True)
    except ValueError:
        raise InputError("a quote is not closed, or the line ends in a backslash") from None
