"""A job that runs on fewer nodes than it is given: how many it needs, and what its launcher must then be told."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from preflight.errors import InputError
from preflight.launch.command import Command
from preflight.launch.torchrun import Torchrun
from preflight.options import Options

_PROCESS_RANKS = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_PROCESS_COUNTS = (
    *("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"),
    *("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"),
)
_NODE_RANKS = (
    *("SLURM_NODEID", "JOB_COMPLETION_INDEX", "LWS_WORKER_INDEX"),
    *("SKYPILOT_NODE_RANK", "SM_CURRENT_HOST_RANK"),
)
_NODE_COUNTS = (
    *("SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_STEP_NUM_NODES"),
    *("NUM_NODES", "LWS_GROUP_SIZE", "SKYPILOT_NUM_NODES", "SM_HOST_COUNT"),
)
# Programs take the first node of these for their master.
SLURM_NODE_LISTS = ("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURM_STEP_NODELIST")


def with_need(options: Options, command: Command, torchrun: Torchrun, available: int, source: str) -> Options:
    """Add the number of nodes that COMMAND's launcher asks for. `source` gives `available`. Raises InputError."""
    counts, step = torchrun.nnodes, command.step("torchrun")
    if options.need:
        if options.need > available:
            raise InputError(f"--need is {options.need}, but {source} has only {available}")
        if counts and options.need not in counts:
            wanted = ":".join(map(str, dict.fromkeys((counts.start, counts.stop - 1))))
            raise InputError(
                f"{torchrun.program} is told that the number of nodes is {wanted}, but --need is {options.need}"
            )
        return options
    can_choose = not command.spreader and not (step and command.value(step, "standalone") is not None)
    if not (counts and can_choose and available >= counts.start):
        torchrun.require_count(available, source)
        return options
    return replace(options, need=counts.start, most_nodes=counts.stop - 1)


def _with_options(command: Command, values: Mapping[str, object]) -> list[str]:
    """Give new values to those of these options that the launcher is given, in any spelling."""
    words = list(command.words)
    step = command.step("torchrun", "accelerate", "deepspeed")
    for at in range(step.start, step.end) if step else ():
        key, equals, _ = words[at].partition("=")
        meant = [name for name in values if f"--{name}".startswith(key.replace("_", "-"))]
        if key.startswith("--") and key != "--" and len(meant) == 1:
            words[at + (not equals)] = f"{key}={values[meant[0]]}" if equals else str(values[meant[0]])
    return words


def with_node_rank(command: Command, rank: int) -> Command:
    return Command.read(_with_options(command, dict.fromkeys(("node-rank", "machine-rank"), rank)))


def with_node_count(command: Command, torchrun: Torchrun, options: Options, count: int) -> Command:
    """Given --nnodes MIN:MAX, the static rendezvous waits for MAX nodes. Tell it how many there are."""
    if not torchrun.nnodes or torchrun.nnodes[-1] == count or command.spreader or not torchrun.is_static(options):
        return command
    return Command.read(_with_options(command, {"nnodes": count}))


def with_master(command: Command, settings: Mapping[str, str]) -> Command:
    """Put the new master in the place of one that is left out. A launcher prefers its options to any variable."""
    address, port = settings["MASTER_ADDR"], settings["MASTER_PORT"]
    values = {
        **dict.fromkeys(("master-addr", "main-process-ip"), address),
        **dict.fromkeys(("master-port", "main-process-port"), port),
        "rdzv-endpoint": f"[{address}]:{port}" if ":" in address else f"{address}:{port}",
    }
    return Command.read(_with_options(command, values))


def renumbered(
    environ: Mapping[str, str], old_count: int, rank: int, count: int, node_rank: int, nodes: Sequence[str]
) -> dict[str, str]:
    """Return the variables of gate's launcher as it would have set them for `count` processes on these nodes."""
    values = {
        **dict.fromkeys(_PROCESS_RANKS, str(rank)),
        **dict.fromkeys(_NODE_RANKS, str(node_rank)),
        **dict.fromkeys(_NODE_COUNTS, str(len(nodes))),
        **dict.fromkeys(SLURM_NODE_LISTS, ",".join(nodes)),
    }
    for name in _PROCESS_COUNTS:
        if environ.get(name, "").isdecimal():  # in a PyTorchJob it counts the workers that each process will start
            values[name] = str(int(environ[name]) * count // old_count)
    for name in ("SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"):
        values[name] = re.sub(r"\A(\d+)\(x\d+\)\Z", rf"\1(x{len(nodes)})", environ.get(name, ""))
    return {name: value for name, value in values.items() if name in environ}
