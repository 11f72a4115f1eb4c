"""Start an agent as a step of the current Slurm job."""

from __future__ import annotations

import os
import re
import subprocess
from dataclasses import replace

from preflight.errors import InputError
from preflight.hosts import HostList
from preflight.hosts.ranges import HostPattern, split_list
from preflight.options import Options

_GPU_REQUESTS = ("SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_SOCKET", "SLURM_NTASKS_PER_GPU")
# With these variables of the job, the agent's step would ask for more than one node has, see the GPUs of only one
# task, or have its streams labelled or sent elsewhere.
GPU_VARIABLES = (*_GPU_REQUESTS, "SLURM_GPUS_PER_NODE", "SLURM_TRES_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND")
_NOT_FOR_THE_STEP = (*GPU_VARIABLES, "SLURM_LABELIO", "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SLURM_STDERRMODE")
_ONE_TASK = "--overlap --whole --unbuffered --quiet --mpi=none --cpu-bind=none --nodes=1 --ntasks=1 --ntasks-per-node=1"
# A line of `scontrol show job --details`, such as "Nodes=n[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:a100:4(IDX:0-3)".
_NODES_LINE = re.compile(r"^ *Nodes=(\S+) CPU_IDs=.* GRES=(\S+)", re.MULTILINE)
_GPUS = re.compile(r"(?<![^,])gpu(?::[^:,(]+)?:\d+")


class Srun:
    def __init__(self, seconds: float) -> None:
        # A step inherits the job's request for GPUs, whatever its variables say. That would give it those of one task,
        # or ask one node for those of the whole job.
        is_misleading = any(map(os.environ.get, _GPU_REQUESTS)) or "gpu" in os.environ.get("SLURM_TRES_PER_TASK", "")
        self._gpus = gpus_by_node(_job_details(seconds)) if is_misleading else {}

    def command(self, node: str) -> list[str]:
        """Return the words that run one task on a node, with everything that the job has there."""
        words = ["env", *(word for name in _NOT_FOR_THE_STEP for word in ("-u", name)), "srun", *_ONE_TASK.split()]
        if node in self._gpus:
            words.append(f"--gres={self._gpus[node]}")
        return [*words, f"--nodelist={node}"]


def within_allocation(hosts: HostList, options: Options) -> HostList:
    """Take hosts that were named for Slurm's own where the current job has them all, and nothing asks for SSH."""
    asks_for_ssh = options.user or options.identity or options.ssh_port or options.jump or options.password
    if hosts.scheduler or asks_for_ssh or not os.environ.get("SLURM_JOB_ID"):
        return hosts
    allocated = {
        n for word in split_list(os.environ.get("SLURM_JOB_NODELIST", "")) for n in HostPattern.parse(word).expand()
    }
    is_within = all(host.target in allocated and not (host.user or host.port) for host in hosts.hosts)
    return replace(hosts, scheduler="slurm") if is_within else hosts


def _job_details(seconds: float) -> str:
    """Ask Slurm what the job has on each node. An ended job has nothing, which srun then explains."""
    command = ["scontrol", "show", "job", "--details", os.environ.get("SLURM_JOB_ID", "")]
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds).stdout.decode(
            errors="replace"
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(
            f"scontrol cannot say how many GPUs the job has on each node ({error}); "
            "give --launcher an srun command with --gres"
        ) from None


def gpus_by_node(details: str) -> dict[str, str]:
    """Return each node's GPUs as --gres spells them."""
    gpus = {}
    for nodes, resources in _NODES_LINE.findall(details):
        if found := _GPUS.findall(resources):
            for word in split_list(nodes):
                gpus.update(dict.fromkeys(HostPattern.parse(word).expand(), ",".join(found)))
    return gpus
