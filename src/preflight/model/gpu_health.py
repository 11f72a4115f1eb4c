"""Signs of trouble in the readings of each GPU, by itself and beside others of its model."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from statistics import median_high, median_low
from typing import NamedTuple

from preflight.causes import Cause
from preflight.causes.gpus import health
from preflight.model.gpu_use import hardware_of, listed_gpus, named_by_environment, visibility_variables, visible_gpus
from preflight.model.gpus import GpuState, ListedGpu
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations

_RESET_ACTIONS = ("reset", "reboot", "drain")
_HARDWARE_SLOWDOWNS = {0x8: "HW slowdown", 0x40: "HW thermal slowdown", 0x80: "HW power brake slowdown"}
_AWAKE = (None, "P0", "P1", "P2")  # in deeper power states a PCIe link may narrow to save power
_OPTIONAL_BRIDGE = re.compile(r"PCIe|NVL|RTX|Quadro|TITAN|\bA[34]0\b|MI210|MI100", re.IGNORECASE)


class Sign(NamedTuple):
    cause: Cause
    gpu: ListedGpu
    detail: str


class _Usual:
    """One measure of like GPUs across the cluster."""

    def __init__(self, values: list[tuple[int, int]]) -> None:
        """`values` pairs each GPU's index on its node with its measure."""
        by_index = defaultdict(list)
        for index, value in values:
            by_index[index].append(value)
        # What every node shows in the same slot is how that server is built.
        self.by_design = {(index, own[0]) for index, own in by_index.items() if len(own) > 1 and len(set(own)) == 1}
        measures = [value for _, value in values] or [0]
        self.high, self.low = median_high(measures), median_low(measures)


def _is_exclusive(state: GpuState) -> bool | None:
    return None if state.compute_mode is None else state.compute_mode.lower().startswith("exclusive")


_MEASURES: dict[str, Callable[[GpuState], int | None]] = {
    "pcie": lambda state: state.pcie_width if state.power_state in _AWAKE else None,
    "links": lambda state: state.links or None,  # GPUs without a bridge set no standard
    "ecc": lambda state: state.ecc,
    "mig": lambda state: state.mig,
    "exclusive": _is_exclusive,
}


def _kinship(measure: str, gpu: ListedGpu, gpus_on_node: int) -> tuple[str, str, int]:
    # A virtual machine with fewer GPUs may have fewer links between them.
    return measure, gpu.name, gpus_on_node if measure == "links" else 0


def _domain(state: GpuState) -> tuple[str, int] | None:
    """Return the NVLink domain that the GPU shares with other nodes. A zero UUID means that it has none."""
    if state.cluster and state.cluster.strip("0-") and state.clique is not None:
        return state.cluster, state.clique
    return None


class Peers:
    """What the latest readings show across the cluster."""

    def __init__(self, observations: Observations) -> None:
        values = defaultdict(list)
        self._cliques: defaultdict[str, Counter[int]] = defaultdict(Counter)  # the nodes in each, by cluster UUID
        self.in_a_fabric: set[str] = set()  # models
        for info in observations.nodes.values():
            readings, listed, domains = hardware_of(info).readings, listed_gpus(info), set()
            for gpu in listed if readings else []:
                if not (state := readings[-1].get(gpu.bus_id)):
                    continue
                for name, measure in _MEASURES.items():
                    if (value := measure(state)) is not None:
                        values[_kinship(name, gpu, len(listed))].append((gpu.index, value))
                if state.fabric_state == "Completed":
                    self.in_a_fabric.add(gpu.name)
                    domains.add(_domain(state))
            for cluster, clique in filter(None, domains):
                self._cliques[cluster][clique] += 1
        self._usual = {key: _Usual(own) for key, own in values.items()}

    def usual(self, measure: str, gpu: ListedGpu, value: int | None, gpus_on_node: int) -> _Usual | None:
        """Return the measure of GPUs like this one, or None if its own value is unknown or by design."""
        usual = self._usual.get(_kinship(measure, gpu, gpus_on_node))
        return usual if usual and value is not None and (gpu.index, value) not in usual.by_design else None

    def shared_clique(self, cluster: str, clique: int) -> int | None:
        """Return the clique of most nodes in the rack, if only one node is in the given one."""
        nodes = self._cliques[cluster]
        commonest = max(nodes, key=nodes.__getitem__, default=clique)
        return commonest if nodes[clique] == 1 < nodes[commonest] else None


def _asks_for_reset(state: GpuState) -> bool:
    return any(word in (state.recovery_action or "").lower() for word in _RESET_ACTIONS)


def _fatal_sign(gpu: ListedGpu, state: GpuState) -> Sign | None:
    """Return the most severe sign that this GPU will stop or corrupt a job. The others follow from it."""
    if state.remap_failed:
        return Sign(health.MEMORY_WORN_OUT, gpu, "remapped_rows.failure is Yes")
    if state.uncorrected_errors:
        detail = f"uncorrected ECC errors since the driver was loaded: {state.uncorrected_errors:,}"
        return Sign(health.ECC_ERRORS, gpu, detail)
    if _asks_for_reset(state):
        return Sign(health.NEEDS_RESET, gpu, f"gpu_recovery_action is {state.recovery_action}")
    if state.remap_pending:
        return Sign(health.NEEDS_RESET, gpu, "remapped_rows.pending is Yes")
    if state.retirement_pending:
        return Sign(health.NEEDS_RESET, gpu, "retired_pages.pending is Yes")
    if state.compute_mode == "Prohibited":
        return Sign(health.COMPUTE_PROHIBITED, gpu, "compute_mode is Prohibited")
    return None


def _own_signs(gpu: ListedGpu, state: GpuState) -> Iterator[Sign]:
    if state.sram_worn_out:
        yield Sign(health.MEMORY_WORN_OUT, gpu, "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded is Yes")
    if state.recovery_action not in (None, "None") and not _asks_for_reset(state):
        yield Sign(health.NEEDS_RESET, gpu, f"gpu_recovery_action is {state.recovery_action}")
    if reasons := [name for bit, name in _HARDWARE_SLOWDOWNS.items() if bit & (state.clock_events or 0)]:
        yield Sign(health.THROTTLED, gpu, ", ".join(reasons))


def _fabric_signs(gpu: ListedGpu, state: GpuState, peers: Peers, gpus_on_node: int) -> Iterator[Sign]:
    if state.fabric_state in ("Not Started", "In Progress"):
        if gpus_on_node > 1 or gpu.name in peers.in_a_fabric:  # a lone GPU in a virtual machine may never join one
            yield Sign(health.FABRIC_DEGRADED, gpu, f"fabric.state is {state.fabric_state}")
    elif state.fabric_state == "Completed" and state.fabric_status not in (None, "Success"):
        yield Sign(health.FABRIC_DEGRADED, gpu, f"fabric.status is {state.fabric_status}")
    elif state.fabric_health in ("Unhealthy", "Limited Capacity"):
        yield Sign(health.FABRIC_DEGRADED, gpu, f"fabric.health.summary is {state.fabric_health}")
    elif state.fabric_bandwidth == "Degraded":
        yield Sign(health.FABRIC_DEGRADED, gpu, "fabric.health.bandwidth is Degraded")
    elif (domain := _domain(state)) and (shared := peers.shared_clique(*domain)) is not None:
        yield Sign(health.ALONE_IN_CLIQUE, gpu, f"clique {state.clique}, while the rest of its rack is in {shared}")


def _relative_signs(gpu: ListedGpu, state: GpuState, peers: Peers, gpus_on_node: int) -> Iterator[Sign]:
    def usual(measure: str) -> _Usual | None:
        return peers.usual(measure, gpu, _MEASURES[measure](state), gpus_on_node)

    if (widths := usual("pcie")) and state.pcie_width:
        # Desktop boards differ in their slots, so there it takes a majority to set the standard.
        width = widths.low if "RTX" in gpu.name or "GeForce" in gpu.name else widths.high
        if state.pcie_width < min(width, state.pcie_max_width or width):
            yield Sign(health.NARROW_PCIE, gpu, f"x{state.pcie_width}, where others of its model have x{width}")
    has_no_bridge = not state.links and (gpus_on_node == 1 or _OPTIONAL_BRIDGE.search(gpu.name))
    links = peers.usual("links", gpu, state.links, gpus_on_node)
    if links and state.links is not None and state.links < links.high and not has_no_bridge:
        yield Sign(health.LINKS_DOWN, gpu, f"{state.links} active, where others of its model have {links.high}")
    if (ecc := usual("ecc")) and ecc.low and not state.ecc:
        yield Sign(health.ODD_MODE, gpu, "ECC is off")
    elif (mig := usual("mig")) and not mig.high and state.mig:
        yield Sign(health.ODD_MODE, gpu, "MIG is on")
    elif (exclusive := usual("exclusive")) and not exclusive.high and _is_exclusive(state):
        yield Sign(health.ODD_MODE, gpu, f"compute_mode is {state.compute_mode}")


def _states(info: NodeInfo, age: int) -> Iterator[tuple[ListedGpu, GpuState]]:
    """Yield the job's GPUs as they were `age` readings ago. CUDA hides a broken GPU, which the job still needs."""
    readings = hardware_of(info).readings
    if age >= len(readings):
        return
    chosen = [gpu.listed for gpu in visible_gpus(info) if gpu.listed] if visibility_variables(info) else []
    for gpu in chosen or named_by_environment(info):
        if state := readings[-1 - age].get(gpu.bus_id):
            yield gpu, state


def fatal_signs(info: NodeInfo) -> list[Sign]:
    """Return what will stop or corrupt a job on this node. These states last, so one reading is enough."""
    return [sign for gpu, state in _states(info, 0) if (sign := _fatal_sign(gpu, state))]


def _doubtful_signs(info: NodeInfo, peers: Peers, age: int) -> Iterator[Sign]:
    gpus_on_node = len(listed_gpus(info))
    for gpu, state in _states(info, age):
        yield from _own_signs(gpu, state)
        yield from _fabric_signs(gpu, state, peers, gpus_on_node)
        yield from _relative_signs(gpu, state, peers, gpus_on_node)


class Doubts(NamedTuple):
    """The signs in a node's latest reading that may pass by themselves."""

    confirmed: list[Sign]  # the reading before it showed them too
    unconfirmed: list[Sign]


def doubts(info: NodeInfo, peers: Peers) -> Doubts:
    found, latest = Doubts([], []), list(_doubtful_signs(info, peers, 0))
    earlier = {(sign.cause, sign.gpu.bus_id) for sign in _doubtful_signs(info, peers, 1)} if latest else set()
    for sign in latest:
        (found.confirmed if (sign.cause, sign.gpu.bus_id) in earlier else found.unconfirmed).append(sign)
    return found
