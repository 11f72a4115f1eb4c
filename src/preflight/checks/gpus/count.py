"""Nodes on which the job would see too few GPUs."""

from __future__ import annotations

from collections.abc import Iterator

from preflight.checks.fault import Fault
from preflight.checks.majority import split
from preflight.hosts import brief
from preflight.model.gpu_use import hardware_of, has_gpus, mig_count, vendor_of, visibility_variables
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.text import count

_MIG_FIX = "To train on whole GPUs, turn MIG off while no job runs."
_MIG_OFF = "sudo nvidia-smi --multi-instance-gpu=0"


def _limited_by(info: NodeInfo) -> str:
    """Name the variables and modes that limit the GPUs, as the end of a sentence."""
    parts = [f", {name}={value!r}" for name, value in visibility_variables(info).items()]
    if in_mig := mig_count(hardware_of(info)):
        parts.append(f", MIG mode on {count(in_mig, 'GPU')}")
    return "".join(parts)


def none_visible(info: NodeInfo, present: int) -> Fault:
    """Return the fault of a node whose driver works, and shows the job no GPU."""
    summary, commands = "The job would see none of the node's GPUs.", {}
    fix = "Ask for them: --gres=gpu:N with Slurm, --gpus all with Docker. Check CUDA_VISIBLE_DEVICES."
    if vendor_of(info) == "AMD":
        summary = "The job would see none of the node's AMD GPUs."
        fix = (
            "Ask for them, with --gres=gpu:N under Slurm. HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES count from 0 "
            "among the GPUs that ROCR_VISIBLE_DEVICES leaves."
        )
    elif mig_count(hardware_of(info)):
        summary = "The GPUs are in MIG mode, and the job would see no instance of them."
        fix, commands = f"Create an instance and give it to the job. {_MIG_FIX}", {info.name: _MIG_OFF}
    return Fault(
        code="gpu.count",
        nodes={info.name: f"{count(present, 'GPU')} in the node, none visible{_limited_by(info)}"},
        summary=summary,
        fix=fix,
        commands=commands,
        job_error="No HIP GPUs are available" if vendor_of(info) == "AMD" else "No CUDA GPUs are available",
        excludes=True,
    )


def _expected(observations: Observations, counts: dict[str, int]) -> tuple[int, str]:
    """Return the number of GPUs that each node needs, and the reason."""
    if observations.options.gpus:
        return observations.options.gpus, f"--gpus asks for {observations.options.gpus}"
    sides = split(counts)
    if sides and sides.has_majority and (usual := counts[sides.usual[0]]):
        return usual, f"{brief(sides.usual)}: {count(usual, 'GPU')}"
    return int(observations.options.backend == "nccl" or any(counts.values())), "NCCL needs a GPU on every node"


def _shortage(info: NodeInfo, shown: str, reason: str) -> Fault:
    summary, command = "The job would see too few GPUs.", "nvidia-smi -L; sudo dmesg | grep -i xid"
    fix = "Check the *_VISIBLE_DEVICES variables and what the scheduler granted, and look for a GPU that has failed."
    if vendor_of(info) == "AMD":
        command = "amd-smi list; sudo dmesg | grep -i amdgpu"
    elif mig_count(hardware_of(info)):
        summary, fix, command = "MIG mode leaves the job too few GPUs.", _MIG_FIX, _MIG_OFF
    return Fault(
        code="gpu.count",
        nodes={info.name: shown},
        summary=summary,
        evidence=[reason],
        fix=fix,
        commands={info.name: command},
        job_error="CUDA error: invalid device ordinal",
        excludes=True,
    )


def count_faults(observations: Observations, counts: dict[str, int]) -> Iterator[Fault]:
    """Compare the number of GPUs that the job would see on each node with --gpus, or with the other nodes."""

    def shown(node: str) -> str:
        return count(counts[node], "GPU") + _limited_by(observations.nodes[node])

    expected, reason = _expected(observations, counts)
    few = [node for node, number in counts.items() if number < expected]
    if few and not any(counts.values()) and not any(has_gpus(observations.nodes[node]) for node in few):
        yield Fault(
            code="gpu.count",
            nodes=dict.fromkeys(few, ""),
            summary="{This node has|These nodes have} no NVIDIA or AMD GPU.",
            evidence=[reason],
            fix="Name nodes that have GPUs. To check with CPUs alone, give --backend gloo and no --gpus.",
            job_error="ProcessGroupNCCL is only supported with GPUs, no GPUs found",
            excludes=True,
        )
    elif few:
        yield from (_shortage(observations.nodes[node], shown(node), reason) for node in few)
    elif (sides := split(counts)) and not observations.options.gpus:
        yield Fault(
            code="gpu.count",
            severity="warn",
            nodes={node: shown(node) for node in sides.odd},
            summary="Nodes have different numbers of GPUs.",
            fix="Give each node its own --nproc-per-node, or say how many the job needs with --gpus.",
        )
    if in_mig := [node for node in counts if node not in few and mig_count(hardware_of(observations.nodes[node]))]:
        yield Fault(
            code="gpu.count",
            severity="info",
            nodes={node: shown(node) for node in in_mig},
            summary="MIG mode is on. A process sees only the instances that it is given, and they have no NVLink.",
            fix=f"Nothing, if that is on purpose. {_MIG_FIX}",
        )
