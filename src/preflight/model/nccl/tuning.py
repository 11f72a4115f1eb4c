"""What NCCL makes of the variables that choose its algorithms, protocols, buffers and channels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from preflight.model.nccl.settings import integer
from preflight.model.nccl.versions import Version

ALGO, PROTO, OOB_ENABLE, OOB_IFNAME = "NCCL_ALGO", "NCCL_PROTO", "NCCL_OOB_NET_ENABLE", "NCCL_OOB_NET_IFNAME"

_STRICT = (2, 24)  # before, NCCL passes over an unknown word, and takes a ring where nothing else is allowed
_COLLECTIVES = ("broadcast", "reduce", "allgather", "reducescatter", "allreduce")
_CHOICES = {
    ALGO: frozenset(("tree", "ring", "collnetdirect", "collnetchain", "nvls", "nvlstree", "pat")),
    PROTO: frozenset(("ll", "ll128", "simple")),
}
# The collectives of a DDP job's first step, and the algorithms that have them.
_ALGORITHMS_OF = {
    "broadcast": {"ring"},
    "allgather": {"ring", "pat", "nvls", "collnetdirect"},
    "allreduce": _CHOICES[ALGO] - {"pat"},
}
_NEED_COLLNET = {"collnetdirect", "collnetchain"}
_BUFFERS = {"NCCL_BUFFSIZE": 4 << 20, "NCCL_LL_BUFFSIZE": 512 << 10, "NCCL_LL128_BUFFSIZE": 4915200}
_SWITCHES = {"NCCL_RUNTIME_CONNECT": (1, (2, 22)), OOB_ENABLE: (0, (2, 23))}  # the default, and the first release
_LEAST_CHANNELS = ("NCCL_MIN_NCHANNELS", "NCCL_MIN_NRINGS", "NCCL_MIN_CTAS")
_MOST_CHANNELS = ("NCCL_MAX_NCHANNELS", "NCCL_MAX_NRINGS", "NCCL_MAX_CTAS")


def _allowed(name: str, value: str, version: Version) -> dict[str, frozenset[str]]:
    """Return what NCCL_ALGO or NCCL_PROTO allows each collective. Raises ValueError where NCCL rejects the value."""
    choices, is_strict = _CHOICES[name], version >= _STRICT
    allowed = dict.fromkeys(_COLLECTIVES, choices)
    for at, entry in enumerate(value.lower().split(";") if is_strict else [value.lower()]):
        parts = list(filter(None, entry.split(":"))) if is_strict else [entry]
        if not parts:
            continue
        if len(parts) == 1 and at:
            raise ValueError("every entry but the first must start with a collective")
        collectives, listed = (parts[:1], parts[1]) if len(parts) > 1 else (list(_COLLECTIVES), parts[0])
        words = frozenset(filter(None, listed.removeprefix("^").split(",")))
        if is_strict and (unknown := sorted({*collectives} - {*_COLLECTIVES} | words - choices)):
            raise ValueError(f"NCCL does not know {unknown[0]!r}")
        allowed |= dict.fromkeys(collectives, choices - words if listed.startswith("^") else choices & words)
    return allowed


def why_fatal(name: str, env: Mapping[str, str], version: Version) -> str:
    """Say why a job cannot start with this value of NCCL_ALGO or NCCL_PROTO, or return nothing."""
    if name not in env or version < _STRICT:
        return ""
    try:
        allowed = _allowed(name, env[name], version)
    except ValueError as error:
        return str(error)
    absent = set() if integer(env.get("NCCL_COLLNET_ENABLE", ""), 0) else _NEED_COLLNET
    for collective, algorithms in _ALGORITHMS_OF.items():
        if not allowed[collective] & (algorithms - absent if name == ALGO else _CHOICES[PROTO]):
            return f"it leaves no {'algorithm' if name == ALGO else 'protocol'} for {collective}"
    return ""


def neutral(name: str, version: Version) -> str:
    """Return the value that overrides one in nccl.conf, and comes closest to not setting the variable."""
    return "" if version >= _STRICT else {ALGO: "Ring,Tree", PROTO: "LL,Simple"}.get(name, "")


def is_on(name: str, env: Mapping[str, str], version: Version) -> bool:
    default, first_release = _SWITCHES[name]
    return version >= first_release and bool(integer(env.get(name, ""), default))


def effect(name: str, env: Mapping[str, str], version: Version, channels: int, has_ll128: bool) -> Hashable:
    """Return what a variable does to a rank, as far as a job stops when that differs between its ranks.

    `channels` is how many NCCL would make by itself, and `has_ll128` whether it would use that protocol.
    """
    value = env.get(name, "")
    if name == PROTO:
        try:
            allowed = _allowed(name, value, version).values() if name in env else [_CHOICES[PROTO]] * len(_COLLECTIVES)
        except ValueError:
            return value
        return tuple(own if has_ll128 else own - {"ll128"} for own in allowed)
    if name in _BUFFERS:
        return integer(value, _BUFFERS[name]) if has_ll128 or "LL128" not in name else None
    if name in _SWITCHES:
        return is_on(name, env, version)
    if name in _LEAST_CHANNELS + _MOST_CHANNELS:
        least, most = (
            [number for own in names if (number := integer(env.get(own, ""), 0)) > 0]
            for names in (_LEAST_CHANNELS, _MOST_CHANNELS)
        )
        return max([min([channels, *most]), *least])
    return None
