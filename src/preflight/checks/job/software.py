"""torch that cannot be imported, and versions that differ."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from preflight.causes.job import software
from preflight.checks.evidence import by_text, shorten
from preflight.checks.fault import Fault
from preflight.hosts import brief
from preflight.model.gpu_use import has_gpus, listed_gpus
from preflight.model.majority import Split, split
from preflight.model.nccl import versions
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.model.ranks import has_torch

_NAMES = {"nccl": "NCCL", "torch": "torch", "cuda": "CUDA", "rocm": "ROCm", "driver": "driver"}
_REFUSES_OTHER_RELEASES = (2, 23, 4)


def versions_of(info: NodeInfo) -> dict[str, str]:
    """Return the releases that are known of a node's software."""
    torch, nccl = info.software.torch, versions.known(info.software, info.torch)
    listed = listed_gpus(info)
    found = {
        "python": info.facts.python_version,
        "torch": torch and torch.version,
        "nccl": nccl and versions.spell(nccl),
        "cuda": torch and torch.cuda,
        "rocm": torch and torch.hip,
        "driver": listed[0].driver if listed else "",
        "kernel": info.facts.kernel,
    }
    return {name: version for name, version in found.items() if version}


def _torch_problem(info: NodeInfo, observations: Observations, expected: bool) -> str:
    if not info.software.torch:
        return f"{info.facts.python} has no torch" if expected else ""
    if info.torch and info.torch.error:
        return f"{info.facts.python}: {info.torch.error}"
    needed = "nccl" if info.torch and info.torch.gpus and observations.options.backend != "gloo" else "gloo"
    if info.torch and needed not in info.torch.backends:
        return f"this build of torch has no {needed} backend"
    return ""


def torch_faults(observations: Observations) -> Iterator[Fault]:
    """Report the nodes whose torch is missing or broken. That stops only a job that is known to need torch."""
    options, scripts = observations.options, observations.needs.scripts.values()
    is_asked_for = options.backend in ("nccl", "gloo")
    is_anywhere = has_torch(observations)
    is_known_need = bool(options.needs_torch) or any(script.uses_torch for own in scripts for script in own)
    is_needed = is_asked_for or is_known_need
    is_needed |= set(options.framework) != {"jax"} if options.needs_torch is None else options.needs_torch
    for name, info in observations.nodes.items():
        # Until the hardware is read, a node with libnccl may yet run NCCL without torch.
        does_without = options.backend == "nccl" and info.software.nccl and (not info.hardware or has_gpus(info))
        expected = is_anywhere or (is_asked_for and (is_known_need or not does_without))
        if info.software_known and (problem := _torch_problem(info, observations, expected)):
            yield Fault(
                cause=software.OLD_LIBNCCL if "undefined symbol: nccl" in problem else software.NO_TORCH,
                severity="fail" if is_needed else "warn",
                nodes={name: problem},
                excludes=is_needed,
            )


def _usual(sides: Split, values: dict[str, str], part: str) -> list[str]:
    return [f"{brief(sides.usual)}: {_NAMES[part]} {values[sides.usual[0]]}"] if sides.has_majority else []


def _nccl_fault(observations: Observations, sides: Split, values: dict[str, str]) -> Fault:
    """Judge a mix of NCCL releases. Only from 2.23.4 on does NCCL itself refuse one."""
    releases = {
        versions.known(observations.nodes[node].software, observations.nodes[node].torch) or (0, 0, 0)
        for node in values
    }
    refused = max(releases) >= _REFUSES_OTHER_RELEASES
    fatal = refused or len({release[:2] for release in releases}) > 1
    libraries = [(node, answer.path) for node in sides.odd if (answer := observations.nodes[node].software.nccl)]
    return Fault(
        cause=software.NCCL_DIFFERS,
        severity="fail" if fatal else "warn",
        nodes={node: f"NCCL {values[node]}" for node in sides.odd},
        evidence=_usual(sides, values, "nccl") + shorten(by_text(libraries), 2),
        excludes=fatal,
        spared=frozenset(sides.usual),
        predicts=None if refused else "nccl",
    )


def version_faults(observations: Observations, nodes: Collection[str]) -> Iterator[Fault]:
    """Report the nodes whose releases differ from those of the others."""
    found = {name: versions_of(info) for name, info in observations.nodes.items() if name in nodes}
    reported: Collection[str] = ()
    for part in _NAMES:
        values = {node: own[part] for node, own in found.items() if part in own}
        if not (sides := split(values)):
            continue
        if part == "nccl":
            reported = set(sides.odd)
            yield _nccl_fault(observations, sides, values)
        elif odd := {node: f"{_NAMES[part]} {values[node]}" for node in sides.odd if node not in reported}:
            yield Fault(
                cause=software.SOFTWARE_DIFFERS,
                severity="warn",
                nodes=odd,
                evidence=_usual(sides, values, part),
            )
