"""GPUs: what sysfs, nvidia-smi, NVML and the CUDA driver each show."""

from __future__ import annotations

import os
import re
import stat
import threading

from .files import entries, link_target, read
from .host import find_program
from .readers import Readers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_NVIDIA, _DISPLAY_CLASSES = "0x10de", ("0x0300", "0x0302")
_AMD, _INSTINCT_CLASSES, _INSTINCT_DEVICES = "0x1002", ("0x0380", "0x1200"), ("0x738", "0x74", "0x75")
# What a hang is called in the reply, for the questions whose hang shows a broken driver.
_ESSENTIAL = {"listed": "nvidia-smi", "processes": "nvidia-smi's process list", "cuda": "cuInit"}


def _pci_devices(root: str, vendor: str, classes: tuple[str, ...], devices: tuple[str, ...] = ("",)) -> list[str]:
    """Return the matching devices on the PCI bus, less those that are handed to virtual machines."""
    base = f"{root}/sys/bus/pci/devices"
    return [
        name
        for name in entries(base)
        if read(f"{base}/{name}/vendor") == vendor
        and read(f"{base}/{name}/class").startswith(classes)
        and read(f"{base}/{name}/device").startswith(devices)
        and link_target(f"{base}/{name}/driver") != "vfio-pci"
    ]


def _without_pci_path(bus_ids: set[str], root: str) -> list[str]:
    # The very path that NCCL resolves: the kernel follows the link before it applies "..".
    return sorted(bus for bus in bus_ids if not os.path.exists(f"{root}/sys/class/pci_bus/{bus[:7]}/../../{bus}"))


def _uvm_state(root: str) -> str:
    """Say what keeps CUDA from using /dev/nvidia-uvm, or return nothing."""
    path, drivers = f"{root}/dev/nvidia-uvm", read(f"{root}/proc/devices")
    major = re.search(r"^ *([0-9]+) nvidia-uvm$", drivers, re.MULTILINE)
    if not os.path.exists(path):
        return "missing"
    found = os.stat(path)
    if not stat.S_ISCHR(found.st_mode) or (major and os.major(found.st_rdev) != int(major[1])):
        return "stale"
    return "" if os.access(path, os.R_OK | os.W_OK) else "denied"


class _Answers:
    """Asks the driver several questions at the same time, so that a dead one costs a single deadline."""

    def __init__(self, readers: Readers, questions: dict[str, Callable[[], Any]]) -> None:
        self.values: dict[str, Any] = {}
        self.refusals: dict[str, str] = {}
        self.hung: set[str] = set()
        threads = [
            threading.Thread(target=readers.read, args=(name, self._asker(name, question), None), daemon=True)
            for name, question in questions.items()
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def _asker(self, name: str, question: Callable[[], Any]) -> Callable[[], None]:
        from .children import ChildFailed

        def ask() -> None:
            try:
                self.values[name] = question()
            except TimeoutError:
                self.hung.add(name)
                self.refusals[name] = "no answer in time"
            except ChildFailed as error:
                self.refusals[name] = str(error)

        return ask


def _ask_nvidia(readers: Readers, timeout: float, root: str) -> dict[str, Any]:
    from . import children, gpu_health, smi

    answers = _Answers(
        readers,
        {
            "listed": lambda: smi.gpus(timeout),
            "processes": lambda: smi.processes(timeout),
            "health": lambda: gpu_health.nvidia_states(timeout),
            "cuda": lambda: children.ask_library("cuda_devices", timeout),
            "nvml": lambda: children.ask_library("nvml_devices", timeout),
        },
    )
    values, refusals = answers.values, answers.refusals
    listed, nvml = values.get("listed", []), values.get("nvml", {})
    for gpu in listed:
        gpu["processes"] = values.get("processes", {}).get(gpu["uuid"], [])
    cuda = values.get("cuda", {"error": refusals.get("cuda", "")})
    for device in cuda.get("devices", []):
        device["bus_id"] = smi.sysfs_bus_id(device["bus_id"])
    bus_ids = {gpu["bus_id"] for gpu in listed + cuda.get("devices", [])}
    return {
        "listed": listed,
        "smi_error": refusals.get("listed", ""),
        "cuda": cuda,
        "nvml": {name: value for name, value in nvml.items() if name != "links"},
        "uvm": readers.read("uvm", lambda: _uvm_state(root), ""),  # only now, since cuInit may create the file
        "hung": sorted(label for name, label in _ESSENTIAL.items() if name in answers.hung),
        "no_pci_path": readers.read("pci_paths", lambda: _without_pci_path(bus_ids, root), []),
        "readings": [gpu_health.with_links(values.get("health", {}), nvml)],
        "health_error": refusals.get("health", ""),
    }


def _describe_amd(root: str) -> dict[str, object] | None:
    cards = _pci_devices(root, _AMD, _INSTINCT_CLASSES, _INSTINCT_DEVICES)
    if not cards and not os.path.isdir(f"{root}/sys/class/kfd"):
        return None
    from . import amd

    found = {"cards": cards, **amd.describe(root)}
    return found if found["cards"] or found["listed"] else None


def describe(timeout: float, root: str = "") -> dict[str, object]:
    """Describe the node's GPUs of both vendors, with a first reading of their health."""
    readers = Readers()
    found = {
        "cards": readers.read("cards", lambda: _pci_devices(root, _NVIDIA, _DISPLAY_CLASSES), []),
        "amd": readers.read("amd", lambda: _describe_amd(root), None),
        "wsl": os.path.exists(f"{root}/dev/dxg"),
        "readings": [{}],
    }
    if found["cards"] or found["wsl"] or find_program("nvidia-smi") or os.path.exists(f"{root}/dev/nvidiactl"):
        found.update(_ask_nvidia(readers, timeout, root))
        # access() asks the device cgroup too, by which Slurm and containers hide GPUs.
        files = [f"{root}/dev/nvidia{minor}" for minor in range(len(found["cards"]))]
        found["opens_all_cards"] = bool(files) and all(os.access(path, os.R_OK | os.W_OK) for path in files)
    if found["amd"]:
        from . import amd

        found["readings"][0].update(readers.read("health", lambda: amd.states(root), {}))
    return {**found, "unread": readers.unread}
