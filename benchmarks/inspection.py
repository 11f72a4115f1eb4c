"""How soon `inspect` gives its verdict, what it costs a job, and how often it alarms on a healthy one."""

from __future__ import annotations

import os
import statistics
import time
from itertools import cycle, islice, pairwise
from pathlib import Path

from support import steered_job
from support.lab import PREFLIGHT, Lab, Outcome
from timing import expect, show

ROUNDS, HEALTHY_RUNS = 5, 20


def _inspect(lab: Lab) -> tuple[Outcome, tuple[float, float]]:
    start = time.time()
    outcome = lab.run([*PREFLIGHT, "inspect", "--hosts", ",".join(lab.nodes), "--format", "json"])
    return outcome, (start, time.time())


def _step_seconds(stamps: list[float], spans: list[tuple[float, float]]) -> float:
    return statistics.mean(end - at for at, end in pairwise(stamps) if any(a <= at and end <= b for a, b in spans))


def _beside_a_healthy_job(lab: Lab, steps: Path) -> tuple[float, str, float]:
    """Return the seconds of an inspection, and the job's step time without and with one, in words and as a change."""
    alone, watched = [], []
    for _ in range(ROUNDS):
        time.sleep(5)
        alone.append((time.time() - 5, time.time()))
        outcome, span = _inspect(lab)
        expect(outcome.alarms, [])
        watched.append(span)
    stamps = list(map(float, steps.read_text().split()))
    before, during = _step_seconds(stamps, alone), _step_seconds(stamps, watched)
    change = during / before - 1
    figures = f"{before * 1e3:.0f} to {during * 1e3:.0f} ms, {change:+.1%}"
    return statistics.median(end - start for start, end in watched), figures, change


def _keep_apart(lab: Lab) -> None:
    """Give the job one core, and the logins the others, as on a node that has a core to spare."""
    of_job, *others = os.sched_getaffinity(0)
    os.sched_setaffinity(0, others)
    for process in (process for node in lab.nodes for process in lab.processes(node, sshd=True)):
        for thread in process.threads():
            os.sched_setaffinity(thread.id, others if "sshd" in process.name() else [of_job])


def speed() -> None:
    cores = os.sched_getaffinity(0)
    with Lab() as lab:
        folder = steered_job.start(lab.cluster(8).start())
        steered_job.steer(folder, "steps")
        seconds, figures, change = _beside_a_healthy_job(lab, folder / "steps")
        show("inspect, 8 nodes, healthy", f"{seconds:.1f} s", "15 s", seconds <= 15)
        show("step time, on the cores of preflight", figures, "2%", change < 0.02)
        steered_job.steer(folder, "asleep")
        outcome, (start, end) = _inspect(lab)
        expect(outcome.alarms, [("hang.rank", "n2")])
        show("inspect, 8 nodes, one rank asleep", f"{end - start:.1f} s", "15 s", end - start <= 15)
        steered_job.steer(folder, "steps")
        _keep_apart(lab)
        _, figures, change = _beside_a_healthy_job(lab, folder / "steps")
        show("step time, on a core of its own", figures, "2%", change < 0.02)
    os.sched_setaffinity(0, cores)


def false_alarms() -> None:
    with Lab() as lab:
        folder, alarms = steered_job.start(lab.cluster(3).start()), []
        for mode in sorted(islice(cycle(steered_job.HEALTHY), HEALTHY_RUNS)):
            steered_job.steer(folder, mode)
            alarms += [(mode, *alarm) for alarm in _inspect(lab)[0].alarms]
        figures = f"{len(alarms)} alarms in {HEALTHY_RUNS} runs {alarms or ''}"
        show(f"inspect, {len(steered_job.HEALTHY)} kinds of healthy job", figures, "none", not alarms)
