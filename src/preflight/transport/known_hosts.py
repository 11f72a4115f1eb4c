"""Read known_hosts files. paramiko's reader takes quadratic time and knows neither patterns nor markers."""

from __future__ import annotations

import base64
import hmac
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple


class KnownKey(NamedTuple):
    marker: str  # empty, @cert-authority or @revoked
    key_type: str
    key: str  # base64
    file: str


def _matches(name: str, patterns: list[str]) -> bool:
    # Brackets are literal in ssh's patterns, where they enclose a name that has a port.
    hits = [pattern for pattern in patterns if fnmatchcase(name, pattern.removeprefix("!").replace("[", "[[]"))]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


class KnownHosts:
    def __init__(self, paths: Iterable[str]) -> None:
        self._plain: defaultdict[str, list[KnownKey]] = defaultdict(list)
        self._patterns: list[tuple[list[str], KnownKey]] = []
        self._hashed: list[tuple[bytes, bytes, KnownKey]] = []
        for path in map(os.path.expanduser, paths):
            with suppress(OSError):
                for line in Path(path).read_text(errors="replace").splitlines():
                    with suppress(ValueError):  # ssh skips a damaged line too
                        self._add(line.split(), path)

    def _add(self, words: list[str], file: str) -> None:
        if not words or words[0].startswith("#"):
            return
        marker = words.pop(0) if words[0].startswith("@") else ""
        names, key_type, key = words[:3]
        entry = KnownKey(marker, key_type, key, file)
        if names.startswith("|1|"):
            salt, digest = map(base64.b64decode, names[3:].split("|"))
            self._hashed.append((salt, digest, entry))
        elif set(names) & set("*?!"):
            self._patterns.append((names.lower().split(","), entry))
        else:
            for name in names.lower().split(","):
                self._plain[name].append(entry)

    def entries(self, name: str) -> list[KnownKey]:
        """Return the entries for a name, which is `[host]:port` for any port but 22."""
        name = name.lower()
        encoded = name.encode()
        return [
            *self._plain.get(name, []),
            *(entry for patterns, entry in self._patterns if _matches(name, patterns)),
            *(entry for salt, digest, entry in self._hashed if hmac.digest(salt, encoded, "sha1") == digest),
        ]
