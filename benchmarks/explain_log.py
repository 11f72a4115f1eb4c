"""Time `preflight explain` on large logs of several shapes, each with its one cause in the last line."""

from __future__ import annotations

import base64
import itertools
import json
import random
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from timing import expect, peak_megabytes, show

CAUSE = b"gpu7:41:58 [0] init.cc:9 NCCL WARN Duplicate GPU detected : rank 2 and rank 3 both on CUDA device 1000\n"
# Repeated to the size asked for. That favours nothing, as the reader keeps no text from one megabyte to the next.
UNIT_BYTES = 8_000_000

rng = random.Random(0)
WORDS = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(20_000)]
STEPS = itertools.count()
LAB_LOGS = Path(__file__).parents[1] / "tests" / "data" / "explain" / "lab"
FAILED_JOBS = [log.read_text(errors="replace") for log in sorted(LAB_LOGS.glob("*.job.error.log"))]


def frame() -> str:
    return f"gpu{rng.randrange(512)}:{rng.randrange(10**5)}:{rng.randrange(10**5)} [{rng.randrange(8)}]"


def training() -> str:
    return f"\x1b[32m[rank{rng.randrange(64)}]\x1b[0m step {rng.randrange(10**6)} loss {rng.random():.4f} lr 3e-4\n"


def nccl_info() -> str:
    buffers = f"sendbuff {rng.getrandbits(47):#x} recvbuff {rng.getrandbits(47):#x}"
    return f"{frame()} NCCL INFO AllReduce: opCount {rng.getrandbits(20):x} {buffers} count 4096 datatype 7 op 0\n"


def warnings() -> str:
    return f"{frame()} socket.cc:50 NCCL WARN Connection closed by remote peer gpu3<{rng.randrange(65536)}>\n"


def bars() -> str:
    step = next(STEPS)
    return f"\rEpoch 1: 10%|#   | {step}/900000 [00:01<00:04, 2.1it/s, loss=0.{step}]" + "\n" * (step % 5 == 0)


def crashes() -> str:
    return rng.choice(FAILED_JOBS)


SHAPES: dict[str, Callable[[], str]] = {
    "training": training,
    "nccl-info": nccl_info,
    "warnings": warnings,
    "bars": bars,
    "crashes": crashes,
    "prose": lambda: " ".join(rng.choices(WORDS, k=16)) + "\n",
    "one-line": lambda: rng.choice([training, nccl_info, warnings])().replace("\n", " "),
    "base64": lambda: base64.b64encode(rng.randbytes(3000)).decode(),
}


def write_log(path: Path, line: Callable[[], str], size: int) -> None:
    unit = bytearray()
    while len(unit) < UNIT_BYTES:
        unit += line().encode()
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(unit[: size - file.tell()])
        file.write(b" " + CAUSE)


def measure(path: Path) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    command = [str(Path(sys.executable).with_name("preflight")), "explain", "--format", "json", str(path)]
    with tempfile.TemporaryFile() as output:
        start = time.monotonic()
        child, megabytes = subprocess.Popen(command, stdout=output), 0.0
        while child.poll() is None:
            time.sleep(0.02)
            megabytes = max(megabytes, peak_megabytes(child.pid))
        seconds = time.monotonic() - start
        output.seek(0)
        expect(json.load(output)["findings"][0]["code"], "gpu.duplicate")
    return seconds, megabytes


def explain() -> None:
    for name, line in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"{name}.log")
            write_log(path, line, 10**8)
            tenth, _ = measure(path)
            write_log(path, line, 10**9)
            seconds, megabytes = measure(path)
        figures = f"{seconds:.1f} s; {megabytes:.0f} MB; a tenth of it {tenth:.1f} s"
        show(f"explain, 1 GB of {name}", figures, "under 30 s and 100 MB", seconds < 30 and megabytes < 100)
