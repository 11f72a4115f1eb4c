"""Try the ways in which the job's ranks would meet."""

from __future__ import annotations

from dataclasses import replace

from preflight.advice.assess import Assessment
from preflight.model import calls
from preflight.model.network import Probe, Resolution, Target
from preflight.model.ports import Capacity
from preflight.model.rendezvous import Binding, InitFileTrial, InitPath, MasterPlan, MasterTrial
from preflight.model.storage import NO_ANSWER
from preflight.plan import master
from preflight.survey.cluster import Cluster
from preflight.survey.mesh import inspect_routes, probe_targets

_ADDRESSES_TRIED = 4
_PAYLOAD_BYTES = 64  # full-size packets are the mesh's business


async def _resolve_everywhere(cluster: Cluster, address: str, nodes: list[str]) -> dict[str, Resolution]:
    infos = cluster.observations.nodes
    if address == cluster.options.master_addr:
        return {node: infos[node].resolution(address) for node in nodes if infos[node].names}
    if any(address.partition("%")[0] in info.ips for info in infos.values()):
        return dict.fromkeys(nodes, Resolution([address]))
    names = await cluster.ask_each(nodes, lambda agent: calls.resolve(agent, [address]))
    return {node: found.answers.get(address, Resolution(error="no answer")) for node, found in names.items()}


def _target(address: str, port: int, node_index: int) -> Target:
    ip, _, zone = address.partition("%")
    return Target(ip, int(zone) if zone.isdigit() else 0, port, node_index, _PAYLOAD_BYTES)


async def _probe_master(
    cluster: Cluster, plan: MasterPlan, port: int, resolved: dict[str, Resolution]
) -> dict[str, dict[str, Probe]]:
    """Return each node's probes of the master's addresses, in the order that TCPStore tries them."""
    observations = cluster.observations
    index = observations.nodes[plan.node].index
    targets = {
        node: {address: _target(address, port, index) for address in found.as_tcpstore_tries[:_ADDRESSES_TRIED]}
        for node, found in resolved.items()
        if node in observations.nodes and found.addresses
    }
    untried = {
        (node, target): reason
        for node, own in targets.items()
        for target in own.values()
        if (reason := master.untried_reason(observations, node, plan.node, target.ip))
    }
    to_probe = {node: [t for t in own.values() if (node, t) not in untried] for node, own in targets.items()}
    # Where the mesh has failed throughout, this is only evidence, and not worth a second timeout.
    retry = plan.role != "fallback" and bool(cluster.assessment.view.chosen)
    results = await probe_targets(cluster, to_probe, retry)
    return {
        node: {address: untried.get((node, target)) or results[node][target] for address, target in own.items()}
        for node, own in targets.items()
        if node in results or not to_probe[node]
    }


async def _measure_capacity(cluster: Cluster, trial: MasterTrial) -> Capacity | None:
    """Hold connections to the master port from several nodes at once, as the ranks will."""
    observations = cluster.observations
    clients = [n for n, probe in trial.probes.items() if probe.ok and n != trial.plan.node and n in observations.nodes]
    if not clients or trial.plan.node not in observations.nodes:
        return None
    counts = master.store_connections(observations, clients)
    targets = {node: _target(trial.addresses[node], trial.binding.port, 0) for node in counts}
    parts = await cluster.ask_each(counts, lambda a: calls.keep_connections(a, targets[a.node], counts[a.node]))
    await cluster.ask_each(counts, calls.release_ports)
    wanted, opened = sum(p.wanted for p in parts.values()), sum(min(p.opened, p.wanted) for p in parts.values())
    return Capacity(wanted, opened, max((part.errno for part in parts.values()), default=0))


async def _connect_to_master(
    cluster: Cluster, plan: MasterPlan, binding: Binding, resolved: dict[str, Resolution]
) -> MasterTrial:
    if binding.error or plan.node not in cluster.observations.nodes:
        return MasterTrial(plan, binding, resolved, {})
    is_joined = plan.node in cluster.assessment.view.chosen
    probes = await _probe_master(cluster, plan, binding.port, resolved)
    addresses = {node: master.deciding_address(own) for node, own in probes.items()}
    trial = MasterTrial(plan, binding, resolved, {node: probes[node][at] for node, at in addresses.items()}, addresses)
    if is_joined and plan.role != "rank 0":
        trial = replace(trial, capacity=await _measure_capacity(cluster, trial))
    if trial.is_limited or any(probe.may_be_filtered for probe in trial.probes.values()):
        await inspect_routes(cluster, {plan.node: []})
    return trial


async def _try(cluster: Cluster, plan: MasterPlan, nodes: list[str]) -> bool:
    """Try one master, and tell whether it is worth trying another."""
    resolved = await _resolve_everywhere(cluster, plan.address, nodes)
    binding = await cluster.ask(plan.node, lambda agent: calls.hold_master(agent, plan.port))
    trial = await _connect_to_master(cluster, plan, binding, resolved) if binding else None
    await cluster.ask(plan.node, calls.release_master)
    cluster.record()
    if trial and plan.node in cluster.observations.nodes:
        cluster.record(master=[*cluster.observations.master, trial])
    return bool(binding) or plan.node not in cluster.observations.nodes


def _joined(assessment: Assessment) -> list[str]:
    return assessment.usable or list(assessment.view.chosen)


async def check_master(cluster: Cluster) -> None:
    """Try the job's own master. Nodes that the network does not join are not asked: their failure is known."""
    while cluster.observations.nodes:
        view, nodes = cluster.assessment.view, _joined(cluster.assessment)
        plan = master.job_plan(cluster.observations, nodes, view.address_of)
        if not plan or (nodes and plan.node not in view.chosen):
            break
        if not await _try(cluster, plan, nodes or list(cluster.observations.nodes)):
            return
    if cluster.options.rendezvous == "c10d":
        spares = set(cluster.assessment.spares)  # none of them becomes rank 0
        nodes = [node for node in _joined(cluster.assessment) if node not in spares]
        if plan := master.rank_zero_plan(cluster.observations, nodes):
            await _try(cluster, plan, nodes)


async def find_working_master(cluster: Cluster) -> None:
    """Try other addresses and ports until one works for all the usable nodes."""
    while True:
        assessment = cluster.assessment
        plan = master.fallback_plan(cluster.observations, assessment.usable, assessment.view.address_of)
        if not plan or not await _try(cluster, plan, assessment.usable):
            return


async def check_init_file(cluster: Cluster, path: str) -> None:
    """Test that every node can write the file's folder, sees what another puts there, and honours its lock."""
    paths = await cluster.ask_each(cluster.observations.nodes, lambda agent: calls.inspect_init_file(agent, path))
    writers = [node for node, found in paths.items() if not found.unwritable and not found.stalled]
    trials = [InitFileTrial(paths)]
    if writers:
        trials = [await _plant(cluster, path, paths, writers[0], writers)]
        strangers = [node for node, sighting in trials[0].sightings.items() if sighting != "ok"]
        if len(strangers) * 2 > len(writers):  # the first node may be the odd one
            trials.append(await _plant(cluster, path, paths, strangers[-1], writers))
    cluster.record(init_file=max(trials, key=lambda trial: list(trial.sightings.values()).count("ok")))


async def _plant(
    cluster: Cluster, path: str, paths: dict[str, InitPath], planter: str, nodes: list[str]
) -> InitFileTrial:
    scratch = f"{path}.preflight-{cluster.token[:8]}-{nodes.index(planter)}"
    planted = await cluster.ask(planter, lambda agent: calls.plant_file(agent, scratch))
    sightings = {planter: planted} if planted else {}
    if planted in ("ok", "unlockable"):
        others = dict.fromkeys(node for node in nodes if node != planter)
        sightings |= await cluster.ask_each(others, lambda agent: calls.look_for_file(agent, scratch))
    elif planted != NO_ANSWER:
        sightings |= {node: "unshared" for node in nodes if node != planter and planted}
    await cluster.ask(planter, calls.remove_scratch_files)
    return InitFileTrial(paths, planter, sightings)
