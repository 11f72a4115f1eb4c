"""What a process of `preflight gate` can learn of its Kubernetes pod, without asking the API server."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from preflight.text import one_line

_TOKEN = "var/run/secrets/kubernetes.io/serviceaccount/token"
# The kubelet mounts a new file for the termination message into each container that it starts.
_MESSAGE_MOUNT = re.compile(r" \S*/(?P<container>[\da-f-]{36}/containers/[^/ ]+)/(?P<instance>[^/ ]+) (?P<path>\S+) ")


class _Named(msgspec.Struct, frozen=True):
    name: str = ""


class _Claims(msgspec.Struct, frozen=True):
    namespace: str = ""
    pod: _Named = _Named()
    node: _Named = _Named()  # since Kubernetes 1.30


class _Token(msgspec.Struct):
    claims: _Claims = msgspec.field(name="kubernetes.io")


@dataclass(frozen=True)
class OwnPod:
    """What is not known is empty."""

    name: str
    machine: str
    namespace: str
    container: str  # the same after the container has restarted, and in no other pod
    instance: str  # another after each restart
    message_path: str


def _claims(root: Path) -> _Claims:
    """Return the names in the pod's service account token. The token itself is neither used nor sent."""
    try:
        payload = (root / _TOKEN).read_text().split(".")[1]
        return msgspec.json.decode(base64.urlsafe_b64decode(f"{payload}=="), type=_Token).claims
    except (OSError, IndexError, ValueError, msgspec.DecodeError):
        return _Claims()


def own_pod(environ: Mapping[str, str], root: Path = Path("/")) -> OwnPod | None:
    """Return the pod that this process runs in, if any. Under Slurm in pods, a node is Slurm's and outlasts jobs."""
    if "KUBERNETES_SERVICE_HOST" not in environ or "SLURM_JOB_ID" in environ:
        return None
    claims, mount, started = _claims(root), None, ""
    with suppress(OSError):
        mount = _MESSAGE_MOUNT.search((root / "proc/self/mountinfo").read_text(errors="replace"))
        started = (root / "proc/1/stat").read_text(errors="replace").rpartition(")")[2].split()[19]
    name = one_line(environ.get("POD_NAME") or claims.pod.name)[:253]
    return OwnPod(
        name=name,
        machine=one_line(environ.get("NODE_NAME") or claims.node.name)[:253],
        namespace=claims.namespace or environ.get("POD_NAMESPACE", ""),
        # A sandbox such as gVisor hides the mounts. The container's first process then tells its restarts apart.
        container=mount["container"] if mount else name or os.uname().nodename,
        instance=mount["instance"] if mount else started,
        message_path=mount["path"] if mount else "",
    )


def job_names(pod: OwnPod, environ: Mapping[str, str], hostname: str, rank: int) -> dict[str, str]:
    """Return what this pod knows of its job. Other pods of the job may know less, but none knows otherwise."""
    names = {"namespace": pod.namespace, "leader": environ.get("LWS_LEADER_ADDRESS", "")}
    # Where the index is the rank, one Job holds the ranks. Under hostNetwork the host name is the machine's.
    if environ.get("JOB_COMPLETION_INDEX") == str(rank) and (found := re.fullmatch(rf"(.+)-{rank}-\w{{5}}", pod.name)):
        names["Job"] = found[1][:48]  # the Job controller cuts a long name to make room for the index
    elif "PET_NNODES" in environ and (found := re.fullmatch(r"(.+)-(?:master|worker)-\d+", pod.name)):
        names["PyTorchJob"] = found[1]
    elif tasks := sorted(filter(re.compile(r"VC_\w+_HOSTS").fullmatch, environ)):
        names["Volcano job"] = environ[tasks[0]].partition(",")[0].partition(".")[2]
    if not pod.name and environ.get("JOB_COMPLETION_INDEX") == str(rank) and hostname.endswith(f"-{rank}"):
        names["Job"] = hostname.rpartition("-")[0][:48]
    return {kind: one_line(name)[:200] for kind, name in names.items() if name}
