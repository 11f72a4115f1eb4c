"""RDMA ports that could not be probed."""

from __future__ import annotations

import errno
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from preflight.checks.fault import Fault
from preflight.checks.host import memlock_fault
from preflight.checks.rdma.wording import MIXED_TRANSPORTS, SLOW_JOB
from preflight.checks.view import ClusterView
from preflight.model.rdma_probes import End, SetupError
from preflight.text import quote

_LOCKS_MEMORY = ("ibv_reg_mr", "ibv_create_cq", "ibv_create_qp")
_FINDS_DEVICE = ("ibv_get_device_list", "ibv_open_device")
_OVER_LIMIT = (errno.ENOMEM, errno.EPERM)  # the second is for a limit of 0


def _evidence(errors: dict[End, SetupError]) -> str:
    first = next(iter(errors.values()))
    labels = ", ".join(end.label for end, error in errors.items() if error == first)
    if first.call == "ibv_get_device_list":
        return f"libibverbs does not list {labels}"
    return f"{first.call} failed on {labels}: {os.strerror(first.errno % 256)}"


def _memory_fault(view: ClusterView, node: str, errors: dict[End, SetupError]) -> Fault:
    first = next(iter(errors.values()))
    job_error = f"Call to {first.call} failed"
    if first.errno in _OVER_LIMIT and (low := memlock_fault(node, view.jobs[node])):
        return replace(
            low,
            severity="fail",
            nodes={node: f"{low.nodes[node]}, and {_evidence(errors)}"},
            summary="The limit on locked memory is too low for RDMA to register its buffers.",
            job_error=job_error,
            excludes=True,
            predicts="nccl",
        )
    return Fault(
        code="rdma.memory",
        nodes={node: _evidence(errors)},
        summary="Memory cannot be registered for RDMA, though the memlock limit allows it.",
        fix="Look in the kernel's log for an error of the NIC's driver or the IOMMU, and see whether other processes "
        "hold the NIC's resources.",
        commands={node: "sudo dmesg | tail -n 30; rdma resource show"},
        job_error=job_error,
        excludes=True,
        predicts="nccl",
    )


def _no_device_fault(view: ClusterView, node: str, errors: dict[End, SetupError]) -> Fault:
    """NCCL skips a device that it cannot open, and with none left it falls back to sockets."""
    others_have_rdma = bool(view.observations.rdma.working) or len(view.observations.rdma.unopened) < len(
        view.observations.rdma.ports
    )
    return Fault(
        code="rdma.mismatch" if others_have_rdma else "rdma.unused",
        severity="fail" if others_have_rdma else "warn",
        nodes={node: _evidence(errors)},
        summary="libibverbs can open no RDMA device on {this node|these nodes}, so NCCL would use TCP sockets there.",
        fix="Install the NIC's provider library in the job's environment (on Debian and Ubuntu, ibverbs-providers), "
        "and check that the device is listed.",
        commands={node: "ibv_devinfo"},
        job_error=MIXED_TRANSPORTS if others_have_rdma else SLOW_JOB,
        excludes=others_have_rdma,
        predicts="nccl",
    )


def _incomplete(node: str, evidence: str, summary: str, fix: str, command: str) -> Fault:
    return Fault(
        code="check.incomplete",
        severity="warn",
        nodes={node: evidence},
        summary=summary,
        fix=fix,
        commands={node: command},
        column="rdma",
    )


def _unopened_faults(view: ClusterView) -> Iterator[Fault]:
    survey = view.observations.rdma
    by_node = defaultdict[str, dict[End, SetupError]](dict)
    for end, error in survey.unopened.items():
        if end.node in view.jobs and end.rail not in survey.side_rails:
            by_node[end.node][end] = error
    for node, errors in by_node.items():
        of_memory = {
            end: error
            for end, error in errors.items()
            if error.call == "ibv_reg_mr" or (error.call in _LOCKS_MEMORY and error.errno in _OVER_LIMIT)
        }
        if of_memory:
            yield _memory_fault(view, node, of_memory)
        elif len(errors) == len(survey.needed[node]) and all(error.call in _FINDS_DEVICE for error in errors.values()):
            yield _no_device_fault(view, node, errors)
        else:
            yield _incomplete(
                node,
                _evidence(errors),
                "An RDMA port could not be opened, so it was not probed.",
                "NCCL is likely to skip this port or to fail on it. Check the device and its provider library.",
                f"ibv_devinfo -d {quote(next(iter(errors)).device)}",
            )


def _untested_faults(view: ClusterView) -> Iterator[Fault]:
    """Report the ports that had no peer, unless a library or an agent that failed is the reason."""
    survey = view.observations.rdma
    if (
        survey.broken
        or survey.unopened
        or len(view.jobs) < 2
        or any(gap.column == "rdma" for gap in view.observations.gaps)
    ):
        return
    labels = defaultdict(list)
    for end in survey.untested:
        # A node with no working port at all has a failure of its own.
        if end.node in view.jobs and not survey.working.isdisjoint(survey.needed[end.node]):
            labels[end.node].append(end.label)
    for node, own in labels.items():
        yield _incomplete(
            node,
            ", ".join(own),
            "An RDMA port that the job may use has no peer on another node, so it was not verified.",
            "Bring up the matching port on the other nodes, or leave this one out with NCCL_IB_HCA.",
            "ibv_devinfo",
        )


def setup_faults(view: ClusterView) -> Iterator[Fault]:
    """Report what kept a port from being probed."""
    for node, error in view.observations.rdma.broken.items():
        if node in view.jobs:
            yield _incomplete(
                node,
                error,
                "libibverbs hung or crashed on {this node|these nodes}, so RDMA was not verified.",
                "NCCL calls the same library. See whether its own tool works, and read the kernel's log. "
                "On a node that is only slow, raise --gpu-timeout.",
                "timeout 30 ibv_devinfo; sudo dmesg | tail -n 30",
            )
    yield from _unopened_faults(view)
    yield from _untested_faults(view)
