"""All that preflight prints or saves leaves through this module, which hides the secrets in it."""

from __future__ import annotations

import os
import re
import select
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise, takewhile
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO, TypeVar

from preflight.cli.files import check_writable, has_content, is_same_file, replace_file
from preflight.errors import InputError
from preflight.redaction import redact, redacted
from preflight.text import printable, quote

if TYPE_CHECKING:
    from preflight.hosts import Host
    from preflight.model.report import Report

T = TypeVar("T")

_FORMAT_BY_EXTENSION = {".txt": "text", ".json": "json", ".html": "html", ".prom": "prometheus"}
FORMATS = tuple(_FORMAT_BY_EXTENSION.values())
OPTIONS_FILE = "preflight.toml"
_WIDEST = 110
_STDOUT, _STDERR = "/dev/stdout", "/dev/stderr"


def render(report: Report, format_name: str) -> Iterable[str]:
    """Render a redacted report, in pieces. Each renderer is imported here, since their libraries are slow to load."""
    if format_name == "json":
        from preflight.saved import json_pieces

        return json_pieces(report)
    if format_name == "html":
        from preflight.render.html import render_html

        return [render_html(report)]
    if format_name == "prometheus":
        from preflight.render.prometheus import render_prometheus

        return [render_prometheus(report)]
    from preflight.render.terminal import render_text

    return [render_text(report)]


def _command_line() -> str:
    """Return what the user typed. Values of --env and COMMAND's arguments may be secrets under any name."""
    words = [*takewhile(lambda word: word != "--", sys.argv[1:])]
    shown = [
        re.sub(r"(?s)^((?:--env=)?\w+=).+", r"\1...", word) if before == "--env" or word.startswith("--env=") else word
        for before, word in pairwise(["", *words])
    ]
    if command := sys.argv[len(words) + 2 :]:
        shown += ["--", command[0], *(["..."] if command[1:] else [])]
    return " ".join(["preflight", *map(quote, shown)])


def _for_output(report: Report) -> Report:
    """Return a report with its secrets hidden, and with the command line if this command made it."""
    is_own = sys.argv[1:2] == [report.command] or (sys.argv[1:2], report.command) == (["env"], "run")
    return redacted(replace(report, command_line=_command_line()) if is_own else report)


def _format_of(path: str) -> str:
    if format_name := _FORMAT_BY_EXTENSION.get(os.path.splitext(path)[1].lower()):
        return format_name
    raise InputError(f"cannot tell the format of {path}: end it in {', '.join(_FORMAT_BY_EXTENSION)}")


@dataclass(frozen=True)
class OutputFiles:
    """The files that a command writes."""

    reports: Sequence[str] = ()
    good_hosts: str | None = None
    bad_hosts: str | None = None

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> OutputFiles:
        """Remove the flags that name files from a command's flags."""
        return cls(flags.pop("output"), flags.pop("good_hosts"), flags.pop("bad_hosts"))

    def check(self, inputs: Iterable[str] = (), previous: str | None = None) -> None:
        """Refuse a path before the run, so that a typing mistake costs neither its result nor another file.

        `inputs` are the paths that the command reads, with - for stdin. Only a JSON report may replace `previous`.
        """
        inputs = ["/dev/stdin" if path == "-" else os.path.expanduser(path) for path in (*inputs, OPTIONS_FILE)]
        named = [("--output", path) for path in self.reports]
        named += [
            (flag, path) for flag, path in (("--good-hosts", self.good_hosts), ("--bad-hosts", self.bad_hosts)) if path
        ]
        for flag, path in named:
            is_json = flag == "--output" and _format_of(path) == "json"
            check_writable(path, [*inputs, previous] if previous and not is_json else inputs)
        files = [(f"{flag} {path}", path) for flag, path in named if path not in (_STDOUT, _STDERR)]
        pairs = [*combinations(files, 2)]
        pairs += [(file, stream) for file in files for stream in (("stdout", _STDOUT), ("stderr", _STDERR))]
        for (one, one_path), (other, other_path) in pairs:
            if is_same_file(one_path, other_path):
                raise InputError(f"{one} and {other} are the same file; give each its own")

    def save(self, report: Report, hosts: Sequence[Host] = ()) -> None:
        """Write every file that can be written, and then raise one error for those that could not.

        The report of an interrupted run replaces no file, and gives no host list.
        """
        from preflight.render.hostfile import render_bad_hosts, render_good_hosts

        kept = [path for path in self.reports if report.interrupted and has_content(path)]
        if kept:
            say(f"This run was interrupted, so its partial report did not replace {', '.join(kept)}.")
        shown = _for_output(report) if self.reports else report
        texts = [(path, render(shown, _format_of(path))) for path in self.reports if path not in kept]
        for path, render_hosts in ((self.good_hosts, render_good_hosts), (self.bad_hosts, render_bad_hosts)):
            if path and not report.interrupted:
                texts.append((path, [render_hosts(report, hosts)]))
        errors = []
        for path, pieces in texts:
            try:
                if path in (_STDOUT, _STDERR):  # it may lead to a file that holds other output too
                    _write(pieces, sys.stdout if path == _STDOUT else sys.stderr)
                else:
                    replace_file(path, pieces)
            except InputError as error:
                errors.append(str(error))
        if errors:
            raise InputError("; ".join(errors))


def _write_all(data: bytes, file: BinaryIO) -> None:
    """Wait for the reader, also where whoever made the pipe set it not to block."""
    while True:
        try:
            data = data[file.write(data) or 0 :]
            file.flush()
            if not data:
                return
        except BlockingIOError as full:
            data = data[getattr(full, "characters_written", 0) :]
        select.select([], [file], [])


def _write(pieces: Iterable[str], stream: TextIO | None) -> None:
    if stream is None:  # started with the descriptor closed
        return
    try:
        stream.flush()
        for piece in pieces:
            _write_all(piece.encode(errors="replace"), stream.buffer)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python complains again as it exits
        if stream is not sys.stderr and not isinstance(error, BrokenPipeError):
            raise InputError(f"cannot print the report: {error.strerror}") from None


def print_text(text: str, stream: TextIO | None = None) -> None:
    _write([redact(text)], stream or sys.stdout)


def print_settings(lines: Iterable[str]) -> None:
    """Print settings for a program to read. They were chosen to hold no secret, and must stay as they were verified."""
    _write(["".join(f"{line}\n" for line in lines)], sys.stdout)


def say(*sentences: str) -> None:
    """Print preflight's own remarks on stderr, where they stay apart from a report and from a job's output."""
    _write(["".join(f"preflight: {printable(redact(sentence))}\n" for sentence in sentences)], sys.stderr)


def show_with(renderer: Callable[[T], str], result: T) -> None:
    """Print the result of a command that is not a report."""
    _write([renderer(redacted(result))], sys.stdout)


def show(report: Report, format_name: str, stream: TextIO | None = None) -> None:
    stream, report = stream or sys.stdout, _for_output(report)
    if format_name != "text" or not (stream and stream.isatty()):
        _write(render(report, format_name), stream)
        return
    from rich.console import Console

    from preflight.render.terminal import report_lines

    console = Console(file=stream, soft_wrap=True)
    with console.capture() as captured:
        for line in report_lines(report, max(60, min(console.width, _WIDEST))):
            console.print(line)
    _write([captured.get()], stream)
