"""What NCCL's log shows of RDMA, which outranks what sysfs predicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from preflight.causes.job.settings import IB_DISABLE_IGNORED
from preflight.causes.rdma import memory, transports
from preflight.checks.fault import Fault
from preflight.checks.rdma.obstacles import missing_library, ports_of, switches_of
from preflight.model.gpu_use import installed_count
from preflight.model.job import Jobs, NodeJob
from preflight.model.nccl.log import Choices
from preflight.model.nccl.settings import integer
from preflight.model.nccl.transport import Name, Transport, admitted, is_verbs_port, over_verbs, plugin_hardware
from preflight.model.rdma import RdmaFacts


def _logged_transport(job: NodeJob, usual: Name) -> Transport:
    """Return the transport of a node whose log shows RDMA. It is the `usual` one where sysfs shows no hardware."""
    if job.transport.is_rdma:
        return replace(job.transport, lacks_named_network=False)
    if special := plugin_hardware(job.info.rdma or RdmaFacts()):
        name, ports = special
        active = [port for port in ports if port.is_active]
        return Transport(name, active, active)
    ports = [port for port in ports_of(job) if port.is_active and is_verbs_port(port) and admitted(port, job.env)]
    return over_verbs(ports) if ports else Transport(usual)


def with_logged_transports(jobs: Jobs, logs: dict[str, Choices]) -> Jobs:
    """Correct each prediction that the log refutes. NCCL may have found a plugin or a library that the agent missed."""
    usual: Name = next((job.transport.name for job in jobs.values() if job.transport.is_rdma), "plugin")
    corrected = dict(jobs)
    for node, chosen in logs.items():
        if node in jobs and chosen.uses_rdma:
            corrected[node] = replace(jobs[node], transport=_logged_transport(jobs[node], usual))
    return corrected


def _fall_back(node: str, job: NodeJob, chosen: Choices) -> Fault:
    shown = [f"NCCL's log: Using network {chosen.network}"]
    if chosen.provider:
        shown.append(f"provider {chosen.provider}")
    if chosen.verbs_missing:
        shown.append("libibverbs could not be opened")
    if switches := switches_of(job):
        shown.append(switches)
    return Fault(cause=missing_library(job.transport.name), severity="warn", nodes={node: "; ".join(shown)})


def _peers_of_carriers(job: NodeJob, chosen: Choices) -> list[str]:
    """Return the devices that could have carried the job as well as those that did."""
    ports = job.transport.verbs_ports
    if used := {(port.link_layer, port.gbps) for port in ports if port.device in chosen.carriers}:
        return list(dict.fromkeys(port.device for port in ports if (port.link_layer, port.gbps) in used))
    # libfabric may group several NICs under one name, so its own list counts.
    return chosen.offered or list(dict.fromkeys(port.device for port in job.transport.data_ports))


def _idle_faults(node: str, job: NodeJob, chosen: Choices, ranks: int) -> Iterator[Fault]:
    peers = _peers_of_carriers(job, chosen)
    if len(peers) <= len(chosen.carriers):
        return
    # NICs beyond one for each GPU are usually there for storage, and a job on some of the GPUs takes only their share.
    gpus = max(ranks, installed_count(job.info), 1)
    is_wasted = len(chosen.carriers) < min(ranks, len(peers) * ranks // gpus)
    if set(chosen.carriers) <= set(peers):
        detail = f"used {', '.join(chosen.carriers)}; never {', '.join(n for n in peers if n not in chosen.carriers)}"
    else:
        detail = f"used {len(chosen.carriers)} of {len(peers)} NICs"
    yield Fault(cause=transports.IDLE_NICS, severity="warn" if is_wasted else "info", nodes={node: detail})


def logged_rdma_faults(jobs: Jobs, logs: dict[str, Choices], gpus: Counter[str]) -> Iterator[Fault]:
    """Judge the logs of an all_reduce across nodes that passed. `gpus` counts the ranks of each node."""
    logs = {node: own for node, own in logs.items() if node in jobs and jobs[node].transport.is_rdma and own.network}
    if logs and all(chosen.avoids_network for chosen in logs.values()):
        nodes = dict.fromkeys(logs, "no channel in NCCL's log is NET")
        yield Fault(cause=transports.WITHIN_NVLINK_DOMAIN, severity="info", nodes=nodes)
        return
    some_have_gpudirect = any(chosen.gpudirect for chosen in logs.values())
    for node, chosen in logs.items():
        job = jobs[node]
        if not chosen.uses_rdma:
            yield _fall_back(node, job, chosen)
            continue
        if job.transport.is_verbs and integer(job.env.get("NCCL_IB_DISABLE", ""), 0):
            detail = f"{job.cite('NCCL_IB_DISABLE')}; NCCL's log: Using network {chosen.network}"
            yield Fault(cause=IB_DISABLE_IGNORED, severity="info", nodes={node: detail})
        if chosen.carriers:
            yield from _idle_faults(node, job, chosen, gpus[node])
            if not chosen.gpudirect:
                yield Fault(
                    cause=memory.GPUDIRECT_UNUSED,
                    severity="warn" if some_have_gpudirect else "info",
                    nodes={node: "no channel in NCCL's log has /GDRDMA"},
                )
