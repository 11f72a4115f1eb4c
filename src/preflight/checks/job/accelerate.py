"""What accelerate's config file and options say of the cluster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from preflight.causes import storage
from preflight.causes.gpus.use import TOO_FEW_GPUS
from preflight.causes.job import frameworks, settings
from preflight.causes.job.software import NO_FILE_OR_MODULE
from preflight.checks.fault import Fault
from preflight.checks.gpus.nodes import gpu_count
from preflight.checks.network.advertised import is_address, untested_name, why_unreachable
from preflight.checks.view import ClusterView
from preflight.model import accelerate
from preflight.model.accelerate import AccelerateConfig, AccelerateFile
from preflight.model.addresses import is_loopback
from preflight.model.observations import Observations
from preflight.text import count


def _address_faults(view: ClusterView, node: str, file: AccelerateFile, address: str, main: str) -> Iterator[Fault]:
    info = view.jobs[main].info
    if address in (main, info.facts.hostname):
        address = next(iter(info.resolution(info.facts.hostname).addresses), info.reached_at)
        if is_loopback(address):  # as Debian resolves a node's own name; the others reach it as preflight did
            address = info.reached_at or view.address_of(main)
    if not is_address(address):
        yield untested_name(node, "accelerate", f"{file.path}: main_process_ip is {address}")
    elif (node != main or not is_loopback(address)) and (evidence := why_unreachable(view, main, address)):
        yield Fault(
            cause=frameworks.ACCELERATE_ADDRESS,
            nodes={node: f"{file.path}: main_process_ip is {address}"},
            evidence=[*evidence, f"{main} can be reached at {view.address_of(main)}"],
        )


def _main_node(view: ClusterView, configs: Mapping[str, AccelerateConfig]) -> str:
    """Return the node of rank 0. Where the files leave that to the command line, it is the one that they address."""
    first = [node for node, config in configs.items() if config.machine_rank == 0]
    if len(first) == 1:
        return first[0]
    addresses = {config.main_process_ip for config in configs.values() if not is_loopback(config.main_process_ip or "")}
    named = (node for node in view.chosen if not addresses.isdisjoint((node, *view.jobs[node].info.ips)))
    return next(named, next(iter(view.chosen)))


def accelerate_faults(view: ClusterView) -> Iterator[Fault]:
    """Hold the files to the cluster, for a job that preflight does not start."""
    files = {node: file for node, file in view.observations.needs.accelerate.items() if node in view.chosen}
    size = len(view.observations.hosts) - len(view.observations.aliases)
    configs = {node: file.config for node, file in files.items() if file.config}
    problems = {node: file.error for node, file in files.items() if file.error}
    ranks = Counter(config.machine_rank for config in configs.values())
    main = _main_node(view, configs)
    for node, config in configs.items():
        if config.num_machines != size:
            problems[node] = f"num_machines is {config.num_machines}, and there are {size} nodes"
        elif ranks[config.machine_rank] > 1 or config.machine_rank not in range(size):
            problems[node] = f"machine_rank is {config.machine_rank}"
        if config.main_process_ip and not view.observations.options.master_addr:
            yield from _address_faults(view, node, files[node], config.main_process_ip, main)
    if problems:
        yield Fault(
            cause=settings.ACCELERATE_CONFIG,
            values={"nodes": str(size)},
            severity="warn",  # options on accelerate's command line outrank its file
            nodes={node: f"{files[node].path}: {problem}" for node, problem in problems.items()},
        )


def _device_faults(observations: Observations, node: str, file: AccelerateFile, gpus: int) -> Iterator[Fault]:
    options = observations.options
    assert options.accelerate
    given, nodes = options.accelerate, options.most_nodes or options.need or len(observations.hosts)
    kind = accelerate.distributed_type(given, file)
    each = accelerate.processes_on_a_node(given, file, nodes, gpus) if kind in ("", *accelerate.TYPES_FOR_GPUS) else 1
    if not gpus and nodes * each > 1 and not accelerate.joins_without_gpus(given, file):
        source = "COMMAND asks for" if given.distributed_type else f"{file.path} has distributed_type"
        detail = f"no GPU, and {source} {kind}" + " without use_cpu" * (kind not in accelerate.TYPES_FOR_GPUS)
        yield Fault(cause=settings.ACCELERATE_WITHOUT_GPUS, nodes={node: detail}, excludes=True)
    elif 0 < gpus < each and not (
        given.cpu or given.forces_cpu or file.forces_cpu or options.gpus or options.backend == "gloo"
    ):
        reason = f"accelerate starts {each} processes on each node; if they share GPUs, give preflight --gpus N"
        yield Fault(cause=TOO_FEW_GPUS, nodes={node: count(gpus, "GPU")}, evidence=[reason], excludes=True)


def launch_faults(observations: Observations, nodes: Collection[str]) -> Iterator[Fault]:
    """Report what keeps the `accelerate launch` of COMMAND from being one job."""
    if not (given := observations.options.accelerate):
        return
    for node, file in observations.needs.accelerate.items():
        is_read = given.config_file or not given.cpu
        if node not in nodes or not is_read:
            continue
        if file.is_late:
            yield Fault(cause=storage.NO_ANSWER, nodes={node: f"{file.path}: no answer"}, excludes=True)
        elif given.config_file and file.text is None:
            yield Fault(cause=NO_FILE_OR_MODULE, nodes={node: f"{file.path}: no such file"}, excludes=True)
        elif file.error:
            yield Fault(
                cause=settings.ACCELERATE_UNREADABLE, severity="warn", nodes={node: f"{file.path}: {file.error}"}
            )
        elif (gpus := gpu_count(observations.nodes[node])) is not None:
            yield from _device_faults(observations, node, file, gpus)
