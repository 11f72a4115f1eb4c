"""What the headings of a table, or the keys of a record, say about their values."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from preflight.errors import InputError
from preflight.hosts.entry import Entry, parse_entry
from preflight.hosts.ranges import split_list
from preflight.hosts.values import host_name, interpreter, ip_address, is_number, port_number, slot_count, user_name

# Each list is in order of preference, and spelt as `heading_key` gives it.
NAME_HEADINGS = (
    *("hostname", "hostnames", "nodelist", "nodename", "nodenames", "fqdn", "host", "hosts", "servername"),
    *("machinename", "computername", "podname", "node", "server", "machine", "dnsname", "privatednsname"),
    *("instancename", "name", "names", "nodes", "servers", "machines", "instance", "pod"),
    *("devicename", "privatedns", "publicdns", "nodeid", "workers"),
)
ADDRESS_HEADINGS = (
    *("ansiblehost", "sshhost", "ip", "ips", "ipaddress", "ipaddresses", "ipaddr", "ipv4", "ipv4address", "address"),
    *("addr", "hostip", "nodeip", "nodeaddr", "privateip", "privateipaddress", "privateipv4address", "internalip"),
    *("publicip", "publicipaddress", "publicipv4address", "externalip", "ipv6", "ipv6address"),
)
_USER_HEADINGS = ("sshuser", "ansibleuser", "user", "username", "login")
_PORT_HEADINGS = ("sshport", "ansibleport", "port")
_SLOT_HEADINGS = ("slots", "gpus", "gpucount", "numgpus", "count")
_PYTHON_HEADINGS = ("python", "interpreter", "ansiblepythoninterpreter")
KNOWN_HEADINGS = frozenset((*NAME_HEADINGS, *ADDRESS_HEADINGS, *_USER_HEADINGS, *_PORT_HEADINGS, *_SLOT_HEADINGS)) | {
    "state",
    "status",
    "partition",
    "role",
    "roles",
    "rack",
    "owner",
    "notes",
    "ready",
    "age",
    "zone",
    "cpus",
}
CONNECTION_HEADINGS = frozenset((*NAME_HEADINGS, *ADDRESS_HEADINGS, *_USER_HEADINGS, *_PORT_HEADINGS)) - {"nodes"}
# Beside another column of names, these may say what the host runs on, or what model it is.
_VAGUE_HEADINGS = ("node", "server", "machine")
# With a hyphen in place of the space, "GPU node" would be a host.
_QUALIFIER = re.compile(r"^(?:gpu|compute|worker|cluster|target) (?=(?:node|host|hostname|server|machine)s?:?$)")
_NO_VALUE = ("", "-", "n/a", "none", "<none>", "null")


def heading_key(heading: str) -> str:
    """Return one spelling for `Host Name`, `host_name`, `GPU hostname` and `Hostname (short)`."""
    return re.sub(r"\([^()]*\)|[\W_]", "", _QUALIFIER.sub("", heading.lower()))


class Columns(NamedTuple):
    """The headings, as written, of the values that matter."""

    name: str | None
    address: str | None
    user: str | None
    port: str | None
    slots: str | None
    python: str | None = None

    @classmethod
    def choose(cls, headings: Iterable[str], rows: Sequence[Mapping[str, str]]) -> Columns:
        by_key = {heading_key(heading): heading for heading in reversed(list(headings))}

        def present(keys: Iterable[str]) -> list[str]:
            return [by_key[key] for key in keys if key in by_key]

        def holds_hosts(heading: str) -> bool:  # sinfo's NODES is a count, and a "Node" may be a row's number
            return any(not is_number(value) for row in rows if (value := _value(row, heading)))

        def has_no_repeats(heading: str) -> bool:
            return len({_value(row, heading) for row in rows}) == len(rows)

        if "age" in by_key and "name" in by_key:  # kubectl, whose pods are entered by name and not by their NODE or IP
            return cls(by_key["name"], None, None, None, None)
        names = list(filter(holds_hosts, present(NAME_HEADINGS)))
        if names and heading_key(names[0]) in _VAGUE_HEADINGS:
            names = list(filter(has_no_repeats, names)) or names
        return cls(
            name=next(iter(names), None),
            address=next(filter(holds_hosts, present(ADDRESS_HEADINGS)), None),
            user=next(iter(present(_USER_HEADINGS)), None),
            port=next(iter(present(_PORT_HEADINGS)), None),
            slots=next(iter(present(_SLOT_HEADINGS)), None),
            python=next(iter(present(_PYTHON_HEADINGS)), None),
        )

    def entries(self, row: Mapping[str, str], where: str) -> list[Entry]:
        """Return the hosts of one row. Its name may be a list, as under sinfo's NODELIST."""
        name, address = _value(row, self.name), _value(row, self.address)
        if not name and not address:
            raise InputError(f"this row has no host under {self.name or self.address!r}")
        if address and ip_address(bare := address.partition("/")[0]):
            address = bare
        entries = [parse_entry(word, where) for word in split_list(name or address)]
        for entry in entries:
            if name and address:
                if len(entries) > 1 or entry.pattern.size() > 1:
                    raise InputError("this row gives one address to several hosts")
                entry.address = host_name(address)
            if user := _value(row, self.user):
                entry.user = user_name(user)
            if port := _value(row, self.port):
                entry.port = port_number(port.removesuffix(".0"))  # pandas writes 22.0 in a column with gaps
            if "/" in (python := _value(row, self.python)):  # such a column may as well hold a version
                entry.python = interpreter(python.removeprefix("python="))
            slots = _value(row, self.slots).removeprefix("slots=").removesuffix(".0")
            if is_number(slots) and slots.strip("0"):  # a column of GPUs may as well hold 0, or "8x H100"
                entry.slots = slot_count(slots)
        return entries


def _value(row: Mapping[str, str], heading: str | None) -> str:
    value = row.get(heading, "").strip() if heading else ""
    return "" if value.lower() in _NO_VALUE else value
