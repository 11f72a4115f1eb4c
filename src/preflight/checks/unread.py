"""The parts of a node's facts whose readers raised an exception."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.causes import Column
from preflight.model.observations import Gap, Observations

# By the name that the agent gives each reader.
_SUBJECTS: dict[str, tuple[str, Column]] = {
    "links": ("the MTU and speed of the interfaces", "host"),
    "conf_files": ("the nccl.conf files", "host"),
    "limits": ("the resource limits", "host"),
    "ports": ("the range of ephemeral ports", "host"),
    "shm": ("/dev/shm", "host"),
    "paths": ("the temporary folder and the required paths", "host"),
    "nccl": ("the NCCL library", "host"),
    "cards": ("the GPUs on the PCI bus", "gpu"),
    "amd": ("the AMD GPUs", "gpu"),
    "listed": ("nvidia-smi's list of GPUs", "gpu"),
    "processes": ("the processes on the GPUs", "gpu"),
    "cuda": ("the CUDA driver", "gpu"),
    "nvml": ("NVML", "gpu"),
    "uvm": ("/dev/nvidia-uvm", "gpu"),
    "pci_paths": ("the GPUs' entries in sysfs", "gpu"),
    "health": ("the health of the GPUs", "gpu"),
}


def unread_gaps(observations: Observations) -> Iterator[Gap]:
    """Yield a gap for each part of a reply that the agent failed to read."""
    for node, info in observations.nodes.items():
        for name, error in info.unread.items():
            subject, column = _SUBJECTS.get(name, (name, "host"))
            yield Gap(node, subject, column, error)
