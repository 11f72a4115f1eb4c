"""What `preflight node` reads of the machine that it runs on."""

from __future__ import annotations

from dataclasses import dataclass

from preflight.model.node import NodeInfo


@dataclass(frozen=True, slots=True)
class Machine:
    info: NodeInfo
    lost_carrier: frozenset[str]  # interfaces that are turned on, have had a link since the boot, and have none now
    is_confined: bool  # a container or a scheduler may be keeping devices from this process
    waited_long: bool  # the GPU driver had as much time as a healthy one ever needs
