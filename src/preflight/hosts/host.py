"""The entries of a host list."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Host:
    name: str  # as the host file spells it, without user, port or slots; unique in a list
    address: str | None = None  # what to connect to, where that is not the name
    user: str | None = None
    port: int | None = None
    slots: int | None = None
    python: str | None = None  # the job's interpreter there
    machine: str | None = None  # only of a pod: the Kubernetes node that holds it, or empty where that is not known

    @property
    def target(self) -> str:
        return self.address or self.name


@dataclass(frozen=True, slots=True)
class HostList:
    hosts: list[Host]  # in the order given, since the first is the default master
    notes: list[str] = field(default_factory=list)  # what was skipped or ignored, for the user to read
    scheduler: str | None = None  # "slurm", "pbs" or "lsf" when the hosts are the current allocation

    @property
    def pods(self) -> dict[str, str]:
        """The machine of each host that is a pod."""
        return {host.name: host.machine for host in self.hosts if host.machine is not None}
