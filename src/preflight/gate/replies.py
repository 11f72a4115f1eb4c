"""The agent's replies under `preflight gate`, with this node's secrets hidden before they leave it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from preflight.redaction import hide, hide_tree, secret_values, shown_value

_SETTING = re.compile(r"(?P<name>\s*(?:export\s+)?\w+\s*)=(?P<value>[^\r]*)(?P<end>\r?)")


def _conf_file(text: str, secrets: list[str]) -> str:
    """Keep the settings of an nccl.conf, line by line. NCCL ignores the rest, where people write anything."""

    def kept(line: str) -> str:
        if not (setting := _SETTING.fullmatch(line.removeprefix("\ufeff"))):
            return "#" if line.strip() else line
        value = hide(shown_value(setting["name"].split()[-1], setting["value"]), secrets)
        return f"{line.partition('=')[0]}={value}{setting['end']}"

    return "\n".join(map(kept, text.split("\n")))


def _hidden(value: Any, secrets: list[str]) -> Any:
    """Hide what `hide_tree` cannot see: a file in hex, and a variable that only its name shows to be secret."""
    if isinstance(value, list):
        return [_hidden(item, secrets) for item in value]
    if not isinstance(value, dict):
        return value
    found = {}
    for key, item in value.items():
        if key == "hex" and isinstance(item, str):
            text = _conf_file(bytes.fromhex(item).decode(errors="surrogateescape"), secrets)
            found[key] = text.encode(errors="surrogateescape").hex()
        elif key.isupper() and isinstance(item, str):
            found[key] = shown_value(key, item)
        else:
            found[key] = _hidden(item, secrets)
    return found


class Redactor:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._secrets = secret_values(environ.items())

    def text(self, text: str) -> str:
        return hide(text, self._secrets)

    def reply(self, reply: object) -> bytes:
        """Return the line to send for a decoded reply."""
        hidden = hide_tree(_hidden(reply, self._secrets), self._secrets)
        return json.dumps(hidden, separators=(",", ":")).encode() + b"\n"
