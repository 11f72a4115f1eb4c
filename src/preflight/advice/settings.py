"""The settings that make NCCL and Gloo take the chosen interfaces."""

from __future__ import annotations

from collections.abc import Mapping

from preflight.advice.choice import fits_family, rdma_carries_data, selectable
from preflight.checks.fault import SettingsFix, removal
from preflight.checks.network.interfaces import broken_endpoints
from preflight.checks.view import ClusterView
from preflight.model.job import Jobs, NodeJob
from preflight.model.nccl import selection, tuning
from preflight.model.network import Endpoint, first_addresses
from preflight.model.settings import GLOO_IFNAME, NCCL_FAMILY, NCCL_IFNAME, Settings
from preflight.model.topology import Topology
from preflight.options import is_setting
from preflight.redaction import holds_secret


def _selects(job: NodeJob, env: Mapping[str, str]) -> set[Endpoint]:
    addresses = selection.socket_interfaces(job.info.facts.addresses, env, job.version)
    return set(map(job.info.endpoint, addresses))


def _nccl_values(jobs: Jobs, wanted: Mapping[str, list[Endpoint]], families: Mapping[str, str]) -> dict[str, str]:
    """Return one value for all nodes where one fits, in its plain form where no prefix matches more."""
    names = ",".join(dict.fromkeys(e.interface for endpoints in wanted.values() for e in endpoints))
    for value in (names, f"={names}") if len(names) > 1 else (f"={names}",):
        wanted_by = selection.parse_filter(value)
        if all(
            _selects(jobs[node], {NCCL_IFNAME: value, NCCL_FAMILY: families[node]}) == set(endpoints)
            # An interface that is down today must not join in tomorrow.
            and sum(wanted_by.admits(link.name) for link in jobs[node].info.facts.links) == len(endpoints)
            for node, endpoints in wanted.items()
        ):
            return dict.fromkeys(wanted, value)
    return {node: "=" + ",".join(e.interface for e in endpoints) for node, endpoints in wanted.items()}


def _beside_working_choices(
    view: ClusterView, nodes: list[str], own: Mapping[str, list[Endpoint]]
) -> tuple[set[str], dict[str, list[Endpoint]]]:
    """Return the nodes whose `own` choice of endpoints is kept, and for the rest those on the same networks.

    No choice is kept unless all the nodes can work with it.
    """
    together, broken = set(nodes), broken_endpoints(view) if own else set()

    def works(endpoint: Endpoint) -> bool:
        return endpoint not in broken and view.topology.works(endpoint, together)

    kept = {node: endpoints for node, endpoints in own.items() if endpoints and all(map(works, endpoints))}
    if len({":" in endpoints[0].ip for endpoints in kept.values()}) != 1:  # mixed families do not work together
        return set(), {}
    networks = [view.topology.network_of[endpoint] for endpoint in next(iter(kept.values()))]
    rest = {node: [n.members[node] for n in networks if node in n.members] for node in nodes if node not in kept}
    allowed = selectable(view.jobs) if rest else set()
    if all(len(found) == len(networks) and all(e in allowed and works(e) for e in found) for found in rest.values()):
        return set(kept), rest
    return set(), {}


def _gloo_value(job: NodeJob, chosen: Endpoint, topology: Topology, nodes: set[str]) -> str:
    """Gloo takes an interface's first address, which is not NCCL's when NCCL_SOCKET_FAMILY picks the other."""
    first = {name: job.info.endpoint(a) for name, a in first_addresses(job.info.facts.addresses).items()}
    if not topology.works(first[chosen.interface], nodes):
        working = [endpoint for endpoint in first.values() if topology.works(endpoint, nodes)]
        chosen = topology.best_endpoint(job.info.name, working) or chosen
    return chosen.interface if len(chosen.interface) > 1 else f"{chosen.interface},"  # one letter counts as unset


def _gloo_values(view: ClusterView, nodes: list[str]) -> dict[str, str]:
    """Return GLOO_SOCKET_IFNAME for each node."""
    jobs, together = view.jobs, set(nodes)
    own = {node: jobs[node].gloo_endpoints for node in nodes if jobs[node].gloo.by_name and not jobs[node].gloo.unknown}
    kept, rest = _beside_working_choices(view, nodes, own)
    return {node: jobs[node].env[GLOO_IFNAME] for node in kept} | {
        node: ",".join(_gloo_value(jobs[node], endpoint, view.topology, together) for endpoint in endpoints)
        for node, endpoints in (rest if kept else {node: view.chosen[node][:1] for node in nodes}).items()
    }


def _interface_settings(
    view: ClusterView, nodes: list[str], keeps_rdma: bool, is_faulted: bool
) -> tuple[dict[str, str], SettingsFix]:
    """Return NCCL_SOCKET_IFNAME for each node, and the change to NCCL_SOCKET_FAMILY that it needs, if any.

    Where the user's value `is_faulted`, the networks in it that all nodes have are kept, and written anew.
    """
    jobs = view.jobs
    families = {node: jobs[node].env.get(NCCL_FAMILY, "") for node in nodes}
    own = {
        node: jobs[node].needed if keeps_rdma else jobs[node].sockets
        for node in nodes
        if len(jobs[node].env.get(NCCL_IFNAME, "")) > 1
    }
    if is_faulted:
        common = {network for network in view.topology.networks if network.members.keys() >= set(nodes)}
        own = {node: [e for e in found if view.topology.network_of.get(e) in common] for node, found in own.items()}
    kept, rest = _beside_working_choices(view, nodes, own)
    if kept and is_faulted:
        return _nccl_values(jobs, {node: own[node] for node in nodes if node in kept} | rest, families), SettingsFix()
    if kept and all(fits_family(jobs[node], endpoints[0]) for node, endpoints in rest.items()):
        return _nccl_values(jobs, rest, families) | {node: jobs[node].env[NCCL_IFNAME] for node in kept}, SettingsFix()
    wanted = {node: view.chosen[node] for node in nodes}
    if all(fits_family(jobs[node], wanted[node][0]) for node in nodes):
        return _nccl_values(jobs, wanted, families), SettingsFix()
    any_family = removal(jobs, NCCL_FAMILY, "AF_UNSPEC") or SettingsFix()
    return _nccl_values(jobs, wanted, dict.fromkeys(nodes, "")), any_family


def _bootstrap_fix(jobs: Jobs, values: Mapping[str, str], keeps_rdma: bool) -> list[SettingsFix]:
    """Take NCCL_OOB_NET_IFNAME away where it names an interface that the new NCCL_SOCKET_IFNAME leaves out."""
    for node, value in values.items():
        job = jobs[node]
        if not keeps_rdma and tuning.is_on(tuning.OOB_ENABLE, job.env, job.version):
            wanted = selection.parse_filter(job.env.get(tuning.OOB_IFNAME, ""))
            if not any(wanted.admits(own.interface) for own in _selects(job, {NCCL_IFNAME: value})):
                return [removal(jobs, tuning.OOB_IFNAME, "") or SettingsFix()]
    return []


def secret_settings(view: ClusterView) -> list[str]:
    """Return the user's settings that the checks ran with and that no report may show."""
    job_env = view.observations.options.job_env
    return [name for name, value in job_env.items() if is_setting(name) and holds_secret(name, value)]


def settings_for(view: ClusterView, nodes: list[str], settings_fixes: list[SettingsFix]) -> Settings:
    """Return the chosen interfaces, the variables that the user passed on, and the fixes, for these nodes."""
    if not nodes:
        return Settings()
    keeps_rdma = rdma_carries_data(view.jobs, nodes) and not any(settings_fix.cost for settings_fix in settings_fixes)
    is_faulted = any(NCCL_IFNAME in settings_fix.unset for settings_fix in settings_fixes)
    nccl, family = _interface_settings(view, nodes, keeps_rdma, is_faulted)
    settings_fixes = [family, *_bootstrap_fix(view.jobs, nccl, keeps_rdma), *settings_fixes]
    unset = list(dict.fromkeys(name for fix in settings_fixes for name in fix.unset if name != NCCL_IFNAME))
    passed_on = {
        name: value
        for name, value in view.observations.options.job_env.items()
        if is_setting(name) and name not in (*unset, NCCL_IFNAME, GLOO_IFNAME) and not holds_secret(name, value)
    }
    shared = passed_on | {name: value for settings_fix in settings_fixes for name, value in settings_fix.env.items()}
    gloo, together = _gloo_values(view, nodes), set(nodes)
    env = {node: {NCCL_IFNAME: nccl[node], GLOO_IFNAME: gloo[node], **shared} for node in nodes}
    for settings_fix in settings_fixes:
        for node in settings_fix.node_env.keys() & together:
            env[node].update(settings_fix.node_env[node])
    return Settings(env, unset)
