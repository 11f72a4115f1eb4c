"""GPUs and their drivers, as agents report them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import msgspec


@dataclass(frozen=True, slots=True)
class GpuProcess:
    pid: str
    name: str
    used_mib: int | None = None


@dataclass(frozen=True, slots=True)
class ListedGpu:
    """A GPU that the driver lists, whatever CUDA_VISIBLE_DEVICES and its like say."""

    index: int
    uuid: str
    bus_id: str
    driver: str
    name: str
    total_mib: int | None
    free_mib: int | None
    processes: list[GpuProcess] = field(default_factory=list)
    architecture: str = ""  # of an AMD GPU, such as gfx942
    accessible: bool = True  # false where an AMD GPU's device file cannot be opened


class GpuState(msgspec.Struct, frozen=True, omit_defaults=True):
    """One reading of a GPU. None means that the GPU or its driver does not give that value."""

    used_mib: int | None = None
    utilization: int | None = None  # percent
    display: bool | None = None
    coherent: bool | None = None  # on Grace, Linux may keep its file cache in the GPU's memory
    power_state: str | None = None  # from P0, the fastest, to P12
    recovery_action: str | None = None
    ecc: bool | None = None
    uncorrected_errors: int | None = None  # since the driver was loaded
    sram_worn_out: bool | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retirement_pending: bool | None = None
    clock_events: int | None = None  # NVML's mask of the reasons for a lowered clock
    pcie_width: int | None = None
    pcie_max_width: int | None = None
    links: int | None = None  # active NVLinks or XGMI links
    compute_mode: str | None = None
    mig: bool | None = None
    fabric_state: str | None = None
    fabric_status: str | None = None
    fabric_health: str | None = None
    fabric_bandwidth: str | None = None
    cluster: str | None = None  # GPUs share NVLink across nodes when both this and the clique match
    clique: int | None = None


Reading = dict[str, GpuState]  # by PCI address


@dataclass(frozen=True, slots=True)
class CudaDevice:
    bus_id: str
    capability: tuple[int, int]


@dataclass(frozen=True, slots=True)
class CudaDriver:
    status: int | None = None  # of cuInit; None when libcuda could not be asked
    version: int = 0  # 12040 is CUDA 12.4
    devices: list[CudaDevice] = field(default_factory=list)
    error: str = ""
    path: str = ""  # of the libcuda that the loader chose
    missing: bool = False  # the loader found none that it could load


@dataclass(frozen=True, slots=True)
class Nvml:
    """How NVML answered the calls that NCCL starts with."""

    status: int | None = None  # of the first call that failed, or 0; None when it could not be asked
    error: str = ""
    path: str = ""
    missing: bool = False
    lost_gpu: int | None = None  # the index of one that it counts and cannot open


@dataclass(frozen=True, slots=True)
class AmdGpus:
    cards: list[str] = field(default_factory=list)  # Instinct accelerators on the PCI bus
    listed: list[ListedGpu] = field(default_factory=list)
    driver_loaded: bool = False
    kfd_accessible: bool = False


@dataclass(frozen=True, slots=True)
class Hardware:
    cards: list[str] = field(default_factory=list)  # NVIDIA GPUs on the PCI bus
    listed: list[ListedGpu] = field(default_factory=list)  # by nvidia-smi
    opens_all_cards: bool = False  # no scheduler or container keeps a card's device file from this login
    smi_error: str = ""
    cuda: CudaDriver = CudaDriver()
    hung: list[str] = field(default_factory=list)
    no_pci_path: list[str] = field(default_factory=list)
    nvml: Nvml = Nvml()
    uvm: Literal["", "missing", "stale", "denied"] = ""  # what is wrong with /dev/nvidia-uvm
    wsl: bool = False
    amd: AmdGpus | None = None
    readings: list[Reading] = field(default_factory=list)  # the earliest first
    health_error: str = ""  # why nvidia-smi gave no reading
    unread: dict[str, str] = field(default_factory=dict)
