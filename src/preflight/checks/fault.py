"""What a check produces: a fault, and the settings that remove it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from preflight.causes import Cause, Code
from preflight.model.nccl.settings import comes_from_file
from preflight.model.report import Backend, Confidence, Severity
from preflight.model.settings import GLOO_IFNAME, NCCL_IFNAME

if TYPE_CHECKING:  # slow to load, and explain does not need it
    from preflight.model.job import Jobs


@dataclass(frozen=True, slots=True)
class SettingsFix:
    """Settings that remove a fault. They are recommended while the fault is in the report and its nodes are usable."""

    env: dict[str, str] = field(default_factory=dict)
    node_env: dict[str, dict[str, str]] = field(default_factory=dict)
    unset: list[str] = field(default_factory=list)
    chosen: tuple[str, ...] = ()  # variables whose values follow from the chosen network and master
    cost: str = ""  # a sentence, needed wherever the job gets slower for it
    between: tuple[frozenset[str], ...] = ()  # groups of nodes that it reconciles; of no use once only one is left


BY_NCCL_INTERFACE = SettingsFix(chosen=(NCCL_IFNAME,))
BY_GLOO_INTERFACE = SettingsFix(chosen=(GLOO_IFNAME,))
BY_MASTER = SettingsFix(chosen=("MASTER_ADDR", "MASTER_PORT"))


def removal(jobs: Jobs, name: str, neutral: str | None) -> SettingsFix | None:
    """Take a variable away. One from a file can only be overridden, with its `neutral` value if it has one."""
    if not any(name in job.settings and comes_from_file(job.settings[name]) for job in jobs.values()):
        return SettingsFix(unset=[name])
    return None if neutral is None else SettingsFix({name: neutral})


@dataclass(frozen=True, slots=True, kw_only=True)
class Fault:
    """One cause on some nodes. Faults with one cause, severity and summary merge into one finding."""

    cause: Cause
    values: Mapping[str, str] = field(default_factory=dict)  # for the blanks in the cause's texts
    severity: Severity = "fail"
    nodes: Mapping[str, str]  # where something must change, each with what shows it, which may be empty
    ranks: Sequence[int] = ()  # of the user's job, where the fault lies with some of them
    commands: Mapping[str, str] = field(default_factory=dict)  # computed from the facts, by the node to run it on
    evidence: list[str] = field(default_factory=list)
    side: Literal["out", "in"] | None = None  # where a network fault lies in one direction only
    excludes: bool = False  # no job can use these nodes
    is_ignored: bool = False  # by --ignore
    spared: frozenset[str] = frozenset()  # those of them that stay, such as one end of a bad link
    settings_fix: SettingsFix | None = None
    predicts: Backend | None = None  # it rests on a model, which a passing all_reduce of this backend refutes
    confidence: Confidence | None = None  # only where nothing but a log shows it
    confirm: str = ""  # a command that would confirm what a log shows
    alternatives: Sequence[Cause] = ()  # the other causes that fit the same lines of a log

    @property
    def code(self) -> Code:
        return self.cause.code

    @property
    def rules_out(self) -> set[str]:
        return self.nodes.keys() - self.spared if self.excludes else set()

    def as_warning(self) -> Fault:
        """Return the fault as a warning that leaves no node out, and is worth no loss of speed."""
        if self.severity != "fail":
            return self
        settings_fix = None if self.settings_fix and self.settings_fix.cost else self.settings_fix
        return replace(self, severity="warn", excludes=False, settings_fix=settings_fix)
