"""What a node accepts from node 0 under `preflight gate`, whose port anyone on the network may have taken."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from preflight.gate.destinations import Destinations
from preflight.model.calls import CALLS
from preflight.model.frameworks import VARIABLES
from preflight.options import Options, is_setting
from preflight.redaction import holds_secret

# NCCL, Gloo and libfabric say in a variable's name that its value is a file to read or write, or code to load.
_NAMES_A_FILE = re.compile(r"(FILE|FILENAME|PATH|DIR|FOLDER|PREFIX|PLUGIN|LIB|LIBRARY|CONFIG|SCRIPT|CMD)S?(_|$)")
# NCCL connects to the address in these by itself.
_NAMES_A_PEER = re.compile(r"CCL_(COMM_ID|RAS_ADDR)$")
# Numbers, words and lists of them. A slash only comes before a number, as in 10.0.0.0/8.
_PLAIN_VALUE = re.compile(r"(?![./])([\w ,;:.=^+%@\[\]-]|/(?=\d))*")
_SCRATCH_NAME = re.compile(r"\.preflight-[\w-]+")


class Refused(Exception):
    """Node 0 has asked for something that it may not."""


def _is_advised(name: str) -> bool:
    """Tell whether a variable is of a kind that preflight recommends."""
    places = name in ("MASTER_ADDR", "MASTER_PORT", *VARIABLES) or name.endswith("_VISIBLE_DEVICES")
    return name.isidentifier() and (places or is_setting(name))


def _is_harmless(name: str, value: str) -> bool:
    if _NAMES_A_FILE.search(name) or _NAMES_A_PEER.search(name):
        # An empty value turns one of NCCL's variables off, even where nccl.conf sets it.
        return not value or (value == "none" and name.endswith("_PLUGIN"))
    return bool(_PLAIN_VALUE.fullmatch(value))


def check_settings(env: Mapping[str, str], unset: Iterable[str], own: Mapping[str, str]) -> None:
    """Refuse a change that could name a file, a library or a command. `own` is the node's environment."""
    for name, value in env.items():
        # Accepting a secret would confirm a guess at it.
        is_unchanged = own.get(name) == value and not holds_secret(name, value)
        if not is_unchanged and not (_is_advised(name) and _is_harmless(name, value)):
            raise Refused(f"node 0 may not set {name}")
    for name in unset:
        if not _is_advised(name):
            raise Refused(f"node 0 may not unset {name}")


def _mappings(value: object) -> Iterator[dict[str, object]]:
    """Yield the arguments of a call, and those of the tasks inside it."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _mappings(item)


def _check_init_path(call: str, path: str, init_file: str | None) -> None:
    """Let the init file be looked at, and only a scratch file beside it be made and removed."""
    is_scratch = init_file and path.startswith(f"{init_file}.preflight-") and "/" not in path.removeprefix(init_file)
    if not (is_scratch or (path == init_file and call == "initfile.inspect")):
        raise Refused(f"{path} is not this node's --init-file")


def _check_among(asked: object, allowed: Sequence[str], what: str) -> None:
    for item in asked if isinstance(asked, list) else [None]:
        if item not in allowed:
            raise Refused(f"node 0 asked for {item}, which is not {what}")


def _texts(value: object) -> Iterator[str]:
    """Yield every string in the arguments of a call, but for variables, which have a rule of their own."""
    if isinstance(value, str):
        yield value
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "env"]
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)


def check_destinations(call: str, arguments: Mapping[str, object], destinations: Destinations) -> None:
    """Refuse a call that would connect to anything but a node of the job."""
    connects = CALLS[call].connects
    try:
        for ip, port in connects(arguments) if connects else ():
            if objection := destinations.objection(ip, port):
                raise Refused(f"without PREFLIGHT_TOKEN, node 0 may not have {ip} port {port} probed: {objection}")
    except (LookupError, TypeError, ValueError, AttributeError):
        raise Refused("node 0 sent addresses in an unknown form") from None


def checked_arguments(
    call: str, arguments: Mapping[str, object], options: Options, own: Mapping[str, str]
) -> dict[str, object]:
    """Return what the agent may get. Refuse a call that is not the survey's, or goes beyond the node's own flags."""
    if call not in CALLS or not CALLS[call].gate:
        raise Refused(f"node 0 may not call {call}")
    for given in _mappings(arguments):
        env, unset = given.get("env", {}), given.get("unset", [])
        if not isinstance(env, dict) or not isinstance(unset, list):
            raise Refused("node 0 sent settings in an unknown form")
        check_settings({name: str(value) for name, value in env.items()}, map(str, unset), own)
    if call.startswith("initfile."):
        _check_init_path(call, str(arguments.get("path")), options.init_file)
        return dict(arguments)
    if call == "host.facts":
        if "templates" in arguments:  # they could set any variable, and read any back
            raise Refused("node 0 may not expand this node's variables")
        _check_among(arguments.get("required", []), options.require_path, "in this node's --require-path")
        return {**arguments, "folder": os.curdir, "script": options.script or ""}
    if call in ("storage.plant", "storage.look"):
        folders = arguments.get("folders", []), [arguments["folder"]] if "folder" in arguments else []
        for asked in folders:
            _check_among(asked, options.checkpoint_dir, "in this node's --checkpoint-dir")
        names = arguments.get("names", []), [arguments["name"]] if "name" in arguments else []
        if not all(isinstance(own, list) and all(_SCRATCH_NAME.fullmatch(str(name)) for name in own) for own in names):
            raise Refused("node 0 may name only scratch files")
        return dict(arguments)
    if call == "needs.describe":
        _check_among(arguments.get("variables"), VARIABLES, "a variable of a framework")
    if call == "script.describe":  # each node reads the script of its own COMMAND
        return {**arguments, "path": options.script, "others": options.other_scripts, "folder": os.curdir}
    if call == "accelerate_file.describe":
        return {**arguments, "path": options.accelerate.config_file if options.accelerate else "", "folder": os.curdir}
    if call == "needs.missing":
        _check_among(arguments.get("modules"), options.require_import, "in this node's --require-import")
        return {**arguments, "folder": os.curdir}  # an import runs code, so node 0 does not choose where it is found
    for text in _texts(dict(arguments)):
        if "/" in text or text == os.pardir:
            raise Refused(f"node 0 may not name the path {text}")
    return dict(arguments)
