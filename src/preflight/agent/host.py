"""Facts about the node that are quick to read."""

from __future__ import annotations

import os
import pwd
import re
import resource
import sys
import time
from contextlib import suppress

from . import interfaces, storage
from .files import link_target, read
from .readers import Readers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_REPORTED_VARIABLES = (
    *("NCCL_", "RCCL_", "GLOO_", "TORCH_NCCL_", "FI_", "OFI_NCCL_"),
    *("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"),
)
_POD_MARK = "/var/run/secrets/kubernetes.io"
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv", _POD_MARK)
# WSL and GKE keep nvidia-smi where the PATH of an SSH login does not reach.
_TOOL_FOLDERS = ("/usr/bin", "/bin", "/usr/lib/wsl/lib", "/usr/local/nvidia/bin")
_USUAL_PORTS = [32768, 60999]
_CAP_IPC_LOCK = 1 << 14
_INITIAL_UID_MAP = ["0", "0", "4294967295"]

# The job would inherit this limit, so it is reported and given to workers. The agent itself raises it.
INHERITED_FILE_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)
# The variables as they were before the job's were added.
LOGIN_ENVIRONMENT = dict(os.environ)


def find_program(name: str) -> str:
    """Return the path of a tool, or nothing. A PATH that the job sets does not hide the node's own tools."""
    folders = [*os.get_exec_path(), *os.get_exec_path(LOGIN_ENVIRONMENT), *_TOOL_FOLDERS]
    paths = (os.path.join(folder, name) for folder in folders)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), "")


def _finite(limit: int) -> int | None:
    return None if limit == resource.RLIM_INFINITY else limit


def has_ipc_lock(root: str = "") -> bool:
    """Tell whether the kernel waives the memlock limit. A capability held in a user namespace does not count."""
    effective = read(f"{root}/proc/self/status").partition("CapEff:")[2].split()
    uid_map = read(f"{root}/proc/self/uid_map").split()
    return bool(effective and int(effective[0], 16) & _CAP_IPC_LOCK) and uid_map in ([], _INITIAL_UID_MAP)


def _is_real_root() -> bool:
    """Tell whether the kernel waives the limit on processes. Root in a user namespace is another user to it."""
    return not os.getuid() and read("/proc/self/uid_map").split()[:2] in ([], _INITIAL_UID_MAP[:2])


def tightest_pids_limit(root: str = "") -> dict[str, int] | None:
    """Return pids.max and pids.current of the cgroup, this process's or one above it, that has the least room."""
    found = []
    for line in read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        parts = group.split("/") if controllers in ("", "pids") else []
        for depth in range(len(parts)):
            folder = os.path.join(f"{root}/sys/fs/cgroup", controllers, *parts[: depth + 1])
            if (most := read(f"{folder}/pids.max")).isdecimal():
                found.append({"most": int(most), "used": int(read(f"{folder}/pids.current") or 0)})
    return min(found, key=lambda pids: pids["most"] - pids["used"], default=None)


def _limits(readers: Readers) -> dict[str, object]:
    def soft_limit(kind: int) -> object:
        return readers.read("limits", lambda: _finite(resource.getrlimit(kind)[0]), None)

    return {
        "files": _finite(INHERITED_FILE_LIMIT[0]),
        "memlock": soft_limit(resource.RLIMIT_MEMLOCK),
        "address_space": soft_limit(resource.RLIMIT_AS),
        "processes": None if _is_real_root() else soft_limit(resource.RLIMIT_NPROC),
        "pids": readers.read("limits", tightest_pids_limit, None),
        "ipc_lock": readers.read("limits", has_ipc_lock, False),
        "ports": readers.read("ports", _ephemeral_ports, _USUAL_PORTS),
    }


def _ephemeral_ports() -> list[int]:
    low, high = list(map(int, read("/proc/sys/net/ipv4/ip_local_port_range").split())) or _USUAL_PORTS
    return [low, high]


def _conf_paths() -> dict[str, str]:
    """Return every file that some release of NCCL or RCCL would read, by its role."""
    homes = {"home": os.environ.get("HOME", "/")}
    with suppress(KeyError):
        homes["passwd"] = pwd.getpwuid(os.getuid()).pw_dir
    paths = {"override": os.environ.get("NCCL_CONF_FILE", ""), "system": "/etc/nccl.conf"}
    paths["rccl system"] = "/etc/rccl.conf"
    for role, home in homes.items():
        paths[role] = os.path.join(home, ".nccl.conf")
        paths[f"rccl {role}"] = os.path.join(home, ".rccl.conf")
    return paths


def conf_files() -> dict[str, dict[str, str]]:
    """Return those of the files that are there, by role."""
    found = {}
    stalled_folders = set(map(os.path.dirname, storage.stalled.intersection(_conf_paths().values())))
    for role, path in _conf_paths().items():
        if os.path.dirname(path) not in stalled_folders and os.path.isfile(path):  # opening a named pipe would block
            with suppress(OSError), open(path, "rb") as file:
                found[role] = {"path": path, "hex": file.read(1 << 16).hex()}  # hex keeps carriage returns
    return found


def _shared_memory() -> dict[str, object]:
    if not os.path.isdir("/dev/shm"):
        return {"free": 0, "total": 0, "writable": False}
    usage, writable = os.statvfs("/dev/shm"), os.access("/dev/shm", os.W_OK)
    if not usage.f_blocks:  # a tmpfs without a size limit reports no blocks at all
        return {"free": None, "total": None, "writable": writable}
    return {"free": usage.f_bavail * usage.f_frsize, "total": usage.f_blocks * usage.f_frsize, "writable": writable}


def _place() -> str:
    """Return the kind of place that the job would run in. Under Slurm, a container's limits are Slurm's too."""
    if "KUBERNETES_SERVICE_HOST" in os.environ or os.path.exists(_POD_MARK):
        return "pod"
    if "SLURM_JOB_ID" in os.environ:
        return "slurm"
    return "docker" if any(map(os.path.exists, _CONTAINER_MARKS)) else "host"


def _machine() -> str:
    """Return what Slurm calls this machine, or Kubernetes if the pod's manifest passes that in."""
    return LOGIN_ENVIRONMENT.get("NODE_NAME" if _place() == "pod" else "SLURMD_NODENAME", "")


def _expanded(template: str) -> str:
    """Fill in $NAME and ${NAME} as a shell does. No command is run."""
    return re.sub(r"\$(?:([A-Za-z_]\w*)|\{(\w+)\})", lambda name: os.environ.get(name[1] or name[2], ""), template)


def facts(
    env: dict[str, str],
    required: Sequence[str] = (),
    folder: str = "",
    script: str = "",
    timeout: float = 20,
    templates: Sequence[Sequence[str]] = (),
) -> dict[str, object]:
    """Take on the job's variables, which all later requests then see, and describe the node."""
    os.environ.update(env)
    for name, template in templates:
        os.environ[name] = _expanded(template)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (INHERITED_FILE_LIMIT[1], INHERITED_FILE_LIMIT[1]))
    readers = Readers()
    settings = [path for role, path in _conf_paths().items() if path and role in ("override", "home", "passwd")]
    paths = readers.read("paths", lambda: storage.survey(required, folder, script, settings, timeout), [])
    return {
        "hostname": os.uname().nodename,
        "kernel": os.uname().release,
        "boot_id": read("/proc/sys/kernel/random/boot_id"),
        "net_namespace": link_target("/proc/self/ns/net"),
        "container": _place() == "pod" or any(map(os.path.exists, _CONTAINER_MARKS)),
        "place": _place(),
        "machine": _machine(),
        "python": sys.executable,
        "python_version": sys.version.split()[0],
        "addresses": interfaces.addresses(),  # no later check can do without these
        "links": readers.read("links", interfaces.links, []),
        "env": {name: value for name, value in os.environ.items() if name.startswith(_REPORTED_VARIABLES)},
        "conf_files": readers.read("conf_files", conf_files, {}),
        "limits": _limits(readers),
        "shm": readers.read("shm", _shared_memory, {"free": None, "total": None, "writable": True}),
        "paths": paths,
        "clock": time.time(),
        "unread": readers.unread,
    }
