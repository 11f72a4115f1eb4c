"""The calls to the agent for a running job."""

from __future__ import annotations

from preflight.model.calls import _NOTHING, Callee, Request, Subject, _call
from preflight.model.live.jobs import VARIABLES as JOB_VARIABLES
from preflight.model.live.readings import Frame, ProcessList, Sample

_LIVE_JOB = Subject("the job's processes", "host", essential=True)
_STACKS = Subject("the stacks", "host")
_RAS = Subject("NCCL's RAS service", "host")


@_call("job_processes.find", ProcessList, _LIVE_JOB, gate=False)
def find_processes(_: Callee) -> Request:
    return Request(variables=JOB_VARIABLES)


@_call("watch.sample", Sample, _LIVE_JOB, gate=False)
def sample_job(_: Callee, pids: list[int], store_ports: list[int]) -> Request:
    """Read what these processes have done since the first such call."""
    return Request(pids=pids, store_ports=store_ports)


@_call("stacks.install", _NOTHING, _STACKS, gate=False)
def install_py_spy(_: Callee, packed: str) -> Request:
    return Request(600, packed=packed)  # it queues behind the copies for all other nodes


@_call("stacks.read", list[list[Frame]], _STACKS, gate=False, one_each="pids")
def read_stacks(_: Callee, pids: list[int]) -> Request:
    return Request(10, pids=pids, seconds=10)


@_call("ras.release", list[int], _RAS, gate=False)
def nccl_release(_: Callee, pid: int, library: str) -> Request:
    return Request(pid=pid, library=library)


@_call("ras.query", str, _RAS, gate=False)
def query_ras(_: Callee, port: int) -> Request:
    return Request(10, port=port, timeout=5)
