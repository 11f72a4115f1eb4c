"""The settings that make NCCL and Gloo take the chosen interfaces."""

from __future__ import annotations

from collections.abc import Mapping

from preflight.advice.choice import fits_family, rdma_carries_data, sampled_gbps
from preflight.checks.fault import SettingsFix, removal
from preflight.checks.view import ClusterView
from preflight.model.job import Jobs, NodeJob
from preflight.model.nccl import selection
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


def _keeps_working(job: NodeJob, chosen: list[Endpoint], topology: Topology, nodes: set[str], rdma: bool) -> bool:
    if len(job.env.get(NCCL_IFNAME, "")) < 2 or not job.sockets:
        return False
    # With RDMA any network that works is good enough to bootstrap.
    return all(topology.works(e, nodes) for e in job.sockets) if rdma else set(job.sockets) == set(chosen)


def _gloo_value(job: NodeJob, chosen: Endpoint, topology: Topology, nodes: set[str]) -> str:
    """Gloo takes an interface's first address, which is not NCCL's when NCCL_SOCKET_FAMILY picks the other."""
    first = {name: job.info.endpoint(a) for name, a in first_addresses(job.info.facts.addresses).items()}
    if not topology.works(first[chosen.interface], nodes):
        working = [endpoint for endpoint in first.values() if topology.works(endpoint, nodes)]
        chosen = topology.best_endpoint(job.info.name, working) or chosen
    return chosen.interface if len(chosen.interface) > 1 else f"{chosen.interface},"  # one letter counts as unset


def _interface_settings(view: ClusterView, nodes: list[str]) -> tuple[dict[str, str], SettingsFix]:
    """Return NCCL_SOCKET_IFNAME for each node, and the change to NCCL_SOCKET_FAMILY that it needs, if any."""
    jobs, together = view.jobs, set(nodes)
    families = {node: jobs[node].env.get(NCCL_FAMILY, "") for node in nodes}
    wanted = {node: view.chosen[node] for node in nodes}
    if not all(fits_family(jobs[node], wanted[node][0]) for node in nodes):
        return _nccl_values(jobs, wanted, dict.fromkeys(nodes, "")), removal(
            jobs, NCCL_FAMILY, "AF_UNSPEC"
        ) or SettingsFix()
    any_will_do = rdma_carries_data(jobs, nodes) or sampled_gbps(view.main, view.observations.samples) is None
    if all(_keeps_working(jobs[node], wanted[node], view.topology, together, any_will_do) for node in nodes):
        return {node: jobs[node].env[NCCL_IFNAME] for node in nodes}, SettingsFix()
    return _nccl_values(jobs, wanted, families), SettingsFix()


def settings_for(view: ClusterView, nodes: list[str], settings_fixes: list[SettingsFix]) -> Settings:
    """Return the chosen interfaces, the variables that the user passed on, and the remedies, for these nodes."""
    if not nodes:
        return Settings()
    nccl, family = _interface_settings(view, nodes)
    settings_fixes = [family, *settings_fixes]
    unset = list(dict.fromkeys(name for settings_fix in settings_fixes for name in settings_fix.unset))
    passed_on = {
        name: value
        for name, value in view.observations.options.job_env.items()
        if is_setting(name) and name not in (*unset, NCCL_IFNAME, GLOO_IFNAME) and not holds_secret(name, value)
    }
    shared = passed_on | {name: value for settings_fix in settings_fixes for name, value in settings_fix.env.items()}
    env, together = {}, set(nodes)
    for node in nodes:
        gloo = _gloo_value(view.jobs[node], view.chosen[node][0], view.topology, together)
        env[node] = {NCCL_IFNAME: nccl[node], GLOO_IFNAME: gloo, **shared}
    for settings_fix in settings_fixes:
        for node in settings_fix.node_env.keys() & together:
            env[node].update(settings_fix.node_env[node])
    return Settings(env, unset)
