"""Which groups of an Ansible inventory hold the nodes of a job."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence

from preflight.errors import InputError
from preflight.hosts.entry import Entry
from preflight.hosts.folding import brief
from preflight.hosts.values import quoted


def _names_with(words: str) -> Callable[[str], object]:
    return re.compile(rf"(?<![a-z])({words})(node|host|server)?s?(?![a-z])", re.IGNORECASE).search


# "head" and "master" are missing, since such a host often trains too.
_says_service = _names_with(
    "login|submit|frontend|bastion|jump|gateway|mgmt|management|admin|control(ler)?|slurm.?(ctld|dbd|master)"
    "|etcd|monitoring|storage|nfs"
)
_says_compute = _names_with("compute|gpu|worker|train(ing)?|(slurm|kube).?node|slurmd|client|agent")


def service_groups(family: Collection[str], ancestors: Callable[[str], set[str]]) -> frozenset[str]:
    """Return those of a host's groups that are for login or management, or none if another says that it computes."""
    service = {group for group in family if _says_service(group) and not re.search("(?i)client|agent", group)}
    others = set(family) - service.union(*map(ancestors, service))
    return frozenset() if any(map(_says_compute, others)) else frozenset(service)


def unpicked(entries: Sequence[Entry], groups: Sequence[str], label: str, notes: list[str]) -> list[Entry]:
    """Return the hosts outside the named groups. With none named, those are the hosts for login and management."""
    known = sorted({group for entry in entries for group in entry.groups})
    if wanted := {name.strip() for item in groups for name in item.split(",")}:
        if not known:
            raise InputError(f"--group: {label} is not an Ansible inventory, so it has no groups")
        if unknown := sorted(wanted.difference(known)):
            raise InputError(f"--group: {label} has no hosts in {quoted(unknown[0])}; its groups are {brief(known)}")
        return [entry for entry in entries if wanted.isdisjoint(entry.groups)]
    service = [entry for entry in entries if entry.service_groups]
    if len(service) in (0, len(entries)):
        return []
    names = ", ".join(sorted({group for entry in service for group in entry.service_groups}))
    notes.append(
        f"{label}: left out {brief(entry.pattern.text for entry in service)}, as login or management hosts ({names}); "
        "--group picks groups, and --group all takes every host"
    )
    return service
