"""The node's RDMA hardware, and the libraries that NCCL needs to use it."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from . import host
from .files import entries

_LIBMLX5 = ("libmlx5.so", "libmlx5.so.1")


def _ports(root: str) -> list[dict[str, object]]:
    if not (entries(f"{root}/sys/class/infiniband") or entries(f"{root}/sys/class/cxi")):
        return []
    from . import rdma_ports

    ports = rdma_ports.read_all(root)
    if _values_of("NCCL_IB_PKEY_VALUE"):  # each table has over a hundred files
        for port in ports:
            port["pkeys"] = rdma_ports.partition_keys(root, port["device"], port["port"])
    return ports


def _values_of(variable: str) -> list[str]:
    """Return what the environment and each nccl.conf file assign to a variable."""
    values = [os.environ[variable]] if variable in os.environ else []
    for file in host.conf_files().values():
        text = bytes.fromhex(file["hex"]).decode(errors="replace")
        values += re.findall(f"^{variable}=([^\r\n\0]*)", text, re.MULTILINE)
    return values


def _network_libraries(timeout: float) -> list[str]:
    """Return those of libibverbs, libmlx5 and NCCL's network plugins that the loader finds."""
    from . import children

    names = ["libibverbs.so", "libibverbs.so.1", "libnccl-net.so", "librccl-net.so", *_values_of("NCCL_IBVERBS_LIB")]
    names += _LIBMLX5
    for plugin in filter(None, ",".join(_values_of("NCCL_NET_PLUGIN")).split(",")):
        names += [plugin, f"libnccl-net-{plugin}.so", f"librccl-net-{plugin}.so"]
    try:
        return list(children.ask_library("present", timeout, names=list(filter(None, names))))
    except (TimeoutError, children.ChildFailed):
        return names  # only a library that was found can crash or hang the loader


def _topology_errors(timeout: float) -> dict[str, str]:
    """Parse each file that NCCL_TOPO_FILE names. That takes a child, since the file may be on a mount that hangs."""
    errors = {}
    for path in set(filter(None, _values_of("NCCL_TOPO_FILE"))):
        from . import children

        with suppress(TimeoutError, children.ChildFailed):
            errors[path] = children.ask("topology_file.parse_error", timeout, {"path": path}, ("-S",))
    return {path: error for path, error in errors.items() if error}


def describe(timeout: float, root: str = "") -> dict[str, object]:
    """Describe the ports. Libraries cost a child process, so they are looked for only where they can matter."""
    found = _ports(root)
    tcpxo = bool(entries(f"{root}/dev/aperture_devices") or _values_of("NCCL_FASTRAK_IFNAME"))
    matter = found or tcpxo or _values_of("NCCL_NET")
    libraries = _network_libraries(timeout) if matter else []
    return {
        "ports": found,
        "tcpxo": tcpxo,
        "libraries": [name for name in libraries if name not in _LIBMLX5],
        "has_libmlx5": any(name in libraries for name in _LIBMLX5),
        "topology_errors": _topology_errors(timeout / 4),
    }
