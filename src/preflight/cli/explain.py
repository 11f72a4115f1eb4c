"""`preflight explain`."""

from __future__ import annotations

import sys

import click

from preflight.cli.flags import format_flag


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, type=click.Path(allow_dash=True, readable=False))
@format_flag("How to print the report.", ["text", "json"])
def explain(logs: tuple[str, ...], format_name: str) -> int:
    """Read a failed job's logs and name the cause.

    Each LOG is a file, a compressed file, a folder, or - for standard input. Give the logs of all nodes of one
    job together. No cluster is needed.

    Exits with 1 when the logs show a failure or stop inside the start-up, and with 0 when they do not.
    """
    from preflight.cli.output import show
    from preflight.report.explanation import explain as explain_logs

    if "-" in logs and sys.stdin is not None and sys.stdin.isatty():
        click.echo("Paste the log, then press Ctrl-D.", err=True)
    report = explain_logs(logs)
    show(report, format_name)
    return int(report.verdict == "fail")
