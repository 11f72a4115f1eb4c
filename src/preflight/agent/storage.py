"""The folders that the job reads and writes. An answer on a path that failed has `error`, the name of its errno."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress
from functools import partial

from . import deadline

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    Answer = dict[str, Any]

NO_ANSWER = "no answer"
_BLOCK = b"\1" * 4096  # a smaller file may fit into its inode
_UNSUPPORTED = (errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS)
_OPTIONAL = ("settings", "working", "script", "cache")  # nothing is said of these where they are absent
_SEARCH_PATHS = {"PATH": "programs", "PYTHONPATH": "libraries", "LD_LIBRARY_PATH": "libraries"}
_OF_THE_SYSTEM = ("/usr/", "/bin/", "/sbin/", "/lib/", "/lib64/")  # the login itself has shown that these answer

whole_search_paths: dict[str, str] = {}  # as the job gets them, where the checks do without a folder
stalled: set[str] = set()  # the paths that gave no answer, which nothing touches again
_forks: list[deadline.Fork] = []  # those that hold scratch files


def _mount_of(path: str) -> dict[str, str]:
    """Return the type and the source of the file system that holds a path, without touching the path."""
    found, longest = {}, ""
    with open("/proc/self/mounts", errors="replace") as mounts:
        for source, point, kind, *_ in (line.split(" ") for line in mounts):
            point = point.replace("\\040", " ").rstrip("/") + "/"
            if f"{path}/".startswith(point) and len(point) >= len(longest):
                found, longest = {"kind": kind, "source": source}, point
    return found


def _failure(error: OSError) -> Answer:
    return {"error": errno.errorcode.get(error.errno or 0, "EIO"), "message": error.strerror or str(error)}


def described(path: str, attempt: Callable[[str], Answer | None]) -> Answer:
    """Try something on a path, and add the room and the mount there."""
    answer: Answer = {"path": path}
    try:
        answer.update(attempt(path) or {})
    except OSError as error:
        answer.update(_failure(error))
    place = answer.get("tried_in", path)
    with suppress(OSError):
        answer.update(_mount_of(os.path.realpath(place)))
        usage = os.statvfs(place)  # no cache answers this for a dead server
        if usage.f_blocks:  # a tmpfs without a limit, or an object store, reports none
            answer["free"] = usage.f_bavail * usage.f_frsize
    return answer


def unanswered(path: str) -> Answer:
    stalled.add(path)
    return {"path": path, "error": NO_ANSWER, **_mount_of(os.path.abspath(path))}


def refresh(folder: str) -> None:
    """Open a folder, which makes an NFS client check what it has cached of it."""
    with os.scandir(folder) as entries:
        next(entries, None)


def _read(path: str) -> None:
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        refresh(path)
    elif stat.S_ISREG(mode):
        with open(path, "rb", buffering=0) as file:
            file.read(1)
    elif not os.access(path, os.R_OK):  # opening a pipe or a device could block or act
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def _write_unnamed(folder: str) -> None:
    try:
        descriptor = os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:  # the kernel says that only after it has checked the permissions
            raise
    else:
        with open(descriptor, "wb") as file:
            file.write(_BLOCK)


def _try_each(uses: list[tuple[str, str]], timeout: float) -> list[Answer]:
    """Try each path for its use. The answer spells the path as it was given."""
    places = {(use, path): os.path.expanduser(path) if use == "required" else path for use, path in uses}
    tasks = {
        f"{use} {path}": partial(described, place, _write_unnamed if use == "temporary" else _read)
        for (use, path), place in places.items()
    }
    found = deadline.run_each(tasks, timeout)
    return [
        {**(found.get(f"{use} {path}") or unanswered(place)), "use": use, "path": path}
        for (use, path), place in places.items()
    ]


def _caches(temporary: str) -> list[tuple[str, str]]:
    """Return the folders of Triton's and Inductor's compiled kernels."""
    triton = os.path.join(os.environ.get("TRITON_HOME") or os.path.expanduser("~"), ".triton")
    defaults = {"TRITON_CACHE_DIR": triton, "TORCHINDUCTOR_CACHE_DIR": temporary}
    return [
        ("chosen cache", os.environ[name]) if os.environ.get(name) else ("cache", default)
        for name, default in defaults.items()
    ]


def _searched() -> list[tuple[str, str]]:
    entries = ((use, entry) for name, use in _SEARCH_PATHS.items() for entry in os.environ.get(name, "").split(":"))
    return [(use, entry) for use, entry in entries if entry[:1] == "/" and not f"{entry}/".startswith(_OF_THE_SYSTEM)]


def _stop_searching_stalled() -> None:
    """Every child of the agent would hang on such a folder, and so would the other checks."""
    for name in _SEARCH_PATHS:
        entries = os.environ.get(name, "").split(":")
        if not stalled.isdisjoint(entries):
            whole_search_paths[name] = os.environ[name]
            os.environ[name] = ":".join(entry for entry in entries if entry not in stalled)


def survey(required: Sequence[str], working: str, script: str, settings: list[str], timeout: float) -> list[Answer]:
    """Try the paths that the job reads, and its temporary folder. This puts no name into any folder."""
    chosen = filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP")))
    temporary, *others = dict.fromkeys([*chosen, "/tmp", "/var/tmp", "/usr/tmp"])  # in the order of Python's tempfile
    uses = [
        *(("required", path) for path in required),
        *([("script", os.path.join(working, script))] if script else []),
        *(("settings", path) for path in settings),
        *([("working", working), *_caches(temporary)] if working else []),
        *_searched(),
        ("temporary", temporary),
    ]
    answers = [a for a in _try_each(uses, timeout) if a["use"] not in _SEARCH_PATHS.values() or a["path"] in stalled]
    _stop_searching_stalled()
    if answers[-1].get("error") not in (None, NO_ANSWER):
        others.append(working if any(a["use"] == "working" and "error" not in a for a in answers) else os.curdir)
        answers += _try_each([("temporary", folder) for folder in others], timeout)
    return [answer for answer in answers if answer.get("error") != "ENOENT" or answer["use"] not in _OPTIONAL]


def create(path: str) -> int:
    """Make a scratch file that lasts as long as this fork, and return its descriptor."""
    deadline.about_to_write()
    descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o644)
    deadline.undo.callback(os.unlink, path)
    return descriptor


def keep(tasks: dict[str, Callable[[], object]], timeout: float) -> dict[str, Any]:
    """Run tasks whose scratch files stay until `release`. Return the results of those that finish in time."""
    fork = deadline.Fork(tasks, timeout)
    _forks.append(fork)
    return fork.results


def release(timeout: float) -> None:
    """Remove the scratch files."""
    while _forks:
        _forks.pop().end(timeout)


def _nearest_folder(path: str) -> str:
    """Return a path, or else the folder in which the job would create it."""
    parent = os.path.dirname(path)
    if parent == path or os.path.lexists(path):
        return path
    nearest = _nearest_folder(parent)
    with suppress(OSError):
        refresh(nearest)  # the client may remember that the name was missing
    return path if os.path.lexists(path) else nearest


def _plant(name: str, folder: str) -> Answer:
    nearest = _nearest_folder(folder)
    try:
        # Closed at once, since an object store shows a file only then.
        with open(create(os.path.join(nearest, name)), "wb") as file:
            file.write(_BLOCK)
            file.flush()
            try:
                os.fsync(file)  # NFS reports a full disk or quota no sooner
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
    except OSError as error:
        return {"tried_in": nearest, **_failure(error)}
    return {"tried_in": nearest}


def plant(folders: list[str], name: str, timeout: float) -> list[Answer]:
    """Write a scratch file in each folder. Its name ends in the folder's number, since two may be the same."""
    paths = {f"{name}-{at}": os.path.expanduser(folder) for at, folder in enumerate(folders)}
    found = keep({own: partial(described, path, partial(_plant, own)) for own, path in paths.items()}, timeout)
    return [found.get(own) or unanswered(path) for own, path in paths.items()]


def _look(names: list[str], folder: str) -> Answer:
    nearest, seen = _nearest_folder(folder), []
    with suppress(PermissionError):
        refresh(nearest)
    for name in names:
        with suppress(FileNotFoundError):
            with suppress(PermissionError):  # it is there, and another user's
                _read(os.path.join(nearest, name))
            seen.append(name)
    return {"seen": seen}


def look(folder: str, names: list[str], timeout: float) -> Answer:
    """Read other nodes' scratch files. `seen` holds the names of those that are there."""
    path = os.path.expanduser(folder)
    task = partial(described, path, partial(_look, names))
    return deadline.run_each({path: task}, timeout).get(path) or unanswered(path)
