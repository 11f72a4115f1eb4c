"""What a job's processes have done since the watch began. It only reads /proc, /sys and the table of sockets."""

from __future__ import annotations

import os
import re
import time

from . import tcp_table
from .files import entries, link_target, read
from .job_processes import TICKS, living, stat_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The bytes that one count stands for. InfiniBand and RoCE count words, EFA bytes, and Soft-RoCE only packets.
_PORT_COUNTERS = {"counters/port_rcv_data": 4, "hw_counters/rx_bytes": 1, "hw_counters/rcvd_pkts": 1024}
_REMOTE_MOUNT = re.compile(r"^\S+ (\S+) (?:nfs4?|lustre|gpfs|beegfs|ceph|cifs|smb3|wekafs|fuse(?:\.\S+)?) ", re.M)

_first: dict[object, float] = {}


def _growth(key: object, value: float) -> float:
    """Return by how much a counter has grown. What has appeared since the first sample has grown from 0."""
    return max(0, value - _first.setdefault(key, 0 if "time" in _first else value))


def _file_bytes(pid: int, stat: list[str]) -> int:
    """Count what was read and written, through calls or through mapped pages."""
    io = {name: int(value) for name, value in re.findall(r"(\w+): (\d+)", read(f"/proc/{pid}/io"))}
    called = io.get("rchar", 0) + io.get("wchar", 0)
    return called + int(stat[10]) * os.sysconf("SC_PAGESIZE")


def _rdma_bytes(files: list[str], root: str) -> int:
    """Count what the ports of the cards that a process has open have received, for any process."""
    total = 0
    for name in {os.path.basename(target) for target in files if target.startswith("/dev/infiniband/uverbs")}:
        ports = f"{root}/sys/class/infiniband/{read(f'{root}/sys/class/infiniband_verbs/{name}/ibdev')}/ports"
        for port in entries(ports):
            counts = ((read(f"{ports}/{port}/{counter}"), unit) for counter, unit in _PORT_COUNTERS.items())
            total += next((int(text) * unit for text, unit in counts if text.isdecimal()), 0)
    return total


def _interface_bytes(pid: int) -> int:
    rows = [line.replace(":", " ").split() for line in read(f"/proc/{pid}/net/dev").splitlines()[2:]]
    return sum(int(row[1]) for row in rows)


def _flows(sockets: dict[str, tcp_table.Socket]) -> list[dict[str, object]]:
    """Describe the connections that have carried data, or that get no answer."""
    flows = []
    for name, own in sockets.items():
        sent, received = _growth((name, "out"), own.acknowledged), _growth((name, "in"), own.received)
        if sent or received or own.unanswered:
            flows.append({**own._asdict(), "sent": int(sent), "received": int(received)})
    return flows


def _backward_ticks(pid: int) -> int:
    """Count the CPU time of the threads in which torch runs the backward pass of a model on a GPU."""
    threads = (stat_of(f"/proc/{pid}/task/{thread}") for thread in entries(f"/proc/{pid}/task"))
    return sum(int(stat[12]) + int(stat[13]) for stat in threads if stat and stat[0].startswith("pt_autograd_"))


def _process(pid: int, stat: list[str], table: dict[str, tcp_table.Socket], store_ports: list[int]) -> dict[str, Any]:
    files = tcp_table.open_files(pid)
    # A forked child shares its parent's sockets, and the parent comes first.
    sockets = {name: table.pop(name) for name in files if name in table and not table[name].is_listening}
    data = [own for own in sockets.values() if own.received and not {own.port, own.peer_port} & set(store_ports)]
    main = stat_of(f"/proc/{pid}/task/{pid}") or stat
    return {
        "pid": pid,
        "name": stat[0],
        "state": stat[1],
        "waits_in": read(f"/proc/{pid}/wchan").lstrip("0"),
        "cpu_seconds": _growth((pid, "cpu"), int(main[12]) + int(main[13])) / TICKS,
        "all_cpu_seconds": _growth((pid, "all cpu"), int(stat[12]) + int(stat[13])) / TICKS,
        "file_bytes": int(_growth((pid, "files"), _file_bytes(pid, stat))),
        "flows": _flows(sockets),
        "quiet_seconds": min((own.quiet_seconds for own in data), default=None),
    }


def sample(pids: list[int], store_ports: list[int], root: str = "") -> dict[str, object]:
    """Describe each of these processes that is still there, with those below it. The first call starts the watch."""
    stats, table = living(), tcp_table.read_table()
    shows_sockets, namespace = bool(table), link_target("/proc/self/ns/net")
    children: dict[int, list[int]] = {}
    for pid, stat in stats.items():
        if pid not in pids:
            children.setdefault(int(stat[2]), []).append(pid)
    found = []
    for pid in filter(stats.__contains__, pids):
        family = [pid]
        for parent in family:
            family += children.pop(parent, [])
        own, *below = (_process(member, stats[member], table, store_ports) for member in family)
        # The sockets of a container with its own network are hidden, and the counters of its interfaces are not.
        is_hidden = not shows_sockets or link_target(f"/proc/{pid}/ns/net") != namespace
        on_links = _rdma_bytes(tcp_table.open_files(pid), root) + (_interface_bytes(pid) if is_hidden else 0)
        own.update(children=below, link_bytes=int(_growth((pid, "links"), on_links)))
        own["backward_cpu_seconds"] = _growth((pid, "backward"), _backward_ticks(pid)) / TICKS
        found.append(own)
    mounts = _REMOTE_MOUNT.findall(read(f"/proc/{found[0]['pid']}/mounts")) if found else []
    now = time.monotonic()
    return {"processes": found, "remote_mounts": mounts, "seconds": now - _first.setdefault("time", now)}
