"""What `import preflight` gives: the checks as a function, and a report that can print and save itself."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from preflight import saved
from preflight.cli import output
from preflight.model import report as model
from preflight.redaction import redacted
from preflight.report.outcome import good_nodes


@dataclass(frozen=True, slots=True)
class Report(model.Report):
    """The outcome of a run. Its fields are those of the JSON, and `print` shows it as the text report."""

    @property
    def ok(self) -> bool:
        """Whether the checks finished with no failure, as exit status 0 says."""
        return self.verdict != "fail" and not self.interrupted

    @property
    def good_hosts(self) -> list[str]:
        """The names of the nodes that work together under the recommended settings, in the order of the host list."""
        good = good_nodes(self)
        return [node.name for node in self.nodes if node.name in good]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as --output does, in the format of its ending: .json, .html, .txt or .prom."""
        files = output.OutputFiles([os.fspath(path)])
        files.check()
        files.save(self)

    def __str__(self) -> str:
        return "".join(output.render(redacted(self), "text")).rstrip("\n")


def run(
    hosts: str | os.PathLike[str] | Sequence[str] | None = None,
    *,
    exclude: str | Sequence[str] = (),
    **options: Any,
) -> Report:
    """Check a cluster, as `preflight run` does, and return the report.

    `hosts` is a host file, a list such as "gpu[01-08]", a sequence of entries, or None for the scheduler's
    allocation. Options are named after the flags, as in `master_port=29501` or `env={"NCCL_DEBUG": "INFO"}`, but
    for `--strict` and those that print or save. A switch takes True or False, and a repeatable flag one value or
    a list. `sweep=True` measures too. Bad input raises `InputError`. A failing node is a finding, not an exception.
    """
    from preflight import api  # slow to load, and a saved report needs none of it

    report = api.run(hosts, exclude=exclude, **options)
    return Report(**{field.name: getattr(report, field.name) for field in fields(report)})


def load_report(path: str | os.PathLike[str]) -> Report:
    """Read a saved report, from stdin when `path` is `-`."""
    return saved.load_as(os.fspath(path), Report)
