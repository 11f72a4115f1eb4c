"""What one machine shows by itself, for `preflight node`. A failure drains it, so only proof makes one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from preflight.causes import host, incomplete
from preflight.causes.gpus.use import GPU_GONE
from preflight.causes.network.connections import LINK_DOWN
from preflight.causes.rdma import ports as rdma
from preflight.checks.fault import Fault
from preflight.checks.storage import temporary_folder_faults
from preflight.checks.unread import unread_gaps
from preflight.model.addresses import is_link_local, is_loopback
from preflight.model.gpu_use import has_gpus, installed_count, listed_gpus
from preflight.model.machine import Machine
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.model.storage import NO_ANSWER
from preflight.text import count, quote, size


def _link_faults(machine: Machine) -> Iterator[Fault]:
    """A port without a link may be unused. It is a fault if it has an address and had a link, or if no other works."""
    info = machine.info
    routable = [a for a in info.facts.addresses if not is_loopback(a.ip) and not is_link_local(a.ip)]
    addressed = {info.link(a.interface).name: a.running for a in routable}
    is_cut_off = not any(running and name != "docker0" for name, running in addressed.items())
    for link in info.facts.links:
        was_in_use = link.name in machine.lost_carrier
        if link.name in addressed:
            is_down, is_fault = link.is_wired and not addressed[link.name], was_in_use or is_cut_off
        else:  # a member of a bond, or a port that lost its address with its link
            is_down, is_fault = was_in_use and link.kind in ("ethernet", "infiniband"), is_cut_off
        if is_down:
            yield Fault(
                cause=LINK_DOWN,
                severity="fail" if is_fault else "warn",
                nodes={info.name: f"{link.name} is down or has no carrier"},
                commands={info.name: f"ip link show {quote(link.name)}"},
            )


def _rdma_faults(info: NodeInfo, wanted: int | None) -> Iterator[Fault]:
    """Only the admin's count tells a dead port from a spare. A missing subnet manager is the fabric's fault."""
    if not info.rdma:
        return
    ports = [port for port in info.rdma.fabric_ports if not port.virtual] or info.rdma.fabric_ports
    down = [port for port in ports if port.state and not port.is_active and port.physical != "LinkUp"]
    if wanted and len(ports) - len(down) < wanted:
        found = f"{len(ports) - len(down)} of {count(wanted, 'RDMA port')} {'has' if wanted == 1 else 'have'} a link"
        detail = found + (f"; down: {', '.join(port.name for port in down)}" if down else "")
        yield Fault(cause=rdma.PORT_GONE if len(ports) < wanted else rdma.PORT_DOWN, nodes={info.name: detail})
    if waiting := [port.name for port in ports if port.state == "INIT" and port.physical == "LinkUp"]:
        detail = f"no subnet manager has set up {', '.join(waiting)}"
        yield Fault(cause=rdma.NO_SUBNET_MANAGER, severity="warn", nodes={info.name: detail})


def _driver_faults(observations: Observations, info: NodeInfo) -> list[Fault]:
    # Slow to load, and many machines have no GPU.
    from preflight.checks.gpus.driver import driver_fault, predicted_faults
    from preflight.checks.gpus.health import health_failures, health_warnings

    faults = list(health_failures(info)) or list(filter(None, [driver_fault(info)])) or predicted_faults(info)
    # What needs no repair lies in the caller's software. A doubt, such as throttling, may pass by itself.
    doubts = (replace(fault, severity="warn") for fault in health_warnings(observations, [info.name]))
    return [*(fault if fault.cause.drains else fault.as_warning() for fault in faults), *doubts]


def _gpu_faults(observations: Observations, machine: Machine) -> Iterator[Fault]:
    info, options = machine.info, observations.options
    if not (hardware := info.hardware):
        return
    if hardware.hung:
        from preflight.checks.gpus.driver import hang_fault

        # A healthy driver without persistence mode can take longer than the few seconds that there are by default.
        yield from (f if machine.waited_long else f.as_warning() for f in filter(None, [hang_fault(info)]))
        return
    faults = _driver_faults(observations, info) if has_gpus(info) else []
    yield from faults
    if hardware.unread or any(fault.severity == "fail" for fault in faults):
        return
    working, installed = len(listed_gpus(info)) or len(hardware.cuda.devices), installed_count(info)
    wanted = options.gpus or (installed if working and hardware.opens_all_cards else 0)
    is_withheld = installed >= wanted and not hardware.opens_all_cards and machine.is_confined
    if working < wanted and not is_withheld:
        on_bus = f", and {installed} on the PCI bus" if installed > working else ""
        yield Fault(cause=GPU_GONE, nodes={info.name: f"{working} of {count(wanted, 'GPU')} found{on_bus}"})


def _folder_faults(observations: Observations, info: NodeInfo) -> Iterator[Fault]:
    """Running jobs use these, so a little room is enough."""
    shm = info.facts.shm
    if not shm.writable:
        yield Fault(cause=host.SHM_UNWRITABLE, nodes={info.name: "/dev/shm is missing or not writable"})
    elif shm.free == 0:
        yield Fault(cause=host.SHM_FULL, nodes={info.name: f"/dev/shm is full, with {size(shm.total or 0)}"})
    error = next((state.error for state in info.facts.paths if state.use == "temporary"), "")
    is_proven = error not in ("", NO_ANSWER, "EDQUOT")  # a quota is the caller's own
    for fault in temporary_folder_faults(info.name, info.facts.paths, observations.options):
        yield replace(fault, severity="fail" if is_proven else "warn")


def machine_faults(observations: Observations, machine: Machine, rdma_ports: int | None) -> list[Fault]:
    info = machine.info
    of_folders = list(_folder_faults(observations, info))
    gaps = [*observations.gaps, *unread_gaps(observations)]
    return [
        *_link_faults(machine),
        *_rdma_faults(info, rdma_ports),
        *_gpu_faults(observations, machine),
        *(fault.as_warning() if info.facts.place == "pod" else fault for fault in of_folders),  # those are the pod's
        *(
            Fault(
                cause=incomplete.UNREAD_ON_MACHINE,
                values={"subject": gap.subject},
                severity="warn",
                nodes={info.name: f"{gap.subject}: {gap.error}"},
            )
            for gap in gaps
        ),
    ]
