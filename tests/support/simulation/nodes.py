"""Simulated nodes and their interfaces."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass, field
from functools import cached_property


@dataclass
class Port:
    """An interface. With no switch it leads nowhere."""

    name: str
    address: str
    switch: str | None
    gbps: float = 10
    mtu: int = 1500

    @cached_property
    def ip(self):
        return self.address.partition("/")[0]

    @cached_property
    def subnet(self):
        return str(ipaddress.ip_interface(self.address).network)


@dataclass
class Machine:
    name: str
    ports: list[Port]
    env: dict = field(default_factory=dict)
    nccl_conf: str = ""
    torch: dict | None = field(default_factory=lambda: {"version": "2.9.1", "cuda": ""})
    architectures: tuple = ("sm_80", "sm_86", "sm_90")
    nccl: int = 22705
    hardware: dict = field(default_factory=dict)  # an answer of the agent's gpus.describe
    limits: dict = field(default_factory=lambda: {"files": 65536, "memlock": None, "ports": [32768, 60999]})
    shm_free: int = 64 << 30
    paths: list = field(default_factory=list)  # as the agent's storage.survey gives them
    volume: str = "shared"  # what it has mounted at a --checkpoint-dir
    folder: dict = field(default_factory=dict)  # overrides of the answer on that
    clock_ahead: float | None = None
    own_name_is: str | None = None  # what its host name resolves to, if not its first port
    default_source: str | None = None  # the address of its default route, if not its first port
    accelerate: str = ""  # the text of its config file
    taken_ports: tuple = ()
    down: str | None = None  # the code of a failed login
    login_seconds: float = 0
    dies_at: str | None = None  # the request at which its connection ends
    raises_at: str | None = None  # the request at which its reader raises an exception
    nccl_log: tuple = ()
    pod_on: str | None = None  # the Kubernetes node, if it is a pod


def machines(count, extra=lambda number: [], **fields):
    """n1, n2... with eth0 on one LAN."""
    return [
        Machine(f"n{n}", [Port("eth0", f"10.0.{n // 256}.{n % 256}/16", "lan"), *extra(n)], **fields)
        for n in range(1, count + 1)
    ]
