"""Make ready for COMMAND, start its keeper, and hand the connection from the login node over to that."""

from __future__ import annotations

import array
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from . import boot, cleanup, deadline, listener, processes, storage
from .channel import Channel
from .host import INHERITED_FILE_LIMIT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_SEARCH_SECONDS = 20
_keeper: subprocess.Popen[bytes] | None = None


def _path() -> str:
    """Return the PATH with the job's interpreter first, as an activated environment has it."""
    path = os.environ.get("PATH", os.defpath)
    folder, name = os.path.split(sys.executable)
    return path if shutil.which(name, path=path) == sys.executable else folder + os.pathsep + path


def prepare(program: str, folder: str) -> dict[str, object]:
    """Enter the login node's current folder where this node has it, and look for the program."""
    entered = False
    if folder not in storage.stalled:
        with suppress(OSError):
            os.chdir(folder)
            entered = True
    # A search that a dead mount holds up does not show that the program is missing.
    search = {"found": lambda: bool(shutil.which(program, path=_path()))}
    found = bool(storage.stalled) or deadline.run_each(search, _SEARCH_SECONDS).get("found", True)
    return {
        "found": found,
        "entered": entered,
        "path": _path(),
        "slurm_step": os.environ.get("SLURM_STEP_ID", ""),
        "slurm_node": os.environ.get("SLURMD_NODENAME", os.uname().nodename),
        "slurm_variables": [name for name in os.environ if name.startswith("SLURM_")],
    }


def start_keeper(name: str, token: str, node: int) -> Any:
    """Free all that the checks still hold, and start the keeper. Return the port on which it answers other nodes."""
    global _keeper
    cleanup.run()
    listener.close_all()
    processes.adopt_orphans()
    # Through a pipe, Python would hold its output back.
    env = {"PYTHONUNBUFFERED": "1", **os.environ, "PATH": _path(), "PWD": os.getcwd()}
    env.update(storage.whole_search_paths)
    if "PATH" in storage.whole_search_paths:
        env["PATH"] = os.path.dirname(sys.executable) + os.pathsep + env["PATH"]
    pipe = subprocess.PIPE
    arguments = [sys.executable, "-S", *boot.python_arguments("keeper")]
    _keeper = subprocess.Popen(arguments, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True)
    assert _keeper.stdin and _keeper.stdout
    channel = Channel(_keeper.stdout.fileno(), _keeper.stdin.fileno())
    while channel.read_line(boot.ABANDONED_SECONDS) != boot.READY.encode():
        pass
    channel.write(boot.packed_sources())
    channel.send({"name": name, "token": token, "node": node, "env": env, "file_limit": INHERITED_FILE_LIMIT})
    return channel.receive(boot.ABANDONED_SECONDS)


def attach(channel: Channel, request_id: int, name: str, stop_timeout: float) -> NoReturn:
    """Give the keeper this agent's connection, and exit when it has no more use for it. Raises OSError.

    The agent must stay until then, since srun and container runtimes take its exit for the end of the task.
    """
    with socket.socket(socket.AF_UNIX) as keeper:
        keeper.connect(f"\0{name}")
        if processes.user_of_peer(keeper) != os.geteuid():
            raise PermissionError("another user's process has the keeper's name")
        for number in processes.SCHEDULER_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        descriptors = array.array("i", channel.give_up())
        with suppress(OSError):
            keeper.sendmsg([b"%d" % request_id], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)])
            keeper.recv(1)
    with suppress(subprocess.TimeoutExpired):
        if _keeper and _keeper.wait(0.5):  # it was killed, and the job is now below this process
            os.close(descriptors[1])
            processes.end_descendants(stop_timeout)
    os._exit(0)
