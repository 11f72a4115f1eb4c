"""Where NCCL takes its settings from: the environment, then the user's file, then /etc/nccl.conf."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from preflight.model.facts import ConfFile, Facts, Software
from preflight.model.nccl.versions import Version
from preflight.model.report import Setting
from preflight.text import printable

NODE_ENVIRONMENT, SHELL, ENV_FLAG = "the node's environment", "your shell", "--env"


def with_own_files(facts: Facts, software: Software) -> Facts:
    """Keep only the files of the library that the job loads: RCCL reads rccl.conf, and never nccl.conf."""
    files = {
        role.removeprefix("rccl "): file
        for role, file in facts.conf_files.items()
        if role == "override" or role.startswith("rccl ") == software.is_rocm
    }
    return replace(facts, conf_files=files)


def files_read(facts: Facts, version: Version) -> list[ConfFile]:
    """Return the files that this release reads, in its order."""
    user = "home" if version >= (2, 30, 3) else "passwd"
    if facts.env.get("NCCL_CONF_FILE") and version >= (2, 23, 4):
        user = "override"
    return [facts.conf_files[role] for role in (user, "system") if role in facts.conf_files]


def assignments(file: ConfFile, version: Version) -> Iterator[tuple[str, str]]:
    """Yield a file's assignments as NCCL reads them: split at the first =, with no trimming, quoting or `export`."""
    for line in bytes.fromhex(file.hex).decode(errors="replace").split("\n"):
        name, equals, value = (line.removesuffix("\r") if version >= (2, 30, 3) else line).partition("=")
        if (name, value) == ("NCCL_SOCKET_IFNAME", "\r"):
            value = ""  # one character counts as unset, and spelt out it would be two
        if equals and not name.startswith("#"):
            yield printable(name), printable(value)  # a kept carriage return, spelt out, still matches no name


def effective(facts: Facts, version: Version, sources: Mapping[str, str]) -> dict[str, Setting]:
    """Return each variable's first assignment. `sources` says where those that preflight passed on came from."""
    found = {name: Setting(name, value, sources.get(name, NODE_ENVIRONMENT)) for name, value in facts.env.items()}
    for file in files_read(facts, version):
        for name, value in assignments(file, version):
            if re.fullmatch(
                r"([NR]CCL|FI|OFI_NCCL)_\w+", name
            ):  # torch and Gloo do not wait for NCCL to read its files
                found.setdefault(name, Setting(name, value, file.path))
    return found


def comes_from_file(setting: Setting) -> bool:
    """Tell whether a file sets the variable, in which case `unset` cannot remove it."""
    return setting.source not in (NODE_ENVIRONMENT, SHELL, ENV_FLAG)


def integer(value: str, default: int) -> int:
    """Parse a value as strtoll does with base 0, which reads a word such as "true" as 0."""
    if not value:
        return default
    match = re.match(r"\s*([+-]?)(0[xX][0-9a-fA-F]+|0[0-7]*|[0-9]+)", value)
    if not match:
        return 0
    digits = match[2][:30]
    return int(match[1] + digits, 16 if "x" in digits.lower() else 8 if digits.startswith("0") else 10)
