"""What accelerate's config file says of the cluster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from preflight.causes.job import frameworks, settings
from preflight.checks.fault import Fault
from preflight.checks.network.advertised import is_address, untested_name, why_unreachable
from preflight.checks.view import ClusterView
from preflight.model.addresses import is_loopback
from preflight.model.frameworks import AccelerateConfig, ConfigFile, accelerate_config


def _address_faults(view: ClusterView, node: str, file: ConfigFile, address: str, main: str) -> Iterator[Fault]:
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
    files = {
        n: facts.accelerate
        for n, facts in view.observations.needs.facts.items()
        if facts.accelerate and n in view.chosen
    }
    size = len(view.observations.hosts) - len(view.observations.aliases)
    parsed = {node: accelerate_config(file.text) for node, file in files.items()}
    configs = {node: config for node, config in parsed.items() if not isinstance(config, str)}
    problems = {node: error for node, error in parsed.items() if isinstance(error, str)}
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
