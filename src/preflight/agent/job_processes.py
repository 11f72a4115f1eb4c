"""The processes that may be ranks or launchers of a running job, from /proc alone."""

from __future__ import annotations

import os
import re
import threading
import time
from contextlib import suppress

from . import boot, tcp_table
from .files import entries, link_target, read

TICKS = os.sysconf("SC_CLK_TCK")
_THREADS = ("pt_gloo", "gloo_tcp", "pt_nccl", "pt_tcpstore")
_LIBRARY = re.compile(rb"/\S*/lib(?:torch|nccl|rccl)\.so\S*")
_TORCHRUN = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
_LAUNCHER_OPTION = re.compile(r"\0--(nnodes|node.rank|master.addr|master.port|rdzv.endpoint)[=\0]([^\0]*)")
_GPU_FILES = ("/dev/nvidia", "/dev/kfd", "/dev/dxg")
_MOST_PEERS = 32
_READ_SECONDS = 3.0


def stat_of(path: str) -> list[str]:
    """Return the name of a process or a thread, and then the fields that follow it in `stat`."""
    name, _, rest = read(f"{path}/stat").partition("(")[2].rpartition(")")
    return [name, *rest.split()] if rest else []


def living() -> dict[int, list[str]]:
    stats = {int(pid): stat_of(f"/proc/{pid}") for pid in entries("/proc") if pid.isdigit()}
    return {pid: stat for pid, stat in stats.items() if stat and (stat[1] != "Z" or stat[18] != "1")}


def _whole(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _can_trace(pid: int) -> bool:
    """Opening a process's memory takes the same right as reading its stack, and does nothing to it."""
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except OSError:
        return False
    return True


def _from_memory(pid: int, variables: list[str]) -> dict[str, object]:
    """Read what the kernel takes from the process's memory. No argument or variable leaves but those asked for."""
    command = _whole(f"/proc/{pid}/cmdline").decode(errors="replace")
    words = [os.path.basename(word) for word in command.split("\0")]
    pairs = (entry.partition("=") for entry in _whole(f"/proc/{pid}/environ").decode(errors="replace").split("\0"))
    env = {name: value for name, _, value in pairs if name in variables}
    is_python = "python" in words[0] or "python" in link_target(f"/proc/{pid}/exe")
    if boot.READY in command or not (is_python or env):
        return {"is_other": True}
    libraries = {os.fsdecode(path) for path in _LIBRARY.findall(_whole(f"/proc/{pid}/maps"))}
    options = reversed(_LAUNCHER_OPTION.findall(command))  # the script's own come last, and must not win
    return {
        "is_other": not (is_python or libraries),
        "is_torchrun": any(word in _TORCHRUN for word in words[:4]),
        "is_spawned": "--multiprocessing-fork" in words,
        "script": next((word for word in words if re.fullmatch(r"[\w.-]+\.py", word)), ""),
        "options": {name.replace("-", "_"): value for name, value in options},
        "env": env,
        "libraries": sorted(libraries),
    }


def _describe(pid: int, stats: dict[int, list[str]], table: dict[str, tcp_table.Socket]) -> dict[str, object]:
    ancestors = [int(stats[pid][2])]
    while ancestors[-1] in stats and len(ancestors) < len(stats):
        ancestors.append(int(stats[ancestors[-1]][2]))
    files = tcp_table.open_files(pid)
    sockets = [table[target] for target in files if target in table]
    listens = {own.port for own in sockets if own.is_listening}
    peers = dict.fromkeys((own.peer, own.peer_port) for own in sockets if own.port not in listens)
    threads = {read(f"/proc/{pid}/task/{thread}/comm") for thread in entries(f"/proc/{pid}/task")}
    return {
        "pid": pid,
        "name": stats[pid][0],
        "ancestors": ancestors,
        "started": int(stats[pid][20]),
        "age": time.clock_gettime(time.CLOCK_BOOTTIME) - int(stats[pid][20]) / TICKS,
        "net_namespace": link_target(f"/proc/{pid}/ns/net"),
        "threads": sorted(name for name in threads if name.startswith(_THREADS)),
        "listens": sorted(listens),
        "peers": list(peers)[:_MOST_PEERS],
        "uses_gpu": any(target.startswith(_GPU_FILES) for target in files),
        "can_trace": _can_trace(pid),
    }


def _owner(pid: int) -> int:
    fields = read(f"/proc/{pid}/status").partition("\nUid:")[2].split()
    return int(fields[0]) if fields else -1


def find(variables: list[str]) -> dict[str, object]:
    """Describe this user's processes that run Python, torch or NCCL. Root gets those of every user."""
    stats, table, user = living(), tcp_table.read_table(), os.getuid()
    owners = {pid: _owner(pid) for pid, stat in stats.items() if stat[0] != "pt_data_worker" and stat[21] != "0"}
    memories: dict[int, dict[str, object]] = {pid: {} for pid, owner in owners.items() if user in (0, owner)}

    def read_memory(pid: int) -> None:
        memories[pid] = _from_memory(pid, variables)

    # A process that waits for a page from a dead mount makes whoever reads its memory wait too.
    deadline = time.monotonic() + _READ_SECONDS
    for pid in list(memories):
        reader = threading.Thread(target=read_memory, args=(pid,), daemon=True)
        with suppress(RuntimeError):  # the job has used up the limit on threads
            reader.start()
            reader.join(max(0.2, min(1.0, deadline - time.monotonic())))
    processes = [
        {**memory, **_describe(pid, stats, table), "user": owners[pid]}
        for pid, memory in list(memories.items())
        if not memory.get("is_other")
    ]
    return {"processes": processes, "user": user, "architecture": os.uname().machine}
