"""What the agent reports of a running job's processes."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class ProcessReading:
    """A process that runs Python, torch or NCCL."""

    pid: int
    name: str = ""
    user: int = 0
    ancestors: list[int] = field(default_factory=list)  # the parent first
    started: int = 0  # in ticks since the boot
    age: float = 0.0
    net_namespace: str = ""
    threads: list[str] = field(default_factory=list)  # the names of those that torch.distributed starts
    listens: list[int] = field(default_factory=list)
    peers: list[tuple[str, int]] = field(default_factory=list)  # the first few that it has connected to
    uses_gpu: bool = False
    can_trace: bool = False
    is_torchrun: bool = False
    is_spawned: bool = False  # by multiprocessing
    script: str = ""
    options: dict[str, str] = field(default_factory=dict)  # those of torchrun that place it in its job
    env: dict[str, str] = field(default_factory=dict)  # as it was when the process started
    libraries: list[str] = field(default_factory=list)  # the paths of torch and NCCL, once they are loaded

    def has_thread(self, *prefixes: str) -> bool:
        return any(name.startswith(prefixes) for name in self.threads)


@dataclass(frozen=True, slots=True)
class ProcessList:
    processes: list[ProcessReading]
    user: int = 0
    architecture: str = ""


@dataclass(frozen=True, slots=True)
class Flow:
    """A TCP connection that has carried data during the watch, or that gets no answer."""

    address: str
    port: int
    peer: str
    peer_port: int
    sent: int = 0
    received: int = 0
    unanswered: int = 0  # retransmissions in a row
    is_connecting: bool = False


@dataclass(frozen=True, slots=True)
class Usage:
    """What a process does now, and what it has done since the watch began."""

    pid: int
    name: str = ""
    state: str = "S"  # as ps shows it
    waits_in: str = ""  # the kernel's function in which the main thread sleeps
    cpu_seconds: float = 0.0  # of the main thread
    all_cpu_seconds: float = 0.0
    backward_cpu_seconds: float = 0.0  # of autograd's threads, which only a rank with a GPU uses
    file_bytes: int = 0
    flows: list[Flow] = field(default_factory=list)
    quiet_seconds: float | None = None  # since data last arrived, other than from the store
    link_bytes: int = 0  # received by its RDMA ports or its container, whichever process they were for
    children: list[Usage] = field(default_factory=list)  # at any depth


@dataclass(frozen=True, slots=True)
class Sample:
    processes: list[Usage]
    seconds: float  # since the watch began
    remote_mounts: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Frame:
    name: str
    filename: str
    line: int
