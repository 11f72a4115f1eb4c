"""Facts about the node that are quick to read."""

from __future__ import annotations

import os
import pwd
import resource
import sys
from contextlib import suppress

from . import interfaces
from .files import link_target, read
from .readers import Readers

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


def _limits(readers: Readers) -> dict[str, object]:
    def soft_limit(kind: int) -> object:
        return readers.read("limits", lambda: _finite(resource.getrlimit(kind)[0]), None)

    return {
        "files": _finite(INHERITED_FILE_LIMIT[0]),
        "memlock": soft_limit(resource.RLIMIT_MEMLOCK),
        "address_space": soft_limit(resource.RLIMIT_AS),
        "ipc_lock": readers.read("limits", has_ipc_lock, False),
        "ports": readers.read("ports", _ephemeral_ports, _USUAL_PORTS),
    }


def _ephemeral_ports() -> list[int]:
    low, high = list(map(int, read("/proc/sys/net/ipv4/ip_local_port_range").split())) or _USUAL_PORTS
    return [low, high]


def conf_files() -> dict[str, dict[str, str]]:
    """Return every file that some release of NCCL or RCCL would read, by its role."""
    homes = {"home": os.environ.get("HOME", "/")}
    with suppress(KeyError):
        homes["passwd"] = pwd.getpwuid(os.getuid()).pw_dir
    paths = {"override": os.environ.get("NCCL_CONF_FILE", ""), "system": "/etc/nccl.conf"}
    paths["rccl system"] = "/etc/rccl.conf"
    for role, home in homes.items():
        paths[role] = os.path.join(home, ".nccl.conf")
        paths[f"rccl {role}"] = os.path.join(home, ".rccl.conf")
    found = {}
    for role, path in paths.items():
        if os.path.isfile(path):  # opening a named pipe would block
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
    """Return what Kubernetes calls this machine, if the pod's manifest passes that in."""
    return LOGIN_ENVIRONMENT.get("NODE_NAME", "") if _place() == "pod" else ""


def facts(env: dict[str, str]) -> dict[str, object]:
    """Take on the job's variables, which all later requests then see, and describe the node."""
    os.environ.update(env)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (INHERITED_FILE_LIMIT[1], INHERITED_FILE_LIMIT[1]))
    readers = Readers()
    return {
        "hostname": os.uname().nodename,
        "kernel": os.uname().release,
        "boot_id": read("/proc/sys/kernel/random/boot_id"),
        "net_namespace": link_target("/proc/self/ns/net"),
        "container": any(map(os.path.exists, _CONTAINER_MARKS)),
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
        "unread": readers.unread,
    }
