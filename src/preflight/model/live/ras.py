"""The report of NCCL's RAS service, and the releases from which it is safe to ask."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import msgspec

from preflight.model.nccl.versions import Version, spell

DEFAULT_PORT = 28028
_FIRST_WITH_RAS: Version = (2, 24, 0)
_FIRST_SAFE: Version = (2, 29, 2)  # it fixed the last of two crashes that a query causes
_CRASHES_AGAIN: tuple[Version, ...] = ((2, 29, 7),)


@dataclass(frozen=True, slots=True)
class RasRank:
    host: str
    pid: int
    collective_counts: dict[str, int] = field(default_factory=dict)  # of launches, by kind


@dataclass(frozen=True, slots=True)
class RasCommunicator:
    """Only the ranks that answered. RAS can name the wrong rank as missing, so that list is not read."""

    hash: str
    ranks: list[RasRank]


@dataclass(frozen=True, slots=True)
class RasReport:
    communicators: list[RasCommunicator]


def refusal(release: list[int]) -> str:
    """Return why this release of NCCL must not be asked, or nothing."""
    if len(release) != 3:
        return "the release of NCCL is unknown, and a query can crash some"
    version = (release[0], release[1], release[2])
    if version < _FIRST_WITH_RAS:
        return f"NCCL {spell(version)} does not have it"
    return f"a query can crash NCCL {spell(version)}" if version < _FIRST_SAFE or version in _CRASHES_AGAIN else ""


def parse_report(reply: str) -> RasReport | None:
    """Read the JSON among the lines of a reply."""
    found = re.search(r"^\{$.*?^\}", reply, re.MULTILINE | re.DOTALL)
    try:
        return msgspec.json.decode(found[0], type=RasReport) if found else None
    except (ValueError, RecursionError):
        return None
