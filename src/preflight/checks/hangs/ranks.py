"""What each rank of a running job does."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from preflight.causes import Cause
from preflight.checks.fault import Fault
from preflight.checks.hangs.blame import spell_ranks
from preflight.hosts import brief
from preflight.model.live import stacks
from preflight.model.live.jobs import JobProcess
from preflight.model.live.observations import JobObservations
from preflight.model.live.readings import Flow, Usage
from preflight.model.report import Severity
from preflight.text import group_by

# A hung job still stirs. These rates, in bytes a second, are above what it does then.
_KEEP_ALIVE_RATE = 200  # on one socket of NCCL's RAS
_LOGGING_RATE = 8 << 10
_LINK_RATE = 64 << 10
_BUSY_SHARE = 0.05  # of one core
_MONITORS = ("wandb", "gpu_stats", "nvidia-smi", "tensorboard")  # they read and send, whatever the job does
_FILE_SYSTEM = re.compile(r"fuse|request_wait_answer|rpc_|nfs|ptlrpc|cl_sync_io|^ll_|ceph|cxiWait|cifs|smb|beegfs")
_KERNEL_WAITS = {
    "futex": "waiting for a lock or a collective",
    "nanosleep": "asleep",
    "poll|select": "waiting for a socket or a pipe",
    "wait_for_partner|pipe|fifo": "waiting for a pipe",
    "do_wait": "waiting for a child process",
    "sk_wait|wait_woken|unix_stream": "waiting for input",
}


@dataclass(frozen=True, eq=False)
class RankActivity:
    """One rank or launcher, over the whole watch."""

    member: JobProcess
    observations: JobObservations

    @cached_property
    def _history(self) -> list[Usage | None]:
        pid, samples = self.member.process.pid, self.observations.samples[self.member.node]
        return [next((usage for usage in sample.processes if usage.pid == pid), None) for sample in samples]

    @cached_property
    def usage(self) -> Usage:
        return self._history[-1] or Usage(self.member.process.pid)

    @cached_property
    def _family(self) -> list[Usage]:
        return [self.usage, *(child for child in self.usage.children if not child.name.startswith(_MONITORS))]

    def _always(self, pid: int, states: str) -> bool:
        families = ([usage, *usage.children] if usage else [] for usage in self._history)
        return all(any(own.pid == pid and own.state in states for own in family) for family in families)

    @property
    def is_gone(self) -> bool:
        return self._history[-1] is None

    @cached_property
    def is_stopped(self) -> bool:
        return self._always(self.usage.pid, "Tt") and not self.usage.all_cpu_seconds

    @cached_property
    def on_mount(self) -> Usage | None:
        """The process, be it the rank or one below it, that has waited for a file server all the time."""
        waiting = (own for own in self._family if _FILE_SYSTEM.search(own.waits_in) and not own.cpu_seconds)
        return next((own for own in waiting if self._always(own.pid, "DS") and not own.file_bytes), None)

    def is_store(self, flow: Flow) -> bool:
        return flow.port in self.observations.job.ports or flow.peer_port in self.observations.job.ports

    def _is_to_a_rank(self, flow: Flow) -> bool:
        job, node = self.observations.job, self.observations.addresses.node_of(flow.peer, self.member.node)
        return not self.is_store(flow) and (node in job.nodes if node else bool(job.unseen_ranks))

    @cached_property
    def exchanged_bytes(self) -> int:
        """What it has received from other ranks over TCP."""
        least = _KEEP_ALIVE_RATE * (self.observations.seconds + 1) if self.observations.job.uses_gpus else 0
        return sum(flow.received for flow in self.usage.flows if flow.received > least and self._is_to_a_rank(flow))

    @property
    def has_link_traffic(self) -> bool:
        return self.usage.link_bytes > _LINK_RATE * self.observations.seconds

    @cached_property
    def io_bytes(self) -> int:
        """What it has read or written, in files or at servers such as an object store. 0 for as little as a log."""
        flows = [flow for own in self._family for flow in own.flows]
        of_store = sum(flow.sent + flow.received for flow in flows if self.is_store(flow))  # it counts as files too
        remote = sum(flow.sent + flow.received for flow in flows if not self.is_store(flow))
        total = max(sum(own.file_bytes for own in self._family) - of_store, remote)
        return total if total > _LOGGING_RATE * self.observations.seconds else 0

    def _is_busy(self, usage: Usage) -> bool:
        """On a crowded node, a process that always wants a core may get little of one."""
        return usage.cpu_seconds > _BUSY_SHARE * self.observations.seconds or self._always(usage.pid, "R")

    @property
    def is_spinning(self) -> bool:
        return self._is_busy(self.usage)

    @property
    def has_busy_children(self) -> bool:
        return any(map(self._is_busy, self._family[1:]))

    @property
    def is_computing(self) -> bool:
        """Whether it surely works. With GPUs a rank also spins while it waits, so only its children tell."""
        return self.has_busy_children or (self.is_spinning and not self.observations.job.uses_gpus)

    @property
    def takes_steps(self) -> bool:
        """The main thread sleeps while autograd's runs. In a hang either may spin on the GPU, but not both."""
        return self.is_spinning and self.usage.backward_cpu_seconds > 0

    @cached_property
    def stack(self) -> stacks.Stack:
        return self.observations.stacks.get(self.member.key, [[]])[-1]

    @property
    def has_moved_on(self) -> bool:
        return len(set(map(stacks.place, self.observations.stacks.get(self.member.key, [])))) > 1

    @cached_property
    def collective(self) -> str:
        """The call in which its stack shows it waiting for others."""
        name = stacks.collective(self.stack)
        return "" if name == "backward" and self.is_computing else name

    @property
    def looks_waiting(self) -> bool:
        """Whether the kernel shows what it would for a rank in a collective."""
        if self.is_computing or stacks.waits_for_loader(self.stack):
            return False
        return "futex" in self.usage.waits_in or (self.observations.job.uses_gpus and self.is_spinning)

    def _kernel_view(self, usage: Usage) -> str:
        if usage.state in "Tt":
            return "stopped"
        if self._is_busy(usage):
            return "using the CPU"
        if usage.state == "D" or _FILE_SYSTEM.search(usage.waits_in):
            return f"blocked in the kernel{f' ({usage.waits_in})' if usage.waits_in else ''}"
        return next((text for name, text in _KERNEL_WAITS.items() if re.search(name, usage.waits_in)), "idle")

    def _workers(self) -> Iterator[str]:
        """Yield the places of the loader's workers that may be what holds the rank up."""
        for child in self._family[1:]:
            stack = self.observations.stacks.get((self.member.node, child.pid), [[]])[-1]
            if work := stacks.loader_work(stack):
                yield f"{stacks.describe(work)}, {self._kernel_view(child)}"
            elif not stack and child.name == "pt_data_worker" and not re.search("poll|futex", child.waits_in):
                yield self._kernel_view(child)

    @cached_property
    def where(self) -> str:
        if self.is_gone:
            return ""
        own = stacks.describe(self.stack)
        if not self.collective or self.is_stopped:
            own = ", ".join(filter(None, [own, self._kernel_view(self.usage)]))
        is_loading = stacks.waits_for_loader(self.stack) if self.stack else "poll" in self.usage.waits_in
        worker = next(self._workers(), "") if is_loading else ""
        return f"{stacks.describe(self.stack) or own}; its loader's worker: {worker}" if worker else own


def places(ranks: list[RankActivity]) -> list[str]:
    """Return one line for each place, with its ranks and their nodes. The rarest place comes first."""
    lines = []
    for where, group in sorted(group_by(ranks, lambda rank: rank.where).items(), key=lambda item: len(item[1])):
        pid = "" if group[1:] else f" (pid {group[0].usage.pid})"
        nodes = brief((rank.member.node for rank in group), 24)
        lines.append(f"{spell_ranks(rank.member.rank for rank in group)} on {nodes}{pid}: {where or 'gone'}")
    return lines


def fault_of(
    cause: Cause, blamed: list[RankActivity], ranks: list[RankActivity], severity: Severity, *more: str
) -> Fault:
    """Blame some ranks, and show where they and the others are."""
    numbers, others = [rank.member.rank for rank in blamed], set(ranks) - set(blamed)
    return Fault(
        cause=cause,
        values={"ranks": spell_ranks(numbers)},
        severity=severity,
        nodes=dict.fromkeys((rank.member.node for rank in blamed), ""),
        ranks=numbers,
        evidence=[*places(blamed), *more, *reversed(places([rank for rank in ranks if rank in others]))],
    )
