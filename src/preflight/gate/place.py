"""Where a process of `preflight gate` stands in its job: by its flags, torchrun's options, or its launcher."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from preflight.errors import InputError
from preflight.gate.launchers import LAUNCHERS, SPAWNER, Environ, LauncherInfo, is_batch_script
from preflight.launch.torchrun import Torchrun, whole_number
from preflight.options import Options

_MOST_PROCESSES = 1 << 20


@dataclass(frozen=True)
class Place:
    """Both count the processes of `gate`, of which a node may have several."""

    rank: int
    count: int
    source: str = field(default="", compare=False)  # of the count


def _innermost(environ: Environ, hostname: str) -> tuple[str, LauncherInfo] | None:
    for name, read in LAUNCHERS.items():
        if info := read(environ, hostname):
            # srun and mpirun also start spawners, which then have more processes than they do.
            spawned = LAUNCHERS[SPAWNER](environ, hostname)
            if spawned and info.count and (spawned.count or 0) > info.count:
                return SPAWNER, spawned
            return name, info
    return None


def _agreed(environ: Environ, name: str) -> str | None:
    """Return the value of MASTER_ADDR or MASTER_PORT, for which torchrun has a variable of its own."""
    plain, own = environ.get(name), environ.get(f"PET_{name}")
    if plain and own and plain != own:
        raise InputError(f"{name} is {plain}, but PET_{name} is {own}")
    return plain or own or None


def _with_masters(environ: Environ, hostname: str) -> Iterator[LauncherInfo]:
    """Yield the launchers that name a master. An outer one's holds for mpirun too, which names none."""
    for name, read in LAUNCHERS.items():
        with suppress(InputError):
            info = read(environ, hostname)
            if info and info.master_addr:
                yield info
            elif info and name in ("Open MPI", "MPICH") and "SLURM_JOB_ID" in environ:
                return  # the srun of mpirun's daemons may leave out the node of rank 0


def find_place(environ: Environ, hostname: str, rank: int | None, count: int | None, torchrun: Torchrun) -> Place:
    """Return this process's place. `rank` and `count` are the flags, which outrank everything else."""
    if "TORCHELASTIC_RUN_ID" in environ or "GROUP_RANK" in environ:
        raise InputError("torchrun already holds the master port; put gate in front: preflight gate -- torchrun ...")
    if torchrun.backend in (None, "static"):  # with any other backend, torchrun ignores its --node-rank
        if None not in (rank, torchrun.node_rank) and rank != torchrun.node_rank:
            raise InputError(f"--node-rank is {rank}, but torchrun is given {torchrun.node_rank}")
        rank = torchrun.node_rank if rank is None else rank
    written = torchrun.nnodes[0] if torchrun.nnodes and len(torchrun.nnodes) == 1 else None
    source = "--nnodes"
    if (rank is None or count is None) and (found := _innermost(environ, hostname)):
        launcher, info = found
        if info.count is not None and (count is None or (rank is None and info.counts_processes)):
            source, count = launcher, info.count
        rank = info.rank if rank is None else rank
    if rank is None:
        rank = torchrun.node_rank
    if count is None:
        count = written
    if rank is None and count == 1:
        rank = 0
    if rank is None and is_batch_script(environ):
        raise InputError(
            "this is the shell of the batch script or of salloc; start gate on every node with: "
            "srun --ntasks-per-node=1 preflight gate"
        )
    if rank is None:
        raise InputError("no launcher's variables, such as RANK and WORLD_SIZE, are set; give --node-rank and --nnodes")
    if count is None:
        raise InputError("no variable says how many nodes the job has; give --nnodes")
    if count not in range(1, _MOST_PROCESSES + 1):
        raise InputError(f"{source} gives the job a size of {count}, which is not from 1 to {_MOST_PROCESSES:,}")
    if rank not in range(count):
        raise InputError(f"rank {rank} is out of range: {source} gives the job the ranks 0 to {count - 1}")
    if source == "srun" and environ.get("SLURM_STEP_NUM_NODES", str(count)) != str(count):
        torchrun.require_count(count, source)  # further tasks on a node are no spares
    return Place(rank, count, source)


def with_master(options: Options, environ: Environ, hostname: str, place: Place) -> Options:
    """Add the master that the variables name, where no flag and no option of torchrun has."""
    address, port = options.master_addr or _agreed(environ, "MASTER_ADDR"), options.master_port
    if port is None and (text := _agreed(environ, "MASTER_PORT")):
        port = whole_number("MASTER_PORT", text)
    if not address and (info := next(_with_masters(environ, hostname), None)):
        address, port = info.master_addr, port or info.master_port
    if not address and place.count > 1:
        raise InputError("the launcher names no master; give --master-addr with the name or address of rank 0's node")
    return replace(options, master_addr=address, master_port=port)


def first_node(environ: Environ, hostname: str, torchrun: Torchrun) -> str | None:
    """Return the launcher's name for the node of rank 0. Under c10d, torchrun's endpoint may be on any node."""
    if torchrun.backend != "c10d":
        return None
    named = (info.master_addr for info in _with_masters(environ, hostname))
    return environ.get("PET_MASTER_ADDR") or environ.get("MASTER_ADDR") or next(named, None)
