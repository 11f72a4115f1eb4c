"""The nodes of a Slurm job that runs elsewhere."""

from __future__ import annotations

import re
import subprocess

from preflight.errors import InputError


def job_variables(job: str, seconds: float) -> dict[str, str]:
    """Return the variables with which a shell is inside a running job, so that srun adds a step to it."""
    if not re.fullmatch(r"\d+([_+]\d+)?", job, re.ASCII):
        raise InputError(f"--job: {job!r} is not the id of a Slurm job, such as 1234 or 1234_5")
    command = ["squeue", "--noheader", "--jobs", job, "--format", "%A %T %N"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=seconds)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"--job: squeue cannot say where the job runs ({error}); give --hosts instead") from None
    rows = [line.split() for line in done.stdout.splitlines()]
    if not rows:
        raise InputError(f"--job: Slurm has no running job {job} ({done.stderr.strip() or 'it has ended'})")
    if rows[1:]:
        raise InputError(f"--job: {job} stands for several jobs; give one of {', '.join(row[0] for row in rows[:8])}")
    number, state, *nodes = rows[0]
    if state != "RUNNING":
        raise InputError(f"--job: job {job} is {state.lower()}, and not running")
    return {"SLURM_JOB_ID": number, "SLURM_JOB_NODELIST": "".join(nodes)}
