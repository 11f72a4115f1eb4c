"""A job under `preflight run -- COMMAND`: the price of relaying its output, and how soon it recovers."""

from __future__ import annotations

import subprocess
import time

import psutil

from clusters import BIN
from support import resuming_job
from support.lab import Lab, wait_until
from support.running import Running
from timing import expect, medians, peak_megabytes, show

_LINE_BYTES, _BYTES_EACH = 100, 250_000_000
_WRITER = f"yes {'x' * (_LINE_BYTES - 1)} | head -c {_BYTES_EACH}"


def _counted(process: subprocess.Popen[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(["wc", "-l"], stdin=process.stdout, stdout=subprocess.PIPE)


def relay() -> None:
    with Lab() as lab:
        lab.cluster(4).start()
        lines, peaks = 4 * _BYTES_EACH // _LINE_BYTES, [0.0]

        def with_preflight() -> None:
            # With a JSON report, the job's lines come on stderr, after one of preflight's own.
            process = lab.popen(
                ["sh", "-c", 'exec "$@" 2>&1 >/dev/null', "sh", *lab.command("--", "sh", "-c", _WRITER)]
            )
            counter, pid = _counted(process), wait_until(psutil.Process(process.pid).children)[0].pid
            while process.poll() is None:
                peaks.append(peak_megabytes(pid))
                time.sleep(0.05)
            expect((process.returncode, int(counter.communicate()[0])), (0, lines + 1))

        def with_ssh() -> None:
            logins = "".join(f"ssh {node} '{_WRITER}' & " for node in lab.nodes)
            process = lab.popen(["sh", "-c", f"{logins} wait"])
            expect((int(_counted(process).communicate()[0]), process.wait()), (lines, 0))

        ours, baseline = medians(with_preflight, with_ssh, repeats=3)
        figures = f"{ours:.2f} s, {max(peaks):.0f} MB; ssh {baseline:.2f} s; ratio {ours / baseline:.2f}"
        show(
            "relaying 1 GB from 4 nodes", figures, "at most 2, under 200 MB", ours <= 2 * baseline and max(peaks) < 200
        )


def restart() -> None:
    with Lab() as lab:
        torchrun = [BIN / "torchrun", "--nnodes", "2", resuming_job.__file__]
        job = Running(lab.cluster(3).start(), torchrun, "--restarts", "1", "--backend", "gloo")
        job.until("attempt 0 step 3", seconds=300)
        lab.unplug("n2")
        pulled = time.monotonic()
        job.until("attempt 1 step", seconds=300)
        seconds = time.monotonic() - pulled
        (lab.folder / "enough").touch()
        expect(job.status(), 0)
        show("from a pulled cable to DDP's next step", f"{seconds:.0f} s", "under 120 s", seconds < 120)
