"""Find out why a multi-node PyTorch job will not start, before launching it."""

from __future__ import annotations

from importlib import import_module

from preflight.errors import InputError
from preflight.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from preflight.api import run
    from preflight.model.report import Report
    from preflight.saved import load_report

__all__ = ["InputError", "Report", "__version__", "load_report", "run"]

# Loaded on first use, so that `preflight --help` does not wait for paramiko.
_HOMES = {"run": "api", "Report": "model.report", "load_report": "saved"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'preflight' has no attribute {name!r}")
    return getattr(import_module(f"preflight.{_HOMES[name]}"), name)
