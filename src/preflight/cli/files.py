"""Writing files so that nothing is lost: not an input, not another output, and not the old content on a failure."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from glob import glob

from preflight.errors import InputError
from preflight.options import Options

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_NAME_INPUT_FILES = (
    *("PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "SLURM_HOSTFILE", "PE_HOSTFILE"),
    *("NCCL_CONF_FILE", "NCCL_TOPO_FILE", "DS_ENV_FILE"),
)
_USUAL_INPUT_FILES = ("/etc/hosts", "/etc/nccl.conf", "~/.nccl.conf", ".deepspeed_env", "~/.deepspeed_env")


def _scratch_path(path: str) -> str:
    """Return a name beside the file, so that the rename is atomic, with an ending that no collector reads."""
    folder, name = os.path.split(os.path.realpath(path))
    return os.path.join(folder, f".{name[:200]}.{os.urandom(4).hex()}.tmp")


def _is_special(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def has_content(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def is_same_file(one: str, other: str) -> bool:
    """Tell whether writing one path would replace the other, now or later. A device or a pipe loses nothing."""
    if os.path.exists(one) and os.path.exists(other):
        return os.path.isfile(one) and os.path.samefile(one, other)
    return os.path.realpath(one) == os.path.realpath(other)


def files_read(options: Options) -> list[str]:
    """Return the paths that a check may read on this machine, besides those of --hosts, --exclude and --previous."""
    environ = {**os.environ, **options.env}
    in_variables = [environ.get(name) for name in _NAME_INPUT_FILES]
    in_options = [*options.identity, *options.require_path, options.python, options.init_file, options.pod_template]
    return [*filter(None, [*in_variables, *in_options]), *_USUAL_INPUT_FILES, *glob(os.path.expanduser("~/.ssh/*"))]


def check_writable(path: str, inputs: Iterable[str] = ()) -> None:
    """Refuse a path that is a mistake. A full disk is none: it is reported on writing, and costs no run."""
    if os.path.isdir(path):
        raise InputError(f"cannot write {path}: it is a folder")
    if any(os.path.isfile(other) and is_same_file(path, other) for other in inputs):
        raise InputError(f"will not write {path}: it is an input of this run")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise InputError(f"cannot write {path}: Permission denied")
    if not _is_special(path):
        try:
            open(scratch := _scratch_path(path), "x").close()
            os.unlink(scratch)
        except OSError as error:
            if error.errno not in DISK_FULL:
                raise InputError(f"cannot write {path}: {error.strerror}") from None


def replace_file(path: str, pieces: Iterable[str]) -> None:
    """Write a file so that a reader sees the old content or the new. A device or a pipe is written in place."""
    scratch = path if _is_special(path) else _scratch_path(path)
    try:
        with open(scratch, "w", encoding="utf-8", errors="replace") as file:
            file.writelines(pieces)
            if scratch == path:
                return
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, scratch)
        os.replace(scratch, os.path.realpath(path))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if scratch != path:
            with suppress(OSError):
                os.unlink(scratch)
