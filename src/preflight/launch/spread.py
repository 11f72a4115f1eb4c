"""mpirun, srun and deepspeed reach the other nodes themselves. They start once, and must pass the settings on."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from preflight.errors import InputError
from preflight.launch.command import PLACEHOLDER, Command, Step
from preflight.model.launch import Start
from preflight.model.report import Report
from preflight.options import Options
from preflight.redaction import holds_secret

_OPEN_MPI_LIST = "OMPI_MCA_mca_base_env_list"
_SPECIAL_IN_QUOTES = re.compile(r'[$`"\\]')  # DeepSpeed gives a value to each node's shell between double quotes
_FOR_DEEPSPEED = "PREFLIGHT_DEEPSPEED_ENV"
# DeepSpeed takes variables only from a file. This one has no name, so that no ending of the job leaves it behind.
_DEEPSPEED_SCRIPT = """\
file=$(mktemp) && exec 8>"$file" 9<"$file" && rm "$file" || exit
for folder in ~ .; do (cd "$folder" && grep -Ev {unset} "${{DS_ENV_FILE:-.deepspeed_env}}"); done >&8 2>/dev/null
printf %s "${variable}" >&8; exec 8>&-; unset {variable}
DS_ENV_FILE=/dev/fd/9 exec "$@"\
"""
_HIDE_EXPORTS = " > >(trap '' TERM; exec sed -u 's/ cmd = .*export .*/ cmd = <hidden>/')"  # it logs each value


def refuse_misfits(command: Command, options: Options) -> None:
    """Refuse what cannot work with a COMMAND that starts once and chooses its own nodes."""
    if not (step := command.spreader):
        return
    for found in filter(None, map(PLACEHOLDER.search, command.words)):
        if found[1] in ("rank", "host"):
            raise InputError(f"{step.kind} starts only on the first node, so {found[0]} would be the same on all")
    if options.need:
        raise InputError(f"--need cannot choose nodes for {step.kind}; give {step.kind} the file of --good-hosts")
    if options.restarts:
        raise InputError(f"--restarts cannot be sure that {step.kind}'s ranks have ended; start the job with torchrun")
    if command.step("accelerate"):
        raise InputError(f"leave out {step.kind}: preflight starts accelerate on every node, and gives each its rank")


def _with_names(words: list[str], step: Step, option: str, names: Sequence[str], separator: str) -> bool:
    """Add names to the list that is the value of an option. Return whether COMMAND has that option."""
    for at in range(step.start, step.end):
        if re.fullmatch(option, words[at].partition("=")[0]):
            at += "=" not in words[at]
            listed = re.sub(r"(?i)(^|(?<==))(NONE|NIL)$", "", words[at])
            words[at] = listed + separator * (listed[-1:] not in "=") + separator.join(names)
            return True
    return False


def _by_mpirun(start: Start, step: Step, names: Sequence[str]) -> Start:
    """Open MPI passes on what it is told to, and refuses a mix of -x and its list. MPICH passes on all, unless told."""
    words, options = list(start.command), start.command[step.start : step.end]
    if "-x" in options:
        given = {word.partition("=")[0] for word in options}
        exports = [word for name in names if name not in given for word in ("-x", name)]
        starts = [step.start, *(at + 1 for at, word in enumerate(words) if word == ":")]  # each program has its own
        for at in reversed(starts):
            words[at:at] = exports
    elif none := next((word for word in options if word in ("-genvnone", "-envnone")), None):
        at = words.index(none, step.start)
        words[at : at + 1] = [none.replace("none", "list"), ",".join(names)]
    elif not (
        _with_names(words, step, "-g?envlist", names, ",") or _with_names(words, step, "mca_base_env_list", names, ";")
    ):
        listed = ";".join(filter(None, [start.env.get(_OPEN_MPI_LIST), *names]))
        return replace(start, env={**start.env, _OPEN_MPI_LIST: listed})
    return replace(start, command=words)


def _by_srun(start: Start, step: Step, names: Sequence[str]) -> Start:
    """srun passes on everything, unless its --export or that of sbatch says otherwise."""
    words, inherited = list(start.command), start.env.get("SLURM_EXPORT_ENV", "ALL")
    if not _with_names(words, step, "--export", names, ",") and "ALL" not in inherited.upper().split(","):
        words.insert(step.start, f"--export={inherited}")
        _with_names(words, step, "--export", names, ",")
    return replace(start, command=words)


def _by_deepspeed(start: Start, values: Mapping[str, str]) -> Start:
    lines = [name + "=" + _SPECIAL_IN_QUOTES.sub(r"\\\g<0>", value) + "\n" for name, value in values.items()]
    unset = shlex.quote(f"^({'|'.join(start.unset)})=")
    script = _DEEPSPEED_SCRIPT.format(unset=unset, variable=_FOR_DEEPSPEED)
    script += _HIDE_EXPORTS * any(holds_secret(name, value) for name, value in values.items())
    env = {**start.env, _FOR_DEEPSPEED: "".join(lines)}
    return replace(start, command=["bash", "-c", script, "deepspeed", *start.command], env=env)


def _with_own_values(start: Start, step: Step, report: Report, by_node: Mapping[str, Mapping[str, str]]) -> Start:
    """Have a shell in front of each rank set what differs between the nodes."""
    from preflight.render.shell import paste_lines  # the other members of gate never need a renderer

    assert report.recommendation
    differing = {name for own in by_node.values() for name in own if own[name] != start.env.get(name)}
    node_env = {node: {name: own[name] for name in differing & own.keys()} for node, own in by_node.items()}
    usual = {name: start.env.get(name, "") for name in differing}
    lines = paste_lines(replace(report, recommendation=replace(report.recommendation, env=usual, node_env=node_env)))
    if not lines:
        raise InputError(f"the nodes need different settings, and {step.kind}'s ranks cannot tell them apart")
    shell = ["/bin/sh", "-c", "; ".join([*lines, 'exec "$@"']), "sh"]
    return replace(start, command=[*start.command[: step.end], *shell, *start.command[step.end :]])


def started_once(
    first: Start, given: Mapping[str, str], report: Report, by_node: Mapping[str, Mapping[str, str]]
) -> Start:
    """Return how the first node starts the whole job.

    `given` are the user's variables, which that node has already, and `by_node` are those that preflight adds.
    """
    assert report.recommendation
    command = Command.read(first.command)
    step, recommended = command.spreader, report.recommendation
    assert step
    own = next(iter(by_node.values()))
    is_wrapped = command.takes_own_settings and bool(
        recommended.node_env or recommended.unset or command.step("torchrun")
    )
    ranks = () if is_wrapped else ("NODE_RANK", "PET_NODE_RANK")  # every rank would get the first node's
    values = {name: value for name, value in {**given, **own}.items() if name not in (*ranks, *first.unset)}
    start = replace(first, env={name: value for name, value in first.env.items() if name not in ranks})
    if step.kind == "deepspeed":
        return _by_deepspeed(start, values)
    if is_wrapped:
        start = _with_own_values(start, step, report, by_node)
    return (_by_srun if step.kind == "srun" else _by_mpirun)(start, step, list(values))
