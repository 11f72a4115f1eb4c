"""The GPUs that a job would see, whoever made them, and the nodes that others are using."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from msgspec import structs

from preflight.model.gpus import GpuProcess, GpuState, Hardware, ListedGpu
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.text import count, rate

Vendor = Literal["NVIDIA", "AMD"]

LEAST_FREE_MIB = 1024  # a CUDA context and NCCL's buffers
# Desktop programs hold 10 to 100 MiB each, and a process that has only started torch holds about 500.
_LEAST_JOB_MIB = 256
_RESERVED_MIB = 1024  # for its own tables, which amdgpu counts as used and NVIDIA's driver as not free
_DRIVER_MIB = 16
_LEAST_BUSY_PERCENT = 10
# A screen explains some load, and a run should not skip a GPU for a little.
_HEAVY_MIB, _HEAVY_PERCENT = 4096, 50
_DESKTOP = ("Xorg", "Xwayland", "gnome-", "kwin", "plasmashell", "chrome", "chromium", "firefox", "xdg-desktop-")
_SERVICES = ("nvidia-cuda-mps", "nv-hostengine", "dcgm", "nvidia-persistenced")
_NO_STATE = GpuState()
_READERS = {"cards", "amd", "listed", "processes"}  # of the agent; if one raised, a user may have been missed
_LEAST_BUSY_CORES, _LEAST_BUSY_SHARE, _LEAST_BUSY_GBPS = 2, 0.25, 0.1  # more than daemons and monitoring take


@dataclass(frozen=True, slots=True)
class Gpu:
    """A GPU, and its use before preflight put any load on it."""

    ordinal: int  # as torch numbers it, or among all of a node's GPUs as the driver does
    bus_id: str
    capability: tuple[int, int] | None
    listed: ListedGpu | None
    vendor: Vendor = "NVIDIA"
    state: GpuState = _NO_STATE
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

    @property
    def used_mib(self) -> int | None:
        """The memory in use. Without a reading of it, that is all which is not free."""
        listed = self.listed
        if self.state.used_mib is None and listed and listed.total_mib and listed.free_mib is not None:
            return listed.total_mib - listed.free_mib
        return self.state.used_mib

    def has_unseen_user(self, sweep: bool) -> bool:
        """Tell whether memory or load show a process that is not listed, as those of other containers are not."""
        if self.users or self.state.mig:  # with MIG the figures include other people's instances
            return False
        used, load = self.used_mib, self.state.utilization or 0
        least_mib, least_load = _HEAVY_MIB, _HEAVY_PERCENT
        if sweep and not self.has_screen and not self.state.coherent:
            least_mib = _RESERVED_MIB if self.vendor == "AMD" or self.state.used_mib is None else _LEAST_JOB_MIB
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


def _gpu(
    info: NodeInfo, ordinal: int, bus_id: str, capability: tuple[int, int] | None, listed: ListedGpu | None
) -> Gpu:
    hardware = hardware_of(info)
    state = hardware.readings[0].get(bus_id, _NO_STATE) if hardware.readings else _NO_STATE
    on_desktop = listed is not None and any(process.name.startswith(_DESKTOP) for process in listed.processes)
    has_screen = hardware.wsl or on_desktop or bool(state.display)
    return Gpu(ordinal, bus_id, capability, listed, vendor_of(info) or "NVIDIA", state, has_screen)


def visible_gpus(info: NodeInfo) -> list[Gpu]:
    """Return the GPUs that the job would see, in torch's order."""
    hardware, vendor = hardware_of(info), vendor_of(info)
    if not vendor or (vendor == "AMD" and not (hardware.amd and hardware.amd.kfd_accessible)):
        return []
    # Where libcuda could not be asked, torch may know a way to it that the agent does not.
    if vendor == "AMD" or hardware.cuda.status is None:
        return [_gpu(info, at, listed.bus_id, None, listed) for at, listed in enumerate(named_by_environment(info))]
    rows = {listed.bus_id: listed for listed in hardware.listed}
    return [_gpu(info, at, d.bus_id, d.capability, rows.get(d.bus_id)) for at, d in enumerate(hardware.cuda.devices)]


def all_gpus(info: NodeInfo) -> list[Gpu]:
    """Return every GPU that the driver lists, each as a whole: the use of any MIG instance is a use of the GPU."""
    gpus = [_gpu(info, listed.index, listed.bus_id, None, listed) for listed in listed_gpus(info)]
    return [replace(gpu, state=structs.replace(gpu.state, mig=False)) if gpu.state.mig else gpu for gpu in gpus]


def mig_count(hardware: Hardware) -> int:
    """Return the number of GPUs that are in MIG mode."""
    return sum(bool(state.mig) for reading in hardware.readings[:1] for state in reading.values())


def is_busy(gpu: Gpu, sweep: bool) -> bool:
    # In a sweep a full GPU is most likely the job of another container, even where the driver gives no load.
    return bool(gpu.users) or gpu.has_unseen_user(sweep) or (sweep and gpu.is_full)


def is_left_alone(gpu: Gpu, observations: Observations) -> bool:
    return not observations.options.use_busy_gpus and is_busy(gpu, observations.options.sweep)


def why_use_is_unknown(info: NodeInfo) -> str:
    """Say why a job on one of the node's GPUs could go unnoticed, or return nothing."""
    hardware = info.hardware
    if not hardware or hardware.hung or not _READERS.isdisjoint(hardware.unread):
        return "the GPUs could not be read"
    gpus, present = all_gpus(info), max(installed_count(info), len(hardware.cuda.devices))
    if len(gpus) < present and not (gpus and hardware.opens_all_cards):  # then the missing one has failed
        return f"the driver lists {len(gpus)} of {count(present, 'GPU')} to this login"
    if unread := [gpu for gpu in gpus if gpu.used_mib is None and gpu.state.utilization is None]:
        return f"the driver shows neither the memory nor the load of {count(len(unread), 'GPU')}"
    return ""


def other_work(info: NodeInfo) -> list[str]:
    """Describe the CPUs and the links that something is using."""
    if not (activity := info.activity):
        return []
    signs = [f"{link} carries {rate(gbps)}" for link, gbps in activity.gbps.items() if gbps >= _LEAST_BUSY_GBPS]
    # A container with no NIC of its own shares the CPUs with its neighbours, and their work is not the node's.
    # A pod that was started to check its machine is the exception.
    is_own_pod = info.facts.place == "pod" and info.name == info.facts.machine
    is_machine = is_own_pod or any(link.kind in ("ethernet", "infiniband") for link in info.facts.links)
    if is_machine and activity.busy_cores >= max(_LEAST_BUSY_CORES, _LEAST_BUSY_SHARE * activity.cores):
        signs.append(f"{activity.busy_cores:.0f} of {activity.cores} cores are busy")
    return signs


def idle_nodes(observations: Observations) -> list[str]:
    """Return the nodes that load may be sent through. A node whose load is unknown is busy."""
    options = observations.options

    def is_idle(info: NodeInfo) -> bool:
        in_use = any(is_busy(gpu, options.sweep) for gpu in all_gpus(info))
        is_unknown = why_use_is_unknown(info) or (options.sweep and not info.activity)
        return not (in_use or is_unknown or other_work(info))

    return [node for node, info in observations.nodes.items() if options.use_busy_gpus or is_idle(info)]
