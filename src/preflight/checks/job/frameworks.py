"""Addresses that vLLM, SGLang, Ray, DeepSpeed, accelerate or JAX would advertise, and what else they need."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from preflight.causes.job import frameworks
from preflight.causes.network.connections import CLOSED_FRAMEWORK_PORTS
from preflight.checks.fault import Fault, SettingsFix
from preflight.checks.job.accelerate import accelerate_faults
from preflight.checks.job.proxy import proxy_faults
from preflight.checks.network import firewall
from preflight.checks.network.advertised import is_address, untested_name, why_unreachable
from preflight.checks.network.ports import describe_closed
from preflight.checks.view import ClusterView
from preflight.model.framework_ports import head_ports
from preflight.model.frameworks import FRAMEWORKS, RAY_NODE_IP, RAY_PORT, Advertised
from preflight.model.gpu_use import visible_gpus
from preflight.model.observations import Observations
from preflight.model.ports import restrictions
from preflight.model.rendezvous import Binding

_RAY_HEAD_PROCESS = "gcs_server"
_READ_NO_VARIABLE = {"ray": frameworks.RAY_ADDRESS, "deepspeed": frameworks.DEEPSPEED_ADDRESS}


def _advertised(view: ClusterView, name: str, by_itself: bool = False) -> dict[str, Advertised]:
    """Return what a framework would advertise on each node that the chosen network joins.

    `by_itself` is for a job that does not pass on the variable that holds the address.
    """
    framework, observations = FRAMEWORKS[name], view.observations
    head, facts = observations.hosts[0], observations.needs.facts
    if by_itself:
        facts = {node: replace(own, env={}) for node, own in facts.items()}
    nodes = [node for node in view.chosen if node in facts and (framework.every_node_advertises or node == head)]
    found = {node: framework.choose(observations.nodes[node], facts[node]) for node in nodes}
    if name == "ray" and head in view.chosen:  # a worker takes the address of its route to the head
        for node, probe in view.topology.probes[view.chosen[head][0]].items():
            if node != head and node in found and RAY_NODE_IP not in facts[node].env and probe.source:
                found[node] = Advertised(probe.source, "the address of its route to the head")
    return found


def _own_addresses(view: ClusterView, names: Sequence[str]) -> SettingsFix:
    """Give all the frameworks each node's verified address, since vLLM and Ray must agree on it."""
    variables = [FRAMEWORKS[name].variable for name in names if FRAMEWORKS[name].every_node_advertises]
    return SettingsFix(node_env={node: dict.fromkeys(variables, view.address_of(node)) for node in view.chosen})


def _address_faults(view: ClusterView, name: str, own_addresses: SettingsFix) -> Iterator[Fault]:
    framework = FRAMEWORKS[name]
    settings_fix = own_addresses if framework.every_node_advertises else SettingsFix(chosen=(framework.variable,))
    for node, (address, origin) in _advertised(view, name).items():
        if address and not is_address(address):
            yield untested_name(node, framework.title, f"{address} ({origin})")
        elif evidence := why_unreachable(view, node, address):
            yield Fault(
                cause=_READ_NO_VARIABLE.get(name, frameworks.SERVER_ADDRESS),
                values={"framework": framework.title, "variable": framework.variable},
                nodes={node: f"takes {address or 'no address'}, {origin}; {view.address_of(node)} works"},
                evidence=evidence,
                settings_fix=settings_fix,
            )


def _jax_faults(view: ClusterView) -> Iterator[Fault]:
    """No variable fixes these. On GPUs the collectives are NCCL's, so only work on the CPU would fail."""
    for node, (address, origin) in _advertised(view, "jax").items():
        if evidence := why_unreachable(view, node, address):
            fault = Fault(
                cause=frameworks.JAX_ADDRESS,
                nodes={node: f"takes {address}, {origin}; {view.address_of(node)} works"},
                evidence=evidence,
                excludes=True,
            )
            yield fault.as_warning() if visible_gpus(view.jobs[node].info) else fault


def _lacking_build_tools(observations: Observations) -> Iterator[Fault]:
    """Warn only, since a job may use no operator, or built ones. A COMMAND gets its Python's folder on the PATH."""
    for node, facts in observations.needs.facts.items():
        details = [
            f"{tool} is not on the PATH" + f", though there is {path}" * bool(path)
            for tool, path in facts.lacking_tools.items()
            if not (path and observations.options.starts_job)
        ]
        if details and node in observations.nodes:
            yield Fault(cause=frameworks.NO_BUILD_TOOL, severity="warn", nodes={node: "; ".join(details)})


def _options_that_must_be_given(view: ClusterView, name: str) -> Iterator[Fault]:
    """Report an address that works only if the job's command line passes it on, which preflight cannot see."""
    for node, (address, origin) in _advertised(view, name, by_itself=True).items():
        if is_address(address) and why_unreachable(view, node, address):
            detail = f"without the option it takes {address}, {origin}"
            yield Fault(cause=_READ_NO_VARIABLE[name], severity="info", nodes={node: detail})


def _disagreements(view: ClusterView, settings_fix: SettingsFix) -> Iterator[Fault]:
    """Older releases of vLLM ask Ray for their nodes by address, and need the two to have chosen the same ones."""
    of_ray = _advertised(view, "ray")
    differing = {
        node: f"vLLM takes {own.address}, and Ray {of_ray[node].address}"
        for node, own in _advertised(view, "vllm").items()
        if own.address != of_ray[node].address
    }
    if differing:
        yield Fault(
            cause=frameworks.RAY_DISAGREES,
            severity="warn",
            nodes=differing,
            settings_fix=settings_fix,
        )


def _taken_ports(observations: Observations) -> Iterator[Fault]:
    head = observations.hosts[0]
    ray_runs = observations.needs.head_ports.get(RAY_PORT, Binding()).owner.startswith(_RAY_HEAD_PROCESS)
    if ray_runs and head in observations.nodes:
        yield Fault(
            cause=frameworks.RAY_RUNS_ALREADY,
            # vLLM joins a Ray that runs already.
            severity="info" if "vllm" in observations.options.framework else "warn",
            nodes={head: f"port {RAY_PORT} is held by {observations.needs.head_ports[RAY_PORT].owner}"},
        )
    for title, port in head_ports(observations) if head in observations.nodes else ():
        if ray_runs and title == FRAMEWORKS["ray"].title:
            continue
        if (binding := observations.needs.head_ports.get(port.number)) and binding.error:
            owner = f", held by {binding.owner}" if binding.owner else ""
            yield Fault(
                cause=frameworks.PORT_TAKEN,
                severity="fail" if port.essential else "warn",
                nodes={head: f"port {port.number} of {title}'s {port.use}: {binding.error}{owner}"},
                commands={head: f"ss -tanp 'sport = :{port.number}'"},
            )


def _closed_ports(view: ClusterView) -> Iterator[Fault]:
    alive = (
        scan
        for scan in view.observations.needs.port_scans
        if scan.source in view.jobs and scan.target.node in view.jobs
    )
    blocks = firewall.address_blocks(view.main.members.values())
    for found in restrictions(alive):
        scan = found.scan
        if scan.is_partly_closed:  # a connection limit is reported with NCCL's own ports
            yield Fault(
                cause=CLOSED_FRAMEWORK_PORTS,
                values={"side": found.direction},
                nodes={found.node: ""},
                evidence=[f"{scan.source} -> {scan.target.node} {scan.target}: {describe_closed(scan)}"],
                commands={
                    found.node: firewall.allow_commands(view, found.node, [found.direction], blocks, [scan.within])
                },
                excludes=True,
            )


def framework_faults(view: ClusterView) -> Iterator[Fault]:
    observations = view.observations
    names = list(dict.fromkeys(observations.options.framework))
    if not names:
        return
    yield from _taken_ports(observations)
    if "deepspeed" in names:
        yield from _lacking_build_tools(observations)
    if len(view.chosen) < 2:  # a node reaches itself at any address
        return
    if "jax" in names:
        names.remove("jax")
        yield from _jax_faults(view)
    # With a master named, the job gives DeepSpeed --master_addr, and that address has its own check.
    discovering = [n for n in names if n in FRAMEWORKS and not (n == "deepspeed" and observations.options.master_addr)]
    settings_fix = _own_addresses(view, discovering)
    faults = [fault for name in discovering for fault in _address_faults(view, name, settings_fix)]
    yield from faults
    for name, cause in _READ_NO_VARIABLE.items():
        if name in names and not any(fault.cause is cause for fault in faults):
            yield from _options_that_must_be_given(view, name)
    if {"vllm", "ray"} <= set(names) and not faults:
        yield from _disagreements(view, settings_fix)
    yield from proxy_faults(view)
    if "accelerate" in names and not observations.options.accelerate:
        yield from accelerate_faults(view)
    yield from _closed_ports(view)
