"""`preflight inspect`."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from preflight.cli import defaults, output
from preflight.cli.checks import options_from
from preflight.cli.files import files_read
from preflight.cli.flags import INSPECT, REPORT, GroupedCommand, with_flags
from preflight.errors import InputError

if TYPE_CHECKING:
    from preflight.model.report import Report

_MOST_SECONDS = 3600


@click.command(cls=GroupedCommand)
@with_flags(*INSPECT, *REPORT)
def inspect(job: str | None, seconds: float, ras: bool, format_name: str, strict: bool, **flags: Any) -> int:
    """Say whether a running job moves and, if not, who waits for whom.

    It only reads: the job gets no signal and no pause. Exits with 0 for a pass or a warning, 1 for a failure, and 2
    for bad input or when it finds no job.
    """
    import asyncio

    from preflight.cli.progress import progress_display
    from preflight.hosts.slurm_job import job_variables
    from preflight.model.live.choice import choose_job
    from preflight.report.outcome import fails
    from preflight.survey.live_job import Watch, inspect_job
    from preflight.transport.connector import connector
    from preflight.transport.kube import find_hosts

    if not 0 < seconds <= _MOST_SECONDS:
        raise InputError(f"--seconds: {seconds:g} is not a number of seconds above 0, and at most an hour")
    source, exclude, ask_pass = flags.pop("hosts"), flags.pop("exclude"), flags.pop("ask_pass")
    files, options = output.OutputFiles(flags.pop("output")), options_from({**flags, "env": ()})
    if job and options.pods:
        raise InputError("--job and --pods both name the hosts; give one")
    if job:
        os.environ.update(job_variables(job, options.start_timeout))
    hosts = find_hosts(source, exclude, options)
    hosts = replace(hosts, notes=[*defaults.notes(), *hosts.notes])
    files.check([*filter(None, [source]), *exclude, *files_read(options)])
    if ask_pass:
        options = replace(options, password=click.prompt("SSH password or passphrase", hide_input=True, err=True))
    # The shell's MASTER_PORT is for the next job, and picks none.
    slurm_id = os.environ.get("SLURM_JOB_ID") if job or hosts.scheduler == "slurm" else None
    watch = Watch(partial(choose_job, port=options.master_port, slurm_id=slurm_id), seconds, ras)
    options = options.in_environment(os.environ)

    async def look() -> Report:
        with progress_display() as progress:
            async with connector(hosts, options) as connect:
                return await inspect_job(hosts, options, connect, progress, watch)

    report = asyncio.run(look())
    try:
        files.save(report)
    finally:
        output.show(report, format_name)
    return int(fails(report, strict))
