"""The GPUs that a job would see, whoever made them, and whether others are using them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from preflight.model.gpus import GpuProcess, GpuState, Hardware, ListedGpu
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations

Vendor = Literal["NVIDIA", "AMD"]

LEAST_FREE_MIB = 1024  # a CUDA context and NCCL's buffers
# Desktop programs hold 10 to 100 MiB each, and a process that has only started torch holds about 500.
_LEAST_JOB_MIB = 256
_IDLE_AMD_MIB = 1024  # amdgpu counts its own tables as used memory
_DRIVER_MIB = 16
_LEAST_BUSY_PERCENT = 10
# A screen explains some load, and a run should not skip a GPU for a little.
_HEAVY_MIB, _HEAVY_PERCENT = 4096, 50
_DESKTOP = ("Xorg", "Xwayland", "gnome-", "kwin", "plasmashell", "chrome", "chromium", "firefox", "xdg-desktop-")
_SERVICES = ("nvidia-cuda-mps", "nv-hostengine", "dcgm", "nvidia-persistenced")
_NO_STATE = GpuState()


@dataclass(frozen=True, slots=True)
class Gpu:
    """A GPU that the job would see."""

    ordinal: int  # as torch numbers it
    bus_id: str
    capability: tuple[int, int] | None
    listed: ListedGpu | None
    vendor: Vendor = "NVIDIA"
    state: GpuState = _NO_STATE  # from before preflight put any load on it
    has_screen: bool = False

    @property
    def model(self) -> str:
        return self.listed.name if self.listed else ""

    @property
    def users(self) -> list[GpuProcess]:
        """The processes that compute on the GPU. Desktop programs, MPS and DCGM hold it without doing so."""
        return [
            process
            for process in (self.listed.processes if self.listed else [])
            if not process.name.startswith(_DESKTOP + _SERVICES)
            and (process.used_mib is None or process.used_mib >= _LEAST_JOB_MIB)
        ]

    @property
    def is_full(self) -> bool:
        return bool(self.listed and self.listed.free_mib is not None and self.listed.free_mib < LEAST_FREE_MIB)

    def has_unseen_user(self, sweep: bool) -> bool:
        """Tell whether memory or load show a process that is not listed, as those of other containers are not."""
        if self.users or self.state.mig:  # with MIG the figures include other people's instances
            return False
        used, load = self.state.used_mib, self.state.utilization or 0
        least_mib, least_load = _HEAVY_MIB, _HEAVY_PERCENT
        if sweep and not self.has_screen and not self.state.coherent:
            least_mib = _IDLE_AMD_MIB if self.vendor == "AMD" else _LEAST_JOB_MIB
            least_load = _LEAST_BUSY_PERCENT
        listed_mib = sum(process.used_mib or 0 for process in (self.listed.processes if self.listed else []))
        may_be_file_cache = self.state.coherent and not sweep  # a sweep would rather skip a node than disturb a job
        if (used or 0) - listed_mib >= least_mib and not may_be_file_cache:
            return True
        # With no memory in use nothing can be running, whatever load a driver that has just woken up reports.
        return load >= least_load and (used is None or used > _DRIVER_MIB)


def hardware_of(info: NodeInfo) -> Hardware:
    return info.hardware or Hardware()


def vendor_of(info: NodeInfo) -> Vendor | None:
    """Return the maker of the GPUs that the job would use. AMD's graphics count only with a ROCm build of torch."""
    hardware = hardware_of(info)
    if hardware.amd and info.software.is_rocm:
        return "AMD"
    if hardware.cards or hardware.listed or hardware.cuda.devices or hardware.hung:
        return "NVIDIA"
    return "AMD" if hardware.amd and hardware.amd.cards else None


def has_gpus(info: NodeInfo) -> bool:
    return vendor_of(info) is not None


def listed_gpus(info: NodeInfo) -> list[ListedGpu]:
    """Return all that the driver lists of the GPUs that `vendor_of` names."""
    hardware = hardware_of(info)
    return hardware.amd.listed if hardware.amd and vendor_of(info) == "AMD" else hardware.listed


def installed_count(info: NodeInfo) -> int:
    """Return the number of GPUs on the node's PCI bus, whether or not the job is given them."""
    hardware = hardware_of(info)
    return len(hardware.amd.cards if hardware.amd and vendor_of(info) == "AMD" else hardware.cards)


def visibility_variables(info: NodeInfo) -> dict[str, str]:
    """Return the variables that choose the job's GPUs, in the order in which they apply."""
    env, names = info.facts.env, ["CUDA_VISIBLE_DEVICES"]
    if vendor_of(info) == "AMD":
        names = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in env else names[0]]
    return {name: env[name] for name in names if name in env}


def _picked(gpus: list[ListedGpu], value: str) -> list[ListedGpu]:
    """Return the GPUs that a list of numbers or UUIDs names, up to its first entry that names none."""
    found: list[ListedGpu] = []
    for item in map(str.strip, value.split(",")):
        matches = [
            gpu
            for place, gpu in enumerate(gpus)
            if item == str(place) or (item.startswith("GPU-") and gpu.uuid.startswith(item))
        ]
        if len(matches) != 1:
            break
        found += matches
    return found


def named_by_environment(info: NodeInfo) -> list[ListedGpu]:
    """Return the listed GPUs that the job can open and that its visibility variables leave."""
    gpus = [gpu for gpu in listed_gpus(info) if gpu.accessible]
    for value in visibility_variables(info).values():
        gpus = _picked(gpus, value)
    return gpus


def visible_gpus(info: NodeInfo) -> list[Gpu]:
    """Return the GPUs that the job would see, in torch's order."""
    hardware, vendor = hardware_of(info), vendor_of(info)
    if not vendor or (vendor == "AMD" and not (hardware.amd and hardware.amd.kfd_accessible)):
        return []
    first_reading = hardware.readings[0] if hardware.readings else {}

    def gpu(ordinal: int, bus_id: str, capability: tuple[int, int] | None, listed: ListedGpu | None) -> Gpu:
        state = first_reading.get(bus_id, _NO_STATE)
        on_desktop = listed is not None and any(process.name.startswith(_DESKTOP) for process in listed.processes)
        return Gpu(
            ordinal, bus_id, capability, listed, vendor, state, hardware.wsl or on_desktop or bool(state.display)
        )

    # Where libcuda could not be asked, torch may know a way to it that the agent does not.
    if vendor == "AMD" or hardware.cuda.status is None:
        return [gpu(at, listed.bus_id, None, listed) for at, listed in enumerate(named_by_environment(info))]
    rows = {listed.bus_id: listed for listed in hardware.listed}
    return [gpu(at, d.bus_id, d.capability, rows.get(d.bus_id)) for at, d in enumerate(hardware.cuda.devices)]


def mig_count(hardware: Hardware) -> int:
    """Return the number of GPUs that are in MIG mode."""
    return sum(bool(state.mig) for reading in hardware.readings[:1] for state in reading.values())


def is_busy(gpu: Gpu, sweep: bool) -> bool:
    # In a sweep a full GPU is most likely the job of another container, even where the driver gives no load.
    return bool(gpu.users) or gpu.has_unseen_user(sweep) or (sweep and gpu.is_full)


def is_left_alone(gpu: Gpu, observations: Observations) -> bool:
    return not observations.options.use_busy_gpus and is_busy(gpu, observations.options.sweep)


def idle_nodes(observations: Observations) -> list[str]:
    """Return the nodes that load may be sent through."""
    return [
        node
        for node, info in observations.nodes.items()
        if not any(is_left_alone(gpu, observations) for gpu in visible_gpus(info))
    ]
