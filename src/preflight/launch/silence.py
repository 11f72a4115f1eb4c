"""Inspect a job that has gone silent. Whatever comes of it, the job goes on."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from itertools import chain

from preflight.errors import InputError
from preflight.hosts import HostList
from preflight.launch.screen import Screen
from preflight.model.live.jobs import LiveJob
from preflight.options import Options
from preflight.redaction import redacted
from preflight.render.ending import SCREEN_ROWS
from preflight.render.findings import fit_findings
from preflight.render.lines import WIDTH
from preflight.survey.cluster import NoProgress
from preflight.survey.live_job import Watch, inspect_job
from preflight.transport.pipe import Connect

_LONGEST_WATCH = 5.0
_LONGEST_PAUSE = 1800.0


async def inspect_when_silent(
    screen: Screen, hosts: HostList, options: Options, connect: Connect, mark: tuple[str, str]
) -> None:
    """Say once why the job stands still. `mark` is a variable that only its processes have, with its value."""

    def own_job(jobs: list[LiveJob], _: int) -> LiveJob:
        for job in jobs:
            if any(mark in member.process.env.items() for member in job.members):
                return job
        raise InputError("COMMAND has started no ranks")

    watch = Watch(own_job, min(_LONGEST_WATCH, options.inspect_after))
    pause, looked = options.inspect_after, 0.0
    while True:
        await asyncio.sleep(1)
        last_output = screen.last_output
        if last_output > looked:
            pause = options.inspect_after
        # Output that waits for its reader holds the job up, which is no hang.
        if screen.is_busy or time.monotonic() - max(last_output, looked) < pause:
            continue
        with suppress(Exception):  # not even a bug in the inspection may reach the job
            report = await inspect_job(hosts, options, connect, NoProgress(), watch)
            # A node that cannot be reached is reported by the watch on the nodes.
            findings = [finding for finding in report.findings if not finding.code.startswith(("ssh.", "agent."))]
            if findings and not report.progress and screen.last_output == last_output:
                silence = time.monotonic() - last_output
                screen.say(f"No output for {silence:,.0f} s, and the job stands still. It is left running.")
                above, last = fit_findings(redacted(findings), False, WIDTH - len("preflight: "), SCREEN_ROWS - 1)
                for line in filter(None, chain(*above, last)):
                    screen.say(line.plain)
                return
        # Each look costs a login to every node, so a job that works in silence gets fewer and fewer.
        pause, looked = max(options.inspect_after, min(2 * pause, _LONGEST_PAUSE)), time.monotonic()
