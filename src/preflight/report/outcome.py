"""What a report means for a script: whether the job can start, and which nodes are good or need attention."""

from __future__ import annotations

from collections import defaultdict

from preflight.causes import CODES, causes_of
from preflight.hosts import brief
from preflight.model.report import Finding, Report

_FOR_AN_ADMIN = ("network", "reboot", "replace")


def fails(report: Report, strict: bool) -> bool:
    """Tell whether the verdict calls for exit status 1. Under --strict a warning does too."""
    return report.verdict == "fail" or (strict and report.verdict == "warn")


def unfixed_failures(report: Report) -> list[Finding]:
    """Return the failures that remain with the recommended settings, on the recommended nodes."""
    left_out = set(report.recommendation.exclude if report.recommendation else ())
    return [f for f in report.findings if f.severity == "fail" and not f.mended and left_out.isdisjoint(f.nodes)]


def fixes_everything(report: Report) -> bool:
    """Tell whether the recommended settings make all the nodes work."""
    recommended = report.recommendation
    return recommended is not None and not recommended.exclude and not unfixed_failures(report)


def good_nodes(report: Report) -> set[str]:
    """Return the nodes that work together under the recommended settings, less the slow and the drained."""
    if not report.recommendation:
        return set()
    slow = (node for f in report.findings if (f.code, f.severity) == ("link.slow", "fail") for node in f.nodes)
    return {node.name for node in report.nodes} - {*report.recommendation.exclude, *slow, *nodes_to_drain(report)}


def columns_of(finding: Finding) -> tuple[str, ...]:
    """Return the columns of the check matrix that look for a finding."""
    column = finding.column or (CODES[finding.code].column if finding.code in CODES else None)
    if column in ("out", "in"):
        return "out", "in"
    return (column,) if column else ()


def counts_failed_by_peers(report: Report) -> set[tuple[str, str]]:
    """Return each node and column, `out` or `in`, whose count is short though no finding there names that node."""
    own = {
        (node, column)
        for finding in report.findings
        if finding.severity != "info"
        for node in finding.nodes
        for column in ((finding.column,) if finding.column else columns_of(finding) or ("out", "in"))
    }
    own |= {(node, "in") for node, column in own if column == "nccl uses"}  # peers cannot reach a wrong interface
    short = ((node.name, column) for node in report.nodes for column, c in node.checks.items() if c.status == "fail")
    return {(node, column) for node, column in short if column in ("out", "in")} - own


def _drain_of(finding: Finding, report: Report) -> list[str]:
    """Return the nodes that a finding drains. Reports before 0.3.0 do not say, so theirs follow from the code."""
    if finding.drain is not None:
        return finding.drain
    may_drain = any(cause.drains for cause in causes_of(finding.code)) or finding.code not in CODES
    is_everywhere = len(finding.nodes) == len(report.nodes) > 1
    if not may_drain or is_everywhere or finding.severity == "info":
        return []
    left_out = set(report.recommendation.exclude if report.recommendation else ())
    if finding.severity == "fail" and (excluded := [node for node in finding.nodes if node in left_out]):
        return excluded
    return finding.nodes if finding.action in _FOR_AN_ADMIN else []


def nodes_to_drain(report: Report) -> dict[str, list[Finding]]:
    """Return the nodes that need repair, in the order of the host list, each with its findings, the worst first."""
    reasons = defaultdict(list)
    for finding in report.findings:
        for node in _drain_of(finding, report):
            reasons[node].append(finding)
    return {node.name: reasons[node.name] for node in report.nodes if node.name in reasons}


def located(finding: Finding, limit: int = 60) -> str:
    """Name a finding's nodes in about `limit` characters, with their machines where those have other names."""
    if not finding.machines:
        return brief(finding.nodes, limit)
    machines = f" ({brief(finding.machines.values(), limit // 2)})"
    return brief(finding.nodes, limit - len(machines)) + machines


def reason(findings: list[Finding]) -> str:
    """Say in one line why a node needs attention."""
    codes = dict.fromkeys(finding.code for finding in findings)
    return "; ".join(f"{code}: {CODES[code].title}" if code in CODES else code for code in codes)
