"""What a node's COMMAND is told about its place in the job, in the terms of the launcher that it uses."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from preflight.launch.command import PLACEHOLDER, Command, Step
from preflight.options import Options
from preflight.redaction import holds_secret

_CHOOSES_DEVICES = re.compile(r"--(cpu|tpu|multi.gpu|use..+|config.file.*|gpu.ids.*)")


@dataclass(frozen=True)
class NodePlace:
    rank: int
    count: int  # of nodes
    host: str
    gpus: int
    is_alone: bool = True  # COMMAND starts once on the node, which under gate it may not


def _master(settings: Mapping[str, str], options: Options) -> tuple[str, str]:
    return settings.get("MASTER_ADDR", ""), settings.get("MASTER_PORT", str(options.port))


def _processes_in_config(command: Command, step: Step) -> int | None:
    """Return the processes for each machine that accelerate's file asks for, if this machine has that file."""
    from preflight.model.frameworks import accelerate_config

    home = os.environ.get("HF_HOME", os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
    path = command.value(step, "config-file") or os.path.join(home, "accelerate", "default_config.yaml")
    with suppress(OSError, ValueError):
        config = accelerate_config(Path(os.path.expanduser(path)).read_text())
        if not isinstance(config, str) and config.num_processes >= config.num_machines > 0:
            return config.num_processes // config.num_machines
    return None


def _launcher_options(command: Command, step: Step, place: NodePlace, address: str, port: str) -> dict[str, object]:
    if step.kind == "deepspeed":
        ranked = {} if command.spreader else {"node_rank": place.rank}
        return {"master_addr": address, "master_port": port, **ranked}
    named = len(re.findall(r"\d+", command.value(step, "gpu-ids") or ""))
    each = named or _processes_in_config(command, step) or (command.value(step, "cpu") is None and place.gpus) or 1
    return {
        "num_machines": place.count,
        "machine_rank": place.rank,
        "main_process_ip": address,
        "main_process_port": port,
        "num_processes": each * place.count,  # of all machines; by itself accelerate would share out those of one
        "deepspeed_multinode_launcher": "standard",  # with any other, each machine would start ranks on them all
    }


def _needs_cpu_switch(command: Command, step: Step, place: NodePlace) -> bool:
    """Without a GPU, accelerate joins its machines only under --cpu. A choice of the user's may mean other devices."""
    has_choice = any(map(_CHOOSES_DEVICES.fullmatch, command.options_of(step))) or _processes_in_config(command, step)
    return step.kind == "accelerate" and place.count > 1 and not place.gpus and not has_choice


def words_on(command: Command, place: NodePlace, settings: Mapping[str, str], options: Options) -> list[str]:
    """Return COMMAND with its placeholders filled in, the verified settings, and the options its launcher lacks."""
    address, port = _master(settings, options)
    values = {"rank": place.rank, "nnodes": place.count, "master_addr": address, "master_port": port}
    words = [PLACEHOLDER.sub(lambda found: str(values.get(found[1], place.host)), word) for word in command.words]
    for at, (
        name,
        value,
    ) in command.settings.items():  # they outrank the environment, so they must be the verified ones
        words[at] = words[at].removesuffix(value) + settings.get(name, value if holds_secret(name, value) else "")
    if step := command.step("accelerate", "deepspeed"):
        wanted = _launcher_options(command, step, place, address, port)
        lacking = [name for name in wanted if command.value(step, name.replace("_", "-")) is None]
        at = step.start + (words[step.start : step.start + 1] == ["launch"])
        words[at:at] = [word for name in lacking for word in (f"--{name}", str(wanted[name]))]
        words[at:at] = ["--cpu"] * _needs_cpu_switch(command, step, place)
    return words


def _jax_ranks(place: NodePlace, own: Mapping[str, str]) -> dict[str, str]:
    """jax.distributed.initialize() reads its rank from no variable of its own, but it does read Open MPI's."""
    found = {
        **dict.fromkeys(("JAX_PROCESS_ID", "OMPI_COMM_WORLD_RANK"), str(place.rank)),
        **dict.fromkeys(("JAX_NUM_PROCESSES", "OMPI_COMM_WORLD_SIZE"), str(place.count)),
        "OMPI_COMM_WORLD_LOCAL_RANK": "0",
        "OMPI_MCA_orte_hnp_uri": own.get("OMPI_MCA_orte_hnp_uri", ""),
    }
    if place.gpus and "JAX_LOCAL_DEVICE_IDS" not in own:  # or it would take only the GPU of its local rank
        found["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(place.gpus)))
    return found


def variables_on(
    command: Command, place: NodePlace, settings: Mapping[str, str], options: Options, own: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables that go with `words_on`. `own` are those that the job has anyway."""
    found = {"NODE_RANK": str(place.rank), "NNODES": str(place.count)}
    if command.step("accelerate") and place.count > 1:
        # With one GPU a machine, or none, accelerate starts a single process and gives it no rank.
        found |= {"RANK": str(place.rank), "WORLD_SIZE": str(place.count), "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    if "jax" in options.framework:
        address, port = _master(settings, options)
        found["JAX_COORDINATOR_ADDRESS"] = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
        if place.is_alone and not command.spreader:
            found |= _jax_ranks(place, own)
    return found
