"""The variables that DeepSpeed's launcher gives a job. It runs where preflight does, so its file is read here."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from preflight.errors import InputError
from preflight.text import decode, one_line

_FORWARDED = ("NCCL", "UCX", "PYTHON", "MV2", "MLFLOW")
_MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class EnvFile:
    path: str = ""
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    # Values with a $, which only a node can fill in. They are not among the variables.
    templates: dict[str, str] = field(default_factory=dict, repr=False)


def is_forwarded(name: str) -> bool:
    """Tell whether the launcher passes this variable on from the shell to the nodes."""
    return name.startswith(_FORWARDED)


def _assignments(path: str) -> Iterator[tuple[str, str]]:
    try:
        with open(path, "rb") as file:
            lines = decode(file.read(_MOST_BYTES)).splitlines()
    except OSError as error:
        raise InputError(f"cannot read {one_line(path)}: {error.strerror}") from None
    for number, line in enumerate(lines, 1):
        name, equals, value = map(str.strip, line.partition("="))
        if not equals or not name.isidentifier() or "\0" in value:
            raise InputError(f"{one_line(path)}, line {number}: DeepSpeed takes only NAME=value, on every line")
        # The launcher puts double quotes round the value, and a shell on each node reads that. So single ones stay.
        yield name, value.replace('"', "")


def read_env_file(environ: Mapping[str, str]) -> EnvFile:
    """Read .deepspeed_env in the home folder and then in the current one, whose values win."""
    name = environ.get("DS_ENV_FILE", ".deepspeed_env")
    candidates = (os.path.join(folder, name) for folder in (os.path.expanduser("~"), os.getcwd()))
    paths = [path for path in candidates if os.path.isfile(path)]
    values = dict(item for path in paths for item in _assignments(path))
    templates = {name: value for name, value in values.items() if "$" in value}
    plain = {name: value for name, value in values.items() if name not in templates}
    return EnvFile(paths[-1], plain, templates) if paths else EnvFile()
