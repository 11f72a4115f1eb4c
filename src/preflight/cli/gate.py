"""`preflight gate`."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from preflight.cli import defaults, output
from preflight.cli.checks import TakesCommand, options_from
from preflight.cli.files import files_read
from preflight.cli.flags import ALLOW_SLOWER, CLUSTER, NEED, REPORT, with_flags
from preflight.cli.output import say
from preflight.errors import InputError
from preflight.redaction import redact
from preflight.text import printable

if TYPE_CHECKING:
    from preflight.gate.member import Outcome, Setup
    from preflight.model.report import Report

_DAY_SECONDS = 86_400
# A Job that fails deletes its pods that still run. Node 0's has the report in its log, and so must end first.
_HEAD_START_SECONDS = 3
_ONLY_FOR_LOGINS = {
    *("hosts", "exclude", "transport", "user", "identity", "ssh_port", "jump", "ask_pass", "accept_new_host_keys"),
    *("launcher", "remote_prefix", "fanout", "group"),
}
# These flags mean something else where there is no login and no host list.
_OWN_HELP = {
    "master_addr": "Node 0's name or address. Default: torchrun's option, MASTER_ADDR, or the launcher's first node.",
    "master_port": "Default: torchrun's option, MASTER_PORT, the launcher's port, else 29500 (29400 for c10d).",
    "python": "The job's interpreter. Default: COMMAND's own, the active venv or conda environment, else python3.",
    "env": "A variable for the checks and for COMMAND, beside this node's own. Repeatable.",
    "connect_timeout": "For one attempt to connect to node 0.",
    "start_timeout": "For node 0's own start, and for another run to free the master port.",
}


def _coordinate(
    files: output.OutputFiles, format_name: str, strict: bool, notes: list[str], shown: list[Report], setup: Setup
) -> Outcome:
    from preflight.gate.node_zero import coordinate
    from preflight.hosts import Host

    def present(report: Report) -> None:
        shown.append(report)
        hosts = [Host(node.name) for node in report.nodes]
        for write in (partial(files.save, report, hosts), partial(output.show, report, format_name)):
            try:
                write()
            except InputError as error:  # a full disk on node 0 does not change the verdict of all nodes
                say(str(error))

    return coordinate(setup, strict, notes, present)


def _print_outcome(outcome: Outcome, is_node_zero: bool, format_name: str) -> None:
    verdict = outcome.verdict
    summary, closing = verdict.summary, verdict.closing
    if not outcome.speaks_for_node:
        summary, closing = summary[:1] if verdict.status else [], []
    if not is_node_zero:
        # A launcher merges the output of all nodes, and node 0's may be JSON.
        stream = sys.stdout if format_name == "text" else sys.stderr
        with suppress(InputError):
            output.print_text("".join(f"{printable(redact(line))}\n" for line in summary), stream)
    say(*closing)


def _leave_outcome(setup: Setup, outcome: Outcome, report: Report | None) -> None:
    """Leave a failure for the scheduler to show, and a pass for a container that restarts."""
    from preflight.gate.process import leave_cause
    from preflight.gate.restart import remember

    verdict = outcome.verdict
    if not verdict.status:
        try:
            remember(setup, outcome, report)
        except OSError as error:
            say(f"If this container restarts alone, it cannot start again: /dev/shm: {error.strerror}.")
        return
    leave_cause("\n".join([*verdict.summary, *verdict.closing]), verdict.causes)
    if setup.pod and setup.process.rank:
        with suppress(KeyboardInterrupt):
            time.sleep(_HEAD_START_SECONDS)


def _gate(
    command: Sequence[str],
    node_rank: int | None,
    nnodes: int | None,
    join_timeout: float,
    job_id: str | None,
    format_name: str,
    strict: bool,
    **flags: Any,
) -> int:
    from preflight.gate import process as own
    from preflight.gate import restart
    from preflight.gate.member import join_node_zero
    from preflight.launch.command import Command
    from preflight.launch.spread import refuse_misfits
    from preflight.launch.torchrun import Torchrun

    if not 0 < join_timeout <= _DAY_SECONDS:
        raise InputError(f"--join-timeout: {join_timeout:g} is not a number of seconds above 0 and within a day")
    files = output.OutputFiles.take_from(flags)
    options = options_from(flags)
    if options.ignore:
        from preflight.advice.ignoring import require_listed_nodes

        require_listed_nodes(options.ignore, None)
    os.environ.update(Command.read(command).applied_to(options).env)
    refuse_misfits(Command.read(command), options)
    torchrun = Torchrun.read(command, os.environ)
    setup = own.set_up(options, command, torchrun, node_rank, nnodes, join_timeout, job_id)
    is_node_zero = setup.process.rank == 0
    if is_node_zero:
        try:
            files.check(files_read(options))
        except InputError as error:
            setup = own.with_problem(setup, str(error))
    shown: list[Report] = []
    run_role = (
        partial(
            _coordinate,
            files,
            format_name,
            strict,
            [*defaults.notes(), *torchrun.notes, *Command.read(command).notes],
            shown,
        )
        if is_node_zero
        else partial(join_node_zero, say=say)
    )
    if problem := setup.process.problem:
        with suppress(InputError):  # node 0 gives the same problem back
            run_role(setup)
        raise InputError(problem)
    if earlier := restart.earlier_outcome(setup):
        outcome, report = earlier
        say("This pod passed before its container restarted, so it goes on with the same settings and no new checks.")
    else:
        outcome = run_role(setup)
        report = next(iter(shown), None) if Command.read(command).spreader else None
        _print_outcome(outcome, is_node_zero, format_name)
        _leave_outcome(setup, outcome, report)
    if command and not outcome.verdict.status and setup.process.rank not in outcome.verdict.idle_ranks:
        if format_name != "text":  # a program reads the report, so stdout holds nothing else
            with suppress(OSError):
                os.dup2(2, 1)
        own.exec_command(command, setup, torchrun, outcome.settings, report)
    return outcome.verdict.status


@click.command(cls=TakesCommand)
@click.option("--node-rank", type=int, metavar="N", help="This node's index. Default: from the launcher.")
@click.option("--nnodes", type=int, metavar="N", help="The number of nodes. Default: from the launcher.")
@click.option(
    "--join-timeout",
    type=float,
    default=600.0,
    show_default=True,
    metavar="SECONDS",
    help="For all nodes to arrive.",
)
@click.option(
    "--job-id",
    metavar="TEXT",
    help="Only processes with the same id join. Default: the user and the launcher's id, such as SLURM_JOB_ID.",
)
@with_flags(*REPORT, NEED, ALLOW_SLOWER, *CLUSTER)
def gate(**flags: Any) -> int:
    """Check the nodes from inside a job, and then start COMMAND.

    \b
    It needs no SSH. Start it on every node, before the job's own command:
      srun --ntasks-per-node=1 preflight gate -- torchrun train.py

    COMMAND starts, with the verified settings, on all nodes that it needs or on none. If it does not, every process
    exits with 1, or with 2 after bad input. Give all nodes the same secret PREFLIGHT_TOKEN where others can reach the
    master port.
    """
    from preflight.gate.process import leave_cause

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # the first process of a container has no default action
            signal.signal(number, signal.default_int_handler)
    try:
        return _gate(**flags)
    except InputError as error:
        leave_cause(f"preflight: {error}")
        raise


gate.params = [parameter for parameter in gate.params if parameter.name not in _ONLY_FOR_LOGINS]
for parameter in gate.params:
    if isinstance(parameter, click.Option):
        parameter.help = _OWN_HELP.get(parameter.name or "", parameter.help)
