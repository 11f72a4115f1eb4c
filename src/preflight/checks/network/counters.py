"""Links that flap, and links that count errors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from preflight.causes.network.quality import FLAPPING, INTERFACE_ERRORS, RDMA_FLAPPING
from preflight.causes.rdma.ports import PORT_ERRORS
from preflight.checks.fault import Fault
from preflight.checks.view import ClusterView
from preflight.model.counters import Rise, flattened, rises
from preflight.text import quote

_CAUSES = {cause.code.name: cause for cause in (FLAPPING, INTERFACE_ERRORS, PORT_ERRORS)}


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
    look = f"ibstat {quote(rise.link.partition(':')[0])}" if is_rdma else f"ip -s link show {quote(rise.link)}"
    cause = _CAUSES[rise.code]
    return Fault(
        cause=RDMA_FLAPPING if is_rdma and cause is FLAPPING else cause,
        values={"when": when},
        severity="warn",
        nodes={node: f"{rise.link}: {rise.counter} rose by {rise.amount:,}"},
        commands={node: look},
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
        if fault.cause is FLAPPING and probes_failed:
            fault = replace(fault, severity="fail", excludes=node not in view.chosen)
        yield fault
    earlier = observations.earlier_sweep
    has_same_counters = earlier and earlier.boot_ids.get(node) == observations.nodes[node].facts.boot_id
    if earlier and has_same_counters:  # a reboot resets them
        known = {(rise.link, rise.code) for rise in during}
        for rise in rises(earlier.counts[node], first, start - earlier.time):
            if (rise.link, rise.code) not in known:
                yield _fault(node, rise, "since the last sweep", rise.link in ports)


def with_counter_faults(view: ClusterView, of_probes: list[Fault]) -> list[Fault]:
    """Add what the counters show. Probes that failed while a link flapped are its symptom, and make it a failure."""
    if not view.observations.counters:
        return of_probes
    failed = {node for f in of_probes if f.severity == "fail" and f.code.name in FLAPPING.hides for node in f.nodes}
    return [*of_probes, *(fault for node in view.jobs for fault in _node_faults(view, node, node in failed))]
