"""The stages of a run, in order. Each asks the assessment of the earlier ones what to test."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from preflight.hosts import HostList
from preflight.model.observations import EarlierFault, Observations
from preflight.model.ranks import backend_of
from preflight.options import Options
from preflight.survey import collective, counters, frameworks, gpu_health, rdma, rendezvous, storage, throughput
from preflight.survey.cluster import Cluster, Progress
from preflight.survey.inventory import Inventory
from preflight.survey.mesh import Mesh
from preflight.transport.pipe import Connect


async def _discover(cluster: Cluster, inventory: Inventory, mesh: Mesh, hosts: HostList, connect: Connect) -> None:
    """Get onto the nodes, learn what each has, and probe every address that a job could use."""

    async def while_waiting_for_logins() -> None:
        await inventory.await_names()
        await mesh.probe_early()

    with cluster.stage("connect"):
        await inventory.connect(hosts.hosts, connect, while_waiting_for_logins)
        await inventory.await_names()
    if not cluster.observations.nodes:
        return
    if cluster.options.sweep:  # this early, so that a link which flaps under the probes is not taken for a firewall
        await counters.read_counters(cluster)
    with cluster.stage("mesh"):
        await mesh.probe()
    with cluster.stage("torch and GPUs"):
        await inventory.await_equipment()
        await frameworks.read_needs(cluster)
    if cluster.options.checkpoint_dir:
        with cluster.stage("storage"):
            await storage.check_folders(cluster)
    with cluster.stage("mesh"):
        await mesh.probe_new_endpoints()
    with cluster.stage("ports"):
        await mesh.scan_ports()


async def _verify(cluster: Cluster, mesh: Mesh) -> None:
    """Choose a network, and try on it what the job will do."""
    options = cluster.options
    with cluster.stage("choose"):
        await throughput.compare_networks(cluster, mesh)
    with cluster.stage("rendezvous"):
        if options.init_file:
            await rendezvous.check_init_file(cluster, options.init_file)
        if options.checks_master:
            await rendezvous.check_master(cluster)
    if options.framework:
        with cluster.stage("frameworks"):
            await frameworks.check_ports(cluster, mesh)
    with cluster.stage("RDMA"):
        await rdma.probe_paths(cluster)
    if backend := backend_of(cluster.observations):
        with cluster.stage("collective"):
            await collective.verify(cluster, backend)


async def _measure(cluster: Cluster, mesh: Mesh) -> None:
    with cluster.stage("throughput"):
        await counters.read_counters(cluster)
        await throughput.sweep_links(cluster, mesh)
        await rdma.measure_bandwidth(cluster)
    if backend := backend_of(cluster.observations):
        with cluster.stage("bus bandwidth"):
            await collective.measure_bus_bandwidth(cluster, backend)
    await counters.read_counters(cluster)


async def _settle(cluster: Cluster) -> None:
    """Verify whatever a lost node or a late fault has changed in the recommendation."""
    await cluster.roll_call()
    if backend := backend_of(cluster.observations):
        with cluster.stage("collective"):
            await collective.verify(cluster, backend)
    if cluster.options.checks_master:
        with cluster.stage("rendezvous"):
            await rendezvous.find_working_master(cluster)


async def _stages(cluster: Cluster, inventory: Inventory, hosts: HostList, connect: Connect) -> None:
    mesh = Mesh(cluster)
    await _discover(cluster, inventory, mesh, hosts, connect)
    if cluster.observations.nodes:
        if cluster.options.sweep:
            await counters.read_activity(cluster)
        await _verify(cluster, mesh)
        if cluster.options.sweep:
            await _measure(cluster, mesh)
        await gpu_health.read_again(cluster)
        await _settle(cluster)


@asynccontextmanager
async def survey(
    hosts: HostList,
    options: Options,
    connect: Connect,
    progress: Progress,
    stop: asyncio.Event,
    earlier_attempts: Sequence[EarlierFault] = (),
) -> AsyncIterator[Cluster]:
    """Run the stages, or as many as come before `stop` is set. The agents stay until the block ends."""
    earlier = counters.earlier_sweep(options.previous) if options.previous else None
    if earlier and options.only:  # the counters since then hold the fault itself, and the flaps of its repair
        earlier = replace(earlier, boot_ids={}, counts={})
    names = [host.name for host in hosts.hosts]
    cluster = Cluster(Observations(options, names, hosts.pods, notes=hosts.notes, earlier_sweep=earlier), progress)
    cluster.record(earlier_attempts=earlier_attempts)
    inventory = Inventory(cluster)
    work, stopping = asyncio.create_task(_stages(cluster, inventory, hosts, connect)), asyncio.create_task(stop.wait())
    try:
        try:
            await asyncio.wait((work, stopping), return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                work.result()
            else:
                cluster.record(interrupted=True)
        finally:
            for task in (work, stopping):
                task.cancel()
            inventory.abandon()
            with suppress(asyncio.CancelledError, Exception):
                await work
        cluster.record()
        yield cluster
    finally:
        await cluster.close()
