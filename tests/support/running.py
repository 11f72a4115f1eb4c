"""A job under `preflight run -- COMMAND` in a lab, and what it leaves."""

import json
import re
from contextlib import contextmanager

import psutil

from support.lab import wait_until

UNTIL_TOLD = "echo running; until [ -e go ]; do sleep 0.1; done"
FILES = ["--output", "report.json", "--good-hosts", "good", "--bad-hosts", "bad"]


class Running:
    """preflight with a job, and with both of its streams in one file unless `streams` says otherwise."""

    def __init__(self, lab, command, *flags, **streams):
        self.lab, self._log = lab, lab.folder / "out"
        command = ["bash", "-c", command] if isinstance(command, str) else command
        words = ["env", "--default-signal", *lab.command("--format", "text", *flags, "--", *command)]
        with self._log.open("wb") as log:
            self._process = lab.popen(words, **{"stdout": log, "stderr": log} | streams)

    @property
    def output(self):
        return self._log.read_bytes().decode()

    @property
    def preflight(self):
        return psutil.Process(self._process.pid).children()[0]

    @contextmanager
    def suspended(self):
        processes = [self.preflight, *self.preflight.children()]
        for process in processes:
            process.suspend()
        try:
            yield
        finally:
            for process in [*processes, psutil.Process(self._process.pid)]:  # nsenter stops when its child does
                process.resume()

    def until(self, text, count=1, seconds=60):
        assert wait_until(lambda: self.output.count(text) >= count, seconds), self.output
        return self

    def started(self):
        return self.until(": running\n", len(self.lab.nodes))

    def status(self):
        return self._process.wait(90)


def saved(lab):
    """Each node's status in the report, and the two host lists."""
    report = json.loads((lab.folder / "report.json").read_text())
    lists = [re.findall(r"^n\d", (lab.folder / name).read_text(), re.MULTILINE) for name in ("good", "bad")]
    return [node["status"] for node in report["nodes"]], *lists


def keeper(lab, node):
    return next(process for process in lab.processes(node) if '"keeper")' in " ".join(process.cmdline()))
