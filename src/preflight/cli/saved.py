"""`preflight report`, `diff` and `history`, which need no cluster."""

from __future__ import annotations

import click

from preflight.cli import output
from preflight.cli.flags import format_flag
from preflight.errors import InputError

# Only for shell completion: `load_report` says what is wrong with a path.
_SAVED_REPORT = click.Path(allow_dash=True, readable=False)


@click.command()
@click.argument("path", metavar="RUN.json", type=_SAVED_REPORT)
@format_flag("What to print on stdout.")
@click.option(
    "--output",
    "-o",
    "outputs",
    type=click.Path(),
    multiple=True,
    help="Also write the report to this .json, .html, .txt or .prom file. Repeatable.",
)
def report(path: str, format_name: str, outputs: tuple[str, ...]) -> int:
    """Show a saved report again, in any format.

    RUN.json may be - for stdin. Exits 1 if the saved verdict is fail.
    """
    from preflight.saved import load_report

    files = output.OutputFiles(outputs)
    files.check([path])
    saved = load_report(path)
    files.save(saved)
    output.show(saved, format_name)
    return int(saved.verdict == "fail")


@click.command()
@click.argument("old", metavar="OLD.json", type=_SAVED_REPORT)
@click.argument("new", metavar="NEW.json", type=_SAVED_REPORT)
@format_flag("What to print on stdout.", ["text", "json"])
def diff(old: str, new: str, format_name: str) -> int:
    """Say what changed between two saved reports.

    One of them may be - for stdin. Exits 1 if things got worse: a new or more severe warning or failure, or a link that
    slowed.
    """
    from preflight.render.changes import changes_to_json, render_changes
    from preflight.report.compare import compare
    from preflight.saved import load_report

    if old == new == "-":
        raise InputError("only one of the two reports can come from standard input")
    changes = compare(load_report(old), load_report(new))
    output.show_with(changes_to_json if format_name == "json" else render_changes, changes)
    return int(changes.worse)


@click.command()
@click.argument("paths", metavar="REPORT...|DIR", nargs=-1, required=True, type=click.Path(readable=False))
@format_flag("What to print on stdout.", ["text", "json", "html"])
def history(paths: tuple[str, ...], format_name: str) -> int:
    """Show nodes that keep failing, and links that are losing speed.

    Give saved JSON reports, or folders of them. A damaged report is named and skipped.
    """
    from preflight.render.history import history_to_json, render_history, render_history_html
    from preflight.report.history import history as read_history

    renderers = {"text": render_history, "json": history_to_json, "html": render_history_html}
    found = read_history(paths)
    output.show_with(renderers[format_name], found)
    if format_name != "text":
        output.say(*(f"skipped: {reason}" for reason in found.skipped))
    return 0
