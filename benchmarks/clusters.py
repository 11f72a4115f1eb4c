"""Whole runs on lab clusters, beside what one would otherwise type."""

from __future__ import annotations

import shlex
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from support.lab import Lab, Outcome
from timing import expect, medians, peak_megabytes, show

BIN = Path(sys.executable).parent
DROP = "meta l4proto tcp drop"
ALL_REDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
assert total.item() == dist.get_world_size()
dist.destroy_process_group()
"""

Alarms = list[tuple[str, str]]


def check(lab: Lab, alarms: Alarms, *flags: str, backend: str = "none") -> None:
    expect(sorted(lab.preflight(*flags, backend=backend).alarms), alarms)


def help_text() -> None:
    ours, bare = medians(
        lambda: subprocess.check_output([BIN / "preflight", "--help"]),
        lambda: subprocess.check_output([sys.executable, "-c", "pass"]),
        repeats=21,
    )
    show("--help", f"{ours:.3f} s; python -c pass {bare:.3f} s", "at most 0.15 s more", ours - bare <= 0.15)


def one_node() -> None:
    ours, bare = medians(
        lambda: subprocess.check_output([BIN / "preflight", "node"]),
        lambda: subprocess.check_output([sys.executable, "-c", "pass"]),
        repeats=21,
    )
    show("node, with no GPU", f"{ours:.3f} s; python -c pass {bare:.3f} s", "at most 0.5 s more", ours - bare <= 0.5)


def mesh() -> None:
    with Lab() as lab:
        lab.cluster(64).start().pin_neighbours()

        def pdsh() -> None:
            expect(len(lab.run(["pdsh", "-R", "ssh", "-f", "64", "-w", "n[1-64]", "hostname"]).stdout.split()), 128)

        def broken() -> None:
            check(lab, [("link.blocked", "n20"), ("ssh.unreachable", "n40")])

        healthy, baseline = medians(lambda: check(lab, []), pdsh)
        ratio = healthy / baseline
        show("64 nodes", f"{healthy:.2f} s; pdsh {baseline:.2f} s; ratio {ratio:.2f}", "at most 1.10", ratio <= 1.10)
        lab.firewall("n20", DROP)
        lab.sh("nft 'table inet down { chain input { type filter hook input priority 0; policy drop; }; }'", "n40")
        extra = medians(broken)[0] - healthy
        show("64 nodes, one dropping and one down", f"{extra:.2f} s more", "at most 8 s", extra <= 8)


def collective() -> None:
    with Lab() as lab:
        lab.cluster(4).start()
        (lab.folder / "job.py").write_text(ALL_REDUCE)
        launch = [str(BIN / "torchrun"), "--nnodes=4", "--master-addr=n1", "--master-port=29600"]

        def torchrun() -> None:
            commands = (shlex.join([*launch, f"--node-rank={rank}", str(lab.folder / "job.py")]) for rank in range(4))
            ranks = [lab.popen(["ssh", node, command]) for node, command in zip(lab.nodes, commands, strict=True)]
            expect([lab.finish(rank).status for rank in ranks], [0] * 4)

        ours, baseline = medians(lambda: check(lab, [], backend="gloo"), torchrun)
        figures = f"{ours:.2f} s; torchrun {baseline:.2f} s; ratio {ours / baseline:.2f}"
        show("4 nodes with Gloo", figures, "at most 0.40", ours / baseline <= 0.40)
        for node in lab.nodes:
            lab.firewall(node, DROP)
        (seconds,) = medians(lambda: check(lab, [("link.blocked", "n1 n2 n3 n4")]))
        show("4 nodes that drop all but SSH", f"{seconds:.2f} s", "under 10 s", seconds < 10)


def _watched(lab: Lab, *flags: str) -> tuple[Alarms, float, float, float]:
    """Return the alarms and seconds of a run, and the peak memory of the login process and of one node's agent."""
    with TemporaryFile("w+") as report:
        start, running = time.monotonic(), lab.popen(lab.command(*flags), stdout=report, stderr=None)
        watched: dict[str, list[psutil.Process]] = {"login": [], "agent": []}
        peaks = dict.fromkeys(watched, 0.0)
        while running.poll() is None:
            time.sleep(0.05 if all(watched.values()) else 0.5)
            watched["login"] = watched["login"] or psutil.Process(running.pid).children()
            watched["agent"] = watched["agent"] or [p for p in lab.processes("n1") if "python" in p.name()]
            peaks = {role: max([peaks[role], *(peak_megabytes(p.pid) for p in watched[role])]) for role in watched}
        seconds = time.monotonic() - start
        report.seek(0)
        return Outcome(running.returncode, report.read(), "").alarms, seconds, peaks["login"], peaks["agent"]


def large() -> None:
    with Lab() as lab:
        lab.cluster(200).start().pin_neighbours()
        alarms, seconds, login, agent = _watched(lab)
        expect(alarms, [])
        figures = f"{seconds:.1f} s; login {login:.0f} MB; agent {agent:.0f} MB"
        show("200 nodes, full mesh", figures, "under 300 and 30 MB", 0 < login < 300 and 0 < agent < 30)
        for number in range(1, 201):
            others = "10.20.0.161-10.20.0.200" if number <= 160 else "10.20.0.1-10.20.0.160"
            lab.firewall(f"n{number}", DROP if number == 77 else f"ip saddr {others} {DROP}")
        alarms, seconds, _, _ = _watched(lab, "--mesh", "sampled")
        expect(alarms, [("link.partition", " ".join(f"n{n}" for n in range(161, 201))), ("link.blocked", "n77")])
        show("200 nodes, sampled mesh", f"{seconds:.1f} s; the blocked node and the partition are named")
