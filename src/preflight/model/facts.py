"""What agents report, as typed values. A reply that does not fit these shapes fails its node."""

from __future__ import annotations

from dataclasses import dataclass, field

from preflight.causes import Place
from preflight.model.network import Address, Link
from preflight.model.storage import PathState


@dataclass(frozen=True, slots=True)
class ConfFile:
    path: str
    hex: str

    def __post_init__(self) -> None:
        bytes.fromhex(self.hex)


@dataclass(frozen=True, slots=True)
class Pids:
    """A cgroup's limit on processes and threads."""

    most: int
    used: int


@dataclass(frozen=True, slots=True)
class Limits:
    """Soft limits. None is unlimited."""

    files: int | None
    memlock: int | None
    ports: tuple[int, int]
    address_space: int | None = None  # ulimit -v, in bytes
    ipc_lock: bool = False  # the process has CAP_IPC_LOCK, which waives the memlock limit
    processes: int | None = None  # ulimit -u, where it binds this user
    pids: Pids | None = None

    @property
    def lockable(self) -> int | None:
        """The bytes that a process can really lock."""
        return None if self.ipc_lock else self.memlock


@dataclass(frozen=True, slots=True)
class SharedMemory:
    free: int | None  # None where the file system has no size limit
    total: int | None
    writable: bool


@dataclass(frozen=True, slots=True)
class Facts:
    hostname: str
    kernel: str
    boot_id: str
    net_namespace: str
    container: bool
    python: str
    python_version: str
    addresses: list[Address]
    links: list[Link]
    env: dict[str, str]
    conf_files: dict[str, ConfFile]  # by role: override, home, passwd, system; RCCL's start with "rccl "
    limits: Limits
    shm: SharedMemory
    place: Place = "unknown"
    machine: str = ""  # what Kubernetes or the scheduler calls the machine, where a variable says so
    paths: list[PathState] = field(default_factory=list)
    clock: float | None = None  # the node's time as it answered
    unread: dict[str, str] = field(default_factory=dict)  # the error of each reader that raised, by its name


@dataclass(frozen=True, slots=True)
class TorchBuild:
    version: str
    cuda: str = ""
    hip: str = ""  # the release of ROCm

    @property
    def uses_gpus(self) -> bool:
        return bool(self.cuda or self.hip)


@dataclass(frozen=True, slots=True)
class NcclAnswer:
    """What the job's libnccl said when asked for a unique id."""

    path: str
    version: int = 0
    status: int = 0
    address: str = ""
    scope: int = 0
    error: str = ""  # it could not be asked


@dataclass(frozen=True, slots=True)
class Software:
    torch: TorchBuild | None = None
    nccl: NcclAnswer | None = None  # RCCL's, with a ROCm build of torch
    unread: dict[str, str] = field(default_factory=dict)

    @property
    def is_rocm(self) -> bool:
        return bool(self.torch and self.torch.hip)


@dataclass(frozen=True, slots=True)
class TorchRuntime:
    """What importing torch showed."""

    backends: list[str] = field(default_factory=list)
    architectures: list[str] = field(default_factory=list)
    nccl_version: tuple[int, int, int] | None = None
    error: str = ""
    gpus: int = 0
    gpu_error: str = ""
