"""What is known of a cause, whether a probe, a log or a live job shows it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# The columns of the check matrix, in order.
Column = Literal["ssh", "host", "gpu", "rdma", "master", "out", "in", "nccl uses", "all_reduce"]
Action = Literal["configure", "network", "reboot", "replace", "retry", "none"]
# Where a job runs. That decides how a limit is raised, or a port opened.
Place = Literal["host", "docker", "slurm", "pod", "unknown"]
# What a run must have done, beyond the check of the cause's column, in order to see the cause.
Test = Literal[
    "any run",
    "comparison",  # with a node that does not have it
    "throughput", "uplink", "retransmissions", "counters", "rdma peers", "rdma throughput",
    "torch", "all_reduce", "gpu load", "init file", "c10d", "frameworks",
    "required",  # the same --require-path and --require-import
]  # fmt: skip

_PLACE_NAMES: dict[Place, str] = {"host": "On a host", "docker": "In Docker", "slurm": "Under Slurm", "pod": "In a pod"}
_BLANK = re.compile(r"(?<![$%])\{(?P<name>[a-z_]+)\}|\{(?P<one>[A-Za-z' ]*)\|(?P<many>[A-Za-z' ]*)\}")


def fill(template: str, values: Mapping[str, str], nodes: int = 1) -> str:
    """Put in each `{name}`, and choose between "{singular|plural}". It takes one pass, so a value stays text."""

    def chosen(blank: re.Match[str]) -> str:
        if name := blank["name"]:
            return values.get(name, name.upper())
        return blank["one" if nodes == 1 else "many"]

    return _BLANK.sub(chosen, template)


@dataclass(frozen=True, slots=True, eq=False)
class Code:
    """The public name of one or more causes."""

    name: str
    title: str
    column: Column | None  # None where it is no single node's fault
    meaning: str = ""  # for docs/findings.md: when it is reported, and how severe it is
    between_nodes: bool = False  # a check of one node would not show it
    seen_by: tuple[Test, ...] = ()  # what all of its causes need
    confirm_with: str = ""  # the option that `preflight run` needs to look for it
    eludes_probes: bool = False  # it can fail a collective after every probe has passed, so the log may name it
    vague_in_logs: bool = False  # a trial with one transport turned off says more than the log


class Fix(NamedTuple):
    """One way to remove a cause. In `text`, a line that starts with two spaces is a command to paste."""

    text: str
    on_node: str = ""  # a command to paste on each node that has the fault


@dataclass(frozen=True, slots=True, eq=False)
class Cause:
    """One reason why a job fails or is slow. Its texts name no node, and are templates for `fill`."""

    code: Code
    summary: str
    action: Action
    fix: Fix = field(default=Fix(""))  # what holds in every place
    fix_at: Mapping[Place, Fix] = field(default_factory=dict)  # what follows that in one kind of place
    job_error: str = ""
    drains: bool = False  # it is a fault of the machine itself, which an admin must repair
    is_final: bool = False  # it is the doing of the program or its owner, so --restarts never starts the job again
    hides: tuple[Cause | str, ...] = ()  # its symptoms on the same node: causes, or whole codes by name
    column: Column | None = None  # where the code's own does not fit
    seen_by: tuple[Test, ...] = ()  # what it needs beyond its code's; `diff` calls it fixed only after these

    def fixes(self, place: Place) -> list[Fix]:
        """Return the fix for a kind of place, which is the host's unless it has its own. An unknown place gets all."""
        if place == "unknown":
            own = [
                Fix(f"{_PLACE_NAMES[kind]}: {fix.text}" + "".join(f"\n  {line}" for line in fix.on_node.splitlines()))
                for kind, fix in self.fix_at.items()
            ]
        else:
            own = [self.fix_at.get(place) or self.fix_at.get("host") or Fix("")]
        return [fix for fix in (self.fix, *own) if any(fix)]
