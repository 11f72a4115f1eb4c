"""The paths that the job reads, its temporary folder, its caches, and its folders for checkpoints."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from preflight.causes import Cause, incomplete, storage
from preflight.causes.job.software import NO_FILE_OR_MODULE
from preflight.checks.fault import Fault
from preflight.hosts import brief
from preflight.model.observations import Observations
from preflight.model.report import Severity
from preflight.model.storage import NO_ANSWER, FolderTrial, PathState
from preflight.options import Options
from preflight.text import size

_NO_SERVICE = {
    NO_ANSWER: storage.NO_ANSWER,
    "ESTALE": storage.STALE_HANDLE,
    **dict.fromkeys(("EIO", "ENOTCONN", "ECONNABORTED", "ESHUTDOWN", "ETIMEDOUT", "EHOSTDOWN"), storage.IO_ERROR),
}
_NO_ROOM = {"ENOSPC": storage.NO_SPACE, "EDQUOT": storage.OVER_QUOTA, "EFBIG": storage.OVER_QUOTA}
_OF_WRITING = {
    **_NO_SERVICE,
    **_NO_ROOM,
    "EROFS": storage.READ_ONLY,
    **dict.fromkeys(("ENOENT", "ENOTDIR", "ELOOP", "ENAMETOOLONG"), storage.NOT_A_FOLDER),
}
_ALWAYS_TOUCHED = ("required", "script", "settings", "libraries")
_SEARCHED_BY = {"programs": "; it is on the PATH", "libraries": "; it is on PYTHONPATH or LD_LIBRARY_PATH"}
_LITTLE_ROOM = 16 << 20
_LONGEST_SOCKET_PATH = 107
_RAY_ADDS = len("/ray/session_2025-01-01_00-00-00_000000_1234567/sockets/plasma_store")
_SHORTER_PID = 4  # Ray's process id may have that many digits fewer
_MULTIPROCESSING_ADDS = len("/pymp-12345678/listener-12345678")


def _mount(state: PathState) -> str:
    return f"{state.kind} from {state.source}" if ":" in state.source else state.kind or "an unknown file system"


def _detail(state: PathState, options: Options) -> str:
    if state.error == NO_ANSWER:
        return f"{state.path} ({_mount(state)}): no answer in {options.storage_timeout:g} s (--storage-timeout)"
    where = "" if state.exists else f" does not exist, and in {state.tried_in}"
    return f"{state.path}{where}: {state.message}"


def _fault(cause: Cause, node: str, detail: str, severity: Severity = "fail") -> Fault:
    return Fault(cause=cause, severity=severity, nodes={node: detail}, excludes=severity == "fail")


def _read_faults(node: str, state: PathState, options: Options) -> Iterator[Fault]:
    """A mount that fails stops the job only if the job is sure to touch it."""
    if state.error in _NO_SERVICE:
        is_needed = state.use in _ALWAYS_TOUCHED or (state.use == "working" and options.starts_job)
        detail = _detail(state, options) + _SEARCHED_BY.get(state.use, "")
        yield _fault(_NO_SERVICE[state.error], node, detail, "fail" if is_needed else "warn")
    elif state.use == "required" and state.error:
        yield _fault(NO_FILE_OR_MODULE, node, _detail(state, options))
    elif state.is_on_network and (state.use == "chosen cache" or (state.use == "cache" and not state.error)):
        # Most clusters have their homes on NFS, and most jobs there do well.
        severity: Severity = "warn" if state.use == "chosen cache" else "info"
        yield _fault(storage.CACHE_ON_NETWORK, node, f"{state.path} is on {_mount(state)}", severity)


def temporary_folder_faults(node: str, paths: list[PathState], options: Options) -> Iterator[Fault]:
    """Python takes the first folder that it can write to. Other programs try only the first."""
    tried = [state for state in paths if state.use == "temporary"]
    if not tried:
        return
    first, taken = tried[0], next((state for state in tried if state.error in ("", NO_ANSWER)), None)
    if taken and taken.error:
        yield _fault(storage.NO_ANSWER, node, _detail(taken, options))
    elif first.error:
        unusable = storage.TEMPORARY_FOLDER_UNWRITABLE if taken else storage.NO_TEMPORARY_FOLDER
        cause = storage.TEMPORARY_FOLDER_FULL if first.error in _NO_ROOM else _NO_SERVICE.get(first.error, unusable)
        # Schedulers pass on a TMPDIR that only the login node has.
        is_harmless = first.error == "ENOENT" and taken is not None and taken.path == "/tmp"
        instead = f"Python takes {taken.path} instead" if taken else "no other folder works either"
        detail = f"{_detail(first, options)}; {instead}"
        yield _fault(cause, node, detail, "info" if is_harmless else "warn" if taken else "fail")
    elif first.free is not None and first.free < _LITTLE_ROOM:
        yield _fault(storage.TEMPORARY_FOLDER_FULL, node, f"{first.path}: {size(first.free)} free", "warn")


def _socket_faults(observations: Observations, node: str) -> Iterator[Fault]:
    paths = observations.nodes[node].facts.paths
    taken = next((state.path for state in paths if state.use == "temporary" and not state.error), "")
    facts = observations.needs.facts.get(node) if "ray" in observations.options.framework else None
    users = [("DataLoader workers", taken, _MULTIPROCESSING_ADDS)]
    users += [("Ray", facts.ray_folder, _RAY_ADDS)] if facts else []
    for user, folder, added in users:
        length, most = len(folder.rstrip("/").encode()), _LONGEST_SOCKET_PATH - added
        if length > most:
            # Ray's other nodes take the folder of the head, and Python's later releases avoid a long one.
            is_certain = user == "Ray" and node == observations.hosts[0] and length > most + _SHORTER_PID
            detail = f"{folder} is {length} bytes long, and {most} would do for {user}"
            yield Fault(
                cause=storage.TEMPORARY_PATH_TOO_LONG, severity="fail" if is_certain else "warn", nodes={node: detail}
            )


def _writing_faults(node: str, state: PathState, options: Options) -> Iterator[Fault]:
    wanted = options.checkpoint_bytes
    if state.error:
        has_room = state.error == "ENOSPC" and state.kind == "lustre" and (state.free or 0) > _LITTLE_ROOM
        cause = storage.LUSTRE_TARGET_FULL if has_room else _OF_WRITING.get(state.error, storage.DENIED)
        yield _fault(cause, node, _detail(state, options))
    elif wanted and state.free is None:
        yield _fault(incomplete.ROOM_UNKNOWN, node, f"{state.path} is on {_mount(state)}", "warn")
    elif state.free is not None and state.free < wanted:
        detail = f"{state.path}: {size(state.free)} free, and --checkpoint-size is {options.checkpoint_size}"
        yield _fault(storage.NO_SPACE, node, detail)


def _sharing_faults(trial: FolderTrial, need: int | None) -> Iterator[Fault]:
    groups = sorted(trial.groups(), key=len, reverse=True)
    if len(groups) < 2:
        return
    keeps_first = len(groups[0]) > len(groups[1]) or (need is not None and len(groups[0]) >= need)
    is_somewhere = any(trial.states[node].exists for node in groups[0])
    for group in groups[1:] if keeps_first else groups:
        company = f"shared only among {brief(group)}" if len(group) > 1 else "shared with no other node"
        for node in group:
            state = trial.states[node]
            if is_somewhere and not state.exists:
                fault = _fault(storage.MISSING_ON_SOME, node, f"{state.path} does not exist")
            else:
                detail = f"{state.path} is on {_mount(state)}, and is {company}"
                fault = _fault(storage.NOT_SHARED, node, detail)
            yield replace(fault, excludes=keeps_first)


def _checkpoint_faults(trial: FolderTrial, options: Options) -> Iterator[Fault]:
    of_sharing = list(_sharing_faults(trial, options.need))
    # The room on a disk that should not be there at all says nothing.
    misplaced = {node for fault in of_sharing for node in fault.rules_out}
    is_somewhere = any(state.exists and not state.error for state in trial.states.values())
    for node, state in trial.states.items():
        if is_somewhere and state.error and not state.exists and state.error not in _NO_SERVICE:
            yield _fault(storage.MISSING_ON_SOME, node, f"{state.path} does not exist")
        elif node not in misplaced:
            yield from _writing_faults(node, state, options)
    yield from of_sharing


def _temporary_faults(observations: Observations) -> list[Fault]:
    """A cluster with no temporary folder anywhere is built so. That matters once some program is known to need one."""
    options, nodes = observations.options, observations.nodes
    faults = [f for node, info in nodes.items() for f in temporary_folder_faults(node, info.facts.paths, options)]
    is_needed = options.starts_job or options.framework or any(info.software.torch for info in nodes.values())
    if is_needed or sum(fault.cause is storage.NO_TEMPORARY_FOLDER for fault in faults) < len(nodes):
        return faults
    return [replace(fault, severity="info", excludes=False) for fault in faults]


def storage_faults(observations: Observations) -> Iterator[Fault]:
    options, nodes = observations.options, observations.nodes
    for node, info in nodes.items():
        for state in info.facts.paths:
            yield from _read_faults(node, state, options) if state.use != "temporary" else ()
        yield from _socket_faults(observations, node)
    yield from _temporary_faults(observations)
    for trial in observations.folders:
        faults = [fault for fault in _checkpoint_faults(trial, options) if fault.nodes.keys() <= nodes.keys()]
        # What fails on all nodes is the folder's fault. They stay in, so that the other checks go on.
        is_everywhere = {node for fault in faults for node in fault.rules_out} == nodes.keys()
        yield from (replace(fault, excludes=False) if is_everywhere else fault for fault in faults)
