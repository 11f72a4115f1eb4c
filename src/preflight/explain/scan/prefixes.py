"""Find out who wrote a line, from what NCCL, torch and the launchers put in front of it."""

from __future__ import annotations

import re
from typing import NamedTuple

# Narrow on purpose: these names go into a command line.
_HOST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}")
_CONTAINER_ID = re.compile(r"[0-9a-f]{12}")
_NCCL_IDS = re.compile(r":(\d{1,10}):\d{1,10} \[-?\d{1,10}\] ")  # before CUDA starts, the device is garbage
_NAME_BACKWARDS = re.compile(r"[A-Za-z0-9_.-]{1,253}")
_GLUED = re.compile(r"^.*\d\d(?:\.\d+)?Z(?=[A-Za-z])|^\d\d(?=ip-)|^cuda\d\d\.\d")
# pdsh and clush. A digit tells a node from "RuntimeError: " and "wandb: ".
_PDSH = re.compile(
    r"(?!slurmstepd|(?:rank|worker|epoch|step|iter|mlx|loss|top|acc|layer|stage|fp|bf|cuda)\d+:)"
    r"((?=[a-z.-]*\d)[a-z][a-z0-9.-]*|\d+(?:\.\d+){3}): ",
    re.ASCII,
)
_LABEL = re.compile(r"([A-Za-z0-9][\w.-]{0,252}): ", re.ASCII)
_RAY = re.compile(r"pid=\d+, ip=(\d+(?:\.\d+){3})\)", re.ASCII)
_TASK = re.compile(r" {0,4}(\d{1,6}): |\[\d+,(\d+)\]<std")
_RANK = re.compile(r"\[rank(\d{1,7})\]:")
_PREFIXES = re.compile(r"^(?:\[[^\]]*\]:?|\([^)]*pid=[^)]*\)|[a-z][a-z.-]*\d[\w.-]*:|[^A-Za-z[(]|[A-Z]\b|[A-Z]{4,8} )*")
_FILE_NAME = re.compile(r"\.(?:py|log|out|err|txt|sh|so[.\d]*)$|^python[\d.]*$")


class Writer(NamedTuple):
    """The process that wrote a line. A field is empty where the line does not show it."""

    node: str = ""
    pid: str = ""
    task: str = ""  # srun's or mpirun's number, which stands before torch's lines too
    rank: str = ""
    label: str = ""  # any word before a colon at the start of the line, which may be a node's name


def is_host_name(name: str) -> bool:
    return _HOST_NAME.fullmatch(name) is not None


def is_container_id(name: str) -> bool:
    """Return whether a host name is one that Docker makes up."""
    return _CONTAINER_ID.fullmatch(name) is not None


def without_prefixes(line: str) -> str:
    """Return a line from its message on, since the names of nodes and loggers hold words such as "gpu"."""
    return _PREFIXES.sub("", line, count=1)


def writer_of(line_start: str, before: str) -> Writer:
    """Read the prefixes of a line. `before` leads up to the message, and `line_start` is empty in a very long line."""
    node = pid = ""
    # Ranks write into one another's lines, so the nearest prefix counts.
    if prefixes := list(_NCCL_IDS.finditer(before)):
        pid = prefixes[-1][1]
        if name := _NAME_BACKWARDS.match(before[: prefixes[-1].start()][::-1]):
            node = _GLUED.sub("", name[0][::-1])
    # A launcher's label is a name that others can connect to, which a container's own name is not.
    if (label := _PDSH.match(line_start) or _RAY.search(before)) and not _FILE_NAME.search(label[1]):
        node = label[1]
    task, ranks = _TASK.match(line_start), _RANK.findall(before)
    return Writer(
        node=node if is_host_name(node) else "",
        pid=pid,
        task=(task[1] or task[2]) if task else "",
        rank=ranks[-1] if ranks else "",
        label=word[1] if (word := _LABEL.match(line_start)) else "",
    )
