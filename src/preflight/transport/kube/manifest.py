"""The pod that --kube-nodes starts on each node."""

from __future__ import annotations

import copy
import math
from pathlib import Path
from typing import Any

import msgspec

from preflight.errors import InputError
from preflight.options import Options
from preflight.text import one_line

LABEL, RUN_LABEL = "app.kubernetes.io/managed-by", "preflight-run"
_DEADLINE_SECONDS = 3600
_IDLE_SECONDS = 30
_NOBODY = 65534
# The pod's only process. It ends once nothing that `kubectl exec` started has been in the container for a while.
# The kubelet signals only this process, and kills the rest when it exits. So it passes SIGTERM on, and waits for them.
# In a pod's command, the kubelet would turn $$ into $.
_WATCHDOG = """\
left={first}; idle={idle}; trap '[ ${{$}} != 1 ] || kill -TERM -1; left=1; idle=1' TERM
while [ $left -gt 0 ]; do
  sleep 1; left=$((left - 1)); set -- /proc/[0-9]*; [ $# -le 1 ] || left=$idle
done"""
# What the "restricted" Pod Security Standard asks for.
_UNPRIVILEGED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "runAsUser": _NOBODY,
    "seccompProfile": {"type": "RuntimeDefault"},
}
_NOT_FROM_TEMPLATE = (
    *("priority", "priorityClassName", "preemptionPolicy"),  # a critical priority makes the kubelet evict other pods
    *("hostname", "subdomain"),  # all pods would have one name
    *("hostPID", "shareProcessNamespace"),  # among other processes, the pod's own would never know that it is alone
)
_OF_THE_JOB = ("args", "livenessProbe", "readinessProbe", "startupProbe", "lifecycle", "ports")


class _Metadata(msgspec.Struct):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Template(msgspec.Struct):
    spec: dict[str, Any] = {}
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


class _Container(msgspec.Struct, rename="camel"):
    env: list[dict[str, Any]] = []
    volume_mounts: list[dict[str, Any]] = []


class _Spec(msgspec.Struct):
    """The shapes that preflight relies on. The API server checks the rest."""

    containers: list[_Container] = []
    volumes: list[dict[str, Any]] = []


def read_template(path: str | None) -> Template:
    """Read a Pod's manifest, of which everything may be left out. Raises InputError."""
    if not path:
        return Template()
    import yaml  # slow to import, and every run would pay for it

    try:
        documents = [found for found in yaml.safe_load_all(Path(path).expanduser().read_bytes()) if found is not None]
        if len(documents) != 1:
            raise ValueError(f"it holds {len(documents)} manifests, and must hold one")
        template = msgspec.convert(documents[0], Template)
        if (kind := documents[0].get("kind", "Pod")) != "Pod":
            raise ValueError(f"it holds a {kind}; give a Pod, such as what stands under a Job's `template`")
        if unknown := documents[0].keys() - {"apiVersion", "kind", "metadata", "spec", "status"}:
            raise ValueError(f"a Pod has no field {min(map(str, unknown))}; its fields go under `spec`")
        if len(msgspec.convert(template.spec, _Spec).containers) > 1:
            raise ValueError("it has several containers; keep only the one to check")
        return template
    except OSError as error:
        raise InputError(f"--pod-template: cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, msgspec.ValidationError, ValueError) as error:
        raise InputError(f"--pod-template: {path}: {one_line(str(error))}") from None


def pod_manifest(template: Template, options: Options, run_id: str, first_wait: float, for_job: bool) -> dict[str, Any]:
    """Return the pod, less its name and node. It waits `first_wait` seconds for preflight to come."""
    spec = {key: value for key, value in copy.deepcopy(template.spec).items() if key not in _NOT_FROM_TEMPLATE}
    given = (spec.get("containers") or [{}])[0]
    container = {key: value for key, value in given.items() if key not in _OF_THE_JOB}
    container.setdefault("name", "preflight")
    container["image"] = options.image or container.get("image")
    if not container["image"]:
        raise InputError("--kube-nodes needs --image, with an image that has Python and, for the all_reduce, torch")
    container["command"] = ["/bin/sh", "-c", _WATCHDOG.format(first=round(first_wait), idle=_IDLE_SECONDS)]
    if "securityContext" not in spec:
        container.setdefault("securityContext", _UNPRIVILEGED)
    machine = {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    container["env"] = [
        *(variable for variable in container.get("env", []) if variable.get("name") != "NODE_NAME"),
        machine,
    ]
    mounts = container.setdefault("volumeMounts", [])
    if not any(mount.get("mountPath") == "/dev/shm" for mount in mounts):
        mounts.append({"name": "preflight-shm", "mountPath": "/dev/shm"})
        spec.setdefault("volumes", []).append({"name": "preflight-shm", "emptyDir": {"medium": "Memory"}})
    if not for_job:  # a job runs for as long as it takes
        spec.setdefault("activeDeadlineSeconds", _DEADLINE_SECONDS)
    spec = {"automountServiceAccountToken": False, "enableServiceLinks": False, **spec}
    grace = 1 + math.ceil(options.stop_timeout) * for_job
    spec |= {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": grace}
    # A service mesh's sidecar would catch the probes, and keep the pod from ending.
    labels = {"sidecar.istio.io/inject": "false", **template.metadata.labels, LABEL: "preflight", RUN_LABEL: run_id}
    metadata = {"labels": labels, "annotations": template.metadata.annotations}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
