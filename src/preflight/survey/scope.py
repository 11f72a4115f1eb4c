"""Settle which hosts a sweep checks, and what Slurm calls them."""

from __future__ import annotations

import os
import re
import subprocess
from contextlib import suppress
from dataclasses import replace

from preflight.errors import InputError
from preflight.hosts import HostList, brief, load_hosts
from preflight.options import Options
from preflight.plan.repair import peers_for
from preflight.saved import load_report

# Without one of these, scontrol would search the network for a controller.
_SLURM_CONFS = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
_SCONTROL_SECONDS = 5


def _slurm_names() -> dict[str, str]:
    """Return each Slurm node's name, by that name, its address and its host name. One that several share is absent."""
    listing = ""
    if os.environ.get("SLURM_CONF") or any(map(os.path.exists, _SLURM_CONFS)):
        with suppress(OSError, subprocess.TimeoutExpired):
            listing = subprocess.run(
                ["scontrol", "--oneliner", "--all", "show", "nodes"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_SCONTROL_SECONDS,
            ).stdout
    nodes = re.findall(r"^NodeName=(\S+) .*?\bNodeAddr=(\S+) NodeHostName=(\S+)", listing, re.MULTILINE)
    names: dict[str, str] = {}
    for name, *aliases in nodes:
        for alias in aliases:
            names[alias] = name if names.get(alias, name) == name else ""
    return {alias: name for alias, name in names.items() if name} | {name: name for name, *_ in nodes}


def _named(options: Options, hosts: HostList, machines: dict[str, str]) -> list[str]:
    """Return the hosts that --only names. A drain list may name a host by its machine."""
    try:
        wanted = {host.name for item in options.only for host in load_hosts(item).hosts}
    except InputError as error:
        raise InputError(f"--only: {str(error).removeprefix('--hosts: ')}") from None
    known = {host.name: {host.name, host.target, host.machine, machines.get(host.name)} for host in hosts.hosts}
    if unknown := wanted.difference(*known.values()):
        raise InputError(f"--only: {brief(sorted(unknown))} must be in the host list too, beside some healthy peers")
    return [name for name, aliases in known.items() if aliases & wanted]


def scope_of_sweep(hosts: HostList, options: Options) -> tuple[HostList, Options]:
    """Name the machines, even those that will not answer. Under --only, keep just those hosts and some peers."""
    previous = load_report(options.previous) if options.previous else None
    listed, in_slurm = [host for host in hosts.hosts if host.machine is None], _slurm_names()
    of_slurm = {
        host.name: name
        for host in listed
        if (name := in_slurm.get(host.name) or in_slurm.get(host.target) or in_slurm.get(host.name.partition(".")[0]))
    }
    earlier = {node.name: node.machine for node in (previous.nodes if previous else []) if node.machine}
    options = replace(options, slurm_names=of_slurm, earlier_machines=earlier)
    if not options.only:
        return hosts, options
    only = _named(options, hosts, earlier | of_slurm)
    kept = {*only, *peers_for(set(only), [host.name for host in hosts.hosts], previous)}
    return replace(hosts, hosts=[host for host in hosts.hosts if host.name in kept]), replace(options, only=only)
