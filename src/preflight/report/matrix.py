"""Each node's row of the check matrix, and its facts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from preflight.advice.assess import Assessment
from preflight.causes import CODES
from preflight.checks.job.software import versions_of
from preflight.checks.network.counters import used_links
from preflight.checks.rendezvous.faults import job_trial
from preflight.model.counters import flattened
from preflight.model.gpu_use import visible_gpus
from preflight.model.job import NodeJob
from preflight.model.report import CHECKS, Check, Finding, Node, Setting, Status, verdict_of
from preflight.redaction import shown_value
from preflight.report.collectives import collective_checks
from preflight.report.rdma import rdma_check
from preflight.text import count

_NOT_REACHED = Check("skipped", "the run did not get this far")


class _Rows:
    def __init__(self, assessment: Assessment) -> None:
        self._case = view = assessment.view
        self._tried, self._reached = Counter[str](), Counter[str]()
        self.failed_with: defaultdict[tuple[str, str], set[str]] = defaultdict(set)  # peers, by node and column
        for (source, target), probe in view.main.cells.items():
            if source != target:
                self._tried[source] += 1
                self._reached[source] += probe.ok
                if not probe.ok:
                    self.failed_with[source, "out"].add(target)
        self._trial = job_trial(view)
        self._collectives = collective_checks(assessment)

    def _share(self, good: int, total: int) -> Check:
        if len(self._case.jobs) == 1:
            return Check("skipped", "no other node")
        return Check("pass" if good == total else "fail", f"{good}/{total}") if total else _NOT_REACHED

    def _inbound(self, node: str, job: NodeJob) -> Check:
        """Count the peers that reached what NCCL would advertise, or failing that the best network."""
        view, good = self._case, dict[str, bool]()
        for endpoint in job.needed or filter(None, [view.main.members.get(node)]):
            for source, probe in view.topology.probes.get(endpoint, {}).items():
                if source != node:
                    good[source] = good.get(source, True) and probe.ok
        self.failed_with[node, "in"] = {source for source, is_good in good.items() if not is_good}
        return self._share(sum(good.values()), len(good))

    def _master(self, node: str) -> Check:
        observations, trial = self._case.observations, self._trial
        if observations.init_file:
            return Check("pass", "file")
        if not observations.options.checks_master:
            return (
                _NOT_REACHED
                if observations.options.init_file
                else Check("skipped", "a sweep has no master unless one is named")
            )
        if not trial or node not in trial.probes:
            return (
                Check("skipped", "not tried, because of another failure")
                if "rendezvous" in observations.timings
                else _NOT_REACHED
            )
        return Check("pass") if trial.probes[node].ok else Check("fail", trial.probes[node].outcome)

    def checks(self, node: str, job: NodeJob) -> dict[str, Check]:
        gpus, known = len(visible_gpus(job.info)), job.info.hardware is not None
        names = [endpoint.interface for endpoint in job.needed]
        return {
            "ssh": Check("pass"),
            "host": Check("pass"),
            "gpu": Check("pass", count(gpus, "GPU")) if gpus else Check("skipped", "no GPU") if known else _NOT_REACHED,
            "rdma": rdma_check(self._case, node),
            "master": self._master(node),
            "out": self._share(self._reached[node], self._tried[node]),
            "in": self._inbound(node, job),
            "nccl uses": Check("pass", ",".join(names if len(names) <= 3 else [*names[:3], "..."]) or "nothing"),
            "all_reduce": self._collectives[node],
        }


def _facts(job: NodeJob) -> dict[str, object]:
    info = job.info
    facts: dict[str, Any] = msgspec.to_builtins(info.facts)
    del facts["env"], facts["conf_files"]  # these can hold secrets; the settings show what matters of them
    further = {
        "hardware": info.hardware,
        "software": info.software,
        "torch": info.torch,
        "names": info.names,
    }
    facts |= {"reached_at": info.reached_at, **msgspec.to_builtins(further)}
    if info.rdma:
        rdma = {"rdma": msgspec.to_builtins(info.rdma.ports), "libraries": info.rdma.libraries}
        facts["hardware"] = (facts["hardware"] or {}) | rdma
    return facts


def _unshown_sides(node: str, finding: Finding, rows: _Rows, about: Mapping[str, list[Finding]]) -> list[str]:
    """Return the cells for a network finding, unless a count shows it. One that other nodes' faults cut does not."""
    sides = [finding.column] if finding.column in ("out", "in") else ["out", "in"]
    peers = {peer for side in sides for peer in rows.failed_with[node, side]}

    def is_at_fault(peer: str) -> bool:
        own = about.get(peer, [])
        return all(other is not finding for other in own) and any(other.severity == "fail" for other in own)

    return sides if all(map(is_at_fault, peers)) else []


def _mark(checks: dict[str, Check], finding: Finding, sides: list[str]) -> None:
    """Show a finding in its column, so that no node that it names has a row that looks healthy."""
    column = finding.column or CODES[finding.code].column
    if not column:
        return
    family, _, cause = finding.code.partition(".")
    status = verdict_of([finding])
    if column in ("out", "in"):
        checks.update(dict.fromkeys(sides, Check(status, cause)))
    elif column == "nccl uses":
        checks[column] = Check(status, checks[column].detail)
    elif column != "all_reduce" or checks[column].status != "fail":
        checks[column] = Check(status, family if column == "host" else cause)


def node_reports(assessment: Assessment, findings: list[Finding]) -> list[Node]:
    view = assessment.view
    observations, rows, about = view.observations, _Rows(assessment), defaultdict(list)
    for finding in findings:
        for name in finding.nodes if finding.severity != "info" else []:
            about[name].append(finding)
    nodes, places = [], observations.places
    for name in observations.hosts:
        job = view.jobs.get(name)
        reason = (
            f"same node as {observations.aliases[name]}" if name in observations.aliases else "no agent on the node"
        )
        checks = rows.checks(name, job) if job else dict.fromkeys(CHECKS, Check("skipped", reason))
        for finding in reversed(about[name]):  # the worst comes last, and wins
            _mark(checks, finding, _unshown_sides(name, finding, rows, about) if job else [])
        status: Status = verdict_of(about[name])
        if name in observations.aliases or (status == "pass" and (observations.interrupted or not job)):
            status = "skipped"
        machine = observations.machine_of(name)
        in_pod = places.get(name) == "pod" and machine is not None  # a pod that only SSH or srun knows counts as a host
        if not job:
            nodes.append(Node(name, status, checks, machine=machine, in_pod=in_pod))
            continue
        settings = [Setting(s.name, shown_value(s.name, s.value), s.source) for s in job.settings.values()]
        facts = job.info.facts
        snapshots = [reading.snapshots[name] for reading in observations.counters if name in reading.snapshots]
        nodes.append(
            Node(
                name=name,
                status=status,
                checks=checks,
                hostname=facts.hostname,
                boot_id=facts.boot_id,
                versions=versions_of(job.info),
                settings=settings,
                facts=_facts(job),
                counters=flattened(snapshots[-1], used_links(view, name)) if snapshots else {},
                machine=machine,
                in_pod=in_pod,
            )
        )
    return nodes
