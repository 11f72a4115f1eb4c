"""RDMA ports that are down, missing or slow. They are compared along rails, and never by name."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from preflight.causes.rdma import ports as causes
from preflight.checks.fault import Fault
from preflight.checks.rdma.obstacles import describe_states, lacks_subnet_manager, physical_infiniband, ports_of
from preflight.model.gpu_use import installed_count
from preflight.model.job import Jobs, NodeJob
from preflight.model.nccl.transport import admitted, named
from preflight.model.rails import Rail
from preflight.model.rdma import INFINIBAND, SLINGSHOT, RdmaPort
from preflight.text import count, quote

_LEAST_SERVER_GPUS = 4
_LEAST_FABRIC_GBPS = 100


def _status_command(ports: list[RdmaPort]) -> str:
    """Return a command that shows the links of these ports."""
    if any(port.link_layer == SLINGSHOT for port in ports):
        return "cxi_stat"
    return f"ibstat {quote(ports[0].device)}" if len(ports) == 1 else "ibstat"


def _carries_data(jobs: Jobs, rail: Rail) -> bool:
    return any(jobs[node].transport.carries(port) for node, port in rail.ports.items())


def _first_node(rails: list[Rail]) -> str:
    return next(iter(rails[0].ports))


def _down_ports(job: NodeJob) -> list[RdmaPort]:
    """Return the ports that the job would open if they were active."""
    return [port for port in ports_of(job) if not port.is_active and port.accessible and admitted(port, job.env)]


def _missing_rails(jobs: Jobs, rails: list[Rail]) -> dict[str, list[Rail]]:
    """Return the usual rails that each node has no port on, unless it has as many of another kind in their place."""
    missing, extra = defaultdict(list), Counter[str]()
    for rail in rails:
        if not rail.is_usual:
            extra.update(node for node, port in rail.ports.items() if jobs[node].transport.carries(port))
        elif 2 * len(rail.ports) >= len(jobs):
            for node in jobs.keys() - rail.ports.keys():
                missing[node].append(rail)
    return {
        node: own
        for node, own in missing.items()
        if len(own) > extra[node] or jobs[node].transport.name != jobs[_first_node(own)].transport.name
    }


def _ports_for(jobs: Jobs, node: str, missing: list[Rail], down: list[RdmaPort]) -> list[RdmaPort]:
    """Return the down ports that should be on these rails: those in the others' slots, or else any of their kind."""
    if not missing:
        return []
    usual = [next(iter(rail.ports.values())) for rail in missing]
    kinds = {(port.link_layer, port.model) for port in usual}

    def installed(name: str) -> int:
        return sum((port.link_layer, port.model) in kinds for port in ports_of(jobs[name]))

    if installed(node) < installed(_first_node(missing)):
        return []  # a NIC is gone, and the down ones are spare
    alike = [port for port in down if (port.link_layer, port.model) in kinds]
    slots = {(port.pci or port.device, port.port) for port in usual}
    return [port for port in alike if (port.pci or port.device, port.port) in slots] or alike


def _only_ethernet_is_left(job: NodeJob) -> bool:
    return job.transport.name == "RoCE" and all(port.link_layer != INFINIBAND for port in job.transport.ports)


def _is_the_fabric(job: NodeJob, infiniband: list[RdmaPort]) -> bool:
    """Tell whether these down ports were meant to carry the job, rather than the ports that are left."""
    left = job.transport.data_ports
    # A NIC that is in use often has a second socket that is empty. Nobody buys another model to leave it uncabled.
    unlike = [port for port in infiniband if all(port.model != own.model for own in left)]
    if _only_ethernet_is_left(job):
        is_for_management = all(0 < own.gbps < _LEAST_FABRIC_GBPS for own in left)
        return len(infiniband) > len(left) or len(unlike) == len(left) or (bool(unlike) and is_for_management)
    has_one_for_each_gpu = len(infiniband) >= installed_count(job.info) >= _LEAST_SERVER_GPUS
    return len(left) < len(unlike) or (len(left) < len(infiniband) and has_one_for_each_gpu)


def _lost_everywhere(job: NodeJob, down: list[RdmaPort]) -> list[RdmaPort]:
    """Return the down ports that the node's own layout shows to be more than uncabled."""
    data_ports = job.transport.data_ports
    infiniband = physical_infiniband(down)
    if job.transport.is_verbs and _is_the_fabric(job, infiniband):
        return infiniband
    # No machine is built with five to seven NICs for eight GPUs, unless each NIC has a spare socket.
    lacking = installed_count(job.info) - len(data_ports)
    if len(data_ports) > 2 and lacking > 0:
        kind = (data_ports[0].link_layer, data_ports[0].model, data_ports[0].virtual)
        alike = [port for port in down if (port.link_layer, port.model, port.virtual) == kind]
        if lacking <= len(alike) < len(data_ports):
            return alike
    return [port for port in down if port.physical == "LinkUp" or port.is_efa] if job.transport.is_rdma else []


def _place(port: RdmaPort) -> tuple[str, str, str, int]:
    return port.link_layer, port.model, port.pci or port.device, port.port


def _up_on(best: NodeJob, job: NodeJob, down: list[RdmaPort]) -> list[RdmaPort]:
    """Return the down ports that carry data on the `best` node, where this one has fewer than it and than its GPUs."""
    if not 0 < len(job.transport.data_ports) < min(len(best.transport.data_ports), installed_count(job.info)):
        return []
    places = set(map(_place, best.transport.data_ports))
    return [port for port in down if _place(port) in places]


def _down_fault(node: str, job: NodeJob, lost: list[RdmaPort], alone: bool) -> Fault:
    """Report the loss of ports. A node is `alone` when that leaves it on another transport than the rest."""
    if all(map(lacks_subnet_manager, lost)):
        cause = causes.NO_SUBNET_MANAGER
    elif alone:
        cause = causes.OFF_THE_FABRIC
    elif _only_ethernet_is_left(job) and all(port.link_layer == INFINIBAND for port in lost):
        cause = causes.ONLY_ETHERNET_LEFT
    else:
        cause = causes.PORT_DOWN
    return Fault(
        cause=cause,
        severity="fail" if alone else "warn",
        nodes={node: describe_states(lost)},
        commands={node: _status_command(lost)},
        excludes=alone,
        predicts="nccl",
    )


def _absence_faults(jobs: Jobs, rails: list[Rail]) -> Iterator[Fault]:
    # Any other obstacle has a finding of its own, and would stay if the ports came up.
    jobs = {n: job for n, job in jobs.items() if job.transport.obstacle in ("", "inactive", "filtered")}
    if not jobs:
        return
    missing = _missing_rails(jobs, rails)
    best = max(jobs.values(), key=lambda job: len(job.transport.data_ports))
    for node, job in jobs.items():
        down, absent = _down_ports(job), missing.get(node, [])
        if not down and not absent:
            continue
        of_rails = _ports_for(jobs, node, absent, down)
        lost = of_rails or _lost_everywhere(job, down) or _up_on(best, job, down)
        lost = [port for port in down if port in lost or named(port, job.env)]
        usual = jobs[_first_node(absent)].transport if absent else job.transport
        if lost:
            yield _down_fault(node, job, lost, alone=usual.name != job.transport.name)
        elif absent and usual.name == job.transport.name and 2 * len(absent[0].ports) > len(jobs):
            own = count(len(job.transport.ports), "usable port")
            # A container may be shown only the NICs that it was given.
            is_gone = len(ports_of(job)) < len(ports_of(jobs[_first_node(absent)])) and not job.info.facts.container
            yield Fault(
                cause=causes.PORT_MISSING if is_gone else causes.PORT_WITHHELD,
                severity="warn",
                nodes={node: f"{own}, with none to match {', '.join(rail.name for rail in absent)} of the others"},
            )
        elif down and job.transport.is_rdma:
            yield Fault(cause=causes.SPARE_PORTS, severity="info", nodes={node: ", ".join(port.name for port in down)})


def _slow_ports(jobs: Jobs, rail: Rail) -> Iterator[tuple[str, RdmaPort, float]]:
    """Yield each port that is slower than its model is on this rail, with its node and the rate that it should have."""
    rates: defaultdict[str, Counter[float]] = defaultdict(Counter)
    for (model, gbps), ports in Counter((port.model, port.gbps) for port in rail.ports.values() if port.gbps).items():
        rates[model][gbps] = ports
    if all(len(own) == 1 for own in rates.values()):
        return
    usual = {model: max((ports, gbps) for gbps, ports in own.items())[1] for model, own in rates.items()}
    for node, port in rail.ports.items():
        if not port.gbps:
            continue
        best = max(rates[port.model])
        if port.gbps < usual[port.model]:
            yield node, port, usual[port.model]
        # Most of a rail can be slow. Then the node's other ports show what is meant.
        elif port.gbps < best and any((p.model, p.gbps) == (port.model, best) for p in jobs[node].transport.ports):
            yield node, port, best


def _slower_than_siblings(job: NodeJob) -> Iterator[tuple[RdmaPort, float]]:
    """Yield the slow few of a node that has one like port for each GPU. That shows a rail that is slow everywhere."""
    ports = job.transport.data_ports
    if len(ports) != installed_count(job.info) or len({port.model for port in ports}) != 1:
        return
    best = max(port.gbps for port in ports)
    slow = [port for port in ports if 0 < port.gbps < best]
    if 2 * len(slow) < len(ports):
        yield from ((port, best) for port in slow)


def _rate_faults(jobs: Jobs, rails: list[Rail]) -> Iterator[Fault]:
    slow = defaultdict(list)
    for rail in rails:
        for node, port, gbps in _slow_ports(jobs, rail):
            slow[node].append((port, gbps))
    for node, job in jobs.items():
        if not (ports := slow.get(node) or list(_slower_than_siblings(job))):
            continue
        yield Fault(
            cause=causes.LOW_RATE,
            severity="warn",
            nodes={node: "; ".join(f"{port.name} runs at {port.gbps:g} Gb/s, not {gbps:g}" for port, gbps in ports)},
            commands={node: _status_command([port for port, _ in ports])},
        )


def port_faults(jobs: Jobs, rails: list[Rail]) -> Iterator[Fault]:
    rails = [rail for rail in rails if _carries_data(jobs, rail)]
    yield from _absence_faults(jobs, rails)
    yield from _rate_faults(jobs, rails)
