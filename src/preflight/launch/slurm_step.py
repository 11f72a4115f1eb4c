"""Each node's agent is a Slurm step of its own. The job must see one step, with a task on each node."""

from __future__ import annotations

import os
from collections.abc import Sequence

from preflight.hosts import fold
from preflight.hosts.ranges import HostPattern, split_list
from preflight.model.launch import Readiness
from preflight.transport.slurm import GPU_VARIABLES


def _node_list(nodes: Sequence[str]) -> str:
    """Spell the nodes in the order of their ranks, since programs take the first for their master."""
    for first in (0, 1):
        text = ",".join([*nodes[:first], fold(nodes[first:])])
        if [name for word in split_list(text) for name in HostPattern.parse(word).expand()] == list(nodes):
            return text
    return ",".join(nodes)


def step_variables(answers: Sequence[Readiness], has_spares: bool = False) -> list[dict[str, str]]:
    """Return, by rank, the variables in which one srun over these nodes differs from an srun for each."""
    if not all(answer.slurm_step for answer in answers):
        return [{} for _ in answers]
    nodes, step = [answer.slurm_node for answer in answers], answers[0].slurm_step
    counts = ("NTASKS", "NPROCS", "NNODES", "JOB_NUM_NODES", "STEP_NUM_NODES", "STEP_NUM_TASKS")
    shared = {
        **dict.fromkeys(counts, str(len(nodes))),
        **dict.fromkeys(("TASKS_PER_NODE", "STEP_TASKS_PER_NODE"), f"1(x{len(nodes)})" if nodes[1:] else "1"),
        **dict.fromkeys(("STEP_ID", "STEPID"), step),
        # Programs take the first node of the job's list for their master, and that one may be left out.
        **dict.fromkeys(("STEP_NODELIST", *(("JOB_NODELIST", "NODELIST") if has_spares else ())), _node_list(nodes)),
    }
    own = (dict.fromkeys(("PROCID", "NODEID", "GTIDS"), str(rank)) for rank in range(len(nodes)))
    withheld = {name: os.environ[name] for name in GPU_VARIABLES if name in os.environ}  # from the agents' steps
    return [withheld | {f"SLURM_{name}": value for name, value in (shared | ranked).items()} for ranked in own]
