"""How soon `inspect` gives its verdict, what it costs a job, and how often it alarms on a healthy one."""

from __future__ import annotations

import statistics
import time
from itertools import cycle, islice, pairwise

from support import steered_job
from support.lab import PREFLIGHT, Lab, Outcome
from timing import expect, show

ROUNDS, HEALTHY_RUNS = 3, 20


def _inspect(lab: Lab) -> tuple[Outcome, tuple[float, float]]:
    start = time.time()
    outcome = lab.run([*PREFLIGHT, "inspect", "--hosts", ",".join(lab.nodes), "--format", "json"])
    return outcome, (start, time.time())


def _step_seconds(stamps: list[float], spans: list[tuple[float, float]]) -> float:
    return statistics.mean(end - at for at, end in pairwise(stamps) if any(a <= at and end <= b for a, b in spans))


def speed() -> None:
    with Lab() as lab:
        folder = steered_job.start(lab.cluster(8).start())
        steered_job.steer(folder, "steps")
        alone, watched = [], []
        for _ in range(ROUNDS):
            time.sleep(5)
            alone.append((time.time() - 5, time.time()))
            outcome, span = _inspect(lab)
            expect(outcome.alarms, [])
            watched.append(span)
        seconds = statistics.median(end - start for start, end in watched)
        show("inspect, 8 nodes, healthy", f"{seconds:.1f} s", "15 s", seconds <= 15)
        stamps = list(map(float, (folder / "steps").read_text().split()))
        before, during = _step_seconds(stamps, alone), _step_seconds(stamps, watched)
        change = during / before - 1
        show(
            "step time while inspected",
            f"{before * 1e3:.0f} to {during * 1e3:.0f} ms, {change:+.1%}",
            "2%",
            change < 0.02,
        )
        steered_job.steer(folder, "asleep")
        outcome, (start, end) = _inspect(lab)
        expect(outcome.alarms, [("hang.rank", "n2")])
        show("inspect, 8 nodes, one rank asleep", f"{end - start:.1f} s", "15 s", end - start <= 15)


def false_alarms() -> None:
    with Lab() as lab:
        folder, alarms = steered_job.start(lab.cluster(3).start()), []
        for mode in sorted(islice(cycle(steered_job.HEALTHY), HEALTHY_RUNS)):
            steered_job.steer(folder, mode)
            alarms += [(mode, *alarm) for alarm in _inspect(lab)[0].alarms]
        figures = f"{len(alarms)} alarms in {HEALTHY_RUNS} runs {alarms or ''}"
        show(f"inspect, {len(steered_job.HEALTHY)} kinds of healthy job", figures, "none", not alarms)
