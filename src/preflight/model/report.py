"""The report: what a run found, in the shape of its JSON.

Saved reports must open in every later release, so a new field needs a default.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal, get_args

from preflight.causes import CODES, Action, Column, causes_of

SCHEMA = 1

Severity = Literal["info", "warn", "fail"]
Verdict = Literal["pass", "warn", "fail"]
Status = Literal["pass", "warn", "fail", "skipped"]
Backend = Literal["nccl", "gloo"]
Confidence = Literal["certain", "likely", "possible"]
SEVERITY_ORDER = {"pass": 0, "info": 0, "warn": 1, "fail": 2}

CHECKS: tuple[str, ...] = get_args(Column)


@dataclass(frozen=True, slots=True)
class Finding:
    """One cause. `nodes` are where something must change."""

    code: str
    severity: Severity
    nodes: list[str]
    summary: str
    evidence: list[str]
    fix: str  # prose; lines that start with two spaces are commands to paste
    job_error: str = ""  # what the job would have shown
    mended: bool = False  # the recommended settings remove it
    confidence: Confidence | None = None  # only for causes read from a log
    confirm: str = ""  # a command that would confirm a cause read from a log
    action: Action | None = None  # for scripts
    all_evidence: list[str] = field(default_factory=list)  # where `evidence` had to be cut short
    column: str = ""  # of the check matrix, where that is not the code's own
    drain: list[str] | None = None  # those of `nodes` that an admin must repair; None in reports before 0.3.0
    ranks: list[int] = field(default_factory=list)  # of the user's job, where the cause lies with some of them
    machines: dict[str, str] = field(default_factory=dict)  # of those of `nodes` whose machine has another name
    ignored: bool = False  # by --ignore, which makes its severity "info"

    def __post_init__(self) -> None:
        if self.action is None:  # reports of 0.1.0 have none, and get the one that most causes of the code have
            actions = [cause.action for cause in causes_of(self.code) if self.severity != "info"]
            object.__setattr__(self, "action", max(actions, key=actions.count, default="none"))


@dataclass(frozen=True, slots=True)
class Check:
    """One cell of the matrix. For a skipped check, `detail` is the reason."""

    status: Status
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Setting:
    """A variable as the job would see it, and where its value comes from."""

    name: str
    value: str
    source: str


@dataclass(frozen=True, slots=True)
class Node:
    """One entry of the host list."""

    name: str
    status: Status
    checks: dict[str, Check] = field(default_factory=dict)
    hostname: str = ""
    boot_id: str = ""
    versions: dict[str, str] = field(default_factory=dict)  # python, torch, nccl, cuda, driver, kernel
    settings: list[Setting] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # as the agent saw them; keys may be added
    counters: dict[str, dict[str, int]] = field(default_factory=dict)  # by interface or RDMA port, after a sweep
    machine: str | None = None  # the name to drain it by; empty for a pod whose Kubernetes node is not known
    in_pod: bool = False

    def __post_init__(self) -> None:
        if self.machine is None:  # a scheduler knows no node by its address, or with an SSH port
            is_address = ":" in self.name or self.name.replace(".", "").isdecimal()
            machine = self.hostname.partition(".")[0] if is_address and self.hostname else self.name
            object.__setattr__(self, "machine", machine)


@dataclass(frozen=True, slots=True)
class Member:
    """A node's place on a network."""

    interface: str
    address: str


@dataclass(frozen=True, slots=True)
class Pair:
    """One probe, from `source` to the address that `target` has on a network."""

    source: str
    target: str
    outcome: str  # "ok", or how it failed
    errno: int = 0
    rtt_ms: float | None = None


@dataclass(frozen=True, slots=True)
class Transfer:
    """One TCP throughput measurement. A pair appears again when it was measured again."""

    source: str
    target: str
    gbps: float
    rtt_ms: float = 0.0
    retransmit_ratio: float = 0.0
    probe_limited: bool = False  # limited by the CPU, so the link may be faster
    shared: bool = False  # it may have shared an uplink with other transfers of the sweep


@dataclass(frozen=True, slots=True)
class Network:
    """Interfaces that lead to one another, one for each node."""

    name: str  # unique within a report
    members: dict[str, Member]
    used: bool = False  # by the job as it is set up now
    recommended: bool = False
    gbps: float | None = None  # the brief sample that compares networks
    pairs: list[Pair] = field(default_factory=list)  # pairs that were not probed are absent
    transfers: list[Transfer] = field(default_factory=list)
    groups: list[list[str]] = field(default_factory=list)  # nodes that are faster among themselves, as in a rack


@dataclass(frozen=True, slots=True)
class RdmaPair:
    """One RDMA probe between two ports."""

    source: str
    source_device: str
    target: str
    target_device: str
    status: Literal["pass", "fail"]
    rail: str = ""  # empty for a probe across rails
    detail: str = ""  # how it failed
    gbps: float | None = None  # RDMA write bandwidth, in a sweep


@dataclass(frozen=True, slots=True)
class Rank:
    """One process of a collective, and what NCCL's log shows of it."""

    node: str
    rank: int
    gpu: int | None
    status: Status
    detail: str = ""
    interface: str = ""
    transport: str = ""


@dataclass(frozen=True, slots=True)
class Collective:
    """One all_reduce. `purpose` says why it ran, and `reason` why it failed or was skipped."""

    backend: Backend
    status: Literal["pass", "fail", "skipped"]
    world_size: int
    purpose: str = ""
    reason: str = ""
    nodes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    bus_gigabytes_per_second: float | None = None
    ranks: list[Rank] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class JobRank:
    """One rank of a running job, as `inspect` saw it."""

    rank: int
    node: str
    pid: int
    state: str  # "working", "waiting", "computing", "blocked", "stopped" or "gone"
    where: str = ""  # such as "train.py:42 in backward"; without stacks, what the kernel shows


@dataclass(frozen=True, slots=True)
class Recommendation:
    """Settings that work. A node's settings are `env` overlaid with its `node_env`."""

    env: dict[str, str]
    node_env: dict[str, dict[str, str]]
    unset: list[str]
    exclude: list[str]
    verified_by: Literal["nccl", "gloo", "sockets"]
    costs: list[str] = field(default_factory=list)  # what these settings give up, each as a sentence
    options: list[str] = field(default_factory=list)  # launcher commands that go with the settings, to paste
    exclude_to_keep_speed: list[str] = field(default_factory=list)  # without these too, the rest need not pay `costs`
    hidden_env: list[str] = field(default_factory=list)  # settings that the job needs too, whose values are not shown
    unchecked: list[str] = field(default_factory=list)  # nodes of the job that a bug in preflight left unchecked
    spares: list[str] = field(default_factory=list)  # nodes that work too, beyond the number that the job needs


@dataclass(frozen=True, slots=True)
class Report:
    """The outcome of `preflight run`, `sweep`, `inspect` or `explain`."""

    schema: int
    verdict: Verdict
    nodes: list[Node]
    findings: list[Finding]
    recommendation: Recommendation | None
    collectives: list[Collective]
    command: str = "run"
    version: str = ""
    started: str = ""  # ISO 8601, UTC
    timings: dict[str, float] = field(default_factory=dict)  # seconds for each stage, and "total"
    networks: list[Network] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was and was not covered
    interrupted: bool = False
    progress: bool = False  # the log shows that the job trained or served requests, or `inspect` saw it move
    name: str = ""  # of the cluster
    rdma_pairs: list[RdmaPair] = field(default_factory=list)
    frameworks: list[str] = field(default_factory=list)  # of --framework
    required: list[str] = field(default_factory=list)  # the paths and modules of --require-path and --require-import
    untested: list[str] = field(default_factory=list)  # what did not run, or ran only on a sample, each as a clause
    command_line: str = ""  # as it was typed, less secrets, the values of --env and COMMAND's arguments
    job_starts: bool | None = None  # whether the checks let COMMAND start; None where there is none
    resume: list[str] = field(default_factory=list)  # the hosts of `sweep --only` that can go back into service
    not_resumed: dict[str, str] = field(default_factory=dict)  # its other hosts, each with the reason
    job_ranks: list[JobRank] = field(default_factory=list)  # for inspect


def best_transfers(network: Network) -> dict[tuple[str, str], Transfer]:
    """Return the best transfer for each source and target. Noise only ever makes a transfer slower."""
    best: dict[tuple[str, str], Transfer] = {}
    for transfer in network.transfers:
        ends = (transfer.source, transfer.target)
        best[ends] = max(best.get(ends, transfer), transfer, key=lambda candidate: candidate.gbps)
    return best


def machines_of(nodes: Iterable[Node]) -> dict[str, str]:
    """Return the machine of each node whose own name is not its machine's."""
    return {node.name: node.machine for node in nodes if node.machine and node.machine != node.name}


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    severities = {finding.severity for finding in findings}
    return "fail" if "fail" in severities else "warn" if "warn" in severities else "pass"


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    severities, codes = ("fail", "warn", "info"), list(CODES)
    return sorted(findings, key=lambda finding: (severities.index(finding.severity), codes.index(finding.code)))


def unix_time(stamp: str) -> float | None:
    """Return a report's `started` in seconds since 1970, or None where it is no time."""
    try:
        moment = datetime.fromisoformat(stamp.replace("Z", "+00:00"))  # Python 3.10 reads no Z
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
