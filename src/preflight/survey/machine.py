"""Run the agent's readers on this machine, with no traffic and no load."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import msgspec

from preflight.agent import deadline, gpus, host, rdma_ports
from preflight.agent.files import read
from preflight.agent.readers import Readers
from preflight.causes import Column
from preflight.model.facts import Facts, Software
from preflight.model.gpus import Hardware
from preflight.model.machine import Machine
from preflight.model.node import NodeInfo
from preflight.model.observations import Gap, Observations
from preflight.model.rdma import RdmaFacts
from preflight.options import Options
from preflight.text import printable_tree

T = TypeVar("T")

_SPARE_SECONDS = 0.5
_IS_TURNED_ON = 1
# These belong to the caller or to a job. A Prolog, for one, is shown only the GPUs of its job.
_NOT_THE_MACHINES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "TMPDIR", "TEMP", "TMP")


def _has_lost_carrier(interface: str) -> bool:
    flags, carrier, times_up = (
        read(f"/sys/class/net/{interface}/{name}") for name in ("flags", "carrier", "carrier_up_count")
    )
    return bool(int(flags or "0", 16) & _IS_TURNED_ON) and carrier == "0" and times_up not in ("", "0")


def _guarded(reader: Callable[[], object]) -> tuple[object, dict[str, str]]:
    readers = Readers()
    return readers.read("", reader, None), readers.unread


def read_machine(options: Options) -> tuple[Observations, Machine]:
    """Read everything at once, within --gpu-timeout. Raises RuntimeError if not even the interfaces can be read."""
    for name in _NOT_THE_MACHINES:
        os.environ.pop(name, None)
    name = os.environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
    readers: dict[str, Callable[[], object]] = {
        "the interfaces": partial(host.facts, {}, timeout=options.storage_timeout),
        "the GPUs": partial(gpus.describe, options.gpu_timeout),
        "the RDMA ports": lambda: {"ports": rdma_ports.read_all("")},
    }
    seconds = max(options.gpu_timeout, 2 * options.storage_timeout) + _SPARE_SECONDS
    answers = deadline.run_each({subject: partial(_guarded, reader) for subject, reader in readers.items()}, seconds)
    gaps = []

    def answer(subject: str, column: Column, kind: type[T]) -> T | None:
        value, errors = answers.get(subject, (None, {"": f"no answer in {seconds:g} s"}))
        if value is None:
            gaps.append(Gap(name, subject, column, errors[""]))
            return None
        return msgspec.convert(printable_tree(value), kind)

    if not (facts := answer("the interfaces", "host", Facts)):
        raise RuntimeError(gaps[0].error)
    name = facts.machine or name
    hardware, ports = answer("the GPUs", "gpu", Hardware), answer("the RDMA ports", "rdma", RdmaFacts)
    info = NodeInfo(name, 0, facts, Software(), hardware=hardware, rdma=ports)
    machine = Machine(
        info,
        lost_carrier=frozenset(link.name for link in facts.links if _has_lost_carrier(link.name)),
        is_confined=facts.container or os.geteuid() != 0 or "SLURM_STEP_ID" in os.environ,
        waited_long=options.gpu_timeout >= Options.gpu_timeout,
    )
    return Observations(options, [name], nodes={name: info}, gaps=gaps), machine
