"""Options that need not be typed: those of PREFLIGHT_ variables, and of preflight.toml in the current folder."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator, Mapping
from typing import Any

import click
from click.core import ParameterSource

from preflight.cli.output import OPTIONS_FILE as FILE
from preflight.cli.output import say
from preflight.errors import InputError
from preflight.text import decode, one_line

_MOST_BYTES = 1 << 20
_ORIGINS = "preflight.origins"
_NAME_THE_NODES, _GO_WITH_THE_NODES = ("hosts", "pods", "kube_nodes", "job"), ("group",)
_ONLY_WITH = {
    "namespace": ("pods", "kube_nodes"),
    "container": ("pods",),
    "image": ("kube_nodes",),
    "pod_template": ("kube_nodes",),
}
_ADD_UP = ("env", "exclude")  # for any other repeatable option, what is typed replaces the default


def _flag_of(option: click.Parameter) -> str:
    return max(option.opts, key=len).removeprefix("--")


def _options_of(command: click.Command) -> dict[str, click.Option]:
    return {_flag_of(option): option for option in command.params if isinstance(option, click.Option)}


def _read_file() -> dict[str, Any]:
    """Return the file's keys. Its options can run commands, so a file that somebody else controls is left unread."""
    if not os.path.isfile(FILE):
        return {}
    import msgspec

    if any(status.st_uid != os.geteuid() for status in (os.lstat(FILE), os.stat(FILE))):
        say(f"{FILE} was not read, since it belongs to another user.")
        return {}
    if os.stat(FILE).st_mode & stat.S_IWOTH:
        say(f"{FILE} was not read, since any user can write to it. Run: chmod o-w {FILE}")
        return {}
    try:
        with open(FILE, "rb") as file:
            if len(data := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
                raise InputError(f"{FILE} is larger than 1 MiB")
        return msgspec.toml.decode(decode(data), type=dict[str, Any])
    except OSError as error:
        raise InputError(f"cannot read {FILE}: {error.strerror}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{FILE} is not valid TOML: {error}") from None


def _texts(option: click.Option, value: object, where: str) -> list[str]:
    """Return a value of the file as it would be typed."""
    if option.name == "env" and isinstance(value, dict):
        return [f"{name}={text}" for name, item in value.items() for text in _texts(option, [item], where)]
    items = value if isinstance(value, list) and (option.multiple or option.name == "hosts") else [value]
    takes_truth = option.is_flag or option.name == "env"
    if any(isinstance(item, dict | list) or (isinstance(item, bool) and not takes_truth) for item in items):
        raise InputError(f"{where} takes {'true or false' if option.is_flag else 'a text or a number'}")
    texts = [str(item).lower() if isinstance(item, bool) else str(item) for item in items]
    if isinstance(option.type, click.Path):
        texts = list(map(os.path.expanduser, texts))
    return [",".join(texts) + ","] if option.name == "hosts" and isinstance(value, list) else texts


def _given(options: Mapping[str, click.Option], known: set[str]) -> Iterator[tuple[str, str, str, list[str]]]:
    """Yield each flag with the source of its default, the exact place there, and its values. The later ones win."""
    for key, value in _read_file().items():
        if (flag := key.replace("_", "-")) not in known:
            from difflib import get_close_matches

            hint = "".join(f"; did you mean {close}?" for close in get_close_matches(flag.lower(), known, 1))
            raise InputError(f"{FILE}: no option is called {one_line(key)!r}{hint}")
        if flag in options:
            yield flag, FILE, f"{FILE}: {key}", _texts(options[flag], value, f"{FILE}: {key}")
    for flag, option in options.items():
        name = f"PREFLIGHT_{flag.upper().replace('-', '_')}"
        if text := os.environ.get(name):
            yield (
                flag,
                "PREFLIGHT_ variables",
                name,
                list(option.type.split_envvar_value(text) if option.multiple else [text]),
            )


def set_defaults(context: click.Context, commands: Mapping[str, click.Command]) -> None:
    """Give click the defaults of the command that is about to run."""
    name = context.invoked_subcommand or ""
    options, everywhere = _options_of(commands[name]), [_options_of(command) for command in commands.values()]
    if name == "report":  # it would write an old report over the last one
        del options["output"]
    formats = {choice for own in everywhere if "format" in own for choice in getattr(own["format"].type, "choices", ())}
    defaults: dict[str, Any] = context.ensure_object(dict)
    origins = context.meta[_ORIGINS] = {}
    for flag, source, where, texts in _given(options, {flag for own in everywhere for flag in own}):
        option, key = options[flag], options[flag].name or ""
        try:
            values = [option.type(text) for text in texts]
        except click.BadParameter as error:
            if flag == "format" and texts[0] in formats:  # it is meant for another command
                continue
            raise InputError(f"{where}: {error.message}") from None
        defaults[key] = (
            [*defaults.get(key, ()), *values] if key in _ADD_UP else values if option.multiple else values[0]
        )
        origins[key] = source, flag
    context.default_map = {name: defaults}


def add_up(context: click.Context) -> None:
    """Combine the defaults with what was typed, where one option does not simply replace itself."""
    typed = {name for name in context.params if context.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    origins = context.meta.get(_ORIGINS, {})
    for name in typed & origins.keys():
        if name in _ADD_UP:
            context.params[name] = (*(context.default_map or {})[name], *context.params[name])
        else:
            del origins[name]
    if typed.intersection(_NAME_THE_NODES):
        for name in origins.keys() & {*_NAME_THE_NODES, *_GO_WITH_THE_NODES}:
            context.params[name] = () if name == "group" else None
            del origins[name]
    for name in origins.keys() & _ONLY_WITH.keys():
        if not any(map(context.params.get, _ONLY_WITH[name])):
            context.params[name] = None
            del origins[name]


def with_origins(context: click.Context, message: str) -> str:
    """Say where the options come from that an error names, and that the user has not typed."""
    named = re.findall(r"(?<!'s )--([a-z-]+)", message)
    origins = context.meta.get(_ORIGINS, {}).values()
    return message + "".join(f" (--{flag} is set by {source})" for source, flag in origins if flag in named)


def notes() -> list[str]:
    """Name the options that the report's command line does not show."""
    flags: dict[str, list[str]] = {}
    for source, flag in click.get_current_context().meta.get(_ORIGINS, {}).values():
        flags.setdefault(source, []).append(f"--{flag}")
    return [f"Set by {source}: {', '.join(own)}." for source, own in flags.items()]
