"""Faults of the job's software and settings: ranks that differ, and releases with a known bug."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from preflight.causes import Cause
from preflight.causes.job import settings, software
from preflight.causes.network.connections import STRANGER
from preflight.causes.network.interfaces import NO_INTERFACE
from preflight.causes.rdma.transports import FABRICS_DIFFER, SOME_ON_SOCKETS
from preflight.explain.diagnose.diagnosis import Diagnosis, blame_writer
from preflight.explain.logs import JobLogs
from preflight.explain.scan.lines import LogLine
from preflight.explain.signatures.signature import likely, possible
from preflight.explain.signatures.topics import Topic
from preflight.hosts import brief
from preflight.model.majority import split
from preflight.model.nccl.variables import must_agree

_SOCKET_AND_RDMA_TYPES = {"3", "4"}  # values of NCCL's enum ncclSocketType
_SIDES_SHOWN = 4
# Bugs whose messages look like other faults: the releases, and a line that must be in the log.
_KNOWN_BUGS = (
    (re.compile(r"2\.2[0-5]\.\d+"), Topic.SMALL_SHARED_MEMORY_GPU, likely(software.RTX_50_KERNELS)),
    (re.compile(r"2\.26\.2"), Topic.FAULTY_KERNEL, possible(software.RTX_50_MEMORY_ACCESS)),
)


def known_bug(logs: JobLogs, failures: list[LogLine]) -> Diagnosis | None:
    """Return the bug that fits a failure inside NCCL and the release that the log names."""
    in_nccl = [line for line in failures if line.topic is Topic.CUDA_FAILURE or line.source]
    for versions, topic, meaning in _KNOWN_BUGS:
        releases = [line for line in logs.about(Topic.VERSION) if versions.fullmatch(line.get("version"))]
        if in_nccl and releases and (sign := logs.first(topic)):
            return Diagnosis(meaning, in_nccl[0], [line.node for line in releases], [releases[0], sign])
    return _crash_without_mlx5(logs, failures)


def _is_segfault(line: LogLine) -> bool:
    return line.get("status") in ("-11", "139") or line.get("signal") in ("11", "SIGSEGV", "Segmentation fault")


def _crash_without_mlx5(logs: JobLogs, failures: list[LogLine]) -> Diagnosis | None:
    """Find a crash right after NCCL has started its IB network. A rank that gets further names its network."""
    crash = next((line for line in failures if _is_segfault(line)), None)
    releases = [line for line in logs.about(Topic.VERSION) if line.get("version") in ("2.28.7", "2.28.9")]
    further = {line.node for line in logs.about(Topic.NETWORK)}
    stuck = [line for line in logs.about(Topic.VERBS_STARTED) if line.node not in further]
    if not (crash and releases and stuck):
        return None
    nodes = [line.node for line in stuck]
    return Diagnosis(likely(software.CRASH_WITHOUT_MLX5), crash, nodes, [releases[0], stuck[0]])


def garbage_address(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Tell an address that was never filled in from one that was read with another release's layout."""
    if logs.addresses.of(line.node) or (not line.node and logs.first(Topic.BOOTSTRAP)):
        support = [*logs.about(Topic.BOOTSTRAP)[:1], *logs.about(Topic.VERSION)[:1]]
        note = "NCCL found its interface, and read a garbage address from a peer."
        return Diagnosis(likely(software.NCCL_DIFFERS, secondary=True), line, [], support, note)
    # Without INFO output, a missing Bootstrap line shows nothing.
    confidence = likely if logs.first(Topic.DEBUG_OUTPUT) else possible
    note = "NCCL read a garbage address, and shows no bootstrap interface. This is not an IPv6 fault."
    return blame_writer(confidence(NO_INTERFACE, software.NCCL_DIFFERS, secondary=True), line, note=note)


def socket_type(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Explain a connection that reached a listener of another kind."""
    if {line.get("got"), line.get("wanted")} == _SOCKET_AND_RDMA_TYPES:
        return Diagnosis(likely(SOME_ON_SOCKETS, secondary=True), line)
    return Diagnosis(possible(software.NCCL_DIFFERS, STRANGER, secondary=True), line)


def differences(logs: JobLogs) -> list[Diagnosis]:
    """Compare what the ranks print about themselves."""
    networks = logs.about(Topic.NETWORK)
    on_sockets = any(line.get("network") == "Socket" for line in networks)
    return [
        *_differing_values(logs.about(Topic.VERSION), "version", software.NCCL_DIFFERS),
        *_differing_values(networks, "network", SOME_ON_SOCKETS if on_sockets else FABRICS_DIFFER),
        *_differing_settings(logs),
        *_surplus_ranks(logs),
    ]


def _surplus_ranks(logs: JobLogs) -> Iterator[Diagnosis]:
    for line in logs.about(Topic.RANKS_AT_BARRIER):
        expected, arrived = int(line.get("expected")), int(line.get("arrived"))
        if arrived > expected:
            note = f"{arrived:,} ranks have joined a job whose world size is {expected:,}."
            yield Diagnosis(likely(settings.RANKS_MISCOUNTED), line, note=note)


def _differing_values(lines: list[LogLine], group: str, cause: Cause) -> Iterator[Diagnosis]:
    lines_with: defaultdict[str, list[LogLine]] = defaultdict(list)
    for line in lines:
        lines_with[re.sub(r"^AWS |_v\d+$", "", line.get(group))].append(line)
    nodes_with = {value: {line.node for line in side} - {""} for value, side in lines_with.items()}
    if _disagree(nodes_with):
        first, *others = (lines_with[value][0] for value in _commonest_first(nodes_with))
        yield Diagnosis(likely(cause), first, _odd_nodes(nodes_with), others, f"NCCL's {group}: {_sides(nodes_with)}.")


def _differing_settings(logs: JobLogs) -> Iterator[Diagnosis]:
    # NCCL prints a variable when it first reads it, so silence means "unset" only on a node that got through.
    got_through = {line.node for line in logs.about(Topic.STARTING)} & {line.node for line in logs.about(Topic.READY)}
    for name in filter(must_agree, sorted({f"NCCL_{line.get('name')}" for line in logs.about(Topic.SETTING)})):
        lines = [line for line in logs.settings(name) if line.node]
        nodes_with: defaultdict[str, set[str]] = defaultdict(set)
        for line in lines:
            nodes_with[line.get("value")].add(line.node)
        if unset := got_through - {line.node for line in lines} - {""}:
            nodes_with["unset"] = unset
        if _disagree(nodes_with):
            note = f"{name} differs: {_sides(nodes_with)}."
            yield Diagnosis(likely(settings.DIFFERS), lines[0], _odd_nodes(nodes_with), note=note)


def _disagree(nodes_with: dict[str, set[str]]) -> bool:
    """Where every node shows every value, the log holds several runs or several communicators."""
    same_nodes = len({frozenset(nodes) for nodes in nodes_with.values()}) == 1 and any(nodes_with.values())
    return len(nodes_with) > 1 and not same_nodes


def _commonest_first(nodes_with: dict[str, set[str]]) -> list[str]:
    return sorted(nodes_with, key=lambda value: -len(nodes_with[value]))[:_SIDES_SHOWN]


def _odd_nodes(nodes_with: dict[str, set[str]]) -> list[str]:
    values_on: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
    for value, nodes in nodes_with.items():
        for node in nodes:
            values_on[node] |= {value}
    return sides.odd if (sides := split(values_on)) else []


def _sides(nodes_with: dict[str, set[str]]) -> str:
    values = _commonest_first(nodes_with)
    return "; ".join(f"{value} on {brief(nodes_with[value])}" if nodes_with[value] else value for value in values)
