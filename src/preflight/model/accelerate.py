"""What `accelerate launch` makes of its options and its config file."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import msgspec

from preflight.options import AccelerateOptions

# With these, accelerate starts its ranks through torchrun, and joins them only on a GPU or a device like it.
TYPES_FOR_GPUS = ("MULTI_GPU", "FSDP", "DEEPSPEED", "MEGATRON_LM")


class AccelerateConfig(msgspec.Struct):
    """The keys of accelerate's file that decide which ranks start, and where they meet."""

    distributed_type: str | bool = "NO"  # YAML reads a bare NO as false
    use_cpu: bool = False
    num_machines: int = 1
    machine_rank: int = 0
    num_processes: int = 0  # of all machines
    main_process_ip: str | None = None
    main_process_port: int | None = None
    rdzv_backend: str | None = None


@lru_cache(maxsize=256)
def _parse(text: str) -> AccelerateConfig | str:
    try:
        return msgspec.yaml.decode(text, type=AccelerateConfig, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        return " ".join(str(error).split())[:200]


@dataclass(frozen=True, slots=True)
class AccelerateFile:
    """The config file of one node."""

    path: str = ""
    text: str | None = None  # None where there is no such file
    is_late: bool = False  # its file system did not answer
    forces_cpu: bool = False  # the node has ACCELERATE_USE_CPU

    @property
    def config(self) -> AccelerateConfig | None:
        parsed = None if self.text is None else _parse(self.text)
        return None if isinstance(parsed, str) else parsed

    @property
    def error(self) -> str:
        parsed = None if self.text is None else _parse(self.text)
        return parsed if isinstance(parsed, str) else ""


def distributed_type(given: AccelerateOptions, file: AccelerateFile) -> str:
    """Return the type that an option or else the file chooses, or nothing where neither does."""
    return given.distributed_type or (str(file.config.distributed_type or "NO") if file.config else "")


def processes_on_a_node(given: AccelerateOptions, file: AccelerateFile, nodes: int, gpus: int) -> int:
    """Return the number that COMMAND or the file gives one machine, or else one for each GPU."""
    if given.processes:
        return given.processes // nodes
    config = None if given.cpu and not given.config_file else file.config  # --cpu turns the default file off
    in_file = config.num_processes // config.num_machines if config and config.num_machines > 0 else 0
    return given.gpu_ids or max(0, in_file) or (0 if given.cpu else gpus) or 1


def joins_without_gpus(given: AccelerateOptions, file: AccelerateFile) -> bool:
    """Tell whether ranks with no GPU form one job. A type for other devices, such as XLA, is taken to have them."""
    kind = distributed_type(given, file)
    if given.cpu or not kind:  # where nothing chooses, preflight adds --cpu
        return True
    if kind in TYPES_FOR_GPUS:
        return file.forces_cpu or given.forces_cpu
    return kind not in ("NO", "MULTI_CPU") or bool(file.config and file.config.use_cpu)
