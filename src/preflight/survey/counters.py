"""Read the nodes' counters before and after a sweep's load."""

from __future__ import annotations

import statistics
import time
from collections.abc import Awaitable
from dataclasses import replace

from preflight.model import calls
from preflight.model.activity import Activity
from preflight.model.addresses import is_link_local, is_loopback
from preflight.model.counters import EarlierSweep, Reading, Snapshot
from preflight.model.job import NodeJob, jobs_of
from preflight.model.report import Report, unix_time
from preflight.saved import load_report
from preflight.survey.agent import Agent
from preflight.survey.cluster import Cluster

_MOST_INTERFACES = 64


def _interfaces(job: NodeJob) -> list[str]:
    """Return those that a job could use, whether or not they have a carrier at this moment."""
    routable = (a.interface for a in job.info.facts.addresses if not is_loopback(a.ip) and not is_link_local(a.ip))
    names = dict.fromkeys(name.partition(":")[0] for name in (*(e.interface for e in job.sockets), *routable))
    return list(names)[:_MOST_INTERFACES]


async def read_counters(cluster: Cluster) -> None:
    """Read only the RDMA ports that the job uses: on some others each read puts an error into the kernel's log."""
    jobs = jobs_of(cluster.observations)

    def read(agent: Agent) -> Awaitable[Snapshot]:
        job = jobs[agent.node]
        return calls.counters(agent, _interfaces(job), [port.name for port in job.transport.ports])

    reading = Reading(time.time(), await cluster.ask_each(jobs, read))
    cluster.record(counters=[*cluster.observations.counters, reading])


async def read_activity(cluster: Cluster) -> None:
    """Look for jobs that use no GPU. This must run while preflight itself is doing nothing on the nodes."""
    jobs = jobs_of(cluster.observations)

    def read(agent: Agent) -> Awaitable[Activity]:
        job = jobs[agent.node]
        return calls.activity(agent, _interfaces(job), [port.name for port in job.transport.ports])

    found, infos = await cluster.ask_each(jobs, read), cluster.observations.nodes
    cluster.record(nodes={node: replace(info, activity=found.get(node)) for node, info in infos.items()})


def _usual_speeds(report: Report) -> dict[tuple[str, str], float]:
    found: dict[tuple[str, str], float] = {}
    for network in report.networks:
        by_speed = sorted(network.transfers, key=lambda transfer: transfer.gbps)
        if best := {node: transfer.gbps for transfer in by_speed for node in (transfer.source, transfer.target)}:
            usual = statistics.median(best.values())
            found |= {(node, member.interface): usual for node, member in network.members.items()}
    return found


def earlier_sweep(path: str) -> EarlierSweep | None:
    """Return the counters of a saved report, or None where it does not say when it was made."""
    report = load_report(path)
    if (started := unix_time(report.started)) is None:
        return None
    return EarlierSweep(
        started,
        {n.name: n.boot_id for n in report.nodes},
        {n.name: n.counters for n in report.nodes},
        _usual_speeds(report),
    )
