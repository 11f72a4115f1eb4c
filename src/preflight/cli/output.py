"""Reports to the screen and to files."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, TextIO

from preflight.errors import InputError

if TYPE_CHECKING:
    from preflight.hosts import Host
    from preflight.model.report import Report

# Each format with its file extension and its renderer, which is imported only when it is used.
_RENDERERS = {
    "text": (".txt", "render.terminal", "render_text"),
    "json": (".json", "saved", "to_json"),
    "html": (".html", "render.html", "render_html"),
    "prometheus": (".prom", "render.prometheus", "render_prometheus"),
}
FORMATS = tuple(_RENDERERS)
_WIDEST = 110


def render(report: Report, format_name: str) -> str:
    _, module, function = _RENDERERS[format_name]
    return str(getattr(import_module(f"preflight.{module}"), function)(report))


def _format_of(path: str) -> str:
    extension = os.path.splitext(path)[1].lower()
    for name, (own, _, _) in _RENDERERS.items():
        if extension == own:
            return name
    raise InputError(
        f"cannot tell the format of {path}: end it in {', '.join(own for own, _, _ in _RENDERERS.values())}"
    )


def _scratch_path(path: str) -> str:
    """Return a name beside the file, so that the rename is atomic, with an ending that no collector reads."""
    folder, name = os.path.split(os.path.realpath(path))
    return os.path.join(folder, f".{name[:200]}.{os.urandom(4).hex()}.tmp")


def _is_special(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def check_writable(path: str, inputs: Iterable[str] = ()) -> None:
    if os.path.isdir(path):
        raise InputError(f"cannot write {path}: it is a folder")
    if os.path.isfile(path) and any(os.path.isfile(other) and os.path.samefile(path, other) for other in inputs):
        raise InputError(f"will not write {path}: it is an input of this run")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise InputError(f"cannot write {path}: Permission denied")
    if not _is_special(path):
        try:
            open(scratch := _scratch_path(path), "x").close()
            os.unlink(scratch)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None


def replace_file(path: str, text: str) -> None:
    """Write a file so that a reader sees the old content or the new. A device or a pipe is written in place."""
    scratch = path if _is_special(path) else _scratch_path(path)
    try:
        with open(scratch, "w", encoding="utf-8", errors="replace") as file:
            file.write(text)
            if scratch == path:
                return
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, scratch)
        os.replace(scratch, os.path.realpath(path))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if scratch != path:
            with suppress(OSError):
                os.unlink(scratch)


@dataclass(frozen=True)
class Destinations:
    """The files that a command writes."""

    reports: Sequence[str] = ()
    good_hosts: str | None = None
    bad_hosts: str | None = None

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> Destinations:
        """Remove the flags that name files from a command's flags."""
        return cls(flags.pop("output"), flags.pop("good_hosts"), flags.pop("bad_hosts"))

    def check(self, inputs: Sequence[str] = ()) -> None:
        """Refuse a path before the run, so that a typing mistake does not cost its result."""
        for path in self.reports:
            _format_of(path)
        for path in filter(None, (*self.reports, self.good_hosts, self.bad_hosts)):
            check_writable(path, inputs)

    def save(self, report: Report, hosts: Sequence[Host] = ()) -> None:
        """Write every file that can be written, and then raise one error for those that could not."""
        from preflight.render.hostfile import render_bad_hosts, render_good_hosts

        texts = {path: render(report, _format_of(path)) for path in self.reports}
        if self.good_hosts and not report.interrupted:
            texts[self.good_hosts] = render_good_hosts(report, hosts)
        if self.bad_hosts and not report.interrupted:
            texts[self.bad_hosts] = render_bad_hosts(report, hosts)
        errors = []
        for path, text in texts.items():
            try:
                replace_file(path, text)
            except InputError as error:
                errors.append(str(error))
        if errors:
            raise InputError("; ".join(errors))


def print_text(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    if stream is None:  # started with the descriptor closed
        return
    try:
        stream.flush()
        stream.buffer.write(text.encode(errors="replace"))
        stream.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python complains again as it exits
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"cannot print the report: {error.strerror}") from None


def show(report: Report, format_name: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    if format_name != "text" or not (stream and stream.isatty()):
        print_text(render(report, format_name), stream)
        return
    from rich.console import Console

    from preflight.render.terminal import report_lines

    console = Console(file=stream, soft_wrap=True)
    with console.capture() as captured:
        for line in report_lines(report, max(60, min(console.width, _WIDEST))):
            console.print(line)
    print_text(captured.get(), stream)
