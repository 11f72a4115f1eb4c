"""Find out why a multi-node PyTorch job will not start, hangs or has failed."""

from __future__ import annotations

from importlib import import_module

from preflight.errors import InputError
from preflight.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from preflight.library import Report, load_report, run

__all__ = ["InputError", "Report", "__version__", "load_report", "run"]


def __getattr__(name: str) -> object:
    """Load the rest on first use, so that `preflight --help` does not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module 'preflight' has no attribute {name!r}")
    return getattr(import_module("preflight.library"), name)
