"""Have every node listen, and probe the planned pairs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from preflight.model import calls
from preflight.model.job import jobs_of
from preflight.model.network import Endpoint, Probe, Target
from preflight.model.ports import PortRange, restrictions
from preflight.model.topology import Pair
from preflight.plan import mesh as plan
from preflight.plan.ports import Budget, needed_later, scannable
from preflight.survey.cluster import Cluster
from preflight.survey.ports import scan_ranges

_MAX_RETRIES = 4
_OWN_ADDRESS = Probe("own-address")


async def _probe_once(cluster: Cluster, targets: Mapping[str, list[Target]]) -> dict[str, dict[Target, Probe]]:
    sources = [node for node, own in targets.items() if own]
    probes = await cluster.ask_each(sources, lambda agent: calls.probe(agent, targets[agent.node]))
    return {node: dict(zip(targets[node], own, strict=True)) for node, own in probes.items()}


async def probe_targets(
    cluster: Cluster, targets: Mapping[str, list[Target]], retry: bool = True
) -> dict[str, dict[Target, Probe]]:
    """Probe each node's targets. A timeout counts only if it recurs with the load gone and no node paused."""
    results = await _probe_once(cluster, targets)
    doubtful = retry
    for attempt in range(_MAX_RETRIES):
        if not any(plan.may_be_load(probe) for probes in results.values() for probe in probes.values()):
            break
        doubtful |= await cluster.roll_call() > cluster.options.probe_timeout / 2 and bool(attempt)
        if not doubtful:
            break
        alive = {info.index for info in cluster.observations.nodes.values()}
        again = {
            n: [t for t, p in own.items() if plan.may_be_load(p) and t.node in alive] for n, own in results.items()
        }
        retried = await _probe_once(cluster, again)
        doubtful = any(probe.ok for probes in retried.values() for probe in probes.values())
        for node, probes in retried.items():
            results[node].update(probes)
    return results


async def inspect_routes(cluster: Cluster, paths: Mapping[str, list[tuple[str, str]]]) -> None:
    """Record these nodes' routes, neighbours and firewall tools. With no paths, an earlier record will do."""
    nodes = [node for node, own in paths.items() if own or node not in cluster.observations.routing]
    if found := await cluster.ask_each(nodes, lambda agent: calls.inspect_routes(agent, paths[agent.node])):
        cluster.record(routing=cluster.observations.routing | found)


class Mesh:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.targets: dict[Endpoint, Target] = {}  # a negative port is the errno of a failed bind
        self._probes: dict[Endpoint, dict[str, Probe]] = {}
        self._usable_by_job: list[Endpoint] = []
        self.budget = Budget()

    async def _listen(self) -> bool:
        """Listen on the endpoints that have no listener yet, and tell whether there were any."""
        cluster, jobs = self._cluster, jobs_of(self._cluster.observations)
        wanted = {node: [e for e in plan.candidates(job) if e not in self.targets] for node, job in jobs.items()}
        self._usable_by_job = [endpoint for job in jobs.values() for endpoint in plan.usable_by_job(job)]
        nodes = [node for node, endpoints in wanted.items() if endpoints]
        for node, ports in (
            await cluster.ask_each(nodes, lambda agent: calls.listen(agent, wanted[agent.node]))
        ).items():
            info = jobs[node].info
            for endpoint, port in zip(wanted[node], ports, strict=True):
                size = plan.payload_bytes(info, endpoint)
                self.targets[endpoint] = Target(endpoint.ip, endpoint.scope, port, info.index, size)
                self._probes[endpoint] = {}
        return bool(nodes)

    async def probe_new_endpoints(self) -> None:
        """Probe what NCCL would use now that its release is known, which can differ from what was assumed."""
        if await self._listen():
            await self.probe()

    async def probe_early(self) -> None:
        """Probe among the nodes that are there already. A sample must wait, as it depends on who takes part."""
        if not plan.is_sampled(self._cluster.options, len(self._cluster.observations.hosts)):
            await self._listen()
            await self._probe_pairs(plan.pairs(list(self._cluster.observations.nodes), sampled=False))

    async def probe(self) -> None:
        """Probe all pairs or a sample of them, and record the results."""
        cluster = self._cluster
        await self._listen()
        sampled = plan.is_sampled(cluster.options, len(cluster.observations.nodes))
        await self._probe_pairs(plan.pairs(list(cluster.observations.nodes), sampled))
        if sampled:
            await self._probe_pairs(plan.widened(list(cluster.observations.nodes), self._among_the_living()))
        cluster.record(mesh=self._among_the_living(), sampled=sampled)
        # The answers also show which nodes have died since their own probes, which explains the failures of others.
        await inspect_routes(cluster, plan.failed_paths(cluster.observations))

    async def scan_ports(self) -> None:
        """Scan the ports that the kernel picks from, since the mesh has tried only one of them on each address."""
        cluster, infos = self._cluster, self._cluster.observations.nodes
        listening = {e: self.targets[e].port for e in self._usable_by_job if e.node in infos and e in self.targets}
        ranges = {
            endpoint: PortRange(*infos[endpoint.node].facts.limits.ports, ephemeral=True)
            for endpoint, port in listening.items()
            if port > 0 and "ports" not in infos[endpoint.node].facts.unread
        }
        used = {endpoint for job in jobs_of(cluster.observations).values() for endpoint in job.needed}
        with self.budget.holding_back(needed_later(cluster.options, scannable(cluster.observations, list(ranges)))):
            scans = await scan_ranges(cluster, ranges, listening, used, self.budget)
        cluster.record(port_scans=scans)
        await inspect_routes(cluster, {found.node: [] for found in restrictions(scans)})

    def _among_the_living(self) -> dict[Endpoint, dict[str, Probe]]:
        infos = self._cluster.observations.nodes
        in_order = sorted((e for e in self._probes if e.node in infos), key=lambda e: infos[e.node].index)
        return {endpoint: self._probes[endpoint] for endpoint in in_order}

    async def _probe_pairs(self, pairs: list[Pair]) -> None:
        """Probe those of the pairs that have no result yet."""
        infos, mesh, endpoints_of = self._cluster.observations.nodes, self._probes, defaultdict(list)
        for endpoint, target in self.targets.items():
            endpoints_of[endpoint.node].append((endpoint, target))
        to_probe: defaultdict[str, list[Target]] = defaultdict(list)
        for source, node in pairs:
            for endpoint, target in endpoints_of[node] if source in infos and node in infos else []:
                if source in mesh[endpoint]:
                    continue
                if plan.leads_back(infos[source], infos[node], endpoint.ip):
                    mesh[endpoint][source] = _OWN_ADDRESS
                elif target.port < 0:
                    mesh[endpoint][source] = Probe("no-listener", -target.port)
                else:
                    to_probe[source].append(target)
                    self.budget.spend(source, node, 1)
        endpoint_at = {target: endpoint for endpoint, target in self.targets.items()}
        for source, probes in (await probe_targets(self._cluster, to_probe)).items():
            for target, probe in probes.items():
                mesh[endpoint_at[target]][source] = probe
