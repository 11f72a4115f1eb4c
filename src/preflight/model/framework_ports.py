"""Which ports the job's frameworks need on the first node."""

from __future__ import annotations

from preflight.model.frameworks import FRAMEWORKS, FixedPort
from preflight.model.observations import Observations


def head_ports(observations: Observations) -> list[tuple[str, FixedPort]]:
    """Return each port with its framework's title. The master port has a check of its own."""
    names, file = observations.options.framework, observations.needs.accelerate.get(observations.hosts[0])
    ports = [(FRAMEWORKS[n].title, port) for n in names if n in FRAMEWORKS for port in FRAMEWORKS[n].head_ports]
    config = file.config if file and not observations.options.accelerate else None  # COMMAND gets the master port
    if config and config.main_process_port in range(1, 65536):
        ports.append(("accelerate", FixedPort(config.main_process_port or 0, "main process", essential=True)))
    return [(title, port) for title, port in ports if port.number != observations.options.port]
