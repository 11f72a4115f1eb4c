"""Turn a pipe to `sh` into a pipe to the agent.

The remote command is only `sh`, and the rest goes over standard input. So no value meets the login shell,
whose quoting may be tcsh's or fish's, or a launcher that splits its arguments again.
"""

from __future__ import annotations

import shlex
from dataclasses import replace

from preflight.agent import boot
from preflight.causes import access
from preflight.model.observations import Loss
from preflight.options import Options
from preflight.transport.failures import LoginFailed, account_problem, last_lines
from preflight.transport.pipe import KEPT_ERROR_BYTES, NodeLost, Pipe

LAUNCHED_SHELL = "/bin/sh"  # under `sbatch --export=NONE` a task has no PATH

_NOT_FOUND = "preflight-agent-not-found"
_SHELL_RUNS = "preflight-agent-shell"
_MAX_NOISE_BYTES = 1 << 20


def remote_command(options: Options) -> str:
    return f"{options.remote_prefix} sh" if options.remote_prefix else "sh"


def _prefix_script(options: Options) -> bytes:
    """Return the script that runs the prefix under a launcher. One such as `module load` needs the user's shell."""
    script = f'{{ echo; echo {_SHELL_RUNS}; exec "${{SHELL:-sh}}" -c {shlex.quote(remote_command(options))}; }}\n'
    return script.encode(errors="surrogateescape")


def _script(options: Options) -> bytes:
    """Return the script that finds Python and starts the agent in it."""
    pythons = [options.python] if options.python else [*filter(None, [options.active_python]), "python3"]
    names = words = " ".join(
        '"$HOME"/' + shlex.quote(path[2:]) if path.startswith("~/") else shlex.quote(path) for path in pythons
    )
    if (job_path := options.env.get("PATH")) and not options.python:  # the job finds its python3 there
        words = f'"$(PATH={shlex.quote(job_path)}; command -v python3)" {words}'
    # One compound command, so that sh has read all of it before Python starts to read.
    # Python gets its full path, without which it cannot start itself again where PATH is not exported.
    return f"""{{ echo; echo {_SHELL_RUNS}
for python in {words}; do
  if found=$(command -v "$python"); then exec "$found" {shlex.join(boot.python_arguments("main"))}; fi
done
found=$(command -v python3; command -v python)
echo {_NOT_FOUND} there is no {names}";" the PATH has ${{found:-no Python}}; exit 127; }}
""".encode(errors="surrogateescape")


async def start_agent(pipe: Pipe, options: Options, launched: bool) -> None:
    """Start the agent, or raise NodeLost. If `launched`, the pipe leads to LAUNCHED_SHELL, not `remote_command`."""
    before_prefix = launched and bool(options.remote_prefix)
    pipe.write(_prefix_script(options) if before_prefix else _script(options))
    no_python = access.PREFIX_FAILED if options.remote_prefix else access.NO_PYTHON
    noise, last_output, shell_runs = 0, b"", False
    while noise < _MAX_NOISE_BYTES:
        try:
            line = await pipe.reader.readline()
        except ValueError:
            break
        if not line:
            loss = await pipe.why_ended()
            if shell_runs:
                raise NodeLost(no_python, loss.detail)
            raise LoginFailed(_before_the_shell(loss, last_output, options))
        marker, _, detail = line.decode(errors="replace").strip().partition(" ")
        if marker == boot.READY:
            pipe.write(boot.packed_sources())
            return
        if marker in (boot.TOO_OLD, _NOT_FOUND):
            raise NodeLost(no_python, last_lines(detail.encode()))
        if before_prefix and marker == _SHELL_RUNS:  # any sooner, the first shell would have read this too
            before_prefix = False
            pipe.write(_script(options))
        shell_runs |= marker == _SHELL_RUNS
        noise += len(line)
        last_output = (last_output + line)[-KEPT_ERROR_BYTES:]
    raise NodeLost(access.AGENT_STUCK, "the login printed more than 1 MiB, and no agent started")


def _before_the_shell(loss: Loss, output: bytes, options: Options) -> Loss:
    """Refine the reason why a login ended before `sh` ran. nologin gives its message on standard output."""
    if loss.cause is not access.SHELL_EXITED:
        return loss
    detail = " | ".join(filter(None, [loss.detail, last_lines(output, 1)]))
    if cause := account_problem(output):
        return replace(loss, detail=detail, cause=cause)
    if options.remote_prefix:
        return Loss(access.PREFIX_FAILED, detail)
    return replace(loss, detail=detail)
