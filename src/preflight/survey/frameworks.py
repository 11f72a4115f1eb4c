"""Look for what the job requires, and try its frameworks' ports."""

from __future__ import annotations

from dataclasses import replace

from preflight.model import calls
from preflight.model.framework_ports import head_ports
from preflight.model.frameworks import RAY_WORKER_PORTS
from preflight.model.ports import PortRange, PortScan
from preflight.model.rendezvous import Binding
from preflight.survey.cluster import Cluster
from preflight.survey.mesh import Mesh
from preflight.survey.ports import scan_ranges


async def _lacking_program(cluster: Cluster, program: str) -> list[str]:
    """Return the nodes that lack COMMAND's program, if enough others have it. Otherwise COMMAND is likely wrong."""
    folder = calls.working_folder()
    answers = await cluster.ask_each(cluster.observations.nodes, lambda a: calls.prepare_job(a, program, folder))
    lacking = [node for node, answer in answers.items() if not answer.found]
    return lacking if len(answers) - len(lacking) >= (cluster.options.need or 0) else []


async def read_needs(cluster: Cluster) -> None:
    options, needs = cluster.options, cluster.observations.needs
    if options.require_import:
        needs = replace(needs, missing=await cluster.ask_each(cluster.observations.nodes, calls.missing))
    if options.program and (lacking := await _lacking_program(cluster, options.program)):
        more = {node: {**needs.missing.get(node, {}), options.program: "no such command"} for node in lacking}
        needs = replace(needs, missing=needs.missing | more)
    if options.script or options.other_scripts:
        needs = replace(needs, scripts=await cluster.ask_each(cluster.observations.nodes, calls.scripts))
    is_readable = not (options.accelerate and options.accelerate.is_elsewhere)
    if is_readable and (options.accelerate or "accelerate" in options.framework):
        needs = replace(needs, accelerate=await cluster.ask_each(cluster.observations.nodes, calls.accelerate_file))
    if options.framework:
        needs = replace(needs, facts=await cluster.ask_each(cluster.observations.nodes, calls.framework_facts))
    if needs is not cluster.observations.needs:
        cluster.record(needs=needs)


async def _bind(cluster: Cluster, node: str, port: int) -> Binding | None:
    binding = await cluster.ask(node, lambda agent: calls.hold_master(agent, port))
    await cluster.ask(node, calls.release_master)
    return binding


async def _scan(cluster: Cluster, mesh: Mesh, head: str, free_ports: list[int]) -> list[PortScan]:
    endpoints = {node: own[0] for node, own in cluster.assessment.view.chosen.items()}
    ranges = [{endpoints[head]: PortRange(port, port)} for port in free_ports if head in endpoints]
    if "ray" in cluster.options.framework:
        ranges.append(dict.fromkeys(endpoints.values(), RAY_WORKER_PORTS))
    # With one port that is known to be open, a range that is wholly closed shows as closed and not as unreachable.
    listening = {endpoint: mesh.targets[endpoint].port for endpoint in endpoints.values()}
    return [scan for wanted in ranges for scan in await scan_ranges(cluster, wanted, listening, wanted, mesh.budget)]


async def check_ports(cluster: Cluster, mesh: Mesh) -> None:
    """Bind the ports that the frameworks fix on the first node, and scan those that the other nodes connect to."""
    head, ports = cluster.observations.hosts[0], [port for _, port in head_ports(cluster.observations)]
    bindings = {port.number: binding for port in ports if (binding := await _bind(cluster, head, port.number))}
    free = [
        port.number for port in ports if port.essential and port.number in bindings and not bindings[port.number].error
    ]
    scans = await _scan(cluster, mesh, head, free)
    cluster.record(needs=replace(cluster.observations.needs, head_ports=bindings, port_scans=scans))
