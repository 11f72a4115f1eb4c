"""What a node's COMMAND is told about its place in the job, in the terms of the launcher that it uses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from preflight.launch.command import PLACEHOLDER, Command
from preflight.model.accelerate import AccelerateFile, distributed_type, processes_on_a_node
from preflight.options import Options
from preflight.redaction import holds_secret


@dataclass(frozen=True)
class NodePlace:
    rank: int
    count: int  # of nodes
    host: str
    gpus: int
    is_alone: bool = True  # COMMAND starts once on the node, which under gate it may not
    accelerate: AccelerateFile = field(default_factory=AccelerateFile)


def _master(settings: Mapping[str, str], options: Options) -> tuple[str, str]:
    return settings.get("MASTER_ADDR", ""), settings.get("MASTER_PORT", str(options.port))


def _launcher_options(
    command: Command, place: NodePlace, address: str, port: str, rendezvous: str
) -> dict[str, object]:
    if not (given := command.accelerate):
        ranked = {} if command.spreader else {"node_rank": place.rank}
        return {"master_addr": address, "master_port": port, **ranked}
    config = place.accelerate.config
    return {
        "num_machines": place.count,
        "machine_rank": place.rank,
        "main_process_ip": address,
        "main_process_port": port,
        # Of all machines. By itself accelerate would share out those of one.
        "num_processes": processes_on_a_node(given, place.accelerate, place.count, place.gpus) * place.count,
        "deepspeed_multinode_launcher": "standard",  # with any other, each machine would start ranks on them all
        **({} if rendezvous == ((config and config.rdzv_backend) or "static") else {"rdzv_backend": rendezvous}),
    }


def _needs_cpu_switch(command: Command, place: NodePlace) -> bool:
    """Without a GPU, accelerate joins its machines only under --cpu. A choice of the user's may mean other devices."""
    given, file = command.accelerate, place.accelerate
    if not given or place.gpus or place.count < 2:
        return False
    return not (given.cpu or given.gpu_ids or given.config_file or file.error or distributed_type(given, file))


def words_on(command: Command, place: NodePlace, settings: Mapping[str, str], options: Options) -> list[str]:
    """Return COMMAND with its placeholders filled in, the verified settings, and the options its launcher lacks."""
    address, port = _master(settings, options)
    values = {"rank": place.rank, "nnodes": place.count, "master_addr": address, "master_port": port}
    words = [PLACEHOLDER.sub(lambda found: str(values.get(found[1], place.host)), word) for word in command.words]
    # These outrank the environment, so they must be the verified ones.
    for at, (name, value) in command.settings.items():
        words[at] = words[at].removesuffix(value) + settings.get(name, value if holds_secret(name, value) else "")
    if step := command.step("accelerate", "deepspeed"):
        wanted = _launcher_options(command, place, address, port, options.rendezvous)
        lacking = [name for name in wanted if command.value(step, name.replace("_", "-")) is None]
        at = step.start + (words[step.start : step.start + 1] == ["launch"])
        words[at:at] = [word for name in lacking for word in (f"--{name}", str(wanted[name]))]
        words[at:at] = ["--cpu"] * _needs_cpu_switch(command, place)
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
