"""One process of `preflight gate`, from finding its place in the job to starting COMMAND."""

from __future__ import annotations

import os
import resource
import shutil
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import msgspec

from preflight.errors import InputError
from preflight.gate import messages as wire
from preflight.gate.identity import identity_of
from preflight.gate.launchers import job_ids
from preflight.gate.local_agent import FILE_LIMIT
from preflight.gate.member import Setup
from preflight.gate.place import find_place, first_node, with_master
from preflight.gate.pod import job_names, own_pod
from preflight.launch import subset
from preflight.launch.command import Command
from preflight.launch.launchers import NodePlace, variables_on, words_on
from preflight.launch.torchrun import Torchrun, interpreter_of
from preflight.model.accelerate import AccelerateFile
from preflight.model.launch import Start
from preflight.model.report import Report
from preflight.options import Options
from preflight.redaction import redact
from preflight.version import __version__

_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_BAD_INPUT_JOIN_SECONDS = 5.0
_TERMINATION_LOG, _SAGEMAKER_FAILURE = Path("/dev/termination-log"), Path("/opt/ml/output/failure")
# The kubelet keeps 4,096 bytes of a container's message, and less in a pod with over three containers.
_MESSAGE_BYTES, _SAFE_MESSAGE_BYTES = 4096, 1024


def _machine() -> str:
    """Return what tells machines and pods apart, beside the host name."""
    try:
        boot_id, network = Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/net")
    except OSError:
        return ""
    # Cloned virtual machines can share both, but not the addresses of their NICs.
    nics = []
    for path in sorted(Path("/sys/class/net").glob("*/device")):
        with suppress(OSError):
            nics.append((path.parent / "address").read_text().strip())
    return " ".join([boot_id.strip(), network, *nics[:1]])


def set_up(
    options: Options,
    command: Sequence[str],
    torchrun: Torchrun,
    rank: int | None,
    count: int | None,
    seconds: float,
    job_id: str | None,
) -> Setup:
    """Find this process's place and master. `seconds` is the time to join. Raises InputError."""
    hostname = os.uname().nodename
    place = find_place(os.environ, hostname, rank, count, torchrun)
    options = with_master(torchrun.applied_to(options), os.environ, hostname, place).in_environment(os.environ)
    if options.need and not command:
        raise InputError("--need chooses the nodes that start COMMAND, and no COMMAND follows --")
    options = subset.with_need(
        Command.read(command).applied_to(options), Command.read(command), torchrun, place.count, place.source
    )
    program = shutil.which(command[0]) if command else None
    if program and not options.python:
        options = replace(options, python=interpreter_of(os.path.abspath(program)))
    pod = own_pod(os.environ)
    names = job_names(pod, os.environ, hostname, place.rank) if pod else {}
    job = identity_of(job_ids(os.environ, hostname, place.count), job_id, options.port, names)
    process = wire.Process(
        rank=place.rank,
        count=place.count,
        hostname=hostname,
        version=__version__,
        job=job,
        machine=_machine(),
        pod=pod.name if pod else "",
        pod_machine=pod.machine if pod else None,
        has_command=bool(command),
        runs_torchrun=torchrun.in_command or torchrun.program == "accelerate",
        master_addr=options.master_addr,
        fixed_addr=torchrun.fixed_addr,
        fixed_port=torchrun.fixed_port,
        local_addr=hostname if torchrun.local_addr == "{host}" else torchrun.local_addr,
        is_host=torchrun.is_host,
        visible_gpus={name: os.environ[name] for name in _GPU_VARIABLES if name in os.environ},
    )
    setup = Setup(options, process, job, os.environ.get("PREFLIGHT_TOKEN", ""), time.monotonic() + seconds, pod)
    if place.rank:
        setup = replace(setup, first_node=first_node(os.environ, hostname, torchrun))
    return with_problem(setup, f"no such command: {command[0]}") if command and not program else setup


def with_problem(setup: Setup, problem: str) -> Setup:
    """Return the set-up of a process that has bad input, and joins only so that the others need not wait for it."""
    process = msgspec.structs.replace(setup.process, problem=redact(problem))
    return replace(setup, process=process, deadline=min(setup.deadline, time.monotonic() + _BAD_INPUT_JOIN_SECONDS))


def failure_message(text: str, causes: Sequence[str]) -> bytes:
    """Fit a failure into a termination message. If its end may be cut off, a list of all the causes goes first."""
    message = redact(text).encode(errors="replace")
    if len(message) > _SAFE_MESSAGE_BYTES:
        message = redact("\n".join([*causes, text])).encode(errors="replace")
    return message[:_MESSAGE_BYTES].decode(errors="ignore").encode()


def leave_cause(text: str, causes: Sequence[str] = ()) -> None:
    """Write the cause of a failure where Kubernetes and SageMaker show it."""
    pod = own_pod(os.environ)
    log = Path(pod.message_path) if pod and pod.message_path else _TERMINATION_LOG
    for path, exists in ((log, log), (_SAGEMAKER_FAILURE, _SAGEMAKER_FAILURE.parent)):
        with suppress(OSError):
            if exists.exists():
                path.write_bytes(failure_message(text, causes))


def _started_once(start: Start, setup: Setup, torchrun: Torchrun, added: Mapping[str, str], report: Report) -> Start:
    """Return how node 0 starts a launcher that reaches the other nodes itself."""
    from preflight.launch.spread import started_once
    from preflight.launch.start import settings_of

    assert report.recommendation
    nodes = [node.name for node in report.nodes if node.name not in report.recommendation.exclude]
    by_node = {}
    for rank, node in enumerate(nodes):
        env = {**added, **settings_of(report, node), "NODE_RANK": str(rank)}
        by_node[node] = env | (torchrun.variables(setup.options, env, rank, len(nodes)) if torchrun.in_command else {})
    # The launcher of gate gave this process a rank, which is not that of the job's ranks.
    env = {name: value for name, value in start.env.items() if name not in ("RANK", "LOCAL_RANK", "WORLD_SIZE")}
    return started_once(replace(start, env=env), {**setup.options.forwarded, **setup.options.env}, report, by_node)


def _accelerate_file(options: Options) -> AccelerateFile:
    if not options.accelerate or options.accelerate.is_elsewhere:
        return AccelerateFile()
    from preflight.agent.accelerate_file import describe

    return msgspec.convert(describe(options.accelerate.config_file, os.curdir, options.storage_timeout), AccelerateFile)


def exec_command(
    words: Sequence[str], setup: Setup, torchrun: Torchrun, settings: wire.Prepare, report: Report | None
) -> NoReturn:
    """Replace this process with COMMAND, as if the launcher had started that with the settings.

    Only node 0 has the `report`, and only node 0 starts a launcher that reaches the other nodes itself.
    """
    command, process = Command.read(words), setup.process
    if command.spreader and not report:
        raise SystemExit(0)
    env = {name: value for name, value in os.environ.items() if name not in settings.unset} | settings.env
    if new := settings.new_place:
        env |= subset.renumbered(env, process.count, new.rank, new.count, settings.node_rank, new.nodes)
        command = subset.with_node_rank(command, new.rank)
        command = subset.with_master(command, settings.env) if new.has_new_master else command
        process = msgspec.structs.replace(process, rank=new.rank, count=new.count)
    command = subset.with_node_count(command, torchrun, setup.options, process.count)
    if "MASTER_ADDR" in settings.env:
        for name, value in torchrun.variables(setup.options, env, process.rank, process.count).items():
            # If COMMAND is not torchrun, update only the PET_* variables that are already set.
            is_elastic = (
                name == "PET_NNODES"
                and ":" in env.get(name, "")
                and not (torchrun.in_command and torchrun.is_static(setup.options))
            )
            if (torchrun.in_command or name in env) and not is_elastic:
                env[name] = value
    place = NodePlace(
        settings.node_rank,
        settings.nnodes,
        process.hostname,
        settings.gpus,
        process.count == settings.nnodes,
        _accelerate_file(setup.options),
    )
    added = variables_on(command, place, env, setup.options, env)
    start = Start(words_on(command, place, env, setup.options), env | added, settings.unset)
    if command.spreader and report:
        start = _started_once(start, setup, torchrun, added, report)
    resource.setrlimit(resource.RLIMIT_NOFILE, FILE_LIMIT)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a program inherits that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(start.command[0], list(start.command), start.env)
    except OSError as error:
        raise InputError(f"cannot run {start.command[0]}: {error.strerror}") from None
