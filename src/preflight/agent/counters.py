"""The kernel's counters: link changes and errors, and the work of CPUs and links."""

from __future__ import annotations

import os
import time

from .files import entries, read

_OF_INTERFACES = ("carrier_changes", "statistics/rx_errors", "statistics/tx_errors", "statistics/rx_crc_errors")
_OF_PORTS = (
    "link_downed",
    "link_error_recovery",
    "symbol_error",
    "port_rcv_errors",
    "port_xmit_discards",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
)
_WATCH_SECONDS = 0.3
_OF_CONTAINERS = ("veth", "tap", "vnet")  # ports of a bridge that come and go with their containers


def _numbers(folder: str, names: tuple[str, ...]) -> dict[str, int]:
    texts = {os.path.basename(name): read(f"{folder}/{name}") for name in names}
    return {name: int(text) for name, text in texts.items() if text.isdecimal()}


def _of_interface(name: str, root: str) -> dict[str, dict[str, int]]:
    """Read an interface, or the links under it: a bond stays up while one of its members flaps."""
    folder = f"{root}/sys/class/net/{name}"
    lower = [entry[len("lower_") :] for entry in entries(folder) if entry.startswith("lower_")]
    if not lower and not os.path.isdir(f"{folder}/bridge"):
        return {name: _numbers(folder, _OF_INTERFACES)}
    below = (_of_interface(link, root) for link in lower if not link.startswith(_OF_CONTAINERS))
    return {link: numbers for found in below for link, numbers in found.items()}


def snapshot(interfaces: list[str], ports: list[str], root: str = "") -> dict[str, dict[str, dict[str, int]]]:
    """Return the counters of the physical links under each interface, and of each port, named as mlx5_0:1."""
    found = {name: _of_interface(name, root) for name in interfaces}
    for port in ports:
        device, _, number = port.rpartition(":")
        found[port] = {port: _numbers(f"{root}/sys/class/infiniband/{device}/ports/{number}/counters", _OF_PORTS)}
    return found


def _ticks(root: str) -> tuple[int, int, int]:
    """Return the number of cores, and the ticks that they have worked and that have passed."""
    rows = [line.split() for line in read(f"{root}/proc/stat").splitlines() if line.startswith("cpu")]
    if not rows:
        return 0, 0, 0
    user, nice, system, idle, iowait, irq, softirq, steal = map(int, rows[0][1:9])
    worked = user + nice + system + irq + softirq
    return len(rows) - 1, worked, worked + idle + iowait + steal


def _traffic(interfaces: list[str], ports: list[str], root: str) -> dict[str, int]:
    """Return the bytes that each link has received and sent."""
    rows = [line.replace(":", " ").split() for line in read(f"{root}/proc/net/dev").splitlines()[2:]]
    found = {row[0]: int(row[1]) + int(row[9]) for row in rows if row[0] in interfaces}
    for port in ports:
        device, _, number = port.rpartition(":")
        folder = f"{root}/sys/class/infiniband/{device}/ports/{number}/counters"
        found[port] = 4 * sum(_numbers(folder, ("port_rcv_data", "port_xmit_data")).values())  # they count words
    return found


def activity(interfaces: list[str], ports: list[str], root: str = "") -> dict[str, object]:
    """Watch the CPUs and these links for a moment."""
    start, (cores, worked, passed), before = time.monotonic(), _ticks(root), _traffic(interfaces, ports, root)
    time.sleep(_WATCH_SECONDS)
    (_, worked_now, passed_now), after = _ticks(root), _traffic(interfaces, ports, root)
    elapsed = time.monotonic() - start
    return {
        "cores": cores,
        "busy_cores": cores * (worked_now - worked) / max(1, passed_now - passed),
        "gbps": {link: (after.get(link, 0) - count) * 8e-9 / elapsed for link, count in before.items()},
    }
