"""Turn off one of NCCL's transports at a time, to learn which one fails."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from preflight.checks.collective.trials import Trials
from preflight.model.collective import Attempt, Group
from preflight.model.job import Jobs


class TransportSwitch(NamedTuple):
    """A setting that avoids one way of moving data."""

    name: str
    value: str


NO_CUMEM_HOST = TransportSwitch("NCCL_CUMEM_HOST_ENABLE", "0")
NO_GPUDIRECT = TransportSwitch("NCCL_NET_GDR_LEVEL", "0")
NO_MNNVL = TransportSwitch("NCCL_MNNVL_ENABLE", "0")
NO_P2P = TransportSwitch("NCCL_P2P_DISABLE", "1")
NO_RDMA = TransportSwitch("NCCL_NET", "Socket")  # unlike NCCL_IB_DISABLE, this also turns off network plugins

# Turning off P2P also turns off NVLink between nodes, and turning off RDMA also turns off GPUDirect.
_NARROWEST_FIRST = (NO_CUMEM_HOST, NO_GPUDIRECT, NO_MNNVL, NO_P2P, NO_RDMA)


def _applicable(group: Group, jobs: Jobs) -> list[TransportSwitch]:
    switches: list[TransportSwitch] = []
    if len(group.slots) > len(group.nodes):
        switches += [NO_CUMEM_HOST, NO_MNNVL, NO_P2P]
    if len(group.nodes) > 1 and any(jobs[node].transport.is_rdma for node in group.nodes):
        switches += [NO_GPUDIRECT, NO_RDMA]
    return switches


def find_switches(trials: Trials, failures: Iterable[Attempt], jobs: Jobs) -> dict[Attempt, TransportSwitch]:
    """Return the narrowest setting under which each failed attempt passes, where there is one."""
    switches = {failure: own for failure in failures if (own := _applicable(failure.group, jobs))}
    # All at once first, so that a fault which none of them avoids costs one round.
    purpose = "isolation: with the fast transports off"
    at_once = trials.run([trials.group(purpose, failure.group.slots, dict(own)) for failure, own in switches.items()])
    avoidable = [failure for failure, attempt in zip(switches, at_once, strict=True) if attempt.ok]
    found: dict[Attempt, TransportSwitch] = {}
    for switch in _NARROWEST_FIRST:
        open_cases = [failure for failure in avoidable if failure not in found and switch in switches[failure]]
        purpose = f"isolation: with {switch.name}={switch.value}"
        attempts = trials.run([trials.group(purpose, failure.group.slots, dict([switch])) for failure in open_cases])
        found |= {failure: switch for failure, attempt in zip(open_cases, attempts, strict=True) if attempt.ok}
    return found
