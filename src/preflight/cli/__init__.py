"""The commands, and the one place where an error becomes a message."""

from __future__ import annotations

import gc
import os
import sys
from contextlib import suppress
from functools import partial
from typing import Any

import click

from preflight.cli.checks import env, run, sweep
from preflight.cli.defaults import set_defaults
from preflight.cli.explain import explain
from preflight.cli.files import DISK_FULL
from preflight.cli.gate import gate
from preflight.cli.inspect import inspect
from preflight.cli.node import is_in_slurm_hook, node
from preflight.cli.output import print_text, say
from preflight.cli.saved import diff, history, report
from preflight.errors import INTERRUPTED, InputError
from preflight.version import __version__

BAD_INPUT, BROKEN = 2, 3


@click.group(
    commands=[run, gate, env, sweep, node, inspect, explain, report, diff, history],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="preflight")
@click.pass_context
def preflight(context: click.Context) -> None:
    """Find out why a multi-node PyTorch job will not start, hangs or has failed.

    Start with: preflight run --hosts nodes.txt

    An option can also be set by a variable such as PREFLIGHT_HOSTS, or by a key of preflight.toml in this folder.
    """
    set_defaults(context, preflight.commands)


def _prints_for_a_shell(defaults: dict[str, Any]) -> bool:
    """Tell whether stdout goes to `eval`. Bad input may have kept click from reading the options."""
    typed = [word.removeprefix("--format=") for word in sys.argv]
    formats = [word for word in (defaults.get("format_name"), *typed) if word in ("shell", "dotenv")]
    return sys.argv[1:2] == [env.name] and formats[-1:] != ["dotenv"]


def _give_up(defaults: dict[str, Any], message: str, status: int) -> int:
    say(" ".join(message.split()))
    if _prints_for_a_shell(defaults):
        with suppress(InputError):
            print_text("false\n")  # eval "$(preflight env)" would swallow the status
    # Slurm would drain every node for one mistyped option.
    return 0 if is_in_slurm_hook() and sys.argv[1:2] == [node.name] else status


def collect_garbage_rarely() -> None:
    """Change the default, under which the imports and a large run spend a third of their CPU time walking objects."""
    gc.set_threshold(100_000)


def main() -> int:
    collect_garbage_rarely()
    defaults: dict[str, Any] = {}  # click's context fills it
    give_up = partial(_give_up, defaults)
    try:
        return int(preflight.main(prog_name="preflight", standalone_mode=False, obj=defaults) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return BAD_INPUT
    except click.ClickException as error:
        message = error.format_message()
        stray_hosts = "extra argument" in message and sys.argv[1] in (run.name, env.name, sweep.name, inspect.name)
        if stray_hosts:
            message += "; give hosts as one file or list after --hosts"
        return give_up(message, BAD_INPUT)
    except InputError as error:
        return give_up(str(error), BAD_INPUT)
    except (click.Abort, KeyboardInterrupt):
        return give_up("interrupted", INTERRUPTED)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in DISK_FULL:
            return give_up(f"cannot write {error.filename or 'the output'}: {error.strerror}", BAD_INPUT)
        if os.environ.get("PREFLIGHT_DEBUG"):
            raise
        return give_up(f"internal error: {type(error).__name__}: {error} (PREFLIGHT_DEBUG=1 shows where)", BROKEN)
    finally:
        gc.freeze()  # or the interpreter spends a tenth of a second collecting as it exits
