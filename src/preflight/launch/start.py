"""Whether COMMAND may start after a check, and with which settings."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import replace

from preflight.advice.assess import Assessment
from preflight.hosts import brief, fold
from preflight.model.report import Finding, Report
from preflight.redaction import hide_secrets_in
from preflight.render.lines import WIDTH, command_lines
from preflight.render.shell import varying_names
from preflight.report.outcome import reason as reason_for
from preflight.report.outcome import unfixed_failures
from preflight.text import count, group_by, quote

NOT_STARTED = "The job was not started"


def _again(*flags: str) -> str:
    """Return the command that the user typed, with more flags, as a line to paste."""
    subcommand, rest = sys.argv[1:2], sys.argv[2:]
    typed = hide_secrets_in(" ".join(map(quote, ("preflight", *subcommand, *flags, *rest))))
    return "\n".join(line.plain for line in command_lines(typed, WIDTH))


def _is_gate_in_pods(report: Report) -> bool:
    return report.command == "gate" and all(node.in_pod for node in report.nodes)


def _without(nodes: Sequence[str], report: Report) -> str:
    if _is_gate_in_pods(report):
        machines = [node.machine or f"MACHINE_OF_{node.name}" for node in report.nodes if node.name in nodes]
        # The label kubernetes.io/hostname need not be the node's name. A rule on the name takes only one value.
        rules = (
            f"          {{key: metadata.name, operator: NotIn, values: [{name}]}}" for name in dict.fromkeys(machines)
        )
        return (
            "  affinity:  # in the pod's spec\n"
            "    nodeAffinity:\n"
            "      requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [\n"
            "        {matchFields: [\n" + ",\n".join(rules) + "]}]}"
        )
    if report.command == "gate":  # the scheduler chooses its nodes
        return f"  sbatch {quote(f'--exclude={fold(nodes)}')} JOB_SCRIPT  # or the like in your scheduler"
    names = fold(nodes)
    return _again("--exclude", f"{names}," if os.path.exists(names) else names)  # or it would be read as a file


def _ways_on(reason: str, ways: dict[str, str], report: Report) -> str:
    """Return a reason and the commands that get past it. Like any reason, it lacks its last full stop."""
    lines = [f"{reason}.", *(f"{purpose}:\n{command}" for purpose, command in ways.items())]
    if _is_gate_in_pods(report):
        return "\n".join([*lines, "Or apply the fixes in the report. Either way, create the job again"])
    return "\n".join([*lines, "Or apply the fixes above, and run the same command again"])


def _fix_and_repeat(report: Report) -> str:
    if _is_gate_in_pods(report):
        return "Apply the fixes in the report, and then create the job again"
    return f"Apply the fixes above, and then run this again:\n{_again()}\nIt checks all the nodes anew"


def _remaining_failures(report: Report) -> str:
    codes = ", ".join(dict.fromkeys(f.code for f in report.findings if f.severity == "fail" and not f.mended))
    reason, recommended = f"no setting fixes {codes or 'the failures'}", report.recommendation
    if not recommended or unfixed_failures(report):
        return f"{reason}.\n{_fix_and_repeat(report)}"
    left_out = [*recommended.exclude, *recommended.exclude_to_keep_speed]
    return _ways_on(reason, {f"To go on without {brief(left_out)}": _without(left_out, report)}, report)


def _left_out(report: Report) -> dict[str, list[Finding]]:
    """Return the nodes that the recommendation excludes, each with the findings that say why."""
    reasons: dict[str, list[Finding]] = (
        {node: [] for node in report.recommendation.exclude} if report.recommendation else {}
    )
    for finding in report.findings:
        for node in finding.nodes if finding.severity != "info" or finding.ignored else ():
            reasons.get(node, []).append(finding)
    return reasons


def _too_few(report: Report, working: int, need: int) -> str:
    reason = f"it needs {count(need, 'node')}, and only {working} {'works' if working == 1 else 'work together'}"
    return f"{reason}.\n{_fix_and_repeat(report)}"


def settings_obstacle(report: Report, strict: bool, allow_slower: bool, need: int | None = None) -> str:
    """Return why the recommended settings may not be applied and what to type next, or nothing."""
    if report.interrupted:
        return "the run was stopped"
    recommended, left_out = report.recommendation, _left_out(report)
    if need and recommended and (working := len(report.nodes) - len(left_out)) < need:
        return _too_few(report, working, need)
    is_excused = all(own and all(finding.ignored for finding in own) for own in left_out.values())
    if not recommended or unfixed_failures(report) or not (need or is_excused):
        return _remaining_failures(report)
    if recommended.costs and not allow_slower:
        nodes = [] if need else recommended.exclude_to_keep_speed  # or they would have been left out
        ways = {f"To keep the speed, leave out {brief(nodes)}": _without(nodes, report)} if nodes else {}
        ways["To accept the lower speed"] = _again("--allow-slower")
        return _ways_on("the settings that work cost speed", ways, report)
    unused = {*left_out, *recommended.spares}
    if strict and any(f.severity == "warn" and not (f.nodes and unused.issuperset(f.nodes)) for f in report.findings):
        return "there are warnings, and --strict is given"
    return ""


def obstacle(assessment: Assessment, report: Report, strict: bool, fixed_addr: bool, fixed_port: bool) -> str:
    """Return why COMMAND may not start, or nothing. `fixed_*` say what torchrun's own options name."""
    options, master = assessment.view.observations.options, assessment.master
    if reason := settings_obstacle(report, strict, options.allow_slower, options.need):
        return reason
    if options.equal_settings_for and report.recommendation and (names := varying_names(report.recommendation)):
        return (
            f"the nodes need different values of {', '.join(names)}, and this {options.equal_settings_for} command "
            "gives them all the same. Start the script with torchrun, or with an mpirun of one program"
        )
    if not options.checks_master or assessment.keeps_own_master:
        return ""
    if not master:
        return "no master address and port were found to work"
    differs = (fixed_addr and master.plan.address != options.master_addr) or (
        fixed_port and master.binding.port != options.port
    )
    if differs and not assessment.has_new_master:
        return (
            f"COMMAND's options name a master that does not work, and {master.plan.address} with port "
            f"{master.binding.port} does; change them, or leave them out"
        )
    return ""


def settings_of(report: Report, node: str) -> dict[str, str]:
    assert report.recommendation
    return report.recommendation.env | report.recommendation.node_env.get(node, {})


def announcement(report: Report) -> list[str]:
    """Return what must be said before COMMAND starts: even under --allow-slower, the cost is named."""
    assert report.recommendation
    recommended, left_out = report.recommendation, _left_out(report)
    by_reason = group_by(left_out, lambda node: reason_for(left_out[node]) or "the other nodes are faster without it")
    lines = [f"Leaving out {brief(nodes)} ({why})." for why, nodes in by_reason.items()]
    if spares := recommended.spares:
        lines.append(
            f"{brief(spares)} {'is a spare' if len(spares) == 1 else 'are spares'}, which the job does not need."
        )
    unused = {*left_out, *spares}
    where = f" on {brief(node.name for node in report.nodes if node.name not in unused)}" if unused else ""
    fixed = ", ".join(dict.fromkeys(finding.code for finding in report.findings if finding.mended))
    settings = f" with settings that {'avoid' if recommended.costs else 'fix'} {fixed}" if fixed else ""
    return [*lines, f"Starting the job{where}{settings}.", *recommended.costs]


def without_launch_options(report: Report) -> Report:
    """Drop the torchrun options to paste, for a report that is followed by COMMAND."""
    if not report.recommendation:
        return report
    return replace(report, recommendation=replace(report.recommendation, options=[]))
