"""RDMA ports that could not be probed."""

from __future__ import annotations

import errno
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from preflight.causes import incomplete
from preflight.causes.rdma import memory, transports
from preflight.checks.fault import Fault
from preflight.checks.host import memlock_fault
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
    if next(iter(errors.values())).errno in _OVER_LIMIT and (low := memlock_fault(node, view.jobs[node])):
        fault = replace(low, nodes={node: f"{low.nodes[node]}, and {_evidence(errors)}"})
    else:
        fault = Fault(cause=memory.CANNOT_REGISTER, nodes={node: _evidence(errors)})
    return replace(fault, severity="fail", excludes=True, predicts="nccl")


def _no_device_fault(view: ClusterView, node: str, errors: dict[End, SetupError]) -> Fault:
    """NCCL skips a device that it cannot open, and with none left it falls back to sockets."""
    survey, cause = view.observations.rdma, transports.NO_VERBS_LIBRARY
    others_have_rdma = bool(survey.working) or len(survey.unopened) < len(survey.ports)
    return Fault(
        cause=transports.due_to(transports.SOME_ON_SOCKETS, cause) if others_have_rdma else cause,
        severity="fail" if others_have_rdma else "warn",
        nodes={node: _evidence(errors)},
        excludes=others_have_rdma,
        predicts="nccl",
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
            yield Fault(
                cause=incomplete.RDMA_PORT_UNOPENED,
                severity="warn",
                nodes={node: _evidence(errors)},
                commands={node: f"ibv_devinfo -d {quote(next(iter(errors)).device)}"},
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
    labels, failed = defaultdict(list), {end for path in survey.failed for end in path}
    for end in survey.untested:
        # A port that failed with another rail, and a node with no working port at all, have failures of their own.
        if end.node in view.jobs and end not in failed and not survey.working.isdisjoint(survey.needed[end.node]):
            labels[end.node].append(end.label)
    for node, own in labels.items():
        yield Fault(cause=incomplete.RDMA_PORT_WITHOUT_PEER, severity="warn", nodes={node: ", ".join(own)})


def setup_faults(view: ClusterView) -> Iterator[Fault]:
    """Report what kept a port from being probed."""
    for node, error in view.observations.rdma.broken.items():
        if node in view.jobs:
            yield Fault(cause=incomplete.VERBS_HUNG, severity="warn", nodes={node: error})
    yield from _unopened_faults(view)
    yield from _untested_faults(view)
