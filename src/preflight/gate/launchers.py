"""What each launcher tells a process about its place in the job."""

from __future__ import annotations

import json
import re
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from preflight.errors import InputError
from preflight.launch.torchrun import node_counts, split_endpoint, whole_number

Environ = Mapping[str, str]

_INTERACTIVE_STEP = "4294967290"  # salloc's shell, under LaunchParameters=use_interactive_step


@dataclass(frozen=True)
class LauncherInfo:
    """None stands for what the launcher does not say."""

    rank: int
    count: int | None
    master_addr: str | None = None
    master_port: int | None = None
    counts_processes: bool = False  # of which a node may get several


def _number(environ: Environ, *names: str) -> int | None:
    """Return the value of the first of these variables that is set."""
    return next((whole_number(name, environ[name]) for name in names if environ.get(name)), None)


def _plain(
    rank: str, *counts: str, master: str = "", processes: bool = False
) -> Callable[[Environ, str], LauncherInfo | None]:
    """Make the reader for a launcher that has one variable for each thing."""

    def read(environ: Environ, hostname: str) -> LauncherInfo | None:
        own = _number(environ, rank)
        if own is None:
            return None
        first = next(iter(environ.get(master, "").split()), None)
        return LauncherInfo(own, _number(environ, *counts), first, counts_processes=processes)

    return read


def _open_mpi(environ: Environ, hostname: str) -> LauncherInfo | None:
    rank = _number(environ, "OMPI_COMM_WORLD_RANK")
    if rank is None:
        return None
    # Only Azure ML names a master, and the port there is that of its own service.
    master = split_endpoint("AZ_BATCH_MASTER_NODE", environ.get("AZ_BATCH_MASTER_NODE", ""))[0]
    return LauncherInfo(rank, _number(environ, "OMPI_COMM_WORLD_SIZE"), master or None, counts_processes=True)


def _mpich(environ: Environ, hostname: str) -> LauncherInfo | None:
    rank, count = _number(environ, "PMI_RANK"), _number(environ, "PMI_SIZE")
    if rank is None:
        return None
    step = _srun(environ, hostname)
    if step and (step.rank, step.count) == (rank, count) and "MPI_LOCALRANKID" not in environ:
        return None  # srun --mpi=pmi2 sets these too, and it knows the master
    return LauncherInfo(rank, count, counts_processes=True)


def is_batch_script(environ: Environ) -> bool:
    """Tell whether this is the shell of sbatch or salloc, which has a task's variables and is no task."""
    has_step = any(name.startswith(("SLURM_STEP_", "SLURM_STEPID")) for name in environ)
    return "SLURM_JOB_ID" in environ and (not has_step or environ.get("SLURM_STEP_ID") == _INTERACTIVE_STEP)


def _srun(environ: Environ, hostname: str) -> LauncherInfo | None:
    rank = _number(environ, "SLURM_PROCID", "SLURM_NODEID")
    if rank is None or is_batch_script(environ):
        return None
    count = _number(environ, "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS") if "SLURM_PROCID" in environ else None
    nodes = environ.get("SLURM_STEP_NODELIST") or environ.get("SLURM_JOB_NODELIST") or environ.get("SLURM_NODELIST", "")
    # The first node of gpu[07-09,12],cpu1 is gpu07.
    first = re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).partition(",")[0]
    count = count or _number(environ, "SLURM_STEP_NUM_NODES", "SLURM_NNODES")
    return LauncherInfo(rank, count, first or None, counts_processes=True)


def _fixed_count(environ: Environ) -> int | None:
    counts = node_counts("PET_NNODES", environ["PET_NNODES"]) if environ.get("PET_NNODES") else ()
    return counts[0] if len(counts) == 1 else None


def _kubeflow(environ: Environ, hostname: str) -> LauncherInfo | None:
    rank, count = _number(environ, "PET_NODE_RANK"), _fixed_count(environ)
    if rank is None:
        return None
    # In a PyTorchJob, RANK counts pods and WORLD_SIZE counts processes.
    if _number(environ, "RANK") not in (None, rank):
        raise InputError(f"PET_NODE_RANK is {rank}, but RANK is {environ['RANK']}")
    if count and (_number(environ, "WORLD_SIZE") or 0) % count:
        raise InputError(f"PET_NNODES is {count}, but WORLD_SIZE is {environ['WORLD_SIZE']}")
    return LauncherInfo(rank, count)


def _elastic_pytorchjob(environ: Environ, hostname: str) -> LauncherInfo | None:
    pod = re.fullmatch(r".+-worker-(\d+)", hostname)
    return LauncherInfo(int(pod[1]), _fixed_count(environ)) if pod and environ.get("PET_RDZV_ENDPOINT") else None


def _volcano(environ: Environ, hostname: str) -> LauncherInfo | None:
    index = _number(environ, "VC_TASK_INDEX", "VK_TASK_INDEX")
    if index is None:
        return None
    # The index restarts in each task, so the pod looks for itself in the hosts of all tasks, the master's first.
    tasks = sorted(filter(re.compile(r"VC_\w+_HOSTS").fullmatch, environ), key=lambda t: ("MASTER" not in t, t))
    hosts = [host for task in tasks for host in environ[task].split(",") if host]
    pods = [host.partition(".")[0] for host in hosts]
    if len(tasks) > 1 and hostname not in pods:
        raise InputError(f"the host name {hostname} is in none of {', '.join(tasks)}")
    return LauncherInfo(pods.index(hostname) if len(tasks) > 1 else index, len(hosts) or None, next(iter(hosts), None))


def _sagemaker(environ: Environ, hostname: str) -> LauncherInfo | None:
    master, port = environ.get("SM_MASTER_ADDR"), _number(environ, "SM_MASTER_PORT") or 7777
    if (rank := _number(environ, "SM_CURRENT_HOST_RANK")) is not None and environ.get("SM_HOST_COUNT") and master:
        return LauncherInfo(rank, _number(environ, "SM_HOST_COUNT"), master, port)
    if not environ.get("SM_CURRENT_HOST"):
        return None
    try:
        hosts = json.loads(environ["SM_HOSTS"])
        return LauncherInfo(hosts.index(environ["SM_CURRENT_HOST"]), len(hosts), master or str(hosts[0]), port)
    except (LookupError, ValueError, AttributeError):
        raise InputError("SM_HOSTS is not a JSON list that holds SM_CURRENT_HOST") from None


def _vertex(environ: Environ, hostname: str) -> LauncherInfo | None:
    if not environ.get("CLUSTER_SPEC"):
        return None
    try:
        spec = json.loads(environ["CLUSTER_SPEC"])
        # Later pools hold parameter servers and evaluators, which are no ranks of the job.
        pools = [pool for pool in ("workerpool0", "chief", "workerpool1", "worker") if pool in spec["cluster"]]
        tasks = [(pool, index) for pool in pools for index in range(len(spec["cluster"][pool]))]
        master = split_endpoint("CLUSTER_SPEC", spec["cluster"][pools[0]][0])
        return LauncherInfo(tasks.index((spec["task"]["type"], spec["task"]["index"])), len(tasks), *master)
    except (LookupError, ValueError, TypeError, AttributeError):
        raise InputError("CLUSTER_SPEC does not place this task in the first two worker pools") from None


def _indexed_job(environ: Environ, hostname: str) -> LauncherInfo | None:
    index = _number(environ, "JOB_COMPLETION_INDEX")
    if index is None:
        return None
    master = None
    if hostname.endswith(f"-{index}") and not (environ.get("MASTER_ADDR") or environ.get("PET_MASTER_ADDR")):
        # The kubelet writes JOB-INDEX.SUBDOMAIN.NAMESPACE... to /etc/hosts where the pod has a subdomain.
        domain = socket.getfqdn().partition(".")[2]
        master = f"{hostname.rpartition('-')[0]}-0.{domain}".rstrip(".")
    return LauncherInfo(index, _fixed_count(environ) or _number(environ, "NNODES", "WORLD_SIZE"), master)


_ranks = _plain("RANK", "WORLD_SIZE", processes=True)


def _spawner(environ: Environ, hostname: str) -> LauncherInfo | None:
    return _ranks(environ, hostname) if environ.get("LOCAL_RANK") else None


SPAWNER = "RANK, LOCAL_RANK and WORLD_SIZE"

# Launchers nest, and a process inherits the variables of them all. The inner ones come first.
LAUNCHERS: dict[str, Callable[[Environ, str], LauncherInfo | None]] = {
    "Open MPI": _open_mpi,
    "MPICH": _mpich,
    "srun": _srun,
    SPAWNER: _spawner,  # Azure ML, DeepSpeed's launcher, Ray Train
    "Kubeflow": _kubeflow,
    "RANK and WORLD_SIZE": _ranks,
    "NODE_RANK": _plain("NODE_RANK", "NNODES", "NUM_NODES", "WORLD_SIZE"),
    "LeaderWorkerSet": _plain("LWS_WORKER_INDEX", "LWS_GROUP_SIZE", master="LWS_LEADER_ADDRESS"),
    "Volcano": _volcano,
    "SkyPilot": _plain("SKYPILOT_NODE_RANK", "SKYPILOT_NUM_NODES", master="SKYPILOT_NODE_IPS"),
    "SageMaker": _sagemaker,
    "Vertex AI": _vertex,
    "an indexed Job": _indexed_job,  # JobSet too
    "an elastic PyTorchJob": _elastic_pytorchjob,
}

# Each is the same on all nodes of a job.
_JOB_IDS = (
    *("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"),
    *("SKYPILOT_TASK_ID", "TRAINING_JOB_NAME", "CLOUD_ML_JOB_ID", "AZUREML_RUN_ID"),
)


def job_ids(environ: Environ, hostname: str, count: int) -> dict[str, str]:
    """Return what the launchers call this job of `count` processes, by variable. Every node has the first."""

    def started_all(launcher: str) -> bool:
        """The id of one mpirun or srun names the job only where that started all of its processes."""
        with suppress(InputError):
            return (info := LAUNCHERS[launcher](environ, hostname)) is not None and info.count == count
        return False

    names = ["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"] if started_all("Open MPI") else []
    names += _JOB_IDS
    if "SGE_ROOT" in environ:  # outside Grid Engine this name may be anybody's
        names.append("JOB_ID")
    if started_all("srun"):
        names.append("SLURM_STEP_ID")
    return {name: environ[name] for name in names if environ.get(name)}
