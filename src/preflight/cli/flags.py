"""The flags that commands share. Those of a cluster check have their defaults and validation in `Options`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click

from preflight.cli.defaults import add_up, with_origins
from preflight.cli.output import FORMATS
from preflight.errors import InputError
from preflight.options import Options, choices_of

Decorator = Callable[[Callable[..., int]], Callable[..., int]]

_FILE = click.Path(readable=False)  # for shell completion only
_MOST_NEEDED = "Options"


class _Flag(click.Option):
    def __init__(self, *names: Any, heading: str = _MOST_NEEDED, **more: Any) -> None:
        super().__init__(*names, **more)
        self.heading = heading


class GroupedCommand(click.Command):
    """Lists its options under headings. Those that have none come first."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, args)
        add_up(ctx)
        return rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise InputError(with_origins(ctx, str(error))) from None

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {_MOST_NEEDED: []}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                sections.setdefault(getattr(parameter, "heading", _MOST_NEEDED), []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=24)


def _add_flag(command: Callable[..., int], /, name: str, **more: Any) -> Callable[..., int]:
    return click.option(name, cls=_Flag, **more)(command)


def _under(heading: str, *flags: Callable[..., Callable[..., int]]) -> list[Decorator]:
    return [partial(flag, heading=heading) for flag in flags]


def _flag(name: str, text: str, metavar: str | None = None, **more: Any) -> Decorator:
    """Declare the flag for the field of `Options` that has the same name."""
    field = name.removeprefix("--").replace("-", "_")
    default = getattr(Options, field, None)
    if choices := choices_of(field):
        more["type"] = click.Choice(choices)
    if default and "default" not in more:
        more.update(default=default, show_default=True)
    return partial(_add_flag, name=name, help=text, metavar=metavar, **more)


def format_flag(text: str, choices: Sequence[str] = FORMATS) -> Decorator:
    return click.option(
        "--format", "format_name", type=click.Choice(choices), default="text", show_default=True, help=text
    )


def _timeout(name: str, text: str) -> Decorator:
    return _flag(f"--{name}-timeout", text, "SECONDS", type=float)


def _shared(flags: Sequence[Any], names: Sequence[str], heading: str) -> list[Decorator]:
    """Return those of another command's flags that have one of these names, or this heading."""
    return [flag for flag in flags if flag.keywords["name"] in names or flag.keywords.get("heading") == heading]


CLUSTER = [
    _flag(
        "--hosts",
        "A host file, - for stdin, or a list such as gpu[01-08]. Default: the scheduler's allocation.",
        "FILE|LIST",
        type=_FILE,
    ),
    _flag("--exclude", "Hosts to leave out. Repeatable.", "FILE|LIST", multiple=True),
    _flag(
        "--group",
        "Of an Ansible inventory. Repeatable. Default: all but login and management hosts.",
        "NAME",
        multiple=True,
    ),
    _flag(
        "--python",
        "The job's interpreter on the nodes. Default: the active venv or conda environment, else python3.",
        "PATH",
    ),
    _flag(
        "--env",
        "A variable of the job. NAME or 'PREFIX_*' takes your shell's, whose NCCL and Gloo variables are passed on "
        "anyway. Repeatable.",
        "NAME[=VALUE]",
        multiple=True,
    ),
    *_under(
        "The job",
        _flag("--master-addr", "Default: MASTER_ADDR, else the first host.", "HOST"),
        _flag("--master-port", "Default: MASTER_PORT, else 29500 (29400 for c10d).", "PORT", type=int),
        _flag("--rendezvous", "How the job will meet; static also stands for env:// and tcp://."),
        _flag("--init-file", "The job will meet through file://PATH.", "PATH"),
        _flag("--gpus", "GPUs that each node must have. Default: as many as most nodes have.", "N", type=int),
        _flag("--framework", "Also check this program's addresses, ports and files. Repeatable.", multiple=True),
        _flag(
            "--require-path", "A file or folder that the job reads on every node. Repeatable.", "PATH", multiple=True
        ),
        _flag(
            "--checkpoint-dir", "A folder that all nodes must write to and share. Repeatable.", "PATH", multiple=True
        ),
        _flag("--checkpoint-size", "The room that each such folder must have, such as 40GB.", "SIZE"),
        _flag("--require-import", "A module that the job imports on every node. Repeatable.", "MODULE", multiple=True),
    ),
    *_under(
        "What to test",
        _flag("--backend", "For the all_reduce. auto is NCCL with GPUs and Gloo without."),
        _flag("--mesh", "Probe all pairs, or a sample. auto samples TCP above 256 nodes, and RDMA above 32."),
        _flag(
            "--ignore",
            "Report this finding as ignored, and let it stop nothing. Repeatable.",
            "CODE[:NODE]",
            multiple=True,
        ),
        _flag("--use-busy-gpus", "Also test and load GPUs and nodes that are in use.", is_flag=True),
    ),
    *_under(
        "Files to write",
        _flag(
            "--output",
            "Also save the report as .json, .html, .txt or .prom. Repeatable.",
            "FILE",
            type=_FILE,
            multiple=True,
        ),
        _flag("--good-hosts", "Write the usable nodes as a host file.", "FILE", type=_FILE),
        _flag("--bad-hosts", "Write the nodes to drain, each with its reason.", "FILE", type=_FILE),
        _flag("--name", "What the report calls the cluster.", "TEXT"),
    ),
    *_under(
        "Reaching the nodes",
        _flag("--user", "Log in as this user, where the host file names none.", "NAME"),
        _flag("--identity", "A private key. Repeatable.", "FILE", type=_FILE, multiple=True),
        _flag("--ssh-port", "Where the host file names none.", "PORT", type=int),
        _flag("--jump", "Go through this bastion.", "[USER@]HOST[:PORT]"),
        _flag("--ask-pass", "Ask once for a password or a key's passphrase.", is_flag=True),
        _flag(
            "--accept-new-host-keys",
            "Trust and record unknown host keys. A changed one is always refused.",
            is_flag=True,
        ),
        _flag("--transport", "auto uses paramiko, and the system's ssh where paramiko cannot do the same."),
        _flag("--launcher", "A command in place of SSH, such as 'docker exec -i {host}'.", "TEMPLATE"),
        _flag(
            "--remote-prefix", "Shell text to put before the agent's command, such as 'module load cuda &&'.", "TEXT"
        ),
        _flag("--fanout", "Logins under way at once.", "N", type=int),
    ),
    *_under(
        "Timeouts",
        _timeout("connect", "For the TCP connection and the SSH banner."),
        _timeout("start", "For the whole login, until the agent runs."),
        _timeout("agent", "Silence after which a node counts as lost."),
        _timeout("probe", "For each step of a socket probe."),
        _timeout("dns", "For a name look-up on a node."),
        _timeout("storage", "For a file system to answer."),
        _timeout("gpu", "For nvidia-smi, the CUDA driver and libnccl."),
        _timeout("import", "For importing torch."),
        _timeout("collective", "For one all_reduce attempt."),
    ),
]
PODS = _under(
    "Kubernetes",
    _flag("--pods", "The hosts are the pods with these labels, such as job-name=train.", "SELECTOR"),
    _flag("--namespace", "Of the pods. Default: that of kubectl's context.", "NAME"),
    _flag("--container", "The container to check, in pods that have several.", "NAME"),
)
KUBE_NODES = _under(
    "Kubernetes",
    _flag(
        "--kube-nodes", "Start a pod on each node with these labels, check the pods, and remove them.", "SELECTOR|all"
    ),
    _flag("--image", "For those pods. It needs Python, and torch for the all_reduce.", "IMAGE"),
    _flag("--pod-template", "A Pod's manifest that adds GPUs, RDMA devices or networks to them.", "FILE", type=_FILE),
)
STRICT = _flag("--strict", "Exit with 1 on warnings too.", is_flag=True)
REPORT = [format_flag("What to print."), STRICT]
ALLOW_SLOWER = _flag("--allow-slower", "Apply settings that cost speed, such as a slower network.", is_flag=True)
NEED = _flag(
    "--need", "Start on the first N nodes that work together. Default: torchrun's --nnodes, else all.", "N", type=int
)
RUNNING_JOB = _under(
    "While COMMAND runs",
    _flag(
        "--restarts", "How often to start the job again when a node or a link has failed it.", "N", type=int, default=0
    ),
    _flag("--log-dir", "Also save each node's output as DIR/NODE.log.", "DIR", type=_FILE),
    _flag("--inspect-after", "Silence after which the job is inspected, and left running.", "SECONDS", type=float),
    _timeout("disconnect", "How long the job goes on without this machine."),
    _flag(
        "--node-timeout",
        "How long the job goes on with a node that nobody can reach. Default: 300, or 30 with --restarts.",
        "SECONDS",
        type=float,
        default=None,
    ),
    _timeout("stop", "Between SIGTERM and SIGKILL, when the job is ended."),
)
SWEEP = _under(
    "Measuring the links",
    _flag("--only", "Confirm the repair of these hosts, against a few healthy peers.", "FILE|LIST", multiple=True),
    _flag("--all-pairs", "Measure every pair, and not a few partners for each node.", is_flag=True),
    _flag("--min-bandwidth", "Fail links below this many Gb/s.", "GBPS", type=float),
    _flag(
        "--previous",
        "An earlier sweep, to see what its links did since. Default: the last whole one in the folder of --output.",
        "RUN.json",
        type=_FILE,
    ),
    _flag("--streams", "TCP connections in each transfer.", "N", type=int),
    _flag("--transfer-seconds", "How long each transfer lasts.", "SECONDS", type=float),
    _flag("--transfer-gigabytes", "The most that a transfer sends.", "GB", type=float),
)

_FOR_INSPECT = (
    *("--hosts", "--exclude", "--group", "--python", "--output", "--name"),
    *(f"--{name}-timeout" for name in ("connect", "start", "agent", "probe")),
)
INSPECT = [
    *_shared(CLUSTER, _FOR_INSPECT, heading="Reaching the nodes"),
    *PODS,
    _flag("--job", "A running Slurm job, whose nodes are then the hosts.", "SLURM_JOB_ID"),
    _flag("--master-port", "Of the job to inspect, where several run.", "PORT", type=int),
    _flag(
        "--seconds",
        "How long to watch. A job that seems to stand still is watched longer.",
        "SECONDS",
        type=float,
        default=5.0,
        show_default=True,
    ),
    _flag("--ras", "Also ask NCCL's RAS service, unless a query can crash that release.", is_flag=True),
]


def with_flags(*flags: Decorator) -> Decorator:
    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate
