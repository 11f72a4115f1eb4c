"""Start a pod on each Kubernetes node, and remove them all afterwards."""

from __future__ import annotations

import asyncio
import secrets
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import msgspec

from preflight.causes import pods
from preflight.errors import InputError
from preflight.hosts import Host, HostList
from preflight.model.observations import Loss
from preflight.options import Options
from preflight.transport.failures import last_lines
from preflight.transport.kube.listing import selected_nodes
from preflight.transport.kube.manifest import LABEL, RUN_LABEL, pod_manifest, read_template
from preflight.transport.kube.objects import Pod
from preflight.transport.kube.running import RunningPods, why_not_running
from preflight.transport.pipe import NodeLost, in_thread

_RIGHTS = (*((verb, "pods") for verb in ("create", "get", "list", "delete")), ("create", "pods", "--subresource=exec"))
_HOPELESS = ("ErrImage", "ImagePullBackOff", "InvalidImageName", "CreateContainer", "RunContainerError")
_SECONDS_PER_POD = 0.25  # kubectl creates and deletes them one by one
_PULL_SECONDS = 900  # a training image is many gigabytes
_REMOVAL_SECONDS = 20


class OwnPods(RunningPods):
    def __init__(self, hosts: HostList, options: Options, for_job: bool) -> None:
        super().__init__(options)
        run_id = secrets.token_hex(4)
        self._selector = f"--selector={RUN_LABEL}={run_id}"
        self._names = {host.name: f"preflight-{run_id}-{index}" for index, host in enumerate(hosts.hosts)}
        self._batch_seconds = _SECONDS_PER_POD * len(self._names)
        first_wait = max(options.start_timeout, Options.start_timeout) + self._batch_seconds
        self._manifest = pod_manifest(read_template(options.pod_template), options, run_id, first_wait, for_job)
        self._container = self._manifest["spec"]["containers"][0]["name"]
        self._removal_seconds = _REMOVAL_SECONDS + self._manifest["spec"]["terminationGracePeriodSeconds"]
        self._not_created: dict[str, Loss] = {}
        self._pods: dict[str, Pod] = {}
        self._listed_at, self._listing = 0.0, asyncio.Lock()

    def _pod_name(self, host: Host) -> str:
        return self._names[host.name]

    def require_rights(self) -> None:
        """Start no pod that could not be entered or removed."""
        denied = [right for right in _RIGHTS if self._kubectl.run("auth", "can-i", *right).stdout.startswith(b"no")]
        if denied:
            rights = ", ".join(" ".join(right).replace(" --subresource=", "/") for right in denied)
            raise InputError(
                f"--kube-nodes: you lack these rights in {self._options.namespace or 'the current namespace'}: "
                f"{rights}. Ask the cluster's admin for them, or give another --namespace"
            )

    def start_remover(self) -> subprocess.Popen[bytes]:
        """Start the process that deletes the pods when its input ends, and so also if preflight is killed."""
        delete = [*self._kubectl.words, "delete", "pods", self._selector, f"--timeout={self._removal_seconds}s"]
        return subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _; exec "$@" >/dev/null 2>&1', "sh", *delete],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def remove(self, remover: subprocess.Popen[bytes]) -> None:
        with suppress(subprocess.TimeoutExpired):
            remover.communicate(timeout=self._removal_seconds + self._batch_seconds)
        if remover.returncode != 0:
            command = " ".join([*self._kubectl.words, "get", "pods", self._selector])
            print(f"preflight: Some pods may be left. They end by themselves. See: {command}", file=sys.stderr)

    def _not_ready(self) -> dict[str, Loss]:
        conditions = {node.metadata.name: node.status.unmet("Ready") for node in selected_nodes(self._options)}
        return {name: Loss(pods.MACHINE_NOT_READY, down.why) for name, down in conditions.items() if down}

    def create(self, remover_input: int) -> None:
        """Create the pods. kubectl holds the remover's input open, so that no pod comes after the removal."""
        # Those of runs that lost their own machine, and have ended since.
        ended = "--field-selector=status.phase!=Pending,status.phase!=Running"
        self._kubectl.run("delete", "pods", f"--selector={LABEL}=preflight,{RUN_LABEL}", ended, "--wait=false")
        self._not_created |= self._not_ready()  # a pod there could neither start nor be removed
        wanted = {node: name for node, name in self._names.items() if node not in self._not_created}
        if not wanted:
            return
        metadata, spec = self._manifest["metadata"], self._manifest["spec"]
        # With nodeName the scheduler takes no part, so it preempts nobody, and a cordoned node is checked too.
        items = [
            self._manifest | {"metadata": metadata | {"name": name}, "spec": spec | {"nodeName": node}}
            for node, name in wanted.items()
        ]
        done = self._kubectl.run(
            *("create", "--filename=-", "--output=name"),
            stdin=msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items}),
            more_seconds=self._batch_seconds,
            pass_fds=(remover_input,),
        )
        created, errors = done.stdout.decode().split(), done.stderr.decode(errors="replace")
        if not created and "quota" not in errors:
            raise InputError(f"--kube-nodes: no pod could be created: {last_lines(done.stderr, 1)}")
        for node, name in wanted.items():
            if f"pod/{name}" not in created:
                own = errors.partition(f'"{name}" is ')[2].partition("\n")[0]
                self._not_created[node] = Loss(pods.POD_NOT_STARTED, own or last_lines(done.stderr, 1))

    async def _latest(self, host: Host) -> Pod | None:
        """Return the pod as it is about now. One listing serves all that wait."""
        async with self._listing:
            if time.monotonic() - self._listed_at > 1:
                with suppress(InputError):  # the API server may answer the next time
                    found = await in_thread(partial(self._kubectl.get, "pods", Pod, self._selector))
                    self._pods = {pod.metadata.name: pod for pod in found}
                self._listed_at = time.monotonic()
        return self._pods.get(self._pod_name(host))

    async def _is_pulling(self, host: Host) -> bool:
        events = await in_thread(partial(self._events, host))
        return bool(events) and events[-1].reason == "Pulling"

    async def await_start(self, host: Host) -> None:
        """Wait for --start-timeout, and for longer while the image is being pulled. Raises NodeLost."""
        if loss := self._not_created.get(host.name):
            raise NodeLost(loss.cause, loss.detail)
        began = time.monotonic()
        deadline, was_pulling = began + self._options.start_timeout, False
        while True:
            pod = await self._latest(host)
            loss = why_not_running(pod, self._container or "") if pod else Loss(pods.POD_PENDING, "it is not listed")
            if not loss:
                return
            if loss.cause is pods.POD_ENDED or loss.detail.startswith(_HOPELESS):
                break
            if time.monotonic() > deadline:
                is_pulling = time.monotonic() - began < _PULL_SECONDS and await self._is_pulling(host)
                if not (is_pulling or was_pulling):  # after the pull, the container needs its own time
                    break
                deadline, was_pulling = time.monotonic() + self._options.start_timeout, is_pulling
            await asyncio.sleep(0.5)
        if pod and not (pod.has_ended or pod.status.container_statuses):
            # No kubelet has seen it, and a dead machine counts as Ready for most of a minute.
            with suppress(InputError):
                if down := (await in_thread(self._not_ready)).get(host.name):
                    raise NodeLost(down.cause, down.detail)
        raise NodeLost(pods.POD_NOT_STARTED, (await in_thread(partial(self._with_warning, host, loss))).detail)


@asynccontextmanager
async def pods_of(hosts: HostList, options: Options, for_job: bool) -> AsyncIterator[RunningPods]:
    """Give the way into the hosts' pods. Under --kube-nodes they exist only within the block."""
    if options.pods:
        yield RunningPods(options)
        return
    own = OwnPods(hosts, options, for_job)
    await in_thread(own.require_rights)
    remover = own.start_remover()
    try:
        assert remover.stdin
        await in_thread(partial(own.create, remover.stdin.fileno()))
        yield own
    finally:
        await in_thread(partial(own.remove, remover))
