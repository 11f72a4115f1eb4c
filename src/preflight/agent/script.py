"""The script that COMMAND names, as this node has it."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from contextlib import suppress
from functools import partial

from . import deadline, storage

_CHUNK_BYTES = 1 << 20
_USES_TORCH = re.compile(
    rb"^(import|from) +(torch|lightning|pytorch_lightning|deepspeed|accelerate)\b|^[^#\n]{0,200}\btorchrun +[-\\$]",
    re.M,
)


def read(path: str, folder: str) -> dict[str, object]:
    with suppress(OSError):  # without that folder, the job runs in this one too
        os.chdir(folder)
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # Python runs a folder too, and a pipe must be left to the job
            return {"path": path}
        with open(path, "rb") as file:
            start = file.read(_CHUNK_BYTES)
            if start.startswith(b"\x7fELF"):  # two builds of one program differ
                return {"path": path}
            digest, size = hashlib.sha256(start), len(start)
            for chunk in iter(lambda: file.read(_CHUNK_BYTES), b""):
                digest.update(chunk)
                size += len(chunk)
    except OSError as error:
        return {"path": path, "problem": error.strerror or str(error)}
    return {"path": path, "sha256": digest.hexdigest(), "size": size, "uses_torch": bool(_USES_TORCH.search(start))}


def describe(path: str | None, others: list[str], folder: str, timeout: float) -> list[object]:
    """Read the scripts in a process of their own, since their file system may hang. The others need not exist."""
    paths = [
        own
        for own in dict.fromkeys(filter(None, [path, *others]))
        if not storage.stalled & {folder, os.path.join(folder, own)}  # the facts have shown that
    ]
    found = deadline.run_each({own: partial(read, own, folder) for own in paths}, timeout)
    answers = [found.get(own, {"path": own, "is_late": True}) for own in paths]
    return [answer for answer in answers if answer["path"] == path or "problem" not in answer]
