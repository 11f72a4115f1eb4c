"""The last screen of a terminal report, which is enough to act on."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from preflight.hosts import brief
from preflight.model.report import Recommendation, Report, verdict_of
from preflight.render.findings import fit_findings
from preflight.render.lines import STYLES, command, command_lines, height, wrapped
from preflight.render.shell import drain_lines, machines_to_drain, paste_lines, proof, resume_lines
from preflight.report.outcome import fixes_everything, unfixed_failures
from preflight.text import count, group_by

SCREEN_ROWS = 23  # of 24, as the prompt takes one
_ROWS_AFTER = {None: 0, True: 1, False: 6}  # for what is said of COMMAND, by whether it starts
_LEAST_ROWS_FOR_FINDINGS = 4
_MOST_ROWS_FOR_SETTINGS = 10


def _verdict(report: Report, width: int) -> list[Text]:
    """Sum up. A job that starts does so with the settings, so what they fix no longer counts."""
    fixed = [f for f in report.findings if report.job_starts and f.mended and f.severity != "info"]
    left = [finding for finding in report.findings if finding not in fixed]
    verdict = verdict_of(left) if fixed else report.verdict
    severities = [finding.severity for finding in left]
    parts = [
        count(severities.count(s), noun) for s, noun in (("fail", "failure"), ("warn", "warning")) if s in severities
    ]
    if report.command == "explain":
        if not parts and not report.progress:
            return [Text("The log shows neither a failure nor progress: no failure found.")]
        summary = " and ".join(parts) or "the job made progress, and the log shows no failure"
    elif report.command == "inspect":
        nodes = count(len({rank.node for rank in report.job_ranks}), "node")
        scope = f"{count(len(report.job_ranks), 'rank')} on {nodes}" if report.job_ranks else "its launchers"
        summary = f"the job {'is moving' if report.progress else 'stands still'}. preflight watched {scope}"
        summary += f" for {report.timings.get('watch', 0):.0f} s"
        summary += f", but {', and '.join(report.untested)}" if report.untested else ""
    else:
        parts += [f"{count(len(fixed), 'problem')} fixed by settings"] if fixed else []
        parts += [f"{count(ignored, 'finding')} ignored"] if (ignored := sum(f.ignored for f in left)) else []
        found = " and ".join(parts) or ("" if report.untested or report.interrupted else "no fault found")
        if verdict == "fail" and report.job_starts and report.recommendation and report.recommendation.exclude:
            found += f", but enough nodes work without {brief(report.recommendation.exclude)}"
        scope = f"{count(len(report.nodes), 'node')} checked in {report.timings.get('total', 0):.1f} s"
        summary = f"{found}; {scope}" if found else scope
        if report.untested:
            summary += f", but {', and '.join(report.untested)}{'' if found else '. The other checks found no fault'}"
    word = "INTERRUPTED" if report.interrupted else verdict.upper()
    lines = wrapped(f"{word}: {summary}.", width)
    lines[0].stylize(STYLES[verdict], 0, len(word))
    return lines


def _lead_in(report: Report, recommended: Recommendation) -> str:
    """Say what the recommended settings achieve."""
    if report.job_starts:
        start = "The job starts with these settings"
    elif recommended.exclude:
        start = f"Leave out {brief(recommended.exclude)}, and use these settings"
    elif recommended.costs:
        start = "To run on all the nodes at that lower speed, use these settings"
    elif report.verdict == "fail" and fixes_everything(report):
        start = "These settings fix every failure"
    else:
        start = "Use these settings"
    if remaining := dict.fromkeys(finding.code for finding in unfixed_failures(report)):
        return f"{start} ({proof(report)}). They do not fix {', '.join(remaining)}."
    return f"{start} ({proof(report)}):"


def _settings(report: Report, width: int) -> Iterator[Text]:
    recommended = report.recommendation
    if not recommended:
        if report.command not in ("explain", "inspect") and not report.interrupted:
            yield Text("Apply the fixes above and run this again, to get verified settings.")
        return
    for cost in recommended.costs:
        yield from (Text(line.plain, STYLES["warn"]) for line in wrapped(cost, width, "Slower: "))
    if recommended.exclude_to_keep_speed:
        yield from wrapped(f"To keep the speed, leave out {brief(recommended.exclude_to_keep_speed)}.", width, rest="")
    yield from wrapped(_lead_in(report, recommended), width, rest="")
    exports = [command(line) for line in paste_lines(report)]
    if not exports:
        yield Text("  They differ between nodes; see node_env in --format json.")
    elif height(exports, width) > _MOST_ROWS_FOR_SETTINGS:
        yield command('eval "$(preflight env ...)"  # with the same options, on each node')
    else:
        yield from exports
    yield from (line for option in recommended.options for line in command_lines(option, width))


def _drain(report: Report, width: int) -> list[Text]:
    if report.command != "sweep" or not (lines := drain_lines(report)):
        return []
    nodes = brief(machines_to_drain(report))
    commands = [line for text in lines for line in command_lines(text, width)]
    if height(commands, width) > SCREEN_ROWS:
        return wrapped(
            f"Drain {nodes}. --bad-hosts FILE lists them, and the HTML report has the commands.", width, rest=""
        )
    where = ", in Slurm or in Kubernetes" if len(lines) > 1 else ""
    return [*wrapped(f"To drain {nodes}{where}:", width, rest=""), *commands]


def _repairs(report: Report, width: int) -> Iterator[Text]:
    for reason, nodes in group_by(report.not_resumed, report.not_resumed.__getitem__).items():
        yield from wrapped(f"Keep {brief(nodes)} out of service: {reason}.", width, rest="")
    if report.resume:
        yield from wrapped(f"{brief(report.resume)} passed, and can go back into service:", width, rest="")
        yield from map(command, resume_lines(report))


def ending(report: Report, width: int) -> list[list[Text]]:
    """Return the blocks that end a report. The last holds the findings, the verdict and what to paste."""
    alarms = [finding for finding in report.findings if finding.severity != "info"]
    verdict, settings, drain = _verdict(report, width), list(_settings(report, width)), _drain(report, width)
    drain_above: list[Text] = []
    settings_above: list[Text] = []
    if report.job_starts is False and report.recommendation and not report.recommendation.costs:
        settings, settings_above = [], settings  # preflight sets them itself next time, so the fixes need the room more
    if repairs := list(_repairs(report, width)):  # no job is about to start, so the settings can scroll away
        settings, settings_above = repairs, settings
    room = SCREEN_ROWS - _ROWS_AFTER[report.job_starts] - height([*verdict, *settings], width)
    if drain and height(drain, width) + 4 * len(alarms) > room:  # the findings and their fixes come first
        drain, drain_above = [Text(f"Drain {brief(machines_to_drain(report), 40)}, with the commands above.")], drain
    room = max(room - height(drain, width), _LEAST_ROWS_FOR_FINDINGS)
    above, findings = fit_findings(alarms, bool(report.job_starts), width, room)
    return [*above, settings_above, drain_above, [*findings, *verdict, *drain, *settings]]
