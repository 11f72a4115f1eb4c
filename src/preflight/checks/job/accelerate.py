"""What accelerate's config file says of the cluster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from preflight.checks.fault import Fault
from preflight.checks.network.advertised import is_address, untested_name, why_unreachable
from preflight.checks.view import ClusterView
from preflight.model.addresses import is_loopback
from preflight.model.frameworks import AccelerateConfig, ConfigFile, accelerate_config


def _config_fault(node: str, file: ConfigFile, detail: str, summary: str, fix: str) -> Fault:
    """Options on accelerate's command line outrank its file, so what the file says is only worth a warning."""
    return Fault(
        code="settings.suspect",
        severity="warn",
        nodes={node: f"{file.path}: {detail}"},
        summary=summary,
        fix=fix,
        job_error="A hang while the ranks meet, or a job that runs on each node alone",
    )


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
            code="framework.address",
            nodes={node: f"{file.path}: main_process_ip is {address}"},
            summary="accelerate's main_process_ip does not lead to the main node.",
            evidence=[*evidence, f"{main} can be reached at {view.address_of(main)}"],
            fix="Correct the file, or give `accelerate launch` the right --main_process_ip.",
            job_error="The client socket has timed out, after minutes of waiting",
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
    configs, size = {}, len(view.observations.hosts) - len(view.observations.aliases)
    for node, file in files.items():
        config = accelerate_config(file.text)
        if isinstance(config, str):
            yield _config_fault(
                node, file, config, "accelerate's config file cannot be read.", "Run `accelerate config`."
            )
        else:
            configs[node] = config
    ranks = Counter(config.machine_rank for config in configs.values())
    main = _main_node(view, configs)
    for node, config in configs.items():
        if config.num_machines != size:
            detail, summary = f"num_machines is {config.num_machines}", f"accelerate's config is not for {size} nodes."
            yield _config_fault(node, files[node], detail, summary, f"Correct the file, or give --num_machines {size}.")
        elif ranks[config.machine_rank] > 1 or config.machine_rank not in range(size):
            detail, summary = (
                f"machine_rank is {config.machine_rank}",
                "accelerate's config does not give each node a rank of its own, from 0.",
            )
            yield _config_fault(node, files[node], detail, summary, "Give each node its own --machine_rank.")
        if config.main_process_ip and not view.observations.options.master_addr:
            yield from _address_faults(view, node, files[node], config.main_process_ip, main)
