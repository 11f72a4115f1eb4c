"""Which pods or Kubernetes nodes a run is about."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from preflight.errors import InputError
from preflight.hosts import Host, HostList, brief, load_hosts
from preflight.hosts.load import without_excluded
from preflight.options import Options
from preflight.transport.kube.kubectl import Kubectl
from preflight.transport.kube.objects import KubeNode, Pod

DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_INDEX_KEYS = (
    *("batch.kubernetes.io/job-completion-index", "apps.kubernetes.io/pod-index"),
    *("training.kubeflow.org/replica-index", "volcano.sh/task-index"),
)
_ROLE_KEYS = ("training.kubeflow.org/replica-type", "volcano.sh/task-spec")  # the index restarts in each role


def find_hosts(
    source: str | os.PathLike[str] | Sequence[str] | None, exclude: Sequence[str], options: Options
) -> HostList:
    """Return the pods or Kubernetes nodes that the options select, or else the host list. Raises InputError."""
    if not options.uses_kubectl:
        return load_hosts(source, exclude, groups=options.group, has_python=bool(options.python))
    if source is not None:
        raise InputError(f"--hosts and {'--pods' if options.pods else '--kube-nodes'} both name the hosts; give one")
    return without_excluded(_pods(options) if options.pods else _nodes(options), exclude)


def _naturally(name: str) -> list[str]:
    """Return a key that sorts pod-2 before pod-10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _position(pod: Pod) -> tuple[list[str], str, list[str]]:
    """Return a pod's owner, role and index, or its name for want of an index. A replacement has the same."""
    marks = pod.metadata.annotations | pod.metadata.labels
    owner = next((reference.name for reference in pod.metadata.owner_references), "")
    role = next((marks[key] for key in _ROLE_KEYS if key in marks), "")
    index = next((marks[key] for key in _INDEX_KEYS if key in marks), pod.metadata.name)
    return _naturally(owner), role, _naturally(index)


def container_of(pod: Pod, wanted: str | None) -> str:
    """Return the container to check. kubectl would take the first of several, which may be a sidecar."""
    names = [container.name for container in pod.spec.containers]
    wanted = wanted or (names[0] if len(names) == 1 else pod.metadata.annotations.get(DEFAULT_CONTAINER))
    if wanted in names:
        return wanted
    problem = f"has no container named {wanted}" if wanted else "has several containers"
    raise InputError(f"pod {pod.metadata.name} {problem}; give --container with one of: {', '.join(names)}")


def _pods(options: Options) -> HostList:
    pods = Kubectl(options).get("pods", Pod, f"--selector={options.pods}")
    if not pods:
        where = f"namespace {options.namespace}" if options.namespace else "kubectl's namespace (see --namespace)"
        raise InputError(
            f"--pods: no pod in {where} has the labels {options.pods}; `kubectl get pods --show-labels` lists them"
        )
    gone = {pod.metadata.name for pod in pods if pod.has_ended or pod.metadata.deletion_timestamp}
    filled = {str(_position(pod)) for pod in pods if pod.metadata.name not in gone}
    hosts, replaced = [], []
    for pod in sorted(pods, key=_position):
        if pod.metadata.name in gone and str(_position(pod)) in filled:
            replaced.append(pod.metadata.name)
        else:
            container_of(pod, options.container)
            hosts.append(Host(pod.metadata.name, machine=pod.spec.node_name))
    return HostList(hosts, [f"Left out, since newer pods have replaced them: {brief(replaced)}."] if replaced else [])


def selected_nodes(options: Options) -> list[KubeNode]:
    selector = [] if options.kube_nodes == "all" else [f"--selector={options.kube_nodes}"]
    return Kubectl(options).get("nodes", KubeNode, *selector)


def _nodes(options: Options) -> HostList:
    """Each host is named after its machine, and not its pod, so that one sweep can be compared with the next."""
    names = sorted((node.metadata.name for node in selected_nodes(options)), key=_naturally)
    if not names:
        raise InputError(
            f"--kube-nodes: no node has the labels {options.kube_nodes}; `kubectl get nodes --show-labels` lists them"
        )
    notes = [] if options.sweep else ["preflight removes its pods afterwards, so their addresses serve no later job."]
    return HostList([Host(name, machine=name) for name in names], notes)
