"""The config file that `accelerate launch` would read on this node."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from functools import partial

from . import deadline, storage
from .files import read


def _read(path: str, folder: str) -> dict[str, str]:
    with suppress(OSError):  # without that folder, the job runs in this one too
        os.chdir(folder)
    if not os.path.isfile(path):
        return {}
    return {"text": re.sub(r"(?m)(^|\s)#.*", "", read(path))}  # people write anything into comments


def describe(path: str, folder: str, timeout: float) -> dict[str, object]:
    """Read the file that is named, or else the default one. Where there is none, the answer has no text."""
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.path.expanduser(os.environ.get("HF_HOME", os.path.join(cache, "huggingface")))
    path = path or os.path.join(home, "accelerate", "default_config.yaml")
    task = partial(_read, path, "" if folder in storage.stalled else folder)
    return {
        "path": path,
        "forces_cpu": os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true", "t", "yes", "y", "on"),
        **deadline.run_each({path: task}, timeout).get(path, {"is_late": True}),
    }
