"""`preflight gate` on lab clusters: what it adds to a launch, and what node 0 needs for many nodes."""

from __future__ import annotations

import json
import subprocess
import time

import psutil

from clusters import ALL_REDUCE, BIN
from support.lab import Lab, wait_until
from timing import expect, medians, peak_megabytes, show


def _start(lab: Lab, command: list[object]) -> list[subprocess.Popen[str]]:
    """Start a command on every node, with the variables of Kubeflow Trainer."""
    job = {"PET_NNODES": str(len(lab.nodes)), "PET_MASTER_ADDR": "n1", "PET_MASTER_PORT": "29600"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return [lab.popen(command, node, job | {"PET_NODE_RANK": str(at)}, **quiet) for at, node in enumerate(lab.nodes)]


def _finish(processes: list[subprocess.Popen[str]]) -> None:
    expect({process.wait() for process in processes}, {0})


def before_torchrun() -> None:
    with Lab() as lab:
        lab.cluster(4).start()
        (lab.folder / "job.py").write_text(ALL_REDUCE)
        torchrun = [BIN / "torchrun", "job.py"]
        gate = [BIN / "preflight", "gate", "--output", "report.json", "--", *torchrun]
        ours, baseline = medians(lambda: _finish(_start(lab, gate)), lambda: _finish(_start(lab, torchrun)))
        expect(json.loads((lab.folder / "report.json").read_text())["recommendation"]["verified_by"], "gloo")
        figures = f"{ours:.2f} s; torchrun alone {baseline:.2f} s; ratio {ours / baseline:.2f}"
        show("gate -- torchrun, 4 nodes with Gloo", figures, "at most 1.4", ours / baseline <= 1.4)


def many_nodes(size: int = 200) -> None:
    with Lab() as lab:
        lab.cluster(size).start().pin_neighbours()
        start = time.monotonic()
        processes = _start(lab, [BIN / "preflight", "gate", "--backend", "none", "--output", "report.json"])
        node_zero, peak = wait_until(psutil.Process(processes[0].pid).children)[0], 0.0
        while processes[0].poll() is None:
            peak = max(peak, peak_megabytes(node_zero.pid))
            time.sleep(0.05)
        _finish(processes)
        seconds = time.monotonic() - start
        report = json.loads((lab.folder / "report.json").read_text())
        expect((report["verdict"], len(report["nodes"])), ("pass", size))
        show(f"gate, {size} nodes", f"{seconds:.1f} s; node 0 {peak:.0f} MB", "under 300 MB", 0 < peak < 300)
