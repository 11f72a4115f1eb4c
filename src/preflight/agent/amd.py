"""AMD GPUs, from the topology that the kernel's KFD driver publishes in sysfs."""

from __future__ import annotations

import os

from .files import entries, read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

_GPU_VENDOR = "0x1002"  # the root ports of AMD's CPUs have another
_XGMI = 11  # the type of a link between GPUs
_LEAST_OWN_MIB = 4096  # with less, the GPU is part of a CPU, and works in the host's memory


def _properties(path: str) -> dict[str, int]:
    pairs = (line.replace(":", "").partition(" ") for line in read(path).splitlines())
    return {name: int(value) for name, _, value in pairs if value.isdecimal()}


def _number(path: str) -> int | None:
    text = read(path)
    return int(text) if text.isdecimal() else None


def _mebibytes(path: str) -> int | None:
    size = _number(path)
    return None if size is None else size >> 20


class _Node:
    """One GPU of the topology."""

    def __init__(self, root: str, folder: str, properties: dict[str, int]) -> None:
        self.folder, self.properties = folder, properties
        render = f"renderD{properties.get('drm_render_minor', 0)}"
        self.render_file, self.device = f"{root}/dev/dri/{render}", f"{root}/sys/class/drm/{render}/device"
        place = properties.get("location_id", 0)
        self.bus_id = f"{properties.get('domain', 0):04x}:{place >> 8 & 255:02x}:{place >> 3 & 31:02x}.{place & 7}"
        total = _mebibytes(f"{self.device}/mem_info_vram_total")
        self.total_mib = total if total and total >= _LEAST_OWN_MIB else None
        self.used_mib = _mebibytes(f"{self.device}/mem_info_vram_used") if self.total_mib else None


def _nodes(root: str) -> Iterator[_Node]:
    base = f"{root}/sys/class/kfd/kfd/topology/nodes"
    for name in entries(base):
        properties = _properties(f"{base}/{name}/properties")  # unreadable where a cgroup withholds the GPU
        if properties.get("simd_count"):  # CPUs are nodes too
            yield _Node(root, f"{base}/{name}", properties)


def _architecture(version: int) -> str:
    """Spell gfx_target_version as compilers do: 90010 is gfx90a."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else ""


def _can_open(path: str) -> bool:
    return os.access(path, os.R_OK | os.W_OK)


def describe(root: str = "") -> dict[str, object]:
    """List the GPUs in the order in which ROCm numbers them, and say whether a job could open them."""
    listed = []
    for index, node in enumerate(_nodes(root)):
        architecture = _architecture(node.properties.get("gfx_target_version", 0))
        free = node.total_mib - node.used_mib if node.total_mib and node.used_mib is not None else None
        listed.append(
            {
                "index": index,
                "uuid": f"GPU-{node.properties.get('unique_id', 0):016x}",
                "bus_id": node.bus_id,
                "driver": read(f"{root}/sys/module/amdgpu/version"),
                "name": read(f"{node.device}/product_name") or f"AMD GPU {node.properties.get('device_id', 0):04x}",
                "total_mib": node.total_mib,
                "free_mib": free,
                "architecture": architecture,
                "accessible": _can_open(node.render_file),
            }
        )
    return {
        "listed": listed,
        "driver_loaded": os.path.isdir(f"{root}/sys/class/kfd/kfd"),
        "kfd_accessible": _can_open(f"{root}/dev/kfd"),
    }


def _slot_end(device: str) -> str:
    """Return the folder of the device that sits in the slot. A card can have a PCIe switch in front of its GPU."""
    path = os.path.realpath(device)
    while (bridge := os.path.dirname(path)) != path and read(f"{bridge}/vendor") == _GPU_VENDOR:
        path = bridge
    return path


def _state(node: _Node) -> dict[str, object]:
    links = [_properties(f"{node.folder}/io_links/{name}/properties") for name in entries(f"{node.folder}/io_links")]
    card = _slot_end(node.device)
    state = {
        "used_mib": node.used_mib,
        "utilization": _number(f"{node.device}/gpu_busy_percent"),
        "uncorrected_errors": _properties(f"{node.device}/ras/umc_err_count").get("ue"),
        "pcie_width": _number(f"{card}/current_link_width"),
        "pcie_max_width": _number(f"{card}/max_link_width"),
        # A link to a GPU that a cgroup withholds cannot be read.
        "links": sum(link.get("type") == _XGMI for link in links) if links and all(links) else None,
    }
    return {name: value for name, value in state.items() if value is not None}


def states(root: str = "") -> dict[str, dict[str, object]]:
    """Return the load and health of each GPU, by its PCI address."""
    return {node.bus_id: _state(node) for node in _nodes(root)}
