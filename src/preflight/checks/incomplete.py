"""What the job needs and preflight did not test."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.causes import incomplete
from preflight.checks.fault import BY_NCCL_INTERFACE, Fault
from preflight.checks.unread import unread_gaps
from preflight.checks.view import ClusterView


def gap_faults(view: ClusterView) -> Iterator[Fault]:
    """Report the readers that raised an exception. That is a bug in preflight, and says nothing of the node."""
    for gap in [*view.observations.gaps, *unread_gaps(view.observations)]:
        cause = incomplete.READER_FAILED_IN[gap.column]
        yield Fault(cause=cause, values={"subject": gap.subject}, severity="warn", nodes={gap.node: gap.error})


def unprobed_faults(view: ClusterView) -> Iterator[Fault]:
    """Report the links that no probe tried. One node is enough for a job, but a sweep is about its links."""
    observations = view.observations
    if observations.options.sweep and len(view.jobs) == 1 and not observations.lost and not observations.interrupted:
        yield Fault(cause=incomplete.NO_PEER, severity="warn", nodes=dict.fromkeys(view.jobs, ""))
    for node, job in view.jobs.items() if view.topology.probes and not view.observations.interrupted else ():
        if missed := [endpoint for endpoint in job.needed if endpoint not in view.needed]:
            yield Fault(
                cause=incomplete.INTERFACE_UNPROBED,
                severity="warn",
                nodes={node: ", ".join(map(str, missed))},
                settings_fix=BY_NCCL_INTERFACE,
            )
