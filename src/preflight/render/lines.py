"""Styles and wrapping for the terminal."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable, Iterator

from rich.text import Text

from preflight.text import printable

WIDTH = 80  # of text that goes to a file or a pipe
STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "skipped": "dim", "info": "cyan"}
_WORD = r"""(?:'[^']*'|"[^"\\$`]*"|[^\s'"\\#$`])+"""
# Only these are surely commands, and not lines of a manifest or of a file.
_PLAIN_COMMAND = re.compile(rf"(?:sudo|scontrol|kubectl|preflight|torchrun|docker|srun|sbatch|ssh)(?: {_WORD})+")


def wrapped(text: str, width: int, first: str = "", rest: str = "  ") -> list[Text]:
    """Break prose into lines. `first` starts the first line, and `rest` each later one."""
    lines = textwrap.wrap(
        printable(text),
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
        break_long_words=False,
    )
    return [Text(line) for line in lines]


def command(text: str, indent: str = "  ") -> Text:
    """Return something to paste, which must stay on one line."""
    return Text(f"{indent}{printable(text)}", "cyan")


def command_lines(text: str, width: int, indent: str = "  ") -> list[Text]:
    """Return a command, continued with backslashes where it is too long and a break cannot change its meaning."""
    if len(indent + text) <= width or not _PLAIN_COMMAND.fullmatch(text):
        return [command(text, indent)]
    first, *words = re.findall(_WORD, text)
    lines = [first]
    for word in words:
        if len(f"{indent}{lines[-1]} {word} \\") <= width:
            lines[-1] += f" {word}"
        else:
            lines[-1] += " \\"
            lines.append(f"  {word}")
    return [command(line, indent) for line in lines]


def fix_lines(fix: str, width: int) -> Iterator[Text]:
    """Lay out a fix. Its commands are indented no further than its prose, so that 76 columns are left for them."""
    for at, line in enumerate(fix.splitlines()):
        if line.startswith("  "):
            yield from command_lines(line[2:], width, "    ")
        else:
            yield from wrapped(line, width, "  " if at else "  Fix: ", "  ")


def job_effect(job_error: str) -> str:
    """Return a sentence on what a finding does to a job."""
    if job_error.startswith("No error"):
        return f"The job would show no error{job_error.removeprefix('No error')}"
    return f"The job would show: {job_error}"


def shortened(text: str, width: int) -> str:
    """Cut text to a width, with a mark that shows the cut."""
    return text if len(text) <= width else f"{text[: width - 3].rstrip()}..."


def height(lines: Iterable[Text], width: int) -> int:
    """Count the rows that lines take on a screen, which wraps the long ones."""
    return sum(max(1, math.ceil(len(line) / width)) for line in lines)
