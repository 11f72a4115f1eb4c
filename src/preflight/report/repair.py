"""Which nodes of `sweep --only` can go back into service. One that was not tested cannot."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from preflight.advice.assess import Assessment
from preflight.model.report import Finding, Report
from preflight.model.speeds import SLOW_SHARE
from preflight.report.coverage import Coverage
from preflight.saved import load_report
from preflight.text import rate


def _keeps_out(finding: Finding, node: str) -> bool:
    """A warning about the job's settings is no reason to keep a machine out of service."""
    is_of_machine = node in (finding.drain or ()) or finding.action not in ("configure", "none")
    return node in finding.nodes and (finding.severity == "fail" or is_of_machine)


def _doubts_of_speed(assessment: Assessment, node: str) -> Iterator[str]:
    suspects, is_measured = assessment.view.observations.options.only, False
    for speeds in assessment.view.speeds:
        for end in (0, 1):
            own = [
                result
                for pair, results in speeds.results.items()
                if pair[end] == node and pair[1 - end] not in suspects
                for result in results
            ]
            is_measured |= bool(own)
            best = max((result.gbps for result in own if not result.cpu_bound), default=None)
            is_limited = any(result.cpu_bound for result in own)
            if best is not None and not is_limited and best < SLOW_SHARE * speeds.earlier_gbps:
                yield f"it reaches {rate(best)}, and the usual speed was {rate(speeds.earlier_gbps)}"
    if not is_measured:
        yield "its speed was not measured with an idle, healthy peer"


def with_repairs(report: Report, assessment: Assessment) -> Report:
    """Add the nodes to resume, and why each of the others stays out."""
    options = assessment.view.observations.options
    previous = load_report(options.previous) if options.previous else None
    coverage = previous and Coverage(previous, report)

    def doubts(node: str) -> Iterator[str]:
        if report.interrupted:
            yield "the sweep was interrupted"
        yield from (f"it has {finding.code}" for finding in report.findings if _keeps_out(finding, node))
        yield from _doubts_of_speed(assessment, node)
        for finding in previous.findings if previous else ():
            if node in (finding.drain or ()) and coverage and not coverage.would_show(finding, node):
                yield f"this sweep did not show that its earlier {finding.code} is gone"

    reasons = {node: next(doubts(node), "") for node in options.only}
    return replace(
        report,
        resume=[node for node, reason in reasons.items() if not reason],
        not_resumed={node: reason for node, reason in reasons.items() if reason},
    )
