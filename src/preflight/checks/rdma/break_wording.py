"""What to tell the user about a break in a rail."""

from __future__ import annotations

import ipaddress
from collections import Counter, defaultdict
from typing import NamedTuple

from preflight.checks.evidence import shorten
from preflight.checks.fault import Fault
from preflight.checks.rdma.breaks import Break, Probes
from preflight.model.rdma_probes import End, Path
from preflight.text import quote

NO_ANSWER_ERROR = "NET/IB: Got completion with error 12 (IBV_WC_RETRY_EXC_ERR), or a hang"
GID_ERROR = "Call to ibv_modify_qp failed, or NET/IB: Got completion with error 12"
_PATHS_SHOWN = 4


class _Cause(NamedTuple):
    code: str
    what: str
    job_error: str
    fix: str
    infiniband_fix: str = ""  # where it differs


_CAUSES = {
    "dead": _Cause(
        "rdma.path",
        "RDMA traffic does not get through",
        NO_ANSWER_ERROR,
        "Check the path: RoCE needs a route, the right VLAN, and UDP port 4791 open in every firewall, switch ACL and "
        "security group.",
        "Check the path: the switch that each cable goes to, the subnet manager's routes, and the partition "
        "(NCCL_IB_PKEY).",
    ),
    "mtu": _Cause(
        "link.mtu",
        "Full-size RDMA packets are dropped",
        NO_ANSWER_ERROR,
        "Raise the MTU of the switch ports on the path to that of the interfaces, or lower the interfaces' MTU to fit.",
        "Check that the switches and the partition allow the ports' active MTU.",
    ),
    "corrupt": _Cause(
        "rdma.path",
        "RDMA writes deliver wrong bytes",
        "No error: wrong results, or a hang",
        "The NIC reported success, so suspect its firmware or the IOMMU. Look for DMAR faults in the kernel's log.",
    ),
    "gid": _Cause(
        "rdma.gid",
        "The GID is empty or does not match the peers'",
        GID_ERROR,
        "No value of NCCL_IB_GID_INDEX passed the probe. Give the port's interface an address of the same family as "
        "its peers', on their subnet or with a route to it.",
    ),
}
# Where it happens: if the nodes have other rails that work, and if they have none.
_PLACES = {
    "gid": ("on <port> of {this node|these nodes}", "on {this node|these nodes}"),
    "port": ("on <port> of {this node|these nodes}", "to or from {this node|these nodes}"),
    "pair": ("between some pairs of ports", "between some pairs of nodes"),
    "split": ("between two parts of a rail", "between these nodes and the others"),
    "rail": ("on <port>, across the cluster", "between any two nodes"),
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


def cause_of(probes: Probes, found: Break) -> str:
    if found.shape == "gid":
        return "gid"
    return Counter(probes.failed[path].kind for path in found.paths).most_common(1)[0][0]


def _command(probes: Probes, end: End, cause: str) -> str:
    netdev = probes.survey.ports[end].netdev
    if not probes.is_roce(end) or not netdev:
        return f"ibv_devinfo -v -d {quote(end.device)} -i {end.port}"
    shown = f"ip address show dev {quote(netdev)}"
    return (
        f"{shown}; ip route show dev {quote(netdev)}; ip neighbour show dev {quote(netdev)}"
        if cause == "dead"
        else shown
    )


def break_fault(probes: Probes, alike: list[Break], cause: str, no_rail_left: bool) -> Fault:
    """Word the breaks of one shape and cause. What becomes of their nodes is for the caller to add."""
    words, first = _CAUSES[cause], alike[0]
    ends = defaultdict(list)
    for end in dict.fromkeys(end for found in alike for end in found.ends):
        ends[end.node].append(end)

    def detail(end: End) -> str:
        shows_gid = probes.is_roce(end) and cause != "mtu" and first.shape in ("gid", "port")
        return f"{end.label} with {describe_gid(probes, end)}" if shows_gid else end.label

    evidence = describe_paths(probes, list(dict.fromkeys(path for found in alike for path in found.paths)))
    if probes.is_roce(first.ends[0]) and cause != "mtu" and first.shape != "port":
        evidence += [f"{end.node} {end.label} uses {describe_gid(probes, end)}" for end in first.paths[0]]
    fix = words.fix if probes.is_roce(first.ends[0]) else words.infiniband_fix or words.fix
    if first.shape == "rail" and len(ends) == 2:
        fix += " With two nodes, the probe cannot tell which of them is at fault."
    if first.shape == "rail" and no_rail_left:
        fix += " Until then NCCL_NET=Socket runs the job over TCP, several times slower."
    label, *others = dict.fromkeys(end.label for own in ends.values() for end in own)
    place = _PLACES[first.shape][no_rail_left].replace("<port>", "some ports" if others else f"port {label}")
    return Fault(
        code=words.code,
        nodes={node: "; ".join(shorten([detail(end) for end in own])) for node, own in ends.items()},
        summary=f"{words.what} {place}.",
        evidence=evidence,
        fix=fix,
        commands={node: _command(probes, own[0], cause) for node, own in ends.items()},
        job_error=words.job_error,
        action="replace" if cause == "corrupt" else None,
        column="rdma",
    )
