"""The cause and the evidence of a break in a rail."""

from __future__ import annotations

import ipaddress
from collections import Counter, defaultdict

from preflight.causes import Cause, fill
from preflight.causes.network import connections
from preflight.causes.rdma import paths as causes
from preflight.checks.evidence import shorten
from preflight.checks.fault import Fault
from preflight.checks.rdma.breaks import Break, Probes
from preflight.model.rdma_probes import End, Path
from preflight.text import quote

_PATHS_SHOWN = 4
# Where it happens: if the nodes have other rails that work, and if they have none.
_PLACES = {
    "port": ("on {port} of {this node|these nodes}", "to or from {this node|these nodes}"),
    "pair": ("between some pairs of ports", "between some pairs of nodes"),
    "split": ("between two parts of a rail", "between these nodes and the others"),
    "rail": ("on {port}, across the cluster", "between any two nodes"),
}


def describe_gid(probes: Probes, end: End) -> str:
    """Return the GID that an end connects from, such as "GID 3 (10.1.0.4, IPv4 RoCE v2)"."""
    if not (gid := probes.gid(end)):
        return f"GID {probes.gid_index(end)} (empty)"
    address = ipaddress.IPv6Address(gid.packed)
    return f"GID {gid.index} ({address.ipv4_mapped or address}, {gid.kind})"


def describe_paths(probes: Probes, paths: list[Path]) -> list[str]:
    """Return a line for each of the first few failed paths."""
    lines = [
        " <-> ".join(f"{end.node} {end.label}" for end in path) + f": {probes.failed[path].detail}"
        for path in paths[:_PATHS_SHOWN]
    ]
    more = len(paths) - len(lines)
    return [*lines, f"and {more:,} more like these"] if more else lines


def _failure_kind(probes: Probes, found: Break) -> str:
    return Counter(probes.failed[path].kind for path in found.paths).most_common(1)[0][0]


def cause_of(probes: Probes, found: Break, no_rail_left: bool) -> Cause:
    """Only a port that fails with all its peers shows a fault of its own machine."""
    if found.shape == "gid":
        return causes.NO_USABLE_GID
    match _failure_kind(probes, found), found.shape:
        case "corrupt", _:
            return causes.CORRUPT_WRITES
        case "mtu", shape:
            return connections.RDMA_MTU if shape == "port" else causes.SMALL_MTU_IN_FABRIC
        case _, "port":
            return causes.DEAD_PORT
    return causes.DEAD_FABRIC if found.shape == "rail" and no_rail_left else causes.DEAD_PATHS


def _command(probes: Probes, end: End) -> str:
    netdev = probes.survey.ports[end].netdev
    if not probes.is_roce(end) or not netdev:
        return f"ibv_devinfo -v -d {quote(end.device)} -i {end.port}"
    return "\n".join(f"ip {subject} show dev {quote(netdev)}" for subject in ("address", "route"))


def break_fault(probes: Probes, alike: list[Break], cause: Cause, no_rail_left: bool) -> Fault:
    """Report the breaks of one shape and cause. What becomes of their nodes is for the caller to add."""
    first, ends = alike[0], defaultdict(list)
    for end in dict.fromkeys(end for found in alike for end in found.ends):
        ends[end.node].append(end)
    gid_matters = probes.is_roce(first.ends[0]) and _failure_kind(probes, first) != "mtu"

    def detail(end: End) -> str:
        shows_gid = gid_matters and first.shape in ("gid", "port")
        return f"{end.label} with {describe_gid(probes, end)}" if shows_gid else end.label

    evidence = describe_paths(probes, list(dict.fromkeys(path for found in alike for path in found.paths)))
    if gid_matters and first.shape != "port":
        evidence += [f"{end.node} {end.label} uses {describe_gid(probes, end)}" for end in first.paths[0]]
    if first.shape == "rail" and len(ends) == 2:
        evidence.append("With two nodes, the probe cannot tell which of them is at fault.")
    label, *others = dict.fromkeys(end.label for own in ends.values() for end in own)
    place = _PLACES.get(first.shape, _PLACES["port"])[no_rail_left]
    return Fault(
        cause=cause,
        values={"where": fill(place, {"port": "some ports" if others else f"port {label}"}, len(ends))},
        nodes={node: "; ".join(shorten([detail(end) for end in own])) for node, own in ends.items()},
        evidence=evidence,
        commands={node: _command(probes, own[0]) for node, own in ends.items()},
    )
