"""What a Python stack says of a rank. Frames are innermost first."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile
from posixpath import basename

from preflight.model.live.readings import Frame

Stack = Sequence[Frame]

_INSTALLED = re.compile(r"/(?:site|dist)-packages/")
_STANDARD = re.compile(r"^<(?!string>|stdin>)|/lib(?:64)?/python3[\d.t]*/(?!(?:site|dist)-packages/)")
_TORCH = re.compile(r"(?:^|/)torch/")
# Where a rank waits for others. torch.distributed.checkpoint spends its time on files.
_WAITING = re.compile(r"(?:^|/)torch/(?:distributed/(?!checkpoint/|elastic/)|nn/parallel/|autograd/|cuda/)")
_C10D = "torch/distributed/distributed_c10d.py"


def _is_library(frame: Frame) -> bool:
    return bool(_STANDARD.search(frame.filename) or _TORCH.search(frame.filename))


def place(stack: Stack) -> str:
    """Return the innermost line of the user's own code, or else that of a package other than torch."""
    outside = [frame for frame in stack if not _is_library(frame)]
    # A program that is installed has only its entry point outside the packages.
    own = [frame for frame in outside if not _INSTALLED.search(frame.filename) and frame.filename.endswith(".py")]
    frame = next(iter(own or outside or stack), None)
    return f"{basename(frame.filename)}:{frame.line}" if frame else ""


def collective(stack: Stack) -> str:
    """Return the call in which the rank may wait for others, such as all_reduce or backward, or nothing."""
    if not stack or not _WAITING.search(stack[0].filename):
        return ""
    inside = list(takewhile(_is_library, stack))
    if called := [frame.name for frame in inside if frame.filename.endswith(_C10D)]:
        return called[-1]
    return "backward" if "backward" in stack[0].name else stack[0].name


def describe(stack: Stack) -> str:
    """Return a phrase such as "train.py:42 in all_reduce"."""
    if not stack:
        return ""
    name = collective(stack) or ("the data loader" if waits_for_loader(stack) else stack[0].name)
    return place(stack) if name.startswith("<") else f"{place(stack)} in {name}"


def waits_for_loader(stack: Stack) -> bool:
    return any(frame.filename.endswith("utils/data/dataloader.py") for frame in takewhile(_is_library, stack))


def loader_work(stack: Stack) -> Stack:
    """Return the frames of a loader's worker that is not idle. Those further out are copies of its parent's."""
    inner = list(takewhile(lambda frame: frame.name != "_worker_loop", stack))
    return inner if len(inner) < len(stack) and not all(map(_is_library, inner)) else []
