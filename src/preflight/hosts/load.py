"""Turn what the user gave into the list of hosts: read it, expand ranges, merge repeats and apply exclusions."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from preflight.errors import InputError
from preflight.hosts.allocation import find_allocation
from preflight.hosts.ansible import is_inventory, parse_inventory
from preflight.hosts.documents import is_document, parse_document
from preflight.hosts.entry import Entry
from preflight.hosts.folding import brief
from preflight.hosts.groups import unpicked
from preflight.hosts.host import Host, HostList
from preflight.hosts.lookalikes import refuse_other_files
from preflight.hosts.plain import parse_plain
from preflight.hosts.ranges import HostPattern
from preflight.hosts.source import STDIN, Source, open_source
from preflight.hosts.table import parse_table
from preflight.hosts.values import is_ipv6, located, quoted

_SSH_PORT = 22


def load_hosts(
    source: str | os.PathLike[str] | Sequence[str] | None,
    exclude: Sequence[str] = (),
    environ: Mapping[str, str] | None = None,
    groups: Sequence[str] = (),
    has_python: bool = False,
) -> HostList:
    """Read a host file, `-` for stdin, a list, a sequence of entries, or with None the job's allocation.

    Each item of `exclude` is a file or a list too. `groups` are an inventory's. `has_python` says that --python is
    given, which outranks the interpreter of an inventory, since that may be meant for Ansible. Raises InputError.
    """
    exclude = [exclude] if isinstance(exclude, str) else exclude
    if [source, *exclude].count(STDIN) > 1:
        raise InputError("standard input can be read only once, but '-' is given twice")
    notes: list[str] = []
    scheduler = None
    if source is None:
        scheduler, listing = find_allocation(os.environ if environ is None else environ, notes)
    elif isinstance(source, str | os.PathLike):
        listing = open_source(source, "--hosts")
    else:
        listing = Source.of("the host list", "\n".join(source))

    # A scheduler's list has no heading, even if its first node is called "node".
    entries = parse_plain(listing, notes) if scheduler else _parse(listing, notes)
    wanted = [replace(e, python=None) if has_python and e.groups else e for e in entries if not e.excluded]
    hosts = _merge(_named_apart(wanted, listing.label, notes), notes)
    if not hosts:
        cause = "names no hosts" if listing.text.strip() else "is empty"
        raise InputError(f"{listing.label}: {cause}")

    outside = unpicked(wanted, groups, listing.label, notes)
    own = (listing, [*outside, *(entry for entry in entries if entry.excluded)])
    return without_excluded(HostList(hosts, notes, scheduler), exclude, wanted, own)


def without_excluded(
    listed: HostList,
    exclude: Sequence[str],
    entries: Sequence[Entry] = (),
    own: tuple[Source, list[Entry]] | None = None,
) -> HostList:
    """Apply --exclude. `entries` are the hosts as they were written, and `own` is what the list itself excludes."""
    hosts = remaining = listed.hosts
    notes = list(listed.notes)
    for removal in [*filter(None, [own]), *(_exclusions(item, notes) for item in exclude)]:
        origin, unwanted = removal
        names, unmatched = _matching_names(hosts, entries, unwanted)
        if unmatched:
            _refuse_mistyped(unmatched, hosts, origin.label, may_name_others=origin.has_lines or removal is own)
            notes.append(f"{origin.label}: no host matches {brief(unmatched)}")
        remaining = [host for host in remaining if host.name not in names]
    if not remaining:
        raise InputError(f"every host is excluded: {brief(host.name for host in hosts)}")
    return replace(listed, hosts=remaining, notes=notes)


def _parse(source: Source, notes: list[str], *, colon_is_port: bool = False) -> list[Entry]:
    """Tell the format from the content, and read it."""
    if is_document(source):
        return parse_document(source, notes)
    if is_inventory(source):
        return parse_inventory(source, notes)
    if source.has_lines:
        refuse_other_files(source)
    if source.is_file and (entries := parse_table(source, notes, colon_is_port=colon_is_port)) is not None:
        return entries
    return parse_plain(source, notes, colon_is_port=colon_is_port)


def _named_apart(entries: list[Entry], label: str, notes: list[str]) -> list[Entry]:
    """Name hosts by their addresses if one name has several, as when the second column is a role or a user."""
    addresses: defaultdict[tuple[str, int], set[str]] = defaultdict(set)
    for entry in entries:
        if entry.address:
            addresses[entry.pattern.text, entry.port or _SSH_PORT].add(entry.address)
    for (name, _), own in addresses.items():
        is_dual_stack = len(own) == 2 and sum(map(is_ipv6, own)) == 1
        if len(own) > 1 and not is_dual_stack:
            notes.append(f"{label}: {quoted(name)} stands beside several addresses, so hosts are named by address")
            return [replace(e, pattern=HostPattern.parse(e.address), address=None) if e.address else e for e in entries]
    return entries


def _names(entry: Entry) -> list[str]:
    with located(entry.where):
        return entry.pattern.expand()


def _merge(entries: list[Entry], notes: list[str]) -> list[Host]:
    """Return one host for each name and port. A repeat keeps its first place and only fills in what was missing."""
    merged: dict[tuple[str, int], Host] = {}
    conflicts: defaultdict[str, set[str]] = defaultdict(set)
    for entry in entries:
        for name in _names(entry):
            host = Host(name, entry.address, entry.user, entry.port, entry.slots, entry.python)
            key = name, entry.port or _SSH_PORT
            first = merged.setdefault(key, host)
            if first == host:
                continue
            for field in ("address", "user", "port", "slots", "python"):
                earlier, later = getattr(first, field), getattr(host, field)
                if earlier is None:
                    merged[key] = replace(merged[key], **{field: later})
                elif later not in (None, earlier):
                    conflicts[field].add(name)
    notes += [
        f"{brief(names)}: listed again with a different value for {field}; the first is used"
        for field, names in conflicts.items()
    ]
    uses = Counter(name for name, _ in merged)
    return [
        replace(host, name=_with_port(host.name, host.port), address=host.target) if uses[host.name] > 1 else host
        for host in merged.values()
    ]


def _with_port(name: str, port: int | None) -> str:
    if port is None:
        return name
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"


def _exclusions(item: str, notes: list[str]) -> tuple[Source, list[Entry]]:
    source = open_source(item, "--exclude")
    # Reports spell some names `name:port`, and those must paste back in.
    entries = _parse(source, notes, colon_is_port=True)
    if source.is_file and not entries:
        notes.append(f"{source.label}: names no hosts, so it excludes none")
    return source, entries


def _loosely(name: str) -> str:
    """Return what stays the same in other spellings of a name: gpu3 for GPU-03.example.com."""
    short = name if name[:1].isdigit() else name.partition(".")[0]
    return re.sub(r"(?<!\d)0+(?=\d)|(?<!\d)[-_]", "", short.lower())


def _refuse_mistyped(unmatched: list[str], hosts: list[Host], label: str, may_name_others: bool) -> None:
    """Stop before a node that was to be left alone is tested. A file may list nodes of the whole cluster."""
    similar = {_loosely(host.name): host.name for host in hosts}
    for name in unmatched:
        if meant := similar.get(_loosely(name)):
            raise InputError(f"{label}: no host matches {name}; the host list has {meant}, so spell it that way")
    if not may_name_others:
        raise InputError(
            f"{label}: no host matches {brief(unmatched)}; the hosts are {brief(host.name for host in hosts)}. "
            "Only a file can name nodes that are not in the host list"
        )


def _matching_names(hosts: list[Host], listed: Sequence[Entry], unwanted: list[Entry]) -> tuple[set[str], list[str]]:
    """Return the hosts that the unwanted entries mean, and the names that mean none.

    `listed` holds the hosts as they were written.
    """
    if not unwanted:
        return set(), []
    known = {host.name for host in hosts}
    aliases: defaultdict[str, set[str]] = defaultdict(set)
    for host in hosts:
        aliases[host.target].add(host.name)
        aliases[host.machine or host.name].add(host.name)
        aliases[_with_port(host.target, host.port)].add(host.name)
        aliases[host.name.removesuffix(f":{host.port}")].add(host.name)
    for entry in listed:
        if entry.address in known:  # it was named by its address, and its role still leaves it out
            aliases[entry.pattern.text].add(entry.address)

    matched: set[str] = set()
    unmatched = []
    for entry in unwanted:
        for name in _names(entry):
            spelling = _with_port(entry.address if entry.address in known else name, entry.port)
            if spelling in known:
                matched.add(spelling)
            elif spelling in aliases:
                matched |= aliases[spelling]
            elif name in known:  # the number was a slot count
                matched.add(name)
            else:
                unmatched.append(spelling)
    return matched, unmatched
