"""`preflight run`, `sweep` and `env`."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from preflight.cli import defaults, output
from preflight.cli.files import files_read
from preflight.cli.flags import (
    ALLOW_SLOWER,
    CLUSTER,
    KUBE_NODES,
    NEED,
    PODS,
    REPORT,
    RUNNING_JOB,
    STRICT,
    SWEEP,
    GroupedCommand,
    with_flags,
)
from preflight.cli.node import check_this_machine, is_in_slurm_hook
from preflight.cli.output import say
from preflight.errors import INTERRUPTED, InputError
from preflight.options import NODE_TIMEOUT_WITH_RESTARTS, Options
from preflight.redaction import redacted

if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager

    from preflight.hosts import HostList
    from preflight.launch.from_login import Ending
    from preflight.model.report import Finding, Report
    from preflight.survey.cluster import Progress


class TakesCommand(GroupedCommand):
    """Takes COMMAND only after `--`, so that a stray host name is an error and is never run."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        if args[end:] == ["--"] and not ctx.resilient_parsing:
            raise click.UsageError("no COMMAND follows --")
        ctx.params["command"] = args[end + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def _variables(words: Sequence[str]) -> dict[str, str]:
    """Return what --env gives: NAME=VALUE, or this shell's value of NAME or of every PREFIX*."""
    found = {}
    for word in words:
        name, equals, value = word.partition("=")
        if equals:
            found[name] = value
        elif not re.fullmatch(r"[A-Za-z_]\w*\*?", word, re.ASCII):
            raise InputError(f"--env: {word!r} is not of the form NAME=VALUE, NAME or 'PREFIX_*'")
        elif word.endswith("*"):
            found |= {key: own for key, own in os.environ.items() if key.startswith(word[:-1]) and key.isidentifier()}
        elif word in os.environ:
            found[word] = os.environ[word]
        else:
            raise InputError(f"--env: {word} is not set in this shell; export it, or write NAME=VALUE")
    return found


def options_from(flags: dict[str, Any]) -> Options:
    """Return the options that the flags alone give."""
    if flags.get("node_timeout") is None:
        flags["node_timeout"] = NODE_TIMEOUT_WITH_RESTARTS if flags.get("restarts") else Options.node_timeout
    return Options(**{**flags, "env": _variables(flags["env"])})


def _previous_sweep(options: Options, hosts: HostList, files: output.OutputFiles) -> str | None:
    """Return the report of the last sweep: the one that is named, or else one beside those that this sweep writes."""
    from preflight.report.previous import last_whole_sweep
    from preflight.saved import load_report

    if options.previous:
        load_report(options.previous)
        return options.previous
    return last_whole_sweep(files.reports, options.name or "", {host.name for host in hosts.hosts})


@dataclass(frozen=True)
class _Inputs:
    hosts: HostList
    options: Options  # of the flags alone
    files: output.OutputFiles

    @classmethod
    def read(cls, flags: dict[str, Any]) -> _Inputs:
        from preflight.transport.kube import find_hosts

        source, exclude, ask_pass = flags.pop("hosts"), flags.pop("exclude"), flags.pop("ask_pass")
        files = output.OutputFiles.take_from(flags)
        options = options_from(flags)
        hosts = find_hosts(source, exclude, options)
        if options.need and options.need > len(hosts.hosts):
            raise InputError(f"--need is {options.need}, but the host list has only {len(hosts.hosts)}")
        if options.ignore:
            from preflight.advice.ignoring import require_listed_nodes

            require_listed_nodes(options.ignore, hosts)
        files.check([*filter(None, [source]), *exclude, *options.only, *files_read(options)], options.previous)
        if options.sweep:
            options = replace(options, previous=_previous_sweep(options, hosts, files))
        if ask_pass:
            options = replace(options, password=click.prompt("SSH password or passphrase", hide_input=True, err=True))
        return cls(replace(hosts, notes=[*defaults.notes(), *hosts.notes]), options, files)

    def save_and_present(self, report: Report, present: Callable[[Report], None]) -> None:
        try:
            self.files.save(report, self.hosts.hosts)
        finally:
            present(report)  # a full disk must not cost the result

    def check(self, present: Callable[[Report], None]) -> Report:
        options = self.options.in_environment(os.environ)

        from preflight.api import check
        from preflight.cli.progress import progress_display
        from preflight.survey.session import until_signal

        with progress_display() as progress:
            report = until_signal(partial(check, self.hosts, options, progress))
        self.save_and_present(report, present)
        return report


def _check_and_show(format_name: str, strict: bool, **flags: Any) -> int:
    from preflight.report.outcome import fails

    inputs = _Inputs.read(flags)
    report = inputs.check(partial(output.show, format_name=format_name))
    if inputs.options.need and not report.interrupted:
        from preflight.launch.start import settings_obstacle

        reason = settings_obstacle(report, strict, inputs.options.allow_slower, inputs.options.need)
        say(f"A job would not be started: {reason}." if reason else "Enough nodes work together for --need.")
        return int(bool(reason))
    return INTERRUPTED if report.interrupted else int(fails(report, strict) or bool(report.not_resumed))


@dataclass(frozen=True)
class _Console:
    """What preflight prints and saves around a job. A full disk here must not stop that, or change its status."""

    inputs: _Inputs
    format_name: str

    def progress(self) -> AbstractContextManager[Progress]:
        from preflight.cli.progress import progress_display

        return progress_display()

    def present(self, report: Report, remarks: Sequence[str]) -> None:
        try:
            self.inputs.save_and_present(report, partial(output.show, format_name=self.format_name))
        except InputError as error:
            say(str(error))
        say(*remarks)

    def update(self, report: Report | None, findings: Sequence[Finding], remarks: Sequence[str]) -> None:
        from preflight.render.job_failure import render_job_failure

        if report:
            try:
                self.inputs.files.save(report, self.inputs.hosts.hosts)
            except InputError as error:
                say(str(error))
            output.print_text(render_job_failure(redacted(list(findings))), sys.stderr)
        say(*remarks)


def _status_after(ending: Ending) -> int:
    """Say how the launch ended, and return the exit status."""
    from preflight.launch.start import NOT_STARTED

    if ending.failure:
        say(f"The job failed: {ending.failure.node} {ending.failure.what}.")
        if ending.obstacle:
            say(f"{NOT_STARTED} again: {ending.obstacle}.")
        return ending.failure.status
    if ending.obstacle:
        say(f"{NOT_STARTED}: {ending.obstacle}.")
    elif ending.interrupted:
        say("The job was stopped.")
    return INTERRUPTED if ending.interrupted else int(bool(ending.obstacle))


def _check_and_launch(command: Sequence[str], format_name: str, strict: bool, **flags: Any) -> int:
    inputs = _Inputs.read(flags)

    from preflight.launch.from_login import Launch
    from preflight.launch.screen import STDERR, STDOUT
    from preflight.survey.session import until_signal

    # A program reads any other format, so stdout holds nothing else.
    launch = Launch(command, inputs.hosts, inputs.options, strict, STDOUT if format_name == "text" else STDERR)
    console = _Console(inputs, format_name)
    ending = until_signal(partial(launch.run, console))
    console.update(ending.report, ending.findings, ending.remarks)
    return _status_after(ending)


@click.command(cls=TakesCommand)
@with_flags(*CLUSTER, *PODS, *KUBE_NODES, *REPORT, NEED, ALLOW_SLOWER, *RUNNING_JOB)
def run(command: Sequence[str], **flags: Any) -> int:
    """Check that a job would start, and verify settings that work.

    Exits with 0 for a pass or a warning, 1 for a failure, and 2 for bad input.

    With COMMAND, it then starts that on each node with the settings, and exits with the job's status:

    \b
      preflight run --hosts nodes.txt -- torchrun --nproc-per-node 8 train.py
    """
    if is_in_slurm_hook() and not (command or any(flags.get(name) for name in ("hosts", "pods", "kube_nodes"))):
        # The job's other nodes cannot be reached from there, and their faults must not drain this one.
        return check_this_machine(flags["format_name"], flags["gpus"], files=output.OutputFiles.take_from(flags))
    return _check_and_launch(command, **flags) if command else _check_and_show(**flags)


@click.command(cls=GroupedCommand)
@with_flags(*SWEEP, *CLUSTER, *PODS, *KUBE_NODES, *REPORT)
def sweep(**flags: Any) -> int:
    """Do what run does, then measure the links.

    It sends no load through nodes that are in use, and leaves the master port alone unless one is named.
    """
    return _check_and_show(sweep=True, **flags)


def _settings_lines(report: Report, format_name: str, strict: bool, allow_slower: bool) -> list[str]:
    """Return the settings, or nothing where a job may not start with them or the format cannot hold them."""
    from preflight.launch.start import settings_obstacle
    from preflight.render.dotenv import dotenv_lines, dotenv_obstacle
    from preflight.render.shell import paste_lines

    if reason := settings_obstacle(report, strict, allow_slower):
        say(f"No settings were printed: {reason}.")
        return []
    assert report.recommendation
    if format_name == "dotenv":
        lines, obstacle = dotenv_lines(report.recommendation), dotenv_obstacle(report.recommendation)
    else:
        lines = paste_lines(report)
        obstacle = "" if lines else "the nodes need different values, and a shell cannot tell them apart"
    if obstacle:
        say(f"No settings were printed: {obstacle}. preflight gate and run -- COMMAND give each node its own.")
        return []
    if hidden := report.recommendation.hidden_env:
        say(f"The checks also ran with {', '.join(hidden)}. Set that yourself, since a secret is never printed.")
    if report.recommendation.costs:
        say(*report.recommendation.costs, "The settings are printed, since --allow-slower is given.")
    elif report.verdict == "fail":
        say("The printed settings fix every failure.")
    elif report.verdict == "warn":
        say("There are only warnings, so the settings are printed.")
    return lines


@click.command(cls=GroupedCommand)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["shell", "dotenv"]),
    default="shell",
    show_default=True,
    help="dotenv is for .deepspeed_env and docker --env-file.",
)
@with_flags(*CLUSTER, *PODS, *KUBE_NODES, STRICT, ALLOW_SLOWER)
def env(format_name: str, strict: bool, **flags: Any) -> int:
    """Do what run does, and print only the settings.

    \b
    In a job script:
      eval "$(preflight env --hosts nodes.txt)" || exit

    When no settings make all the nodes work at full speed, it exits with 1, and prints false for the shell. The
    reasons go to stderr.
    """

    def explain_on_stderr(report: Report) -> None:
        if report.verdict != "pass" or (report.recommendation and report.recommendation.costs):
            output.show(report, "text", sys.stderr)
        elif unasked := [clause for clause in report.untested if "--backend none" not in clause]:
            say(f"The checks passed, but {', and '.join(unasked)}.")

    inputs = _Inputs.read(flags)
    report = inputs.check(explain_on_stderr)
    lines = _settings_lines(report, format_name, strict, inputs.options.allow_slower)
    if lines:
        output.print_settings(lines)
    elif format_name == "shell":
        output.print_text("false\n")  # eval "$(preflight env)" would swallow the status
    return INTERRUPTED if report.interrupted else int(not lines)
