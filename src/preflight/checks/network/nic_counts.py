"""Nodes on which NCCL would spread its sockets over different numbers of interfaces."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.causes.job.settings import UNEVEN_INTERFACES
from preflight.checks.fault import Fault, SettingsFix
from preflight.checks.view import ClusterView
from preflight.model.gpu_use import visible_gpus
from preflight.model.job import NodeJob
from preflight.model.nccl import versions
from preflight.model.settings import NCCL_IFNAME

_RANKS_COMPARE_NOTES = (2, 29)  # before, each rank derives its channels for a peer from its own number of NICs
_MOST_RANKS_UNHARMED = 4  # up to here NCCL takes two channels for a peer, even with one NIC
_UNKNOWN_MBPS = 10_000  # what NCCL assumes


def _fastest(job: NodeJob) -> list[str]:
    speeds = {own.interface: job.info.link(own.interface).speed_mbps or _UNKNOWN_MBPS for own in job.sockets}
    return [name for name, speed in speeds.items() if speed == max(speeds.values())]


def nic_count_faults(view: ClusterView) -> Iterator[Fault]:
    """Report the nodes with more interfaces than others, where that breaks sends between ranks."""
    jobs = {node: view.jobs[node] for node in view.chosen}
    releases = [versions.known(job.info.software, job.info.torch) for job in jobs.values()]
    if (
        any(job.transport.is_rdma for job in jobs.values())
        or not all(release and release < _RANKS_COMPARE_NOTES for release in releases)
        or sum(len(visible_gpus(job.info)) for job in jobs.values()) <= _MOST_RANKS_UNHARMED
    ):
        return
    used = {node: _fastest(job) for node, job in jobs.items()}
    fewest = min(used, key=lambda node: len(used[node]))
    if more := {node: f"takes {', '.join(own)}" for node, own in used.items() if len(own) > len(used[fewest])}:
        yield Fault(
            cause=UNEVEN_INTERFACES,
            nodes=more,
            evidence=[f"{fewest} takes {', '.join(used[fewest])}"],
            settings_fix=SettingsFix(unset=[NCCL_IFNAME], chosen=(NCCL_IFNAME,)),
            predicts="nccl",
        )
