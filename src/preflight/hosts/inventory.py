"""An Ansible inventory in any syntax: the hosts of every group, with their address, user, port and Python."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from preflight.errors import InputError
from preflight.hosts.entry import Entry, parse_entry
from preflight.hosts.groups import service_groups
from preflight.hosts.ranges import HostPattern, Tally
from preflight.hosts.values import host_name, interpreter, is_ipv6, located, port_number, quoted, slot_count, user_name

_FIELDS = {
    "ansible_host": "address",
    "ansible_ssh_host": "address",
    "ansible_user": "user",
    "ansible_ssh_user": "user",
    "ansible_port": "port",
    "ansible_ssh_port": "port",
    "ansible_connection": "connection",
    "ansible_python_interpreter": "python",
    "python": "python",
    "slots": "slots",
}

_ONE_PATH = r"(/usr/bin/env )?(python[\d.]*|[\w.+@~-]*/[\w.+@~/-]*\w)"
_USE_SSH_CONFIG = "put it in ~/.ssh/config"

_UNUSED = {
    "ansible_ssh_private_key_file": _USE_SSH_CONFIG,
    "ansible_private_key_file": _USE_SSH_CONFIG,
    "ansible_ssh_common_args": _USE_SSH_CONFIG,
    "ansible_ssh_extra_args": _USE_SSH_CONFIG,
    "ansible_password": "use --ask-pass",
    "ansible_ssh_pass": "use --ask-pass",
    "port": "the SSH port of an inventory is ansible_port",
    "user": "the login of an inventory is ansible_user",
}


class _Value(NamedTuple):
    text: str
    where: str


_Variables = dict[str, _Value]


class _Mention(NamedTuple):
    pattern: HostPattern
    where: str
    group: str
    variables: _Variables


@dataclass
class AnsibleInventory:
    lines: list[_Mention] = field(default_factory=list)
    group_variables: defaultdict[str, _Variables] = field(default_factory=lambda: defaultdict(dict))
    parents: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    unused: dict[str, str] = field(default_factory=dict)  # one note for each variable
    tally: Tally = field(default_factory=Tally)

    def add_hosts(self, word: str, own: Mapping[str, str], group: str, where: str) -> None:
        """Add a host or a range, with its own variables, to a group."""
        entry = parse_entry(word, where, colon_is_port=True)
        if entry.excluded:
            raise InputError("an inventory cannot leave a host out with '^'; use --exclude")
        self.tally.add(entry.pattern)
        given = {"user": entry.user, "port": entry.port}
        variables = {name: _Value(str(value), where) for name, value in given.items() if value}
        for key, value in own.items():
            self._store(variables, key, _Value(value, where))
        self.lines.append(_Mention(entry.pattern, where, group, variables))

    def add_variable(self, key: str, value: str, group: str, where: str) -> None:
        self._store(self.group_variables[group], key, _Value(value, where))

    def _store(self, variables: _Variables, key: str, value: _Value) -> None:
        if _FIELDS.get(key) == "python" and not re.fullmatch(_ONE_PATH, value.text):
            variables["python"] = _Value("", value.where)  # Ansible would look for one, and so does preflight
            if not value.text.startswith("auto"):
                self.unused.setdefault(key, f"{value.where}: {key} is not used, since it is not a plain path")
        elif key in _FIELDS:
            variables[_FIELDS[key]] = value
        elif key in _UNUSED:
            self.unused.setdefault(key, f"{value.where}: {key} is not used; {_UNUSED[key]}")
        elif key.lower() in _FIELDS:
            self.unused.setdefault(key, f"{value.where}: {key} is not used; Ansible spells it {key.lower()}")
        if key == "ansible_connection" and not value.text.endswith(("ssh", "local", "smart", "paramiko")):
            self.unused.setdefault(key, f"{value.where}: {key} {quoted(value.text)} is not used; see --launcher")

    def entries(self) -> list[Entry]:
        """Return each host once, in the order of first mention, with what it inherits."""
        mentions: defaultdict[str, list[_Mention]] = defaultdict(list)
        for line in self.lines:
            with located(line.where):
                for name in line.pattern.expand():
                    mentions[name].append(line)
        inherited: dict[frozenset[str], tuple[_Variables, frozenset[str], frozenset[str]]] = {}
        entries = []
        for name, lines in mentions.items():
            groups = frozenset(line.group for line in lines)
            if groups not in inherited:
                family = groups.union({"all"}, *map(self._ancestors, groups))
                inherited[groups] = self._inherit(family), family, service_groups(family, self._ancestors)
            variables, family, service = inherited[groups]
            for own in _own_variables(lines):
                entries.append(entry := _entry(name, lines[0].where, variables | own))
                entry.groups, entry.service_groups = family, service
        return entries

    def _inherit(self, family: frozenset[str]) -> _Variables:
        """Return the groups' variables in Ansible's order: `all`, then parents before children, then by name."""
        with_variables = (family - {"all"}) & self.group_variables.keys()
        variables = dict(self.group_variables.get("all", {}))
        for group in sorted(with_variables, key=lambda group: (len(self._ancestors(group) - {"all"}), group)):
            variables |= self.group_variables[group]
        return variables

    def _ancestors(self, group: str) -> set[str]:
        found: set[str] = set()
        waiting = [group]
        while waiting:
            new = self.parents[waiting.pop()] - found
            found |= new
            waiting += new
        return found


def _own_variables(lines: list[_Mention]) -> list[_Variables]:
    """Return the variables of each host that has this name. Ansible keeps one, but two addresses or ports are two."""
    differing = [
        key for key in ("address", "port") if len({m.variables[key].text for m in lines if key in m.variables}) > 1
    ]
    shared: _Variables = {}
    hosts: defaultdict[tuple[str, ...], _Variables] = defaultdict(dict)
    for line in lines:
        identity = tuple(line.variables[key].text for key in differing if key in line.variables)
        (hosts[identity] if identity else shared).update(line.variables)
    return [shared | variables for variables in hosts.values()] or [shared]


def _entry(name: str, where: str, variables: _Variables) -> Entry:
    entry = Entry(HostPattern.parse(name), where)
    for key, value in variables.items():
        with located(value.where):
            if "{{" in value.text:
                raise InputError(f"the {key} {quoted(value.text)} is a template, which only Ansible can fill in")
            if key == "address":
                bare = value.text.strip("[]")
                entry.address = host_name(bare if is_ipv6(bare) else value.text)
            elif key == "user":
                entry.user = user_name(value.text)
            elif key == "port":
                entry.port = port_number(value.text)
            elif key == "python" and value.text:
                entry.python = interpreter(value.text.split()[-1])
            elif key == "slots":
                entry.slots = slot_count(value.text)
    if "connection" in variables and variables["connection"].text.endswith("local"):
        entry.address = "localhost"
    return entry
