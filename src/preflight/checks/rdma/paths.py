"""RDMA probes that fail, and the settings under which they passed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import combinations

from preflight.causes.rdma import paths as causes
from preflight.checks.fault import Fault, SettingsFix, removal
from preflight.checks.rdma.bandwidth import bandwidth_faults
from preflight.checks.rdma.break_faults import break_fault, cause_of, describe_gid, describe_paths
from preflight.checks.rdma.breaks import Break, Probes, breaks_of
from preflight.checks.rdma.setup import setup_faults
from preflight.checks.rdma.side_rails import with_side_rails
from preflight.checks.view import ClusterView
from preflight.model.nccl.gid import GID_INDEX
from preflight.model.nccl.settings import integer
from preflight.model.rdma_probes import AUTOMATIC_GID, CROSS_NIC, GidTrial, Path, RdmaSurvey

_HCA = "NCCL_IB_HCA"


def _for_each_node(name: str, values: dict[str, str], cost: str = "") -> SettingsFix:
    return SettingsFix(node_env={node: {name: value} for node, value in values.items()}, cost=cost)


def _fixed_by(trial: GidTrial, own: Probes) -> list[Path]:
    """Return the failures along rails that a trial removes, if all that passed before passed under it too."""
    for path, failure in own.outcome.results.items():
        if not failure and path.rail and own.is_present(path) and (path in trial.failed or path not in trial.results):
            return []
    return [path for path in own.failed if path.rail and path in trial.results and path not in trial.failed]


def _gid_fault(view: ClusterView, own: Probes, trial: GidTrial, fixed: list[Path]) -> Fault:
    moved = {end for path in fixed for end in path if end in trial.moved}
    # Where the fix moves every node to suit one of them, that one is the cause.
    culprits = [end for found in breaks_of(own) for end in found.ends if end in moved] or sorted(moved)
    after = Probes(own.survey, view.jobs, trial)
    if AUTOMATIC_GID in trial.indexes.values():
        settings_fix = removal(view.jobs, GID_INDEX, str(AUTOMATIC_GID))
    else:
        settings_fix = _for_each_node(GID_INDEX, {node: str(index) for node, index in trial.indexes.items()})
    details: dict[str, str] = {}
    for end in culprits:
        shown = f"{end.label} fails with {describe_gid(own, end)}, and passes with {describe_gid(after, end)}"
        details.setdefault(end.node, shown)
    return Fault(
        cause=causes.WRONG_GID,
        nodes=details,
        evidence=[view.jobs[culprits[0].node].cite(GID_INDEX), *describe_paths(own, fixed)],
        settings_fix=settings_fix,
    )


def _without_a_rail(survey: RdmaSurvey, breaks: list[Break]) -> set[str]:
    """Return the nodes that are cut off on every rail that they have."""
    lost = defaultdict(set)
    for found in breaks:
        for node in found.cut_off:
            lost[node].add(found.rail)
    return {node for node, rails in lost.items() if all(end.rail in rails for end in survey.needed[node])}


def _rails_to_drop(probes: Probes, breaks: list[Break], nodes: Collection[str]) -> set[str]:
    """Return the rails that the job should leave out so that these nodes can stay.

    A rail goes on all nodes, because NCCL pairs the NICs of different nodes by their order. Where that would cost
    over half of the rails that work at all, it is better to lose the nodes with the bad ports.
    """
    survey = probes.survey
    damaged = {found.rail for found in breaks if not found.cut_off.isdisjoint(nodes)}
    if not damaged:
        return set()
    dead = {found.rail for found in breaks if found.shape == "rail"} & damaged
    alive = survey.rails.keys() - survey.side_rails - dead
    passed = probes.outcome.working
    choices = (damaged, dead) if 2 * len(damaged - dead) <= len(alive) else (dead,)
    for rails in choices:
        cabled = (pair for rail in rails for pair in combinations(survey.rails[rail], 2))
        if survey.by_subnet and any(survey.rails_between(*pair) <= rails for pair in cabled):
            continue
        if rails and all(any(e in passed and e.rail not in rails for e in survey.needed[node]) for node in nodes):
            return rails
    return set()


def _uneven_rails(probes: Probes, breaks: list[Break]) -> dict[str, list[Path]]:
    """Return the rails that some nodes lack and cannot reach from their other ports, with the probes that show it."""
    survey, bad = probes.survey, {end for found in breaks for end in found.ends}
    uneven = defaultdict(list)
    for path in probes.failed:
        for end, other in (path, path[::-1]):
            is_lacking = other.node not in survey.rails[end.rail] and other in probes.outcome.working
            if is_lacking and bad.isdisjoint(path) and survey.side_rails.isdisjoint((end.rail, other.rail)):
                uneven[end.rail].append(path)
    return uneven


def _uneven_fault(probes: Probes, rail: str, paths: list[Path], settings_fix: SettingsFix | None) -> Fault:
    """Name the nodes that lack the rail, or those that have it where they are the few."""
    ends = probes.survey.rails[rail]
    lacking = [node for node in probes.survey.needed if node not in ends]
    if len(lacking) > len(ends):
        nodes = {node: f"most nodes have no port to match {end.label}" for node, end in ends.items()}
    else:
        nodes = dict.fromkeys(lacking, f"no port to match {rail} of the others")
    return Fault(
        cause=causes.RAILS_SHIFTED,
        nodes=nodes,
        evidence=describe_paths(probes, paths),
        settings_fix=settings_fix,
        excludes=not settings_fix,
        predicts="nccl",
    )


def _hca_fix(view: ClusterView, survey: RdmaSurvey, dropped: set[str], nodes: Collection[str]) -> SettingsFix:
    def value(node: str) -> str:
        # A device's bare name would bring in all its ports.
        facts = view.jobs[node].info.rdma
        several = {port.device for port in facts.ports if port.port != 1} if facts else set()
        kept = (end for end in survey.needed[node] if end.rail not in dropped)
        return "=" + ",".join(f"{end.device}:{end.port}" if end.device in several else end.device for end in kept)

    rates = {
        name: survey.ports[next(iter(rail.values()))].gbps or 1.0
        for name, rail in survey.rails.items()
        if name not in survey.side_rails
    }
    share = sum(rates[name] for name in dropped) / sum(rates.values())
    cost = (
        f"This {_HCA} leaves out {len(dropped)} of {len(rates)} rails on every node, "
        f"and with them {share:.0%} of the bandwidth between nodes."
    )
    return _for_each_node(_HCA, {node: value(node) for node in nodes}, cost)


def _break_faults(
    probes: Probes, breaks: list[Break], stranded: set[str], settings_fix: SettingsFix | None, dropped: set[str]
) -> Iterator[Fault]:
    """Yield one fault for all the breaks that look alike and have the same way out."""
    alike = defaultdict(list)
    for found in breaks:
        is_stranded = found.cut_off <= stranded
        is_fixed_by_settings = found.rail in dropped and not is_stranded
        alike[found.shape, cause_of(probes, found, is_stranded), is_stranded, is_fixed_by_settings].append(found)
    for (_, cause, is_stranded, is_fixed_by_settings), group in alike.items():
        fault = break_fault(probes, group, cause, is_stranded)
        if is_fixed_by_settings:
            yield replace(fault, settings_fix=settings_fix)
        else:
            cut_off = {node for found in group for node in found.cut_off}
            yield replace(fault, excludes=True, spared=frozenset(fault.nodes.keys() - cut_off))


def _side_faults(probes: Probes, breaks: list[Break]) -> Iterator[Fault]:
    labels = defaultdict[str, dict[str, None]](dict)
    for found in breaks:
        for end in found.ends:
            labels[end.node][end.label] = None
    if labels:
        yield Fault(
            cause=causes.DEAD_SIDE_PORT,
            severity="info",
            nodes={node: ", ".join(own) for node, own in labels.items()},
            evidence=describe_paths(probes, breaks[0].paths),
        )


def _cross_rail_faults(view: ClusterView, probes: Probes, breaks: list[Break], dropped: set[str]) -> Iterator[Fault]:
    """Report rails that do not reach one another, going only by ports that work on their own rail."""
    bad, rails = {end for found in breaks for end in found.ends}, probes.survey.rails
    failed = [
        path
        for path in probes.failed
        if not path.rail
        and all(end not in bad and end.rail not in dropped and len(rails[end.rail]) > 1 for end in path)
    ]
    if not failed:
        return
    nodes = [node for node in probes.survey.needed if node in view.jobs]
    insists = any(integer(view.jobs[node].env.get(CROSS_NIC, ""), 2) == 1 for node in nodes)
    yield Fault(
        cause=causes.CROSSING_DEMANDED if insists else causes.RAIL_ONLY,
        severity="warn" if insists else "info",
        nodes=dict.fromkeys(nodes, ""),
        evidence=describe_paths(probes, failed),
        settings_fix=SettingsFix(
            {CROSS_NIC: "0"},
            cost=f"{CROSS_NIC}=0 keeps each ring on one rail, which can be slower when nodes use different GPUs.",
        ),
    )


def _failure_faults(view: ClusterView) -> Iterator[Fault]:
    survey = with_side_rails(view)
    probes = Probes(survey, view.jobs)
    fixes = [(trial, fixed) for trial in survey.trials if (fixed := _fixed_by(trial, probes))]
    if fixes:
        trial, fixed = max(fixes, key=lambda fix: (len(fix[1]), -len(fix[0].moved)))
        yield _gid_fault(view, probes, trial, fixed)
        probes = Probes(survey, view.jobs, trial)  # what still fails has another cause

    everything = breaks_of(probes)
    breaks = [found for found in everything if found.rail not in survey.side_rails]
    stranded = _without_a_rail(survey, breaks)
    staying = [node for node in survey.needed if node in view.jobs and node not in stranded]
    verified = {node for node in staying if not probes.outcome.working.isdisjoint(survey.needed[node])}
    dropped = _rails_to_drop(probes, breaks, verified)
    uneven = _uneven_rails(probes, breaks)
    left = survey.rails.keys() - survey.side_rails - dropped
    if 2 * len(left & uneven.keys()) <= len(left):  # otherwise it is better to lose the nodes
        dropped |= uneven.keys()
    settings_fix = _hca_fix(view, survey, dropped, staying) if dropped else None
    for rail, paths in uneven.items():
        yield _uneven_fault(probes, rail, paths, settings_fix if rail in dropped else None)
    yield from _break_faults(probes, breaks, stranded, settings_fix, dropped)
    yield from _side_faults(probes, [found for found in everything if found.rail in survey.side_rails])
    yield from _cross_rail_faults(view, probes, breaks, dropped | survey.side_rails)


def _unjoined_faults(survey: RdmaSurvey) -> Iterator[Fault]:
    """Report the nodes with no subnet in common. A ring joins only neighbours, so other pairs are a warning."""
    nodes = list(survey.needed)
    if any(len(rail) == len(nodes) for name, rail in survey.rails.items() if name not in survey.side_rails):
        return
    for (at, node), (later, peer) in combinations(enumerate(nodes), 2):
        if not survey.rails_between(node, peer):
            is_in_ring = later - at in (1, len(nodes) - 1)
            yield Fault(
                cause=causes.NO_SHARED_SUBNET,
                severity="fail" if is_in_ring else "warn",
                nodes={node: f"shares none with {peer}", peer: f"shares none with {node}"},
                excludes=is_in_ring,
                spared=frozenset([node]),
                predicts="nccl",
            )


def rdma_path_faults(view: ClusterView) -> Iterator[Fault]:
    """Judge the RDMA probes and measurements."""
    if view.observations.rdma.failed:
        yield from _failure_faults(view)
    if view.observations.rdma.by_subnet:
        yield from _unjoined_faults(view.observations.rdma)
    yield from setup_faults(view)
    yield from bandwidth_faults(view)
