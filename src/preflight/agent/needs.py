"""What a job needs besides NCCL: modules, and what the frameworks choose their addresses by."""

from __future__ import annotations

import os
import shutil
import socket
import sys
from contextlib import suppress

from . import children, deadline, netlink, storage

_ROUTE_PREFERRED_SOURCE = 7
# The frameworks ask for their route to these resolvers. Here only the kernel's table is asked, and nothing is sent.
_PUBLIC_ADDRESSES = ("8.8.8.8", "2001:4860:4860::8888")
# Those that gRPC or Python's clients use for a connection without TLS.
_PROXY_VARIABLES = ("grpc_proxy", "http_proxy", "HTTP_PROXY", "https_proxy", "all_proxy", "ALL_PROXY")
# In the job's folder, where the node has it, so that the job's own modules are found.
_IMPORT = """
import os, sys
if os.path.isdir(sys.argv[2]):
    os.chdir(sys.argv[2])
__import__(sys.argv[1])
os._exit(0)
"""


def _import_problem(module: str, folder: str, timeout: float) -> str:
    """Import a module in a process of its own: one that is there may still fail, crash or hang."""
    try:
        status, output = children.run([sys.executable, "-B", "-c", _IMPORT, module, folder], timeout)
    except TimeoutError:
        return f"the import did not finish in {timeout:g} s"
    last_line = output.strip().rpartition("\n")[2][:300]
    return (last_line or f"the import ended with status {status}") if status else ""


def missing(modules: list[str], folder: str, timeout: float) -> dict[str, str]:
    """Return what is wrong with each module that cannot be imported."""
    folder = "" if folder in storage.stalled else folder
    problems = {f"import {module}": _import_problem(module, folder, timeout) for module in modules}
    return {name: problem for name, problem in problems.items() if problem}


def _default_source(destination: str) -> str:
    with netlink.connect() as kernel:
        source = netlink.route(kernel, destination).get(_ROUTE_PREFERRED_SOURCE, b"")
    return socket.inet_ntop(socket.AF_INET if len(source) == 4 else socket.AF_INET6, source) if source else ""


def _first_listed_address(timeout: float) -> str:
    with suppress(OSError):
        status, output = children.run(["hostname", "-I"], timeout)
        if not status:
            return "".join(output.split()[:1])
    return ""


def _lacking_tools() -> dict[str, str]:
    """Look for what torch builds an extension with."""
    tools = ["ninja", *os.environ.get("CXX", "c++").split()[:1]]
    beside_python = os.path.dirname(sys.executable)
    return {tool: shutil.which(tool, path=beside_python) or "" for tool in tools if not shutil.which(tool)}


def describe(variables: list[str], timeout: float) -> dict[str, object]:
    ipv4, ipv6 = map(_default_source, _PUBLIC_ADDRESSES)
    return {
        "env": {name: os.environ[name] for name in variables if os.environ.get(name)},
        "default_ipv4": ipv4,
        "default_ipv6": ipv6,
        "first_listed": _first_listed_address(timeout),
        "lacking_tools": deadline.run_each({"tools": _lacking_tools}, timeout).get("tools", {}),
        "ray_folder": os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp",
        "proxies": [name for name in _PROXY_VARIABLES if os.environ.get(name)],  # the values can hold passwords
        "no_proxy": os.environ.get("no_proxy", os.environ.get("NO_PROXY", "")),
    }
