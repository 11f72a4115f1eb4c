"""The recommendation as lines for a shell."""

from __future__ import annotations

import ipaddress
import re
from collections import defaultdict
from collections.abc import Mapping

from preflight.hosts import brief, fold
from preflight.model.report import Finding, Recommendation, Report
from preflight.report.outcome import nodes_to_drain
from preflight.text import count, group_by, quote


def _holds_address(ip: str) -> str:
    """Return a shell condition that is true on the node that has this address. Many containers have no `ip`."""
    address = ipaddress.ip_address(ip)
    if address.version == 6:
        return f"grep -qs ^{address.packed.hex()} /proc/net/if_inet6"
    return f"grep -s -A1 {quote(f' {re.escape(ip)}$')} /proc/net/fib_trie | grep -q 'host LOCAL'"


def _exceptions(keys: Mapping[str, str], values: Mapping[str, str], usual: str) -> dict[str, list[str]] | None:
    """Return the keys of the nodes that get each unusual value, or None where one key would need two values."""
    by_key = {keys.get(node, ""): value for node, value in values.items()}
    if "" in by_key or any(by_key[keys[node]] != value for node, value in values.items()):
        return None
    found = defaultdict(list)
    for key, value in by_key.items():
        if value != usual:
            found[value].append(key)
    return found


def _choice_by_node(report: Report, values: Mapping[str, str], usual: str) -> str | None:
    """Return shell text that prints its node's value, or None where a shell cannot tell the nodes apart."""
    # Cloned machines can share a host name, and containers on one host share its boot id too.
    identities = {
        "uname -n": {node.name: node.hostname for node in report.nodes},
        "cat /proc/sys/kernel/random/boot_id": {node.name: node.boot_id for node in report.nodes},
    }
    for command, keys in identities.items():
        if (found := _exceptions(keys, values, usual)) is not None:
            arms = [f"({'|'.join(map(quote, own))}) printf %s {quote(value)};;" for value, own in found.items()]
            return f'case "$({command})" in {" ".join(arms)} (*) printf %s {quote(usual)};; esac'
    for network in report.networks:
        addresses = {node: member.address for node, member in network.members.items()}
        if network.recommended and (found := _exceptions(addresses, values, usual)):
            arms = [
                f"{' || '.join(map(_holds_address, own))}; then printf %s {quote(value)};"
                for value, own in found.items()
            ]
            return f"if {' elif '.join(arms)} else printf %s {quote(usual)}; fi"
    return None


def _export_by_node(report: Report, recommended: Recommendation, name: str) -> str | None:
    usual, left_out = recommended.env.get(name, ""), set(recommended.exclude)
    values = {
        n.name: recommended.node_env.get(n.name, {}).get(name, usual) for n in report.nodes if n.name not in left_out
    }
    choice = _choice_by_node(report, values, usual)
    return choice and f'export {quote(name)}="$({choice})"'


def varying_names(recommended: Recommendation) -> list[str]:
    """Return the variables whose values differ between nodes."""
    return sorted({name for values in recommended.node_env.values() for name in values})


def paste_lines(report: Report) -> list[str]:
    """Return `export` and `unset` lines that are right on whichever node evaluates them.

    There are none without a recommendation, or where nodes that need different values look the same to a shell.
    """
    recommended = report.recommendation
    if recommended is None:
        return []
    varying = varying_names(recommended)
    by_node = [_export_by_node(report, recommended, name) for name in varying]
    if None in by_node:
        return []
    shared = [f"export {quote(name)}={quote(value)}" for name, value in recommended.env.items() if name not in varying]
    return [*shared, *filter(None, by_node), *(f"unset {quote(name)}" for name in recommended.unset)]


def proof(report: Report) -> str:
    """Return what verified the recommendation, as a clause."""
    recommended = report.recommendation
    if recommended is None:
        return "no settings were verified"
    if recommended.unchecked:
        return f"not verified, since preflight failed to check {brief(recommended.unchecked)}"
    passed = [c for c in report.collectives if c.status == "pass" and c.backend == recommended.verified_by]
    ranks = max((collective.world_size for collective in passed), default=0)
    if recommended.verified_by == "nccl":
        return f"verified by an NCCL all_reduce on {count(ranks, 'GPU')}"
    if recommended.verified_by == "gloo":
        return f"verified by a Gloo all_reduce on {count(ranks, 'node')}; NCCL did not run"
    if all(collective.status == "skipped" for collective in report.collectives):
        return "verified by socket probes; no all_reduce ran"
    return "verified by socket probes; no all_reduce joined all of these nodes"


def machines_to_drain(report: Report) -> dict[str, list[Finding]]:
    """Return the machines that need repair, each with its findings. Several pods can share one."""
    machines = {node.name: node.machine for node in report.nodes}
    found: defaultdict[str, list[Finding]] = defaultdict(list)
    for node, findings in nodes_to_drain(report).items():
        if machine := machines[node]:
            found[machine] += findings
    return dict(found)


def drain_lines(report: Report) -> list[str]:
    """Return the commands that take the machines which need repair out of Slurm or Kubernetes. Nothing runs them."""
    if not (reasons := machines_to_drain(report)):
        return []
    slurm = [
        f"scontrol update nodename={quote(fold(machines))} state=drain reason={quote(f'preflight: {code}')}"
        for code, machines in group_by(reasons, lambda machine: reasons[machine][0].code).items()
    ]
    cordon = f"kubectl cordon {' '.join(map(quote, reasons))}"
    return [cordon] if all(node.in_pod for node in report.nodes) else [*slurm, cordon]


def resume_lines(report: Report) -> list[str]:
    """Return the commands that put repaired machines back into Slurm or Kubernetes. Nothing runs them."""
    nodes = [node for node in report.nodes if node.name in report.resume]
    kept_out = {node.machine for node in report.nodes if node.name in report.not_resumed}  # pods can share a machine
    machines = dict.fromkeys(quote(node.machine) for node in nodes if node.machine and node.machine not in kept_out)
    slurm = [f"scontrol update nodename={machine} state=resume" for machine in machines]
    return [*([] if all(node.in_pod for node in nodes) else slurm), *(f"kubectl uncordon {name}" for name in machines)]
