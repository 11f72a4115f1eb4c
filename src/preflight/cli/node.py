"""`preflight node`. A scheduler drains the machine on any status but 0, so only a proven fault gives another."""

from __future__ import annotations

import os
from contextlib import suppress

import click

from preflight.cli import output
from preflight.cli.flags import format_flag
from preflight.errors import InputError
from preflight.options import Options

_GPU_SECONDS, _STORAGE_SECONDS = 3.5, 1.5  # so that the whole check ends within 5 s


def is_in_slurm_hook() -> bool:
    """Tell whether slurmd runs this as a node's Prolog or Epilog."""
    return os.environ.get("SLURM_SCRIPT_CONTEXT") in ("prolog_slurmd", "epilog_slurmd")


def check_this_machine(
    format_name: str,
    gpus: int | None,
    rdma_ports: int | None = None,
    gpu_timeout: float = _GPU_SECONDS,
    files: output.OutputFiles | None = None,
) -> int:
    options = Options(gpus=gpus, gpu_timeout=gpu_timeout, storage_timeout=_STORAGE_SECONDS)
    status = 0
    try:
        from preflight.render.machine import render_machine
        from preflight.report.machine import machine_report
        from preflight.survey.machine import read_machine

        report = machine_report(*read_machine(options), rdma_ports)
        status = int(report.verdict == "fail")
        if format_name == "text":
            output.show_with(render_machine, report)
        else:
            output.show(report, format_name)
        if files:
            files.save(report)
    except (InputError, OSError) as error:  # as when the log is on the full disk
        with suppress(InputError, OSError):
            output.say(f"The check did not finish: {error}")
    except Exception as error:
        if os.environ.get("PREFLIGHT_DEBUG"):
            raise
        output.say(f"The check did not finish, for a bug in preflight: {type(error).__name__}: {error}")
    return status


@click.command()
@click.option("--gpus", type=click.IntRange(0), metavar="N", help="GPUs that the machine must have.")
@click.option("--rdma-ports", type=click.IntRange(0), metavar="N", help="RDMA ports that must have a link.")
@click.option(
    "--gpu-timeout",
    type=float,
    default=_GPU_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help=f"For the GPU driver. Its silence is a fault only after {Options.gpu_timeout:g} or more.",
)
@format_flag("What to print.", ("text", "json"))
def node(format_name: str, gpus: int | None, rdma_ports: int | None, gpu_timeout: float) -> int:
    """Check only this machine, as in a Slurm Prolog.

    It reads the links, the RDMA ports, the GPUs, /dev/shm and /tmp, and is safe beside a running job. It exits with 1
    only for a proven fault of the machine, which its first line names.
    """
    return check_this_machine(format_name, gpus or None, rdma_ports, gpu_timeout)
