"""Host lists in YAML or JSON: plain lists, Ansible inventories, and the files of Ray, SkyPilot and Kubernetes."""

from __future__ import annotations

import re
from typing import Any

from preflight.errors import InputError
from preflight.hosts.columns import NAME_HEADINGS, Columns, heading_key
from preflight.hosts.entry import Entry
from preflight.hosts.inventory import AnsibleInventory
from preflight.hosts.lookalikes import refuse_table_without_heading
from preflight.hosts.plain import parse_plain
from preflight.hosts.ranges import Tally
from preflight.hosts.source import Source
from preflight.hosts.values import host_name, located, quoted, user_name

_START = re.compile(
    r"""---(?: |$)|%YAML|- |\{"""
    r"""|(?:[\w.-]+|"[^"]*"|'[^']*') ?:(?: |$)"""  # a key
    r"""|\[ ?(?:["'{\[\]]|$|[A-Za-z][\w.-]* ?,|[\d.]{7,15} ?,)"""  # a list, where [gpu] is a section and [1,2]a a range
)
_NOTHING = ("", "~", "null")
_LIST_KEYS = ("hosts", "nodes", "hostnames", "servers", "machines", "ips")
_ROLE_KEY = re.compile(r"(?:head|master|worker|login)s?(?:_?(?:node|host|ip|addr)s?)?", re.IGNORECASE)
_MORE_HOSTS_KEY = re.compile(r".*(?:hosts|nodes|servers|machines|workers|children)", re.IGNORECASE)
_GROUP_KEYS = {"hosts", "children", "vars"}
_PLAYBOOK_KEYS = {"tasks", "roles", "import_playbook", "gather_facts", "become"}
_UNKNOWN = (
    "is YAML or JSON, but not a list of hosts, an Ansible inventory, or a cluster file of Ray or SkyPilot; "
    "give one host a line"
)


def is_document(source: Source) -> bool:
    """Return whether the first line that is no comment starts YAML or JSON."""
    lines = (line for _, line in source.lines() if not line.startswith(("#", "//")))
    first = next(lines, "")
    if first.endswith(":") and heading_key(first) in NAME_HEADINGS:  # it may be the heading of a plain list
        return any(map(_START.match, lines))
    return bool(_START.match(first))


def parse_document(source: Source, notes: list[str]) -> list[Entry]:
    from preflight.hosts.yaml_loader import load_document  # PyYAML is slow to import, and few lists need it

    document = load_document(source)
    with located(source.label):
        entries = _Reader(source.label, notes).document(document)
        tally = Tally()
        for entry in entries:
            tally.add(entry.pattern, entry.port)
    return entries


def _mapping(value: object, what: str) -> dict[str, Any]:
    if value in _NOTHING or value is None:
        return {}
    if not isinstance(value, dict):
        raise InputError(f"{what} must be a mapping")
    return value


def _texts(mapping: dict[str, Any]) -> dict[str, str]:
    """Return the values that are neither lists nor mappings."""
    return {key: value for key, value in mapping.items() if isinstance(value, str) and value not in _NOTHING}


def _lists_of_hosts(mapping: dict[str, Any]) -> list[str]:
    """Return the keys, such as gpu_nodes, whose lists seem to hold hosts."""
    return [
        key for key, value in mapping.items() if value and isinstance(value, list) and _MORE_HOSTS_KEY.fullmatch(key)
    ]


def _by_name(value: object, what: str) -> dict[str, Any]:
    """Return a group's hosts or children, which Ansible also gives as a list, or as one name."""
    if isinstance(value, str) and value not in _NOTHING:
        return {value: ""}
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return dict.fromkeys(value, "")
    return _mapping(value, what)


class _Reader:
    def __init__(self, label: str, notes: list[str]) -> None:
        self._label, self._notes = label, notes

    def document(self, document: object) -> list[Entry]:
        """Tell the kind of document from its keys, and return its hosts."""
        if isinstance(document, list):
            return self._list(document)
        if not isinstance(document, dict) or not document:
            raise InputError(_UNKNOWN)
        if "apiVersion" in document and "kind" in document:
            return self._kubernetes(document)
        if isinstance(document.get("provider"), dict):
            return self._ray(document)
        if keys := [key for key in _LIST_KEYS if isinstance(document.get(key), list)]:
            others = [*keys, *_lists_of_hosts(document), *filter(_ROLE_KEY.fullmatch, document)]
            if other := next((key for key in others if key != keys[0]), None):
                raise InputError(f"has hosts under both {quoted(keys[0])} and {quoted(other)}; give one list")
            return self._list(document[keys[0]], document)
        groups = [group for group in document.values() if group not in _NOTHING]
        if "_meta" in document or (groups and all(map(_is_ansible_group, groups))):
            return self._ansible(document)
        if groups and all(isinstance(pool, dict) and isinstance(pool.get("hosts"), list) for pool in groups):
            return self._skypilot(document)
        raise InputError(_UNKNOWN)

    def _list(self, items: list[Any], shared: dict[str, Any] | None = None) -> list[Entry]:
        """Read a list whose items are hosts as a plain file spells them, or records such as {ip: ..., user: ...}."""
        login = {key: value for key, value in _texts(shared or {}).items() if key in ("user", "ssh_user", "ssh_port")}
        refuse_table_without_heading(Source.of("the list", "\n".join(item for item in items if isinstance(item, str))))
        entries = []
        for number, item in enumerate(items, 1):
            where = f"item {number}"
            if isinstance(item, str) and item not in _NOTHING and not login:
                entries += parse_plain(Source.of(where, item), self._notes)
            elif isinstance(item, str):
                entries += self._record({"host": item}, login, where)
            elif isinstance(item, dict):
                entries += self._record(item, login, where)
            else:
                raise InputError(f"{where} is a list inside the list; give one host an item")
        return entries

    def _record(self, record: dict[str, Any], login: dict[str, str], where: str) -> list[Entry]:
        if _PLAYBOOK_KEYS.intersection(record):
            raise InputError("is an Ansible playbook; give the inventory that it runs on")
        if nested := _lists_of_hosts(record):
            raise InputError(f"{where} has a list of its own under {quoted(nested[0])}; give one host an item")
        row = login | _texts(record)
        columns = Columns.choose(row, [row])
        if not columns.name and not columns.address:
            raise InputError(f"{where} of this YAML or JSON list has no key such as host, hostname or ip")
        with located(where):
            return columns.entries(row, f"{self._label}, {where}")

    def _ray(self, document: dict[str, Any]) -> list[Entry]:
        provider = document["provider"]
        head, workers = _texts(provider).get("head_ip"), provider.get("worker_ips", [])
        if not head:
            raise InputError("is a Ray cluster file with no head_ip, so it names no hosts; give the running nodes")
        if not isinstance(workers, list) and workers not in _NOTHING:
            raise InputError("worker_ips must be a list")
        entries = self._list([head, *(workers if isinstance(workers, list) else [])])
        if (outside := _texts(provider).get("external_head_ip")) and entries:
            entries[0].address = host_name(outside)
        if user := _texts(_mapping(document.get("auth"), "auth")).get("ssh_user"):
            for entry in entries:
                entry.user = entry.user or user_name(user)
        return entries

    def _skypilot(self, document: dict[str, Any]) -> list[Entry]:
        pools = {name: pool for name, pool in document.items() if isinstance(pool, dict)}
        if len(pools) > 1:
            self._notes.append(f"{self._label}: the hosts of all {len(pools)} pools are checked as one cluster")
        return [entry for pool in pools.values() for entry in self._list(pool["hosts"], pool)]

    def _kubernetes(self, document: dict[str, Any]) -> list[Entry]:
        items = document.get("items")
        if not isinstance(items, list) or not all(_is_pod_or_node(item) for item in items):
            raise InputError("is a Kubernetes manifest, not a list of hosts; use `kubectl get pods -o name`")
        return self._list([_mapping(item.get("metadata"), "metadata").get("name", "") for item in items])

    def _ansible(self, document: dict[str, Any]) -> list[Entry]:
        """Read a YAML inventory, or the output of `ansible-inventory --list`, which keeps variables under _meta."""
        inventory = AnsibleInventory()
        host_variables = _mapping(_mapping(document.get("_meta"), "_meta").get("hostvars"), "hostvars")

        def add_group(group: str, body: object) -> None:
            where = f"group {quoted(group)}"
            parts = {"hosts": body} if isinstance(body, list) else _mapping(body, where)
            for key, part in parts.items():
                if key == "hosts":
                    for host, own in _by_name(part, f"the hosts of {where}").items():
                        variables = _mapping(own or host_variables.get(host), f"the variables of {quoted(host)}")
                        with located(where):
                            inventory.add_hosts(host, _texts(variables), group, where)
                elif key == "vars":
                    for name, value in _texts(_mapping(part, f"the vars of {where}")).items():
                        inventory.add_variable(name, value, group, where)
                elif key == "children":
                    for child, child_body in _by_name(part, f"the children of {where}").items():
                        inventory.parents[child].add(group)
                        add_group(child, child_body)
                else:
                    raise InputError(f"{where} has the key {quoted(key)}; a group takes hosts, children and vars")

        for group, body in document.items():
            if group != "_meta":
                add_group(group, body)
        self._notes.extend(f"{self._label}, {note}" for note in inventory.unused.values())
        return inventory.entries()


def _is_ansible_group(group: object) -> bool:
    """Tell a group from one of SkyPilot's pools, which has a user beside its hosts, or records as its hosts."""
    if not isinstance(group, dict) or not _GROUP_KEYS.intersection(group):
        return False
    hosts = group.get("hosts")
    return not isinstance(hosts, list) or (group.keys() <= _GROUP_KEYS and all(isinstance(h, str) for h in hosts))


def _is_pod_or_node(item: object) -> bool:
    return isinstance(item, dict) and item.get("kind") in ("Pod", "Node")
