"""What is known of one node."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from preflight.model.activity import Activity
from preflight.model.facts import Facts, Software, TorchRuntime
from preflight.model.gpus import Hardware
from preflight.model.network import Address, Endpoint, Link, Names, Resolution
from preflight.model.rdma import RdmaFacts


@dataclass(frozen=True)
class NodeInfo:
    """A node whose agent runs. None means not yet known."""

    name: str
    index: int  # in the host list; listeners identify themselves by it
    facts: Facts
    software: Software
    reached_at: str = ""  # the address that the login node connected to, where that is known
    hardware: Hardware | None = None
    rdma: RdmaFacts | None = None
    names: Names | None = None
    torch: TorchRuntime | None = None
    libnccl: TorchRuntime | None = None  # what it can run by itself, on a node with GPUs and no torch
    activity: Activity | None = None  # read only in a sweep
    clock_ahead: tuple[float, float] | None = None  # of the login node's, in seconds: at least and at most
    software_known: bool = True  # false where reading it failed, which is not the same as having no torch

    @cached_property
    def ips(self) -> frozenset[str]:
        return frozenset(address.ip for address in self.facts.addresses)

    @cached_property
    def network_stack(self) -> tuple[object, ...]:
        """Equal for agents that share their interfaces. Cloned virtual machines can share a boot id."""
        return self.facts.boot_id, self.facts.net_namespace, self.ips

    @property
    def unread(self) -> dict[str, str]:
        """The error of each of the agent's readers that raised. What it would have read is unknown."""
        return self.facts.unread | self.software.unread | (self.hardware.unread if self.hardware else {})

    def endpoint(self, address: Address) -> Endpoint:
        return Endpoint(self.name, address.interface, address.ip, address.prefix, address.scope)

    def link(self, interface: str) -> Link:
        name = interface.partition(":")[0]
        return next((link for link in self.facts.links if link.name == name), Link(name, 0, 1500, "unknown", "other"))

    def resolution(self, name: str) -> Resolution:
        return (self.names.answers.get(name) if self.names else None) or Resolution(error="not looked up")
