"""Get into pods that are there already, and say why that fails."""

from __future__ import annotations

import asyncio
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial

from preflight.causes import access, pods
from preflight.errors import InputError
from preflight.hosts import Host
from preflight.model.observations import Loss
from preflight.options import Options
from preflight.text import quote
from preflight.transport.failures import last_lines
from preflight.transport.kube.kubectl import Kubectl
from preflight.transport.kube.listing import container_of
from preflight.transport.kube.objects import Event, Pod
from preflight.transport.pipe import Pipe, in_thread

_NO_SHELL = re.compile(r'exec: "/bin/sh"|executable file `/bin/sh` not found')  # runc's words, and crun's
_REFUSED = re.compile(r"\(Forbidden\)|is forbidden|Unauthorized")
_STATUS_SECONDS, _ASKING_SECONDS = 2, 6  # a pod's status lags behind its processes


def why_not_running(pod: Pod, container: str) -> Loss | None:
    """Return the scheduler's or the kubelet's reason why a container does not run, or None if it does."""
    status = pod.status
    states = {own.name: own.state for own in status.container_statuses}
    state = states.get(container)
    if pod.has_ended or (state and state.terminated):
        end = state and state.terminated
        exited = end and f"its container exited with status {end.exit_code} ({end.why or 'no reason given'})"
        return Loss(pods.POD_ENDED, last_lines((status.why or exited or status.phase).encode()))
    if state and not state.waiting:
        return None
    if unscheduled := status.unmet("PodScheduled"):
        return Loss(pods.POD_PENDING, unscheduled.why)
    waits = [own.state.waiting for own in status.init_container_statuses] + [state and state.waiting]
    why = next((wait.why for wait in waits if wait), "no machine has started it yet")
    return Loss(pods.POD_ENDED if why.startswith("CrashLoopBackOff") else pods.POD_PENDING, last_lines(why.encode()))


class RunningPods:
    def __init__(self, options: Options) -> None:
        self._options, self._kubectl, self._container = options, Kubectl(options), options.container

    def _pod_name(self, host: Host) -> str:
        return host.name

    async def await_start(self, host: Host) -> None:
        """A pod that is not running is reported as it is."""

    def command(self, host: Host) -> list[str]:
        """Return the words that run a program in the host's pod."""
        container = [f"--container={self._container}"] if self._container else []
        return [*self._kubectl.words, "exec", "--stdin", "--quiet", *container, self._pod_name(host), "--"]

    def _events(self, host: Host) -> list[Event]:
        """Return the pod's events, the oldest first, or none if they may not be read."""
        about = f"--field-selector=involvedObject.kind=Pod,involvedObject.name={self._pod_name(host)}"
        with suppress(InputError):
            return self._kubectl.get("events", Event, about)
        return []

    def _with_warning(self, host: Host, loss: Loss) -> Loss:
        """Only an event says why a container is still being created, such as for a volume or a network."""
        warnings = self._events(host) if loss.detail in ("ContainerCreating", "PodInitializing") else []
        last = next((event.why for event in reversed(warnings) if event.type == "Warning"), "")
        return Loss(loss.cause, last_lines(last.encode())) if last else loss

    def _explained(self, host: Host, detail: str) -> Loss:
        if _NO_SHELL.search(detail):
            return Loss(access.NO_PYTHON, "the image has no /bin/sh to start Python with")
        if _REFUSED.search(detail):
            return Loss(pods.EXEC_REFUSED, detail)
        return self._why_not_running(host) or Loss(pods.EXEC_FAILED, detail)

    def _why_not_running(self, host: Host) -> Loss | None:
        with suppress(InputError):
            found = self._kubectl.get("pods", Pod, f"--field-selector=metadata.name={self._pod_name(host)}")
            if not found or found[0].metadata.deletion_timestamp:
                return Loss(pods.POD_ENDED, "the pod was deleted or evicted")
            if loss := why_not_running(found[0], container_of(found[0], self._container)):
                return self._with_warning(host, loss)
        return None

    async def why_gone(self, host: Host) -> str:
        """Return what became of a pod whose agent has just ended, or nothing if it still runs or nobody says."""
        await asyncio.sleep(_STATUS_SECONDS)
        with suppress(asyncio.TimeoutError):
            if loss := await asyncio.wait_for(in_thread(partial(self._why_not_running, host)), _ASKING_SECONDS):
                return loss.detail
        return ""

    async def explain(self, host: Host, detail: str) -> Loss:
        """Return why `kubectl exec` started no shell, given what it printed."""
        detail = detail.replace("the launcher", "kubectl", 1)
        loss = await in_thread(partial(self._explained, host, detail))
        return replace(loss, login=" ".join(map(quote, [*self._kubectl.words[1:], self._pod_name(host)])))


class PodPipe:
    """The pipe to an agent in a pod. When the pod ends kubectl gives only an exit status, so this asks why."""

    def __init__(self, pipe: Pipe, running: RunningPods, host: Host) -> None:
        self.reader, self.peer_address = pipe.reader, pipe.peer_address
        self._pipe, self._running, self._host = pipe, running, host

    def write(self, data: bytes) -> None:
        self._pipe.write(data)

    async def why_ended(self) -> Loss:
        loss, why = await asyncio.gather(self._pipe.why_ended(), self._running.why_gone(self._host))
        return replace(loss, detail=why or loss.detail.replace("the launcher", "kubectl", 1))

    async def close(self, gently: bool) -> None:
        await self._pipe.close(gently)
