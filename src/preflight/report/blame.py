"""Which cells of the check matrix mark their own node."""

from __future__ import annotations

from preflight.model.report import Report
from preflight.report.outcome import counts_failed_by_peers


def cells_at_fault(report: Report) -> set[tuple[str, str]]:
    """Return each node and column whose check warned or failed, and not through another node's fault."""
    return {
        (node.name, column)
        for node in report.nodes
        for column, check in node.checks.items()
        if node.status in ("warn", "fail") and check.status in ("warn", "fail")
    } - counts_failed_by_peers(report)
