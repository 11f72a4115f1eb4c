"""The real survey, judge and renderers, with simulated agents and planted faults."""

from __future__ import annotations

import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

from preflight.cli import collect_garbage_rarely
from preflight.cli.files import replace_file
from preflight.cli.output import render
from preflight.render.ending import SCREEN_ROWS
from support.simulation import alarms, broken_cluster
from support.simulation.fabrics import breaking, cluster
from timing import expect, show

SMALL, LARGE, RAILS = 1638, 16384, 8


class _Cost(NamedTuple):
    seconds: float  # of CPU, less the simulated agents' own
    megabytes: float  # at the peak, with theirs
    lines: int


def _login_side(size: int) -> _Cost:
    made, planted = broken_cluster(size)
    for machine, with_rails in zip(made.machines, cluster(size, RAILS, roce=False).machines, strict=True):
        machine.hardware = with_rails.hardware
        machine.ports.sort(key=lambda port: not port.name.startswith("br-"))  # with RDMA only the first one counts
        machine.own_name_is = next(port.ip for port in machine.ports if port.switch)
    made.fabric.path = breaking("n7 mlx5_3")
    collect_garbage_rarely()
    start = time.process_time()
    report = made.run()
    screen = "".join(render(report, "text")).splitlines()
    replace_file(os.devnull, render(report, "json"))
    seconds = time.process_time() - start - made.own_cpu_seconds
    expect(alarms(report), [*planted, ("rdma.path", "n7")])
    expect([code for code, _ in alarms(report) if code not in "".join(screen[-SCREEN_ROWS:])], [])
    return _Cost(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, len(screen))


def _in_a_fresh_process(size: int) -> _Cost:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_login_side, size).result()


def simulated() -> None:
    figures = "{0.seconds:.1f} s of CPU; {0.megabytes:.0f} MB; {0.lines} lines"
    small = _in_a_fresh_process(SMALL)
    show(f"{SMALL:,} simulated nodes", figures.format(small))
    large = _in_a_fresh_process(LARGE)
    show(f"{LARGE:,} simulated nodes", figures.format(large), "under 2 GB", large.megabytes < 2000)
    growth = large.seconds / small.seconds
    show(f"{LARGE:,} against {SMALL:,}", f"{growth:.1f} times the CPU", "at most 12", growth <= 12)
