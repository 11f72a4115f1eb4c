"""A whole run: hosts and options in, a report out."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from typing import Any

from preflight.errors import InputError
from preflight.hosts import HostList
from preflight.model.report import Report
from preflight.options import Options
from preflight.redaction import redacted
from preflight.report.repair import with_repairs
from preflight.survey.cluster import NoProgress, Progress
from preflight.survey.coordinator import survey
from preflight.survey.scope import scope_of_sweep
from preflight.survey.session import Stopwatch
from preflight.transport.connector import connector
from preflight.transport.kube import find_hosts

_INTERNAL = (
    *("forwarded", "active_python", "deepspeed_env", "local_addr", "is_host", "nproc_per_node", "most_nodes"),
    *("program", "script", "other_scripts", "accelerate", "needs_torch", "equal_settings_for"),
    *("slurm_names", "earlier_machines", "in_job_step"),
)


async def check(hosts: HostList, options: Options, progress: Progress, stop: asyncio.Event) -> Report:
    """Log in to the nodes and check them. Setting `stop` ends the run early, with a report of what is known."""
    stopwatch = Stopwatch()
    if options.sweep:
        hosts, options = scope_of_sweep(hosts, options)
    async with connector(hosts, options) as connect, survey(hosts, options, connect, progress, stop) as cluster:
        assessment = cluster.assessment
    report = stopwatch.report(assessment)
    return with_repairs(report, assessment) if options.only else report


def _with_paths_as_text(value: object) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_with_paths_as_text, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def options_from_keywords(keywords: Mapping[str, object]) -> Options:
    """Return the options of a call, in which None stands for the default. `Options` refuses a wrong type."""
    defaults = {field.name: field.default for field in fields(Options) if field.name not in _INTERNAL}
    if unknown := keywords.keys() - defaults.keys():
        raise InputError(f"no such option: {', '.join(sorted(unknown))}")
    given = {name: _with_paths_as_text(value) for name, value in keywords.items() if value is not None}
    for name, value in given.items():
        if defaults[name] == () and isinstance(value, str):
            given[name] = [value]
    return Options(**given)


def run(
    hosts: str | os.PathLike[str] | Sequence[str] | None = None, *, exclude: str | Sequence[str] = (), **options: Any
) -> Report:
    """Do what `preflight.run` describes."""
    settled = options_from_keywords(options).in_environment(os.environ)
    listed = find_hosts(hosts, exclude, settled)
    loop, stop = asyncio.new_event_loop(), asyncio.Event()
    try:
        # In a thread of its own, so that it also works where a loop is running, as in a notebook.
        with ThreadPoolExecutor(1) as pool:
            report = pool.submit(_run_in, loop, check(listed, settled, NoProgress(), stop))
            try:
                return redacted(report.result(), settled.env.items())
            except KeyboardInterrupt:
                loop.call_soon_threadsafe(stop.set)
                raise
    finally:
        loop.close()


def _run_in(loop: asyncio.AbstractEventLoop, work: Coroutine[None, None, Report]) -> Report:
    asyncio.set_event_loop(loop)
    return loop.run_until_complete(work)
