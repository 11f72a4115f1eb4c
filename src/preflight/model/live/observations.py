"""Everything that an inspection saw of one job."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from preflight.model.facts import Facts
from preflight.model.live.jobs import AddressOwners, LiveJob
from preflight.model.live.ras import RasReport
from preflight.model.live.readings import Frame, Sample
from preflight.model.observations import Observations

NOT_ALLOWED = "this login may not trace the ranks"


@dataclass(frozen=True)
class JobObservations:
    cluster: Observations  # the hosts, and those that were lost
    facts: dict[str, Facts]  # of the nodes whose processes were listed
    job: LiveJob
    samples: dict[str, list[Sample]] = field(default_factory=dict)  # by node, in order of time
    stacks: dict[tuple[str, int], list[list[Frame]]] = field(default_factory=dict)  # by node and pid, likewise
    stackless: dict[str, str] = field(default_factory=dict)  # why a node gives no stacks
    probes: dict[tuple[str, str], bool] = field(default_factory=dict)  # whether one node reached another
    ras: list[RasReport] = field(default_factory=list)
    ras_refusal: str = ""

    @cached_property
    def addresses(self) -> AddressOwners:
        return AddressOwners(self.facts)

    @cached_property
    def seconds(self) -> float:
        """For how long the job was watched."""
        return max((samples[-1].seconds for samples in self.samples.values()), default=0.0)
