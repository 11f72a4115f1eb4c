"""`preflight history` on a year of nightly reports."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import time
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from support.lab import PREFLIGHT
from support.sample_reports import to_json
from support.simulation import Simulation, machines
from timing import expect, show

NODES, NIGHTS = 128, 365


def _write_year(folder: Path) -> None:
    """Save one real sweep for each night. The figures of n7 fall by a thousandth a night."""
    cluster = Simulation(machines(NODES), link=lambda *ends: {"gbps": 9.125} if "n7" in ends else {})
    text = to_json(replace(cluster.run(sweep=True), started="STARTED"))
    for night in range(NIGHTS):
        day = date(2025, 1, 1) + timedelta(night)
        own = text.replace("STARTED", f"{day}T02:00:00+00:00").replace("9.125", f"{10 * 0.999**night:.3f}")
        (folder / f"{day}.json").write_text(own)


def history() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _write_year(Path(folder))
        megabytes = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6
        start = time.perf_counter()
        with subprocess.Popen([*PREFLIGHT, "history", folder, "--format", "json"], stdout=subprocess.PIPE) as process:
            found = json.load(process.stdout)
            peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e6
        seconds = time.perf_counter() - start
    expect([decline["node"] for decline in found["declines"]], ["n7"])
    figures = f"{seconds:.1f} s; {peak:.0f} MB; {megabytes:.0f} MB of reports"
    show(f"history of {NIGHTS} reports of {NODES} nodes", figures, "30 s, 500 MB", seconds < 30 and peak < 500)
