"""Live progress on stderr."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from preflight.cli.output import print_text
from preflight.redaction import redact
from preflight.survey.cluster import NoProgress, Progress

if TYPE_CHECKING:
    from rich import progress as bars


class _Announcements(NoProgress):
    def announce(self, text: str) -> None:
        print_text(text + "\n", sys.stderr)


class _Live:
    def __init__(self, display: bars.Progress) -> None:
        self._display, self._task = display, display.add_task("connect", total=None)

    def step(self, label: str, done: int, total: int) -> None:
        self._display.update(self._task, description=f"{label}: {done:,} of {total:,} nodes" if total else label)

    def announce(self, text: str) -> None:
        self._display.console.print(redact(text), markup=False, highlight=False)


@contextmanager
def progress_display() -> Iterator[Progress]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield _Announcements()
        return

    from rich import progress as bars
    from rich.console import Console

    columns = (bars.SpinnerColumn(), bars.TextColumn("{task.description}", markup=False), bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        yield _Live(display)
