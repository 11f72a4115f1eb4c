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
            digest, size = hashlib.sha256(start), len(start)
            for chunk in iter(lambda: file.read(_CHUNK_BYTES), b""):
                digest.update(chunk)
                size += len(chunk)
    except OSError as error:
        return {"path": path, "problem": error.strerror or str(error)}
    return {"path": path, "sha256": digest.hexdigest(), "size": size, "uses_torch": bool(_USES_TORCH.search(start))}


def describe(path: str | None, folder: str, timeout: float) -> object:
    """Read the script in a process of its own, since its file system may hang."""
    if not path or storage.stalled & {folder, os.path.join(folder, path)}:  # the facts have shown that
        return {"path": ""}
    late = {"path": path, "problem": f"it could not be read in {timeout:g} s"}
    return deadline.run_each({path: partial(read, path, folder)}, timeout).get(path, late)
