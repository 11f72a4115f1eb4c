"""The job's torch and its NCCL or RCCL, examined without importing torch."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from importlib.machinery import PathFinder

from .files import read
from .host import LOGIN_ENVIRONMENT
from .readers import Readers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Python reads these only as it starts, which the agent did before it had the job's variables.
_CHANGE_IMPORTS = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "HOME")

library = ""  # the path of NCCL or RCCL, once `describe` has found it


def _torch_folder() -> str:
    # Other finders serve editable installs.
    for finder in (PathFinder, *sys.meta_path):
        spec = finder.find_spec("torch", None) if hasattr(finder, "find_spec") else None
        if spec and spec.origin:  # a folder without __init__.py has none
            return os.path.dirname(str(spec.origin))
    return ""


def locate() -> dict[str, str]:
    """Return the paths of torch and of the NCCL wheel's library, as this interpreter finds them."""
    wheels = (os.path.join(folder, "nvidia/nccl/lib/libnccl.so.2") for folder in sys.path)
    return {"torch": _torch_folder(), "wheel": next(filter(os.path.exists, wheels), "")}


def _locate_as_job(timeout: float) -> Any:
    if all(os.environ.get(name) == LOGIN_ENVIRONMENT.get(name) for name in _CHANGE_IMPORTS):
        return locate()
    from . import children

    return children.ask("software.locate", timeout, {})


def _describe_torch(folder: str) -> dict[str, str]:
    text = read(os.path.join(folder, "version.py"))
    values = dict(re.findall(r"^(__version__|cuda|hip)\b[^=\n]*= *['\"]([^'\"]*)", text, re.MULTILINE))
    return {
        "version": values.get("__version__", "unknown"),
        "cuda": values.get("cuda", ""),
        "hip": values.get("hip", ""),
    }


def _linked(library: str, timeout: float) -> str:
    """Return ldd's list of what the loader would give a library. It is empty where ldd cannot tell."""
    if not os.path.isabs(library) or not os.path.exists(library):
        return ""
    from . import children

    try:
        status, listing = children.run(["ldd", library], timeout)
    except OSError:
        return ""
    return "" if status else listing


def _shared_nccl() -> str:
    """Return the libnccl that the loader would give any program: by LD_LIBRARY_PATH, or else from ldconfig's list."""
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    paths = [os.path.join(folder, "libnccl.so.2") for folder in folders]
    with suppress(OSError), open("/etc/ld.so.cache", encoding="latin-1") as cache:
        paths += [path for path in cache.read().split("\0") if path.endswith("/libnccl.so.2")]
    return next(filter(os.path.exists, paths), "")


def _library_path(paths: dict[str, str], rocm: bool, timeout: float) -> str:
    """Follow the loader's order: a preloaded library, the one that torch is linked to, then the wheel's."""
    name, user = ("librccl", "libtorch_hip.so") if rocm else ("libnccl", "libtorch_cuda.so")
    for path in re.split("[: ]", os.environ.get("LD_PRELOAD", "")):
        if os.path.basename(path).startswith(f"{name}.so"):
            return path
    if not paths["torch"]:
        return paths["wheel"] or _shared_nccl()
    folder = os.path.join(paths["torch"], "lib")
    if listing := _linked(os.path.join(folder, user), timeout):
        if found := re.search(rf"{name}(?:-[0-9a-f]+)?\.so\S* => (/.*) \(0x", listing):
            return os.path.realpath(found[1])
        if name not in listing:  # torch has its own inside, and a wheel beside it is some other package's
            return ""
    bundled = os.path.join(folder, "librccl.so") if rocm else paths["wheel"]
    return bundled if os.path.exists(bundled) else ""


def ask_nccl(path: str, timeout: float) -> dict[str, object]:
    """Return the library's version and bootstrap address, or why it could not be asked."""
    from . import children

    try:
        return {"path": path, **children.ask_library("nccl_choice", timeout, path=path)}
    except TimeoutError:
        return {"path": path, "error": f"no answer in {timeout:g} s"}
    except children.ChildFailed as error:
        return {"path": path, "error": str(error)}


def _describe_library(paths: dict[str, str], rocm: bool, timeout: float) -> dict[str, object] | None:
    global library
    library = _library_path(paths, rocm, timeout)
    answer = ask_nccl(library, timeout) if library else None
    if rocm and answer and answer.get("status"):
        # RCCL also starts the GPU runtime in this call, so its failure need not mean that no interface matches.
        answer["error"] = f"RCCL's ncclGetUniqueId returned {answer['status']}"
    return answer


def describe(timeout: float) -> dict[str, object]:
    """Describe the torch that the job would import, and the NCCL or RCCL that it would load."""
    paths, readers = _locate_as_job(timeout), Readers()
    torch = _describe_torch(paths["torch"]) if paths["torch"] else None
    rocm = bool(torch and torch["hip"])
    nccl = readers.read("nccl", lambda: _describe_library(paths, rocm, timeout), None)
    return {"torch": torch, "nccl": nccl, "unread": readers.unread}
