"""Absent hardware, faked at its outer edge: a sysfs tree, nvidia-smi's output and the driver's C interfaces.

The agent's real readers run on it. nvidia-smi's fields and their healthy values are those recorded on an H100.
The sysfs trees follow the kernel's ABI.
"""

import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from preflight.agent import gpu_health, gpus, host
from support.nics import describe_nics, lay_nics, write_line

RECORDED = Path(__file__).parents[1] / "data/h100/driver"
_HERE = Path(__file__).parent
_RESERVED_MIB = 480
_NO_DEVICE = 100
_UVM_MAJOR = os.major(os.stat(os.devnull).st_rdev)  # so that /dev/null can stand in for the device


def build_library(folder):
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "fake.so", _HERE / "fake_driver.c"], check=True)
    return folder / "fake.so"


@dataclass
class Box:
    """A node's hardware. Where a dict is by GPU, its keys are numbers, or numbers as text."""

    gpus: int = 8
    vendor: str = "NVIDIA"  # or "AMD"
    visible: int | None = None  # the devices that CUDA shows, if not all
    model: str = "NVIDIA H100 80GB HBM3"
    driver: str = "550.54.15"
    total_mib: object = 81559
    free_mib: object = None  # if not all of it
    processes: list = field(default_factory=list)  # (GPU, path) or (GPU, path, MiB)
    # Health: nvidia-smi's fields, or for AMD the files in a GPU's sysfs folder.
    fields: dict = field(default_factory=dict)  # of every GPU
    gpu_fields: dict = field(default_factory=dict)  # by GPU
    later_fields: dict | None = None  # takes the place of gpu_fields after the first reading
    links: int | None = None  # active NVLinks or XGMI links of every GPU
    gpu_links: dict = field(default_factory=dict)  # by GPU

    # NVIDIA
    sm: int = 90
    cuda: int = 12040
    cuda_status: int = 0
    withheld: int = 0  # further GPUs on the bus, whose device files a scheduler keeps from the login
    failed: int = 0  # further GPUs on the bus, which the driver could not start
    nvml_status: int = 0
    lost_gpu: int = -1  # one that NVML cannot open
    lacks: tuple = ()  # the beginnings of the fields that an old nvidia-smi does not know
    smi: str | None = None  # shell that replaces nvidia-smi's own behaviour
    broken_libraries: tuple = ()  # of libcuda.so.1 and libnvidia-ml.so.1
    uvm: str = "ok"  # or "missing", or "stale"
    pci_paths: bool = True
    wsl: bool = False

    # AMD
    gfx: int = 90402
    pci_device: str = "0x74a1"
    amdgpu_loaded: bool = True
    kfd: bool = True  # /dev/kfd is there

    # RDMA
    cards: list = field(default_factory=list)
    device_files: bool = True
    libraries: tuple = ("libibverbs.so.1",)


def uuid(index):
    return f"GPU-{index:08x}-7d1c-4f0e-9b53-2a6c8e41d907"


def recorded_fields():
    """Return each field of the recorded H100 with its value, as `--format=nounits` prints it."""
    names, values = (line.split(", ") for line in (RECORDED / "smi-all-fields.csv").read_text().splitlines())
    found = {}
    for heading, value in zip(names, values, strict=True):
        name, _, unit = heading.partition(" [")
        found[name] = value.removesuffix(f" {unit[:-1]}") if unit else value
    return found


def _own(by_gpu, index, default):
    return by_gpu.get(index, by_gpu.get(str(index), default))


def _bus(index):
    return f"0000:{0x1A + index:02x}"


def _write_table(path, names, rows):
    write_line(path, "\n".join(", ".join(map(str, cells)) for cells in [names, *rows]))


def _smi_row(box, index, gpu_fields):
    held = sum(process[2] for process in _processes(box) if process[0] == index and isinstance(process[2], int))
    free, used = "[N/A]", "[N/A]"
    if isinstance(box.total_mib, int) and not isinstance(box.free_mib, str):
        free = box.total_mib - _RESERVED_MIB - held if box.free_mib is None else box.free_mib
        used = max(0, box.total_mib - _RESERVED_MIB - free)
    row = recorded_fields() | {
        "index": index,
        "uuid": uuid(index),
        "pci.bus_id": f"0000{_bus(index).upper()}:00.0",
        "driver_version": box.driver,
        "name": box.model,
        "memory.total": box.total_mib,
        "memory.free": free,
        "memory.used": used,
    }
    row |= box.fields | _own(gpu_fields, index, {})
    return row | {"gpu_bus_id": row["pci.bus_id"], "clocks_throttle_reasons.active": row["clocks_event_reasons.active"]}


def _processes(box):
    return [(*process, 520)[:3] for process in box.processes]


def _lay_smi(root, box, gpu_fields):
    rows = [_smi_row(box, index, gpu_fields) for index in range(box.gpus)]
    known = [name for name in rows[0] if not name.startswith(tuple(box.lacks))]
    _write_table(root / "smi/gpu", known, [[row[name] for name in known] for row in rows])
    _write_table(root / "smi/remapped-rows", rows[0], [row.values() for row in rows])
    processes = [(uuid(index), 4711, path, held) for index, path, held in _processes(box)]
    _write_table(root / "smi/compute-apps", ["gpu_uuid", "pid", "process_name", "used_gpu_memory"], processes)
    usual = f'query=${{1#--query-}}; exec awk -v asked="${{1#*=}}" -f {_HERE}/fake_smi.awk "{root}/smi/${{query%%=*}}"'
    write_line(root / "bin/nvidia-smi", f"#!/bin/sh\nPATH=/usr/bin:/bin\n{box.smi or usual}")
    (root / "bin/nvidia-smi").chmod(0o755)


def _lay_nvidia(root, box):
    (root / "sys/class/pci_bus").mkdir(parents=True)
    for index in range(0 if box.wsl else box.gpus + box.failed + box.withheld):
        bus = _bus(index)
        if index < (box.gpus if box.cuda_status != _NO_DEVICE else 0) + box.failed:
            write_line(root / f"dev/nvidia{index}", "")
        write_line(root / f"sys/bus/pci/devices/{bus}:00.0/vendor", "0x10de")
        write_line(root / f"sys/bus/pci/devices/{bus}:00.0/class", "0x030200")
        if box.pci_paths:
            bridge = root / f"sys/devices/pci0000:00/0000:00:{index:02x}.0"
            (bridge / f"{bus}:00.0").mkdir(parents=True)
            (bridge / "pci_bus" / bus).mkdir(parents=True)
            (root / "sys/class/pci_bus" / bus).symlink_to(bridge / "pci_bus" / bus)
    write_line(root / ("dev/dxg" if box.wsl else "dev/nvidiactl"), "")
    if not box.wsl and box.uvm != "missing":
        (root / "dev/nvidia-uvm").symlink_to(os.devnull)
        write_line(root / "proc/devices", f"Character devices:\n{_UVM_MAJOR if box.uvm == 'ok' else 511:3} nvidia-uvm")


def _lay_amd(root, box, gpu_fields):
    topology = root / "sys/class/kfd/kfd/topology/nodes"
    for index in range(box.gpus):
        pci = {"vendor": "0x1002", "class": "0x120000", "device": box.pci_device}
        for name, text in pci.items():
            write_line(root / f"sys/bus/pci/devices/{_bus(index)}:00.0/{name}", text)
        if not box.amdgpu_loaded:
            continue
        write_line(topology / "0/properties", "cpu_cores_count 96\nsimd_count 0\ngfx_target_version 0")
        properties = {
            "simd_count": 1216,
            "gfx_target_version": box.gfx,
            "device_id": int(box.pci_device, 16),
            "location_id": (0x1A + index) << 8,
            "domain": 0,
            "drm_render_minor": 128 + index,
            "unique_id": 0x6CDB0000 + index,
        }
        write_line(topology / f"{index + 1}/properties", "\n".join(f"{k} {v}" for k, v in properties.items()))
        for link, kind in enumerate([2] + [11] * (_own(box.gpu_links, index, box.links) or 0)):
            write_line(topology / f"{index + 1}/io_links/{link}/properties", f"type {kind}")
        files = {
            "product_name": box.model,
            "mem_info_vram_total": box.total_mib << 20,
            "mem_info_vram_used": (284 if box.free_mib is None else box.total_mib - box.free_mib) << 20,
            "gpu_busy_percent": 0,
            "current_link_width": 16,
            "max_link_width": 16,
            "ras/umc_err_count": "ue: 0\nce: 0",
        }
        for name, text in (files | box.fields | _own(gpu_fields, index, {})).items():
            write_line(root / f"sys/class/drm/renderD{128 + index}/device/{name}", text)
        write_line(root / "sys/module/amdgpu/version", box.driver)
        if box.visible is None or index < box.visible:
            write_line(root / f"dev/dri/renderD{128 + index}", "")
        if box.kfd:
            write_line(root / "dev/kfd", "")


def _lay_states(root, box, gpu_fields):
    if box.vendor == "AMD":
        _lay_amd(root, box, gpu_fields)
    elif box.gpus:
        _lay_smi(root, box, gpu_fields)


def lay(box, root, library):
    """Build the machine under `root`, and return the variables with which a process sees its driver."""
    if box.vendor == "NVIDIA" and box.gpus:
        _lay_nvidia(root, box)
    _lay_states(root, box, box.gpu_fields)
    lay_nics(root, box)
    (root / "lib").mkdir(exist_ok=True)
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        if name in box.broken_libraries:
            (root / "lib" / name).touch()  # an absent one would let the loader go on to a real driver
        else:
            (root / "lib" / name).symlink_to(library)
    links = {f"FAKE_LINKS_{index}": _own(box.gpu_links, index, box.links) for index in range(box.gpus)}
    env = {
        "PATH": root / "bin",
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(root / "lib"), os.environ.get("LD_LIBRARY_PATH")])),
        "FAKE_STATUS": box.cuda_status,
        "FAKE_VERSION": box.cuda,
        "FAKE_COUNT": box.gpus if box.visible is None else box.visible,
        "FAKE_SM": box.sm,
        "FAKE_NVML_STATUS": box.nvml_status,
        "FAKE_GPUS": box.gpus,
        "FAKE_LOST": box.lost_gpu,
    }
    return {name: str(value) for name, value in (env | links).items() if value is not None}


def _torch_count(box):
    """Return what torch would count. In MIG mode it counts whole GPUs."""
    if box.vendor == "AMD":
        return (box.gpus if box.visible is None else box.visible) * (box.kfd and box.amdgpu_loaded)
    if box.cuda_status or box.visible == 0 or "libcuda.so.1" in box.broken_libraries:
        return 0
    return box.gpus if box.visible is None or box.fields.get("mig.mode.current") == "Enabled" else box.visible


def describe(box, root, library, timeout=30):
    """Return what the agent reports on such a machine, with what a second reading and torch would show."""
    env = lay(box, root, library)
    # The machine that runs the tests may have tools and libraries of its own.
    with mock.patch.dict(os.environ, env), mock.patch.multiple(host, LOGIN_ENVIRONMENT=env, _TOOL_FOLDERS=()):
        found = gpus.describe(timeout, str(root))
        later = found["readings"][0]
        if box.later_fields is not None:
            _lay_states(root, box, box.later_fields)
            later = gpu_health.read(timeout, box.vendor == "NVIDIA", str(root))
    nics = describe_nics(box, root, timeout)
    return {**found, "rdma": nics, "later_reading": later, "torch_gpus": _torch_count(box)}
