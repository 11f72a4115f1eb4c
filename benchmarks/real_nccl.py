"""preflight beside real NCCL on stand-in GPUs."""

from __future__ import annotations

import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import ROOT
from support.lab import Lab
from support.real_nccl import RealNccl, clusters
from timing import expect, medians, show

CLUSTERS = 300
AT_A_TIME = 4  # much of a trial is spent waiting for a hang
UNFINISHED = ROOT / ".cache/agreement.jsonl"


def without_torch() -> None:
    with Lab() as lab:
        lab.cluster(4).start()

        def check(backend: str, *flags: str) -> None:
            outcome = lab.preflight(*flags, backend=backend)
            expect((outcome.alarms, outcome.report["recommendation"]["verified_by"]), ([], backend))

        ours, gloo = medians(lambda: check("nccl", *RealNccl().flags()), lambda: check("gloo"))
        figures = f"{ours:.2f} s; torch with Gloo {gloo:.2f} s; ratio {ours / gloo:.2f}"
        show("4 nodes with NCCL and no torch", figures, "under 1", ours < gloo)


def _results(saved: Path) -> list[dict]:
    """Try the clusters that the file does not hold yet, and add each to it."""
    saved.touch()
    done = {json.loads(line)["seed"] for line in saved.read_text().splitlines()}

    def trial(seed: int) -> None:
        with Lab() as lab, saved.open("a") as file:
            file.write(json.dumps(clusters.compare(lab, seed)) + "\n")

    with ThreadPoolExecutor(AT_A_TIME) as pool:
        list(pool.map(trial, [seed for seed in range(CLUSTERS) if seed not in done]))
    return sorted(map(json.loads, saved.read_text().splitlines()), key=lambda result: result["seed"])


def agreement() -> None:
    """A run that is interrupted goes on where it stopped."""
    results = _results(UNFINISHED)
    UNFINISHED.replace(UNFINISHED.with_suffix(".last.jsonl"))
    for result in results:
        if result["judgement"] != "agrees" or result["with_advice"] not in ("starts", None):
            print({name: value for name, value in result.items() if name != "log"}, file=sys.stderr)
    judged, advised = (Counter(result[part] for result in results) for part in ("judgement", "with_advice"))
    broken, tried = sum(result["nccl"] != "starts" for result in results), len(results) - advised[None]
    agree = judged["agrees"]
    show(f"{len(results)} random clusters", f"{agree} agree", "at least 95%", agree >= 0.95 * len(results))
    show(f"{broken} on which NCCL does not start", f"{judged['miss']} pass", "none", not judged["miss"])
    show(f"{tried} with advice", f"NCCL starts on {advised['starts']}", "all", advised["starts"] == tried)
