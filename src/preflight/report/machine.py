"""The report of `preflight node`."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timezone

from preflight.checks.machine import machine_faults
from preflight.model.gpu_use import listed_gpus
from preflight.model.machine import Machine
from preflight.model.observations import Observations
from preflight.model.report import SCHEMA, Finding, Node, Report, verdict_of, worst_first
from preflight.text import count
from preflight.version import __version__


def _scope(machine: Machine) -> str:
    info = machine.info
    links = sum(link.is_wired and link.state == "up" for link in info.facts.links)
    parts = [count(links, "link")]
    parts += [count(sum(port.is_active for port in info.rdma.fabric_ports), "active RDMA port")] if info.rdma else []
    parts += [count(len(listed_gpus(info)), "GPU")] if info.hardware and not info.hardware.hung else []
    return f"Checked {', '.join(parts)}, /dev/shm and /tmp."


def machine_report(observations: Observations, machine: Machine, rdma_ports: int | None) -> Report:
    name, facts = machine.info.name, machine.info.facts
    findings: list[Finding] = []
    if faults := machine_faults(observations, machine, rdma_ports):
        from preflight.advice.findings import findings_from  # slow to load, and a Prolog runs before every job

        # A Prolog has Slurm's variables, and runs on the host as its admin.
        found = findings_from(faults, {name: "host" if facts.place == "slurm" else facts.place})
        findings = worst_first(replace(f, drain=[name] if f.severity == "fail" else []) for f in found)
    verdict = verdict_of(findings)
    return Report(
        schema=SCHEMA,
        verdict=verdict,
        nodes=[Node(name, verdict, hostname=facts.hostname, boot_id=facts.boot_id, machine=name)],
        findings=findings,
        recommendation=None,
        collectives=[],
        command="node",
        version=__version__,
        started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        notes=[_scope(machine)],
    )
