"""Start a module of this package in another Python process, with no file to load it from."""

from __future__ import annotations

import gc
import os
import sys
import zlib
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False  # importing typing would add a tenth to the agent's start-up
if TYPE_CHECKING:
    from types import ModuleType

PACKAGE = "preflight_agent"
READY = "preflight-agent-ready"
TOO_OLD = "preflight-agent-too-old"
# Exit after this long with no message from the login node. A running job has timeouts of its own.
ABANDONED_SECONDS = 45

# Any Python can parse this, so that an old one can say what it is.
_FIRST_STAGE = """\
import os, sys
sys.path[:] = [entry for entry in sys.path if entry]
if sys.version_info < (3, 8):
    sys.exit(os.write(1, ("\\n{too_old} %s is Python %s\\n" % (sys.executable, sys.version.split()[0])).encode()) and 1)
import _signal, zlib
_signal.alarm({patience})
os.write(1, b"\\n{ready}\\n")
packed = b""
while len(packed) < {size}:
    packed += os.read(0, {size} - len(packed)) or os._exit(1)
_signal.alarm(0)
parts = zlib.decompress(packed).decode().split("\\0")
sources = dict(zip(parts[::2], parts[1::2]))
exec(sources["boot"])
start(sources, packed, "{module}")
"""

_packed = b""


def packed_sources() -> bytes:
    """This package's source, as the first stage expects it on standard input."""
    global _packed
    if not _packed:
        folder, parts = os.path.dirname(__file__), []
        for name in sorted(os.listdir(folder)):
            if name.endswith(".py"):
                with open(os.path.join(folder, name), encoding="utf-8") as source:
                    parts += [name[:-3], source.read()]
        _packed = zlib.compress("\0".join(parts).encode())
    return _packed


def python_arguments(module: str) -> list[str]:
    """Arguments that make an interpreter run `main()` of a module. -B keeps it from writing bytecode."""
    first_stage = _FIRST_STAGE.format(
        ready=READY, too_old=TOO_OLD, patience=ABANDONED_SECONDS, size=len(packed_sources()), module=module
    )
    return ["-B", "-c", first_stage]


class _MemoryImporter:
    """Compiles a module only when it is imported, since most runs need only some of them."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = {f"{PACKAGE}.{name}": source for name, source in sources.items()}
        self._sources[PACKAGE] = ""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        return ModuleSpec(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self._sources[module.__name__], f"<{module.__name__}>", "exec"), module.__dict__)


def start(sources: dict[str, str], packed: bytes, module: str) -> None:
    global _packed
    _packed = packed
    gc.set_threshold(20_000)  # above what the imports allocate, so that no collection slows the start
    sys.meta_path.insert(0, _MemoryImporter(sources))
    sys.modules[f"{PACKAGE}.boot"] = sys.modules["__main__"]  # the first stage ran this file there
    __import__(f"{PACKAGE}.{module}", fromlist=["main"]).main()
