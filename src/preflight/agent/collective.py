"""The agent's handle on the process that holds torch, or else libnccl."""

from __future__ import annotations

from contextlib import suppress

from . import software
from .children import ChildFailed, PythonChild
from .host import INHERITED_FILE_LIMIT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SLACK_SECONDS = 10  # the spawner enforces each deadline itself; this catches a spawner that is stuck

_spawner: PythonChild | None = None


def _load(action: str, libnccl: str, timeout: float) -> Any:
    global _spawner
    _spawner = PythonChild("spawner")
    try:
        return _spawner.ask({"file_limit": INHERITED_FILE_LIMIT, "libnccl": libnccl}, timeout)
    except TimeoutError:
        return {"error": f"{action} did not finish in {timeout:g} s"}
    except ChildFailed as error:
        return {"error": f"{action} crashed with {error}"}


def load_torch(timeout: float) -> Any:
    """Start the process that imports torch, and return what it found or why it failed."""
    return _load("import torch", "", timeout)


def load_nccl(timeout: float) -> Any:
    """Start that process with the libnccl that `software.describe` found. Under `gate`, no caller may name a path."""
    return _load("loading libnccl", software.library, timeout)


def run(tasks: list[dict[str, Any]], timeout: float, related: bool) -> Any:
    """Run each task in a fresh child, and return how each ended. Related tasks stop soon after one fails."""
    assert _spawner
    return _spawner.ask({"tasks": tasks, "timeout": timeout, "related": related}, timeout + _SLACK_SECONDS)


def stop() -> None:
    """End the children of the last run, finished or not."""
    if _spawner:
        with suppress(OSError):
            _spawner.channel.send({})
