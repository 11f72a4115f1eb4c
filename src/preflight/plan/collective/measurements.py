"""What a sweep measures next: each GPU's matrix product, then bus bandwidth within nodes and across them."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from preflight.advice.assess import Assessment
from preflight.model.collective import Group, Slot
from preflight.model.gpu_speed import MEASUREMENTS, slow_gpus, slow_nodes
from preflight.model.nccl import versions
from preflight.model.ranks import slots_of
from preflight.model.report import Backend
from preflight.plan.collective.rounds import check_of

PRODUCT_SIZE = {"nccl": 4096, "gloo": 128}  # a larger product makes a GPU's speed vary with its power limit
_BANDWIDTH_BYTES = {"nccl": 256 << 20, "gloo": 4 << 20}
_HAS_DIAGNOSTICS = (2, 31, 0)
_COMPARE_STATE, _VERIFY_P2P = "NCCL_RUN_RAS_DIAGNOSTICS", "NCCL_RUN_DIAGNOSTICS"


def next_products(assessment: Assessment, backend: Backend) -> list[Slot]:
    """Return the GPUs that have not computed the product, or else those that were slow at it once."""
    observations = assessment.view.observations
    with_torch = [node for node in assessment.usable if observations.nodes[node].torch]
    slots = [slot for own in slots_of(observations, with_torch, backend).values() for slot in own]
    done, slow = Counter(product.slot for product in observations.products), slow_gpus(observations)
    unmeasured = [slot for slot in slots if not done[slot]]
    return unmeasured or [slot for slot in slots if slot in slow and done[slot] < MEASUREMENTS]


def _bandwidth(assessment: Assessment, slots: list[Slot], backend: Backend) -> Group:
    group = check_of(assessment, slots, backend)
    is_within = len(group.nodes) == 1
    infos = [assessment.view.jobs[node].info for node in group.nodes]
    diagnostics: tuple[str, ...] = ()
    if backend == "nccl" and all((versions.known(i.software, i.torch) or ()) >= _HAS_DIAGNOSTICS for i in infos):
        # Across nodes, later releases of the active diagnostics start programs that listen on fixed ports.
        diagnostics = (_COMPARE_STATE, _VERIFY_P2P) if is_within else (_COMPARE_STATE,)
    return replace(
        group,
        role="bandwidth",
        purpose="bandwidth within the node" if is_within else "bandwidth across nodes",
        benchmark_bytes=_BANDWIDTH_BYTES[backend],
        diagnostics=diagnostics,
    )


def next_bandwidth_round(assessment: Assessment, backend: Backend) -> list[Group]:
    """Return the groups whose bus bandwidth is to be measured next, at the same time."""
    observations = assessment.view.observations
    slots = slots_of(observations, assessment.usable, backend)
    if not slots or not assessment.verifying_attempt(slots):
        return []
    done = Counter(attempt.group.slots for attempt in observations.attempts if attempt.group.role == "bandwidth")
    with_peers, slow = {node: own for node, own in slots.items() if len(own) > 1}, slow_nodes(observations)
    wanted = [own for own in with_peers.values() if not done[tuple(own)]]
    wanted = wanted or [own for node, own in with_peers.items() if node in slow and done[tuple(own)] < MEASUREMENTS]
    everyone = [slot for own in slots.values() for slot in own]
    if not wanted and len(slots) > 1 and not done[tuple(everyone)]:
        wanted = [everyone]
    return [_bandwidth(assessment, own, backend) for own in wanted]
