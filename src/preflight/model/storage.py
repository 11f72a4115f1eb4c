"""What became of trying the job's paths, and which nodes share a folder."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

NO_ANSWER = "no answer"
# A "cache" is Triton's or Inductor's default folder. A "chosen cache" is one that a variable names.
# "programs" are on the PATH, and "libraries" on PYTHONPATH or LD_LIBRARY_PATH.
Use = Literal[
    "required", "working", "script", "settings", "cache", "chosen cache", "temporary", "checkpoints",
    "programs", "libraries",
]  # fmt: skip

_NETWORK_KINDS = {
    *("nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "wekafs", "panfs", "cifs", "smb3", "afs", "pvfs2"),
    *("glusterfs", "ceph-fuse", "juicefs", "sshfs", "s3fs", "gcsfuse", "rclone", "daos", "quobyte"),  # through FUSE
}
_LOCAL_KINDS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "ramfs", "overlay"}
_ALL_PAIRS_UP_TO = 16


@dataclass(frozen=True, slots=True)
class PathState:
    path: str
    use: Use = "checkpoints"
    error: str = ""  # the name of an errno, or NO_ANSWER
    message: str = ""
    kind: str = ""  # of the file system
    source: str = ""  # what is mounted
    free: int | None = None  # None where the file system does not say
    tried_in: str = ""  # for a folder that does not exist yet, the nearest above it that does
    seen: list[str] = field(default_factory=list)  # of the other nodes' scratch files

    @property
    def exists(self) -> bool:
        return self.tried_in in ("", self.path)

    @property
    def is_on_network(self) -> bool:
        return self.kind.removeprefix("fuse.") in _NETWORK_KINDS or (self.kind[:4] == "fuse" and ":/" in self.source)

    @property
    def is_local(self) -> bool:
        """No cache can hide a file here. An unknown kind of file system is neither local nor on the network."""
        return self.kind in _LOCAL_KINDS


@dataclass(frozen=True, slots=True)
class FolderTrial:
    """Each node wrote a scratch file in a --checkpoint-dir, and looked for those of its partners."""

    states: dict[str, PathState]
    sees: dict[str, set[str]]  # whose files each node saw. It lacks the nodes that could not write or look.

    def groups(self) -> Iterator[list[str]]:
        """Yield the groups of nodes that are joined by seeing each other's files."""
        grouped = set[str]()
        for first in self.sees:
            if first not in grouped:
                group = [first]
                grouped.add(first)
                for node in group:
                    joining = sorted(peer for peer in self.sees[node] - grouped if node in self.sees.get(peer, ()))
                    grouped.update(joining)
                    group += joining
                yield group


def partners(nodes: Sequence[str], at: int) -> set[str]:
    """Return whose files a node looks for. Powers of two reach past any run of bad nodes, with few look-ups."""
    total = len(nodes)
    steps = range(1, total) if total <= _ALL_PAIRS_UP_TO else [1 << bit for bit in range((total - 1).bit_length())]
    return {nodes[(at + sign * step) % total] for step in steps for sign in (1, -1)}
