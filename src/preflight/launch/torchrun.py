"""What a torchrun command line says about the rendezvous, and the variables that give torchrun the rest."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from preflight.errors import InputError
from preflight.launch.command import PLACEHOLDER, Command
from preflight.options import Options

_MODULES = ("torch.distributed.run", "torch.distributed.launch")
_PYTHON = re.compile(r"python[\d.]*")
# Programs that take switches of their own before the command that they run.
_WRAPPERS = (
    *("env", "uv", "conda", "mamba", "micromamba", "pixi", "poetry", "pdm"),
    *("numactl", "taskset", "time", "nsys", "ncu"),
)
_IN_SHELL_TEXT = re.compile(r"(?<![\w.-])(torchrun|torch\.distributed\.(run|launch))\s")
# Every other option of torchrun takes a value.
_SWITCHES = ("standalone", "module", "no-python", "run-path", "virtual-local-rank", "use-env", "help")
_RENDEZVOUS = ("rdzv-backend", "rdzv-endpoint", "rdzv-conf", "local-addr")
_KNOWN = (*_SWITCHES, *_RENDEZVOUS, "nnodes", "nproc-per-node", "node-rank", "master-addr", "master-port")
# The launchers that take torchrun's options under other names.
_SYNONYMS = {
    "accelerate": {
        "nnodes": "num_machines",
        "node-rank": "machine_rank",
        "rdzv-backend": "rdzv_backend",
        "master-addr": "main_process_ip",
        "master-port": "main_process_port",
    },
    "deepspeed": {"node-rank": "node_rank", "master-addr": "master_addr", "master-port": "master_port"},
}
_TRUTH = dict.fromkeys(("1", "true", "t", "yes", "y"), True) | dict.fromkeys(("0", "false", "f", "no", "n"), False)


def whole_number(name: str, text: str) -> int:
    """Read the value of an option or a variable. `name` is for the error."""
    if not re.fullmatch(r"-?[0-9]{1,9}", text.strip()):
        raise InputError(f"{name}: {text!r} is not a whole number")
    return int(text)


def node_counts(name: str, text: str) -> range:
    """Read torchrun's --nnodes, which is a number or MIN:MAX."""
    least, _, most = text.partition(":")
    counts = range(whole_number(name, least), whole_number(name, most or least) + 1)
    if not counts or counts.start < 1:
        raise InputError(f"{name}: {text!r} is neither a number above 0 nor MIN:MAX with the lower one first")
    return counts


def split_endpoint(name: str, text: str) -> tuple[str, int | None]:
    """Split HOST[:PORT], where an IPv6 address is in brackets."""
    if text.endswith("]") or ":" not in text:
        return text.strip("[]"), None
    host, _, port = text.rpartition(":")
    return host.strip("[]"), whole_number(name, port)


def _arguments(command: Sequence[str]) -> Sequence[str] | None:
    """Return the words after torchrun, which may stand behind a wrapper such as `env` or `uv run`."""
    in_python = False
    for at, word in enumerate(command):
        name, before = os.path.basename(word), command[at - 1] if at else ""
        if name == "torchrun" or (word in _MODULES and before == "-m"):
            may_be_a_value = before.startswith("--") and before != "--" and "=" not in before
            return None if may_be_a_value and os.path.basename(command[0]) not in _WRAPPERS else command[at + 1 :]
        if word.endswith(".py") or (in_python and before in ("-m", "-c")):  # the rest is that program's
            return None
        in_python |= bool(_PYTHON.fullmatch(name))
    return None


def _options(arguments: Sequence[str]) -> dict[str, str]:
    """Read the options before the script, in every spelling that argparse accepts."""
    found, words = {}, iter(arguments)
    for word in words:
        if not word.startswith("-") or word == "--":
            break
        if not word.startswith("--"):
            if word in ("-r", "-t"):
                next(words, "")
            continue
        name, has_value, value = word[2:].partition("=")
        name = name.replace("_", "-")
        if len(abbreviated := [known for known in _KNOWN if known.startswith(name)]) == 1:
            name = abbreviated[0]
        found[name] = value if has_value or name in _SWITCHES else next(words, "")
    return found


def _written(command: Command, arguments: Sequence[str] | None) -> tuple[str, dict[str, str]]:
    """Return the launcher, and its options by torchrun's names. A placeholder leaves the value to preflight."""
    program, written = "torchrun", _options(arguments or ())
    if step := command.step(*_SYNONYMS):
        values = {name: command.value(step, own.replace("_", "-")) for name, own in _SYNONYMS[step.kind].items()}
        program, written = step.kind, {name: value for name, value in values.items() if value is not None}
    return program, {name: v for name, v in written.items() if name == "local-addr" or not PLACEHOLDER.search(v)}


def _named(program: str, option: str) -> str:
    return f"{program}'s --{_SYNONYMS.get(program, {}).get(option, option)}"


def _is_host(conf: str) -> bool | None:
    pairs = {key.strip(): value.strip() for key, _, value in (item.partition("=") for item in conf.split(","))}
    if "is_host" not in pairs:
        return None
    if pairs["is_host"].lower() not in _TRUTH:
        raise InputError(f"torchrun's --rdzv-conf: is_host is {pairs['is_host']!r}, and must be 1 or 0")
    return _TRUTH[pairs["is_host"].lower()]


@dataclass(frozen=True)
class Torchrun:
    """None stands for an option that is not given."""

    program: str = "torchrun"  # or the launcher that has the same options
    in_command: bool = False
    is_hidden: bool = False  # it is in shell text, as after `bash -c`, where its options are not read
    nnodes: range | None = None
    nproc_per_node: int | None = None  # also None for "gpu" and the like, which fit any node
    node_rank: int | None = None
    backend: str | None = None
    master_addr: str | None = None
    master_port: int | None = None
    local_addr: str | None = None
    is_host: bool | None = None
    # torchrun prefers its command line to any variable, so preflight cannot replace what is written there.
    fixed_addr: bool = False
    fixed_port: bool = False
    lacks_port: bool = False  # its --rdzv-endpoint has none, and only c10d has a default

    @classmethod
    def read(cls, command: Sequence[str], environ: Mapping[str, str]) -> Torchrun:
        """Read COMMAND's options, and the PET_ variables of the rendezvous, which hold for a script's torchrun too."""
        arguments = _arguments(command)
        program, written = _written(Command.read(command), arguments)
        nproc = written.get("nproc-per-node", environ.get("PET_NPROC_PER_NODE", "") if arguments is not None else "")
        nproc_per_node = int(nproc) if re.fullmatch(r"[1-9][0-9]{0,8}", nproc) else None
        if "standalone" in written:
            return cls(in_command=True, nnodes=range(1, 2), nproc_per_node=nproc_per_node)
        given = {name: environ.get("PET_" + name.upper().replace("-", "_"), "") for name in _RENDEZVOUS} | written
        backend = given["rdzv-backend"] or None
        address, port, lacks_port = None, None, False
        if backend in (None, "static", "c10d") and given["rdzv-endpoint"]:
            address, port = split_endpoint("torchrun's --rdzv-endpoint", given["rdzv-endpoint"])
            fixed_addr = fixed_port = "rdzv-endpoint" in written
            if port is None:
                lacks_port = fixed_addr and backend != "c10d"
                port = 29400 if backend == "c10d" else 29500
        elif backend in (None, "static") or program != "torchrun":
            fixed_addr, fixed_port = "master-addr" in written, "master-port" in written
            address = written.get("master-addr")
            port = whole_number(_named(program, "master-port"), written["master-port"]) if fixed_port else None
        else:
            fixed_addr = fixed_port = False
        has_rank = "node-rank" in written
        return cls(
            program=program,
            in_command=arguments is not None,
            is_hidden=arguments is None and any(map(_IN_SHELL_TEXT.search, command)),
            nproc_per_node=nproc_per_node,
            nnodes=node_counts(_named(program, "nnodes"), written["nnodes"]) if "nnodes" in written else None,
            node_rank=whole_number(_named(program, "node-rank"), written["node-rank"]) if has_rank else None,
            backend=backend,
            master_addr=address or None,
            master_port=port or None,  # 0 asks for any free port
            local_addr=given["local-addr"] or None,
            is_host=_is_host(given["rdzv-conf"]),
            fixed_addr=fixed_addr,
            fixed_port=fixed_port and port != 0,
            lacks_port=lacks_port,
        )

    def applied_to(self, options: Options) -> Options:
        """Return the options with torchrun's rendezvous. To test any other would be a false pass."""
        if self.lacks_port and options.rendezvous != "c10d":
            raise InputError(
                f"torchrun's --rdzv-endpoint needs a port with the static backend; write {self.master_addr}:29500"
            )
        for flag, ours, theirs, fixed in (
            ("--master-addr", options.master_addr, self.master_addr, self.fixed_addr),
            ("--master-port", options.master_port, self.master_port, self.fixed_port),
            ("--rendezvous", "c10d" if options.rendezvous == "c10d" else None, self.backend, bool(self.backend)),
        ):
            if fixed and ours and ours != theirs:
                raise InputError(f"{flag} is {ours}, but {self.program} is given {theirs}")
        return replace(
            options,
            master_addr=options.master_addr or self.master_addr,
            master_port=options.master_port or self.master_port,
            rendezvous="c10d" if self.backend == "c10d" else options.rendezvous,
            nproc_per_node=self.nproc_per_node,
        )

    def is_static(self, options: Options) -> bool:
        return self.backend in (None, "static") and options.rendezvous == "static"

    def refuse_one_rank(self) -> None:
        """Refuse a command that several nodes would run with the same rank."""
        if self.node_rank is not None and self.backend in (None, "static"):
            raise InputError(f"{_named(self.program, 'node-rank')} would be the same on every node; leave it out")

    def require_count(self, count: int, source: str) -> None:
        """Refuse a command that would wait for another number of nodes than `source` has."""
        if self.nnodes is not None and count not in self.nnodes:
            wanted = ":".join(map(str, dict.fromkeys((self.nnodes.start, self.nnodes.stop - 1))))
            raise InputError(f"{self.program} is told that the number of nodes is {wanted}, but {source} has {count}")

    @property
    def notes(self) -> list[str]:
        """What the report must say about a rendezvous that preflight does not know."""
        if self.is_hidden:
            return [
                "torchrun is inside shell text, so its options were not read, and the master that was checked may not "
                "be the job's. Put torchrun directly after --, or give preflight the same --master-addr."
            ]
        if self.backend in (None, "static", "c10d"):
            return []
        return [f"torchrun's rendezvous backend, {self.backend}, was not tested."]

    def variables(self, options: Options, settings: Mapping[str, str], rank: int, count: int) -> dict[str, str]:
        """Return the variables with which a bare `torchrun train.py` meets at the master of these settings."""
        address, port = settings["MASTER_ADDR"], settings.get("MASTER_PORT", str(options.port))
        found = {
            "PET_NNODES": str(count),
            "PET_NODE_RANK": str(rank),
            "PET_MASTER_ADDR": address,
            "PET_MASTER_PORT": port,
        }
        if options.rendezvous == "c10d":
            found["PET_RDZV_BACKEND"] = "c10d"
        if options.rendezvous == "c10d" or self.master_addr:
            found["PET_RDZV_ENDPOINT"] = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
        return found


def interpreter_of(program: str) -> str | None:
    """Return the job's Python, where the path of COMMAND's program shows it."""
    folder, name = os.path.split(program)
    if not os.path.isabs(program):
        return None
    if _PYTHON.fullmatch(name):
        return program
    beside = (os.path.join(folder, python) for python in ("python", "python3"))
    return next(filter(os.path.exists, beside), None) if name in ("torchrun", *_SYNONYMS) else None
