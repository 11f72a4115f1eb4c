"""What the job needs and preflight did not test."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.checks.fault import BY_NCCL_INTERFACE, Fault
from preflight.checks.unread import unread_gaps
from preflight.checks.view import ClusterView


def gap_faults(view: ClusterView) -> Iterator[Fault]:
    """Report the readers that raised an exception. That is a bug in preflight, and says nothing of the node."""
    for gap in [*view.observations.gaps, *unread_gaps(view.observations)]:
        yield Fault(
            code="check.incomplete",
            severity="warn",
            nodes={gap.node: gap.error},
            summary=f"preflight failed to check {gap.subject} on {{this node|these nodes}}.",
            fix=gap.fix
            or "This is a bug in preflight, and no fault of the node. Please report it with the error above.",
            column=gap.column,
        )


def unprobed_faults(view: ClusterView) -> Iterator[Fault]:
    """Report the addresses that NCCL would advertise and that no probe tried."""
    for node, job in view.jobs.items() if view.topology.probes and not view.observations.interrupted else ():
        if missed := [endpoint for endpoint in job.needed if endpoint not in view.needed]:
            yield Fault(
                code="check.incomplete",
                severity="warn",
                nodes={node: ", ".join(map(str, missed))},
                summary="NCCL would use an interface that was not tested.",
                settings_fix=BY_NCCL_INTERFACE,
                column="nccl uses",
            )
