"""The report's account of the RDMA probes."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.checks.view import ClusterView
from preflight.model.rdma_probes import End
from preflight.model.report import Check, RdmaPair


def rdma_pairs(view: ClusterView) -> list[RdmaPair]:
    """Return both directions of every path that was probed under the job's own settings, or measured."""
    survey = view.observations.rdma
    labels = {end: end.label for end in survey.ports if end.node in view.jobs}
    best: dict[tuple[End, End], float] = {}
    for sender, receiver, gbps in survey.bandwidths:
        best[sender, receiver] = max(gbps, best.get((sender, receiver), 0.0))
    details = {
        ends: failure.detail if failure else ""
        for (one, other), failure in survey.results.items()
        for ends in ((one, other), (other, one))
    }
    for ends, gbps in best.items():
        details.setdefault(ends, "" if gbps else "no answer")
    return [
        RdmaPair(
            source=source.node,
            source_device=labels[source],
            target=target.node,
            target_device=labels[target],
            status="fail" if detail else "pass",
            rail=source.rail if source.rail == target.rail else "",
            detail=detail,
            gbps=best.get((source, target)),
        )
        for (source, target), detail in details.items()
        if source in labels and target in labels
    ]


def rdma_check(view: ClusterView, node: str) -> Check:
    """Return a node's cell in the rdma column, as it is before any finding marks it."""
    job, survey = view.jobs[node], view.observations.rdma
    if not job.info.rdma:
        return Check("skipped", "not read")
    if not job.transport.is_rdma:
        return Check("pass", "unused") if job.info.rdma.ports else Check("skipped", "no RDMA")
    if not job.transport.is_verbs:
        ports = job.transport.ports
        return Check("pass", f"{len(ports)} {job.transport.name}" if ports else job.transport.name)
    if working := sum(end in survey.working for end in survey.needed.get(node, ())):
        return Check("pass", f"{working} {job.transport.name}")
    return Check("skipped", "not probed")


def rdma_notes(view: ClusterView) -> Iterator[str]:
    """Say what the probes did not cover."""
    survey, options = view.observations.rdma, view.observations.options
    transports = [job.transport for job in view.jobs.values() if job.transport.is_rdma]
    if len(transports) < 2:
        return
    ran = any(attempt.backend == "nccl" and len(attempt.group.nodes) > 1 for attempt in view.observations.attempts)
    end = "." if ran else ", and it did not run."
    if ran and view.job_logs and all(log.avoids_network for log in view.job_logs.values()):
        ran, end = False, ", and it sent nothing over the network."
    if other := next((transport.name for transport in transports if not transport.is_verbs), None):
        yield f"The RDMA probes cannot connect over {other}. Only the NCCL all_reduce tests it{end}"
    elif options.backend == "gloo":
        yield "RDMA was not probed, because the backend is Gloo."
    elif survey.results and not ran:
        yield f"The RDMA probes use host memory. Only the NCCL all_reduce tests GPUDirect{end}"
    if survey.sampled:
        yield "The RDMA probes were sampled: each port met four peers on its rail, so one bad pair can be missed."
    if options.sweep and survey.working:
        measured = {bandwidth.sender for bandwidth in survey.bandwidths}
        needed = sum(map(len, survey.needed.values()))
        if len(measured) < needed:
            yield f"RDMA bandwidth was measured on {len(measured):,} of {needed:,} ports."
