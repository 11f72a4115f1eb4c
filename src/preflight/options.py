"""What the user asked for. A new option is a field here and a line in cli/flags.py."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from preflight import deepspeed
from preflight.deepspeed import EnvFile
from preflight.errors import InputError

FORWARDED_PREFIXES = ("NCCL_", "GLOO_", "TORCH_NCCL_", "FI_", "OFI_NCCL_", "RCCL_")
# Container images set these to describe themselves, and NCCL does not read them.
NOT_SETTINGS = frozenset(("NCCL_VERSION", "NCCL_HOME", "NCCL_ROOT", "NCCL_INCLUDE_DIR", "NCCL_LIB_DIR"))

NODE_TIMEOUT_WITH_RESTARTS = 30.0  # a restart costs less than a long wait

_SIZE = r"([0-9]{1,20}(?:\.[0-9]+)?) ?(?:B|([KMGTP])(B|iB?)?)"
_JUMP_HOST = r"(\w[\w.-]*@)?(\w[\w.-]*|\[[\da-fA-F:.]+\])(:\d+)?"

# Each description completes the message "... is not".
Port = Annotated[int, Meta(ge=1, le=65535, description="a port from 1 to 65535")]
Count = Annotated[int, Meta(gt=0, description="a whole number above 0")]
Times = Annotated[int, Meta(ge=0, description="a whole number of 0 or more")]
Amount = Annotated[float, Meta(gt=0, le=sys.float_info.max, description="a number above 0")]
Seconds = Annotated[float, Meta(gt=0, le=86_400, description="a number of seconds above 0, and at most a day")]
Address = Annotated[
    str,
    Meta(
        pattern=r"\A(?![^:]*:[^:]*\Z)\[?[\w:][\w.:%-]*\]?\Z",
        description="a host name or an address; give a port with --master-port",
    ),
]
User = Annotated[str, Meta(pattern=r"\A\w[\w.@\\-]*\Z", description="a user name")]
Jump = Annotated[str, Meta(pattern=rf"\A{_JUMP_HOST}(,{_JUMP_HOST})*\Z", description="of the form [user@]host[:port]")]
Line = Annotated[str, Meta(pattern=r"\A[^-\n\0][^\n\0]*\Z", description="one line of text that does not start with -")]
Module = Annotated[str, Meta(pattern=r"\A[^\W\d]\w*(\.[^\W\d]\w*)*\Z", description="the name of a module")]
Size = Annotated[str, Meta(pattern=rf"(?i)\A{_SIZE}\Z", description="a size with its unit, such as 40GB or 1.5TiB")]
Launcher = Annotated[
    str, Meta(pattern=r"\{host\}", description="a template with {host}, so every agent would start in the same place")
]


@dataclass(frozen=True)
class AccelerateOptions:
    """What COMMAND gives `accelerate launch`."""

    config_file: str = ""
    distributed_type: str = ""  # as its config file spells it
    is_elsewhere: bool = False  # it runs in a container or in another folder, where its file cannot be read
    cpu: bool = False
    forces_cpu: bool = False  # by `env ACCELERATE_USE_CPU=true`
    processes: int = 0  # of all machines
    gpu_ids: int = 0  # how many it names


@dataclass(frozen=True, kw_only=True)
class Options:
    # The job
    master_addr: Address | None = None
    master_port: Port | None = None
    rendezvous: Literal["static", "c10d"] = "static"
    init_file: Line | None = None
    python: Line | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    backend: Literal["auto", "nccl", "gloo", "none"] = "auto"
    gpus: Count | None = None
    use_busy_gpus: bool = False
    allow_slower: bool = False
    need: Count | None = None  # nodes; the others are spares
    ignore: Sequence[Line] = ()  # CODE or CODE:NODE

    framework: Sequence[Literal["vllm", "sglang", "ray", "deepspeed", "accelerate", "jax"]] = ()
    require_path: Sequence[Line] = ()
    require_import: Sequence[Module] = ()
    checkpoint_dir: Sequence[Line] = ()
    checkpoint_size: Size | None = None
    name: Line | None = None  # of the cluster, for the report

    # Getting onto the nodes
    group: Sequence[Line] = ()  # of an Ansible inventory
    transport: Literal["auto", "paramiko", "openssh"] = "auto"
    launcher: Launcher | None = None
    remote_prefix: Line | None = None
    user: User | None = None
    identity: Sequence[str] = ()
    ssh_port: Port | None = None
    jump: Jump | None = None
    password: str | None = field(default=None, repr=False)
    accept_new_host_keys: bool = False
    fanout: Count = 64
    mesh: Literal["auto", "full", "sampled"] = "auto"

    # Kubernetes
    pods: Line | None = None
    namespace: Line | None = None
    container: Line | None = None
    kube_nodes: Line | None = None
    image: Line | None = None
    pod_template: Line | None = None

    # Timeouts
    connect_timeout: Seconds = 7.0  # TCP and the banner: lost SYNs are retransmitted after 1 and 3 s
    start_timeout: Seconds = 60.0  # login scripts on a cold network file system are slow
    agent_timeout: Seconds = 15.0  # agents send a heartbeat every 2 s
    probe_timeout: Seconds = 2.0  # outlasts one lost SYN; with its retry, also a failed ARP look-up
    dns_timeout: Seconds = 12.0  # the resolver's default is two tries of 5 s
    storage_timeout: Seconds = 20.0  # an automount or a busy file server takes seconds
    gpu_timeout: Seconds = 30.0  # a driver without persistence mode takes seconds for each GPU
    import_timeout: Seconds = 180.0  # torch is gigabytes, often on a network file system
    collective_timeout: Seconds = 60.0

    # Only for a job that `run` starts
    restarts: Times = 0
    log_dir: Line | None = None
    inspect_after: Seconds = 120.0  # well before NCCL's watchdog ends the job, and the evidence with it
    disconnect_timeout: Seconds = 900.0
    node_timeout: Seconds = 300.0  # as Slurm's SlurmdTimeout
    stop_timeout: Seconds = 30.0  # as Slurm's KillWait

    # Only for a sweep
    sweep: bool = False
    all_pairs: bool = False
    min_bandwidth: Amount | None = None  # Gb/s
    streams: Count = 4
    transfer_seconds: Seconds = 1.0
    transfer_gigabytes: Amount = 8.0
    only: Sequence[str] = ()  # the hosts whose repair is to be confirmed
    previous: str | None = None  # the report of an earlier sweep

    # No flags or keywords from here on. Filled in by `in_environment`:
    forwarded: Mapping[str, str] = field(default_factory=dict, repr=False)
    active_python: str | None = None
    deepspeed_env: EnvFile = field(default_factory=EnvFile)

    in_job_step: bool = False  # under gate, the agents run in the scheduler's step of the job itself

    # The machine of each host, as a sweep learns it before it logs in:
    slurm_names: Mapping[str, str] = field(default_factory=dict)
    earlier_machines: Mapping[str, str] = field(default_factory=dict)

    # Taken from the job's torchrun command, by node:
    local_addr: Mapping[str, str] = field(default_factory=dict)
    is_host: Mapping[str, bool] = field(default_factory=dict)
    nproc_per_node: int | None = None  # the same on all
    most_nodes: int | None = None  # MAX of --nnodes MIN:MAX, where `need` is MIN

    # Taken from the rest of COMMAND:
    program: str | None = None  # its first word, where `run` can give the place of a node that lacks it to a spare
    script: str | None = None
    other_scripts: Sequence[str] = ()  # among its arguments; they need not exist
    accelerate: AccelerateOptions | None = None
    needs_torch: bool | None = None  # None where there is no COMMAND
    equal_settings_for: str | None = None  # a launcher that cannot give each node its own

    def __post_init__(self) -> None:
        for name, kind in _field_types().items():
            _validate(f"--{name.replace('_', '-')}", getattr(self, name), kind)
        for name, value in self.env.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or "\0" in value:
                raise InputError(f"--env: {name!r} is not a variable with a text value")
        for rule in self.ignore:
            _require_code(rule)
        for path in self.identity:
            if not os.path.isfile(os.path.expanduser(path)):
                raise InputError(f"--identity: no such file: {path}")
        try:
            shlex.split(self.launcher or "")
        except ValueError as error:
            raise InputError(f"--launcher: {str(error).lower()}") from None
        if self.only and not self.sweep:
            raise InputError("--only is for a sweep")
        if self.checkpoint_size and not self.checkpoint_dir:
            raise InputError("--checkpoint-size needs --checkpoint-dir, the folder that must have that room")
        if self.init_file and self.rendezvous == "c10d":
            raise InputError("--init-file and --rendezvous c10d are two ways to meet; give one")
        self._check_kubernetes()

    def _check_kubernetes(self) -> None:
        ways = {"--pods": self.pods, "--kube-nodes": self.kube_nodes, "--launcher": self.launcher}
        if len(given := [flag for flag, value in ways.items() if value]) > 1:
            raise InputError(f"{' and '.join(given)} are different ways onto the nodes; give one")
        for flag, value, needed, is_there in (
            ("--namespace", self.namespace, "--pods or --kube-nodes", self.uses_kubectl),
            ("--container", self.container, "--pods", self.pods),
            ("--image", self.image, "--kube-nodes", self.kube_nodes),
            ("--pod-template", self.pod_template, "--kube-nodes", self.kube_nodes),
        ):
            if value and not is_there:
                raise InputError(f"{flag} needs {needed}")

    def in_environment(self, environ: Mapping[str, str]) -> Options:
        """Add what the calling shell implies. A sweep has no job, so it takes no master from the shell."""
        implied = {**({} if self.sweep else environ), **self.env}
        port, text = self.master_port, implied.get("MASTER_PORT")
        if port is None and text:
            _validate("MASTER_PORT", int(text) if text.isdecimal() else text, Port)
            port = int(text)
        prefix = environ.get("VIRTUAL_ENV") or environ.get("CONDA_PREFIX")
        address = self.master_addr or implied.get("MASTER_ADDR") or None
        forwarded = {name: value for name, value in environ.items() if is_setting(name)}
        by_deepspeed = "deepspeed" in self.framework
        return replace(
            self,
            master_addr=address and address.removeprefix("[").removesuffix("]"),
            master_port=port,
            init_file=self.init_file and os.path.abspath(self.init_file.removeprefix("file://")),
            forwarded={k: v for k, v in forwarded.items() if not by_deepspeed or deepspeed.is_forwarded(k)},
            deepspeed_env=deepspeed.read_env_file(environ) if by_deepspeed else EnvFile(),
            require_path=_on_the_nodes(self.require_path),
            checkpoint_dir=_on_the_nodes(self.checkpoint_dir),
            active_python=os.path.join(prefix, "bin", "python") if prefix and not self.uses_kubectl else None,
        )

    @property
    def uses_kubectl(self) -> bool:
        return bool(self.pods or self.kube_nodes)

    @property
    def job_env(self) -> dict[str, str]:
        return {**self.forwarded, **self.deepspeed_env.variables, **self.env}

    @property
    def starts_job(self) -> bool:
        return self.needs_torch is not None

    @property
    def checkpoint_bytes(self) -> int:
        """GB is a power of 1000. GiB is one of 1024, and so is G, as `du -h` prints it."""
        if not (match := re.fullmatch(_SIZE, self.checkpoint_size or "", re.IGNORECASE)):
            return 0
        number, prefix, ending = (part.upper() for part in match.groups(""))
        return int(float(number) * (1000 if ending == "B" else 1024) ** (" KMGTP".index(prefix or " ")))

    @property
    def port(self) -> int:
        return self.master_port or (29400 if self.rendezvous == "c10d" else 29500)

    @property
    def checks_master(self) -> bool:
        if self.init_file:
            return False
        return not self.sweep or bool(self.master_addr or self.master_port or self.rendezvous == "c10d")


def _require_code(rule: str) -> None:
    from difflib import get_close_matches

    from preflight.causes import CODES, access  # slow to load, and most runs ignore nothing

    code, colon, nodes = rule.partition(":")
    if code not in CODES:
        hint = next((f"did you mean {close}?" for close in get_close_matches(code, CODES, 1)), "")
        raise InputError(f"--ignore: no finding has the code {code!r}; {hint or 'a code looks like link.blocked'}")
    if CODES[code] is access.INTERRUPTED.code:
        raise InputError(f"--ignore: {code} cannot be ignored, since the checks did not finish")
    if colon and not nodes.strip(", "):
        raise InputError(f"--ignore: no node follows the colon in {rule!r}")


def _on_the_nodes(paths: Sequence[str]) -> list[str]:
    """Make paths absolute, but for those that each node finds in its own home."""
    for path in paths:
        if re.match(r"\w+://", path):
            raise InputError(f"{path} is a URL; give a path at which the nodes mount it")
    return list(dict.fromkeys(path if path.startswith("~") else os.path.abspath(path) for path in paths))


def is_setting(name: str) -> bool:
    """Tell whether a variable configures NCCL, Gloo or their plugins."""
    return name.startswith(FORWARDED_PREFIXES) and name.isidentifier() and name not in NOT_SETTINGS


@cache
def _field_types() -> dict[str, Any]:
    return get_type_hints(Options, include_extras=True)


def choices_of(name: str) -> tuple[str, ...]:
    """Return the values that an option can take, or nothing where it is not one of a fixed few."""
    kind = _field_types().get(name)
    while parts := get_args(kind):
        if get_origin(kind) is Literal:
            return parts
        kind = parts[0]
    return ()


def _validate(label: str, value: object, kind: Any) -> None:
    if get_origin(kind) is Sequence and isinstance(value, list | tuple):
        for item in value:
            _validate(label, item, get_args(kind)[0])
        return
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        if expected := _expected(kind):
            raise InputError(f"{label}: {value!r} is not {expected}") from None
        raise InputError(f"{label}: {error}") from None  # the value may be a secret


def _expected(kind: Any) -> str | None:
    """Return the description of a type above, which may be optional."""
    if get_origin(kind) is Union:
        kind = get_args(kind)[0]
    return get_args(kind)[1].description if get_origin(kind) is Annotated else None
