"""What it costs to avoid a fault by moving the job to another network."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from preflight.advice.choice import nominal_speed, rdma_carries_data, sample_round, sampled_gbps
from preflight.checks.fault import BY_NCCL_INTERFACE, Fault
from preflight.checks.view import ClusterView
from preflight.model.network import Endpoint
from preflight.model.topology import Network
from preflight.text import rate

_NOTABLY_SLOWER = 1.5


def abandoned_networks(view: ClusterView) -> list[Network]:
    """Return the networks that would carry the job's data now, partly work, and are not the chosen ones."""
    chosen = {endpoint for endpoints in view.chosen.values() for endpoint in endpoints}
    if not chosen or rdma_carries_data(view.jobs, view.chosen):
        return []
    used = dict.fromkeys(
        view.topology.network_of[e] for job in view.jobs.values() for e in job.needed if e in view.needed
    )
    return [n for n in used if n.is_alive and chosen.isdisjoint(n.members.values()) and len(n.working) < len(n.cells)]


def moving_samples(view: ClusterView, idle: Collection[str]) -> list[list[tuple[str, Endpoint]]]:
    """Return rounds of transfers that compare the chosen network with those that the job would give up."""
    abandoned = abandoned_networks(view)
    networks = [view.main, *abandoned] if abandoned else []
    return [transfers for network in networks if (transfers := sample_round(network, network.joins(idle)))]


def _cost(view: ClusterView, old: Network) -> str:
    samples, new = view.observations.moving_samples, view.main
    before, after = sampled_gbps(old, samples), sampled_gbps(new, samples)
    nominal = [nominal_speed(network, view.jobs) / 1000 for network in (old, new)]
    # On fast links a sample shows the CPU's limit, so the interfaces' own speeds count too.
    for fast, slow in ((before, after), nominal):
        if fast and slow and fast >= _NOTABLY_SLOWER * slow:
            return (
                f"This moves NCCL from {old.name} ({rate(fast)}) to {new.name} ({rate(slow)}), "
                f"which is about {fast / slow:.0f} times slower."
            )
    return "" if before and after else f"This moves NCCL from {old.name} to {new.name}, which may be slower."


def with_cost_of_moving(view: ClusterView, faults: list[Fault]) -> list[Fault]:
    """State the loss of speed on each fault that the choice of interface removes."""
    if not any(fault.settings_fix == BY_NCCL_INTERFACE for fault in faults):
        return faults
    cost = next(filter(None, (_cost(view, network) for network in abandoned_networks(view))), "")
    priced = replace(BY_NCCL_INTERFACE, cost=cost)
    return [
        replace(fault, settings_fix=priced) if fault.settings_fix == BY_NCCL_INTERFACE else fault for fault in faults
    ]
