"""Which job a process of `preflight gate` belongs to, so that processes of different jobs never join."""

from __future__ import annotations

import os
import pwd
import zlib
from collections.abc import Mapping

import msgspec

from preflight.text import one_line

# One below the ports that the kernel hands out, and one among them, which a firewall must leave open for NCCL.
_SPARE_RANGES = (range(20_000, 29_000), range(50_000, 60_000))


class JobIdentity(msgspec.Struct, frozen=True):
    """It guards against accidents and is no secret. Only PREFLIGHT_TOKEN proves anything."""

    user: str  # empty where the account has no name, as in many containers
    uid: int
    ids: dict[str, str]  # by the variable or flag that gives each
    port: int
    names: dict[str, str] = {}  # what Kubernetes shows a pod of its job, such as the namespace; some pods see less

    def __str__(self) -> str:
        user = [] if self.uid < 0 else [f"user {self.user or self.uid}"]
        ids = [f"{name}={value}" for name, value in self.ids.items()]
        ids = [*ids, *(f"{kind} {name}" for kind, name in self.names.items())] or ["no job id"]
        return one_line(", ".join([*user, *ids, f"master port {self.port}"]))[:300]

    def matches(self, other: JobIdentity | None) -> bool:
        if other is None or other.port != self.port:
            return False
        # One account can have another uid on each machine.
        same_user = self.user == other.user if self.user and other.user else self.uid == other.uid
        # mpirun passes an outer launcher's variables only to the processes of its own node.
        shared = self.ids.keys() & other.ids.keys()
        same_ids = all(self.ids[name] == other.ids[name] for name in shared) if shared else self.ids == other.ids
        same_names = all(other.names.get(kind, name) == name for kind, name in self.names.items())
        return same_user and same_ids and same_names

    @property
    def spare_ports(self) -> list[int]:
        """Where the processes meet when something else holds the master port. Other jobs most likely get others."""
        seed = zlib.crc32(f"{self.port} {next(iter(self.ids.values()), '')}".encode())
        return [ports[seed % len(ports)] for ports in _SPARE_RANGES]


def identity_of(
    launcher_ids: Mapping[str, str], given_id: str | None, port: int, names: Mapping[str, str] | None = None
) -> JobIdentity:
    """Return this process's job. `given_id` is --job-id, which stands in for both the user and the launcher's ids."""
    if given_id:
        return JobIdentity("", -1, {"--job-id": one_line(given_id)[:200]}, port)
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = ""
    ids = {name: one_line(value)[:200] for name, value in launcher_ids.items()}
    return JobIdentity(one_line(user), os.getuid(), ids, port, dict(names or {}))
