"""Links that flap, and links that count errors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from preflight.causes.network.quality import FLAPPING
from preflight.checks.fault import Fault
from preflight.checks.view import ClusterView
from preflight.model.counters import Rise, flattened, rises
from preflight.text import quote

_WORDS = {
    "link.flapping": ("{A link|Links} went down or came up", "Connection reset, a timeout, or a retry count exceeded"),
    "link.loss": ("{An interface|Interfaces} counted errors", "No error: lost packets slow every collective"),
    "rdma.errors": ("{An RDMA port|RDMA ports} counted errors", "A slow job, or Got completion with error 12"),
}


def used_links(view: ClusterView, node: str) -> set[str]:
    """Return the interfaces and ports that the job would use, or that it would use if they were up."""
    job = view.jobs[node]
    interfaces = [endpoint.interface for endpoint in (*job.needed, *view.chosen.get(node, []))]
    if node not in view.chosen:
        interfaces += [address.interface for address in job.info.facts.addresses if not address.running]
        if node in view.main.members:
            interfaces.append(view.main.members[node].interface)
    return {name.partition(":")[0] for name in interfaces} | {port.name for port in job.transport.ports}


def _fault(node: str, rise: Rise, when: str, is_rdma: bool) -> Fault:
    cause, job_error = _WORDS[rise.code]
    link = quote(rise.link)
    return Fault(
        code=rise.code,
        severity="warn",
        nodes={node: f"{rise.link}: {rise.counter} rose by {rise.amount:,}"},
        summary=f"{cause} {when}.",
        fix="Unless someone was working on it, reseat or replace the cable, and check the switch port.",
        commands={node: f"ibstat {quote(rise.link.partition(':')[0])}" if is_rdma else f"ip -s link show {link}"},
        job_error=job_error,
        column="rdma" if is_rdma else None,
    )


def _node_faults(view: ClusterView, node: str, probes_failed: bool) -> Iterator[Fault]:
    observations, used = view.observations, used_links(view, node)
    readings = [(r.time, flattened(r.snapshots[node], used)) for r in observations.counters if node in r.snapshots]
    if not readings:
        return
    # RDMA ports are not known yet at the first reading.
    first = {link: counts for _, own in reversed(readings) for link, counts in own.items()}
    start, (end, last) = readings[0][0], readings[-1]
    ports = {port.name for port in view.jobs[node].transport.ports}
    during = list(rises(first, last, end - start))
    for rise in during:
        fault = _fault(node, rise, "during the sweep", rise.link in ports)
        if rise.code == "link.flapping" and probes_failed and rise.link not in ports:
            fault = replace(fault, severity="fail", excludes=node not in view.chosen)
        yield fault
    earlier = observations.earlier_sweep
    if (
        earlier and earlier.boot_ids.get(node) == observations.nodes[node].facts.boot_id
    ):  # a reboot resets counters and links
        known = {(rise.link, rise.code) for rise in during}
        for rise in rises(earlier.counts[node], first, start - earlier.time):
            if (rise.link, rise.code) not in known:
                yield _fault(node, rise, "since the last sweep", rise.link in ports)


def with_counter_faults(view: ClusterView, of_probes: list[Fault]) -> list[Fault]:
    """Add what the counters show. Probes that failed while a link flapped are its symptom, and make it a failure."""
    if not view.observations.counters:
        return of_probes
    symptoms = FLAPPING.hides
    failed = {node for f in of_probes if f.severity == "fail" and f.code in symptoms for node in f.nodes}
    found = [fault for node in view.jobs for fault in _node_faults(view, node, node in failed)]
    flapping = {node for fault in found if fault.severity == "fail" for node in fault.nodes}

    def is_symptom(fault: Fault) -> bool:
        # The fault of one link names both its ends, and one end that flaps explains it.
        explained = not flapping.isdisjoint(fault.nodes) and len(fault.nodes.keys() - flapping) <= 1
        return explained and fault.code in symptoms

    return [*(fault for fault in of_probes if not is_symptom(fault)), *found]
