"""Which RDMA ports to connect to which. There are two rounds at most, whatever the size of the cluster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from preflight.checks.view import ClusterView
from preflight.model.gpu_use import installed_count
from preflight.model.job import Jobs, NodeJob
from preflight.model.nccl.gid import gid_rule
from preflight.model.nccl.routing import partition_index, routing_subnet
from preflight.model.nccl.settings import integer
from preflight.model.rails import Rail, rails_of
from preflight.model.rdma import ETHERNET, RdmaPort
from preflight.model.rdma_probes import CROSS_NIC, End, Path, RdmaSurvey
from preflight.model.topology import components

# Each peer takes a queue pair and 12 KiB of locked memory on every port.
_LARGEST_FULL_MESH = {"sampled": 5, "auto": 32, "full": 256}
_NODES_ACROSS_RAILS = 8  # routes between rails are a property of the fabric, so a few nodes show them
_FURTHER_PEERS = 2


def _carriers(job: NodeJob) -> set[str]:
    """Return the ports that NCCL would choose. With one of the fastest for each GPU, it takes no slower one."""
    ports = job.transport.data_ports
    best = max(port.gbps for port in ports)
    fastest = [port for port in ports if port.gbps in (0, best)]
    return {port.name for port in (fastest if 0 < installed_count(job.info) <= len(fastest) else ports)}


def _rails_by_subnet(jobs: Jobs) -> list[Rail]:
    """Return a rail for each subnet, where NCCL chooses ports that way and the subnets join all nodes."""
    rails: dict[tuple[str, int], Rail] = {}
    for node, job in jobs.items():
        rule, seen = gid_rule(job.env, job.version), Counter[str]()
        for port in sorted(job.transport.verbs_ports, key=lambda port: port.pci):
            gid = rule.choose(port).gid if port.link_layer == ETHERNET else None
            if not (subnet := routing_subnet(gid, job.env, job.version)):
                return []
            seen[subnet] += 1
            rails.setdefault((subnet, seen[subnet]), Rail(port.role, {}, is_usual=True)).ports[node] = port
    links = [(next(iter(rail.ports)), node) for rail in rails.values() for node in rail.ports]
    return list(rails.values()) if len(components(list(jobs), links)) == 1 else []


def _can_be_probed(job: NodeJob) -> bool:
    """A port that is outside the job's partition has a finding already."""
    ports = job.transport.data_ports
    return job.transport.is_verbs and all(partition_index(port, job.env, job.version) is not None for port in ports)


def ports_to_probe(view: ClusterView) -> RdmaSurvey:
    """Return a survey of the ports that the job may use, with no results yet."""
    # A node that no network joins to the others is left out already, and its dead cable needs no second finding.
    jobs = {node: view.jobs[node] for node in view.chosen or view.jobs if _can_be_probed(view.jobs[node])}
    if len(jobs) < 2 or view.observations.options.backend == "gloo":
        return RdmaSurvey()
    rules = {node: gid_rule(job.env, job.version) for node, job in jobs.items()}
    carriers = {node: _carriers(job) for node, job in jobs.items()}
    ports: dict[End, RdmaPort] = {}
    names, side_rails, subnets = Counter[str](), set(), _rails_by_subnet(jobs)
    for rail in subnets or rails_of({node: job.transport.verbs_ports for node, job in jobs.items()}):
        names[rail.name] += 1
        name = rail.name if names[rail.name] == 1 else f"{rail.name} ({names[rail.name]})"
        carrying = sum(port.name in carriers[node] for node, port in rail.ports.items())
        if 2 * carrying < len(rail.ports) or (subnets and len(rail.ports) == 1):
            side_rails.add(name)
        for node, port in rail.ports.items():
            ports[End(node, port.device, port.port, name, rules[node].choose(port).gid_index)] = port
    is_sampled = len(jobs) > _LARGEST_FULL_MESH[view.observations.options.mesh]
    return RdmaSurvey(ports, frozenset(side_rails), sampled=is_sampled, by_subnet=bool(subnets))


def _sampled(ends: list[End], turn: int) -> Iterator[Path]:
    """Join each port to its neighbours and to two far ports, which are likely to be on other switches.

    `turn` shifts the far ones, so that each rail tries other pairs of nodes.
    """
    far = (len(ends) - 1) // 2
    for distance in (1, far - turn % max(1, far // 2)):
        yield from map(Path, ends, ends[distance:] + ends[:distance])


def _across(survey: RdmaSurvey) -> Iterator[Path]:
    """Join each rail to the next one of its link layer, between a few nodes."""
    layers: dict[str, list[dict[str, End]]] = {}
    for name, rail in survey.rails.items():
        if name not in survey.side_rails and len(rail) > 1:
            layers.setdefault(survey.ports[next(iter(rail.values()))].link_layer, []).append(rail)
    for rails in layers.values():
        for rail, other in zip(rails, rails[1:] + rails[:1], strict=True):
            nodes = [node for node in rail if node in other and rail is not other]
            nodes = nodes[:: max(1, len(nodes) // _NODES_ACROSS_RAILS)]
            for node, peer in zip(nodes, nodes[1:] + nodes[:1], strict=True):
                if node != peer and (len(rails) > 2 or rail is rails[0]):
                    yield Path(rail[node], other[peer])


def _from_lone_port(survey: RdmaSurvey, end: End) -> Iterator[Path]:
    """Join a port that has no counterpart on any other node to one port of every rail of its link layer."""
    for rail in (rail for name, rail in survey.rails.items() if name not in survey.side_rails):
        peer = next((peer for peer in rail.values() if peer.node != end.node), None)
        if peer and survey.ports[peer].link_layer == survey.ports[end].link_layer:
            yield Path(*sorted((end, peer)))


def _in_place_of_missing_ports(survey: RdmaSurvey) -> Iterator[Path]:
    """Join each node that has no port on a rail to that rail, as NCCL would with the ports that are left."""
    for name, rail in survey.rails.items():
        if name in survey.side_rails or len(rail) < 2:
            continue
        peers = list(rail.values())
        layer = survey.ports[peers[0]].link_layer
        lacking = [ends for node, ends in survey.needed.items() if node not in rail]
        for at, ends in enumerate(lacking[: len(peers) * _NODES_ACROSS_RAILS]):
            if end := next((end for end in ends if survey.ports[end].link_layer == layer), None):
                yield Path(peers[at % len(peers)], end)


def first_round(view: ClusterView, survey: RdmaSurvey) -> list[Path]:
    """Return the paths along each rail, and a few across rails unless the job forbids those."""
    paths: list[Path] = []
    for turn, (name, rail) in enumerate(survey.rails.items()):
        ends = list(rail.values())
        if len(ends) > _LARGEST_FULL_MESH[view.observations.options.mesh]:
            paths += _sampled(ends, turn)
        elif len(ends) > 1:
            paths += map(Path._make, combinations(ends, 2))
        elif name not in survey.side_rails:
            paths += _from_lone_port(survey, ends[0])
    if survey.by_subnet:  # NCCL then never crosses from one subnet to another
        return list(dict.fromkeys(paths))
    paths += _in_place_of_missing_ports(survey)
    if any(integer(view.jobs[node].env.get(CROSS_NIC, ""), 2) for node in survey.needed):
        paths += _across(survey)
    return list(dict.fromkeys(paths))


def _further_peers(survey: RdmaSurvey) -> Iterator[Path]:
    """Join each port that passed no probe to some that did, since all its sampled peers may have been bad."""
    for name, rail in survey.rails.items():
        good = [end for end in rail.values() if end in survey.working and end.node not in survey.broken]
        doubtful = [end for end in rail.values() if end not in survey.working and end not in survey.unopened]
        if len(doubtful) > len(good) * _LARGEST_FULL_MESH["auto"] or name in survey.side_rails:
            continue  # the few good ports would get too many connections
        for at, end in enumerate(doubtful):
            for step in range(_FURTHER_PEERS):
                path = Path(end, good[(at * _FURTHER_PEERS + step) % len(good)])
                if end.node not in survey.broken and Path(path.target, end) not in survey.results:
                    yield path


def _between_all_rails(survey: RdmaSurvey) -> Iterator[Path]:
    """Join every two rails once, to show which belong to one fabric."""
    rails = {name: [end for end in rail.values() if end in survey.working] for name, rail in survey.rails.items()}
    for ends, others in combinations([ends for name, ends in rails.items() if name not in survey.side_rails], 2):
        paths = (Path(end, other) for end in ends[:2] for other in others[:2] if end.node != other.node)
        if (path := next(paths, None)) and len({survey.ports[end].link_layer for end in path}) == 1:
            yield path


def second_round(survey: RdmaSurvey) -> list[Path]:
    """Return the paths that failed, to try each on a new connection, and further peers where those can tell more."""
    again = [path for path in survey.failed if path.rail not in survey.side_rails]
    if any(not path.rail for path in again):
        again += (path for path in _between_all_rails(survey) if path not in survey.results)
    return list(dict.fromkeys([*again, *_further_peers(survey)]))
