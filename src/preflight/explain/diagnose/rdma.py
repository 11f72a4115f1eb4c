"""Why RDMA could not register memory, connect or transfer."""

from __future__ import annotations

import re

from preflight.causes.host import LOW_MEMLOCK
from preflight.causes.rdma import memory, paths, transports
from preflight.explain.diagnose.diagnosis import Diagnosis, blame_writer
from preflight.explain.logs import JobLogs
from preflight.explain.scan.lines import LogLine
from preflight.explain.signatures.signature import likely, possible
from preflight.explain.signatures.topics import Topic

# Values of libibverbs' enum ibv_wc_status.
_LOCAL_PROTECTION_ERROR, _RETRIES_EXCEEDED = "4", "12"
_FLUSHED_OR_REMOTE = ("5", "10", "11")
_LINK_LOCAL_GID = re.compile(r"(?:local GID|localGid) fe80:")


def registration(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Blame the memlock limit, unless the same node has read it as unlimited and as nothing else."""
    readings = [limit for limit in logs.about(Topic.MEMLOCK) if _is_reading_beside(limit, line, logs)]
    limited = [limit for limit in readings if limit.get("limit") != "unlimited"]
    if readings and not limited:
        return blame_writer(likely(memory.CANNOT_REGISTER), line, readings[0])
    return blame_writer(likely(LOW_MEMLOCK, memory.CANNOT_REGISTER), line, *limited[:1])


def _is_reading_beside(limit: LogLine, error: LogLine, logs: JobLogs) -> bool:
    """Return whether a limit was read on the node that wrote an error, and does not stand in a comment."""
    if limit.node != error.node or "#" in limit.text:
        return False
    if limit.writer.node or limit.writer.task or limit.writer.label == limit.node != "":
        return bool(limit.node) or limit.writer.task == error.writer.task
    # A batch script prints its own node's limit into the file that all nodes share.
    is_shared_file = len(logs.files) == 1 and (logs.spans_nodes or logs.first(Topic.SLURM) or error.writer.task)
    return limit.file is error.file and not is_shared_file


def queue_pair(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Tell a GID that the NIC rejects from a peer that it cannot reach."""
    error = line.get("error")
    if error in ("Connection", "Network") and not _LINK_LOCAL_GID.search(line.text):  # timed out; is unreachable
        return blame_writer(likely(paths.NO_PATH), line)
    return blame_writer(likely(paths.WRONG_GID) if error else possible(paths.WRONG_GID, paths.NO_PATH), line)


def completion(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Explain a failed transfer by its status."""
    status = line.get("status")
    if status == _LOCAL_PROTECTION_ERROR:
        return blame_writer(likely(memory.GPUDIRECT_FAILS), line)
    ends = [line.node, *(owner.node for owner in logs.addresses.at(line.get("peer")))]
    if status == _RETRIES_EXCEEDED:
        cause = paths.UNROUTABLE_GID if _LINK_LOCAL_GID.search(line.text) else paths.NO_PATH
        return Diagnosis(likely(cause, secondary=True), line, ends)
    note = f"Status {status} follows from an earlier error." if status in _FLUSHED_OR_REMOTE else ""
    return Diagnosis(possible(paths.TRANSFER_FAILED, secondary=True), line, ends, note=note)


def no_fabric_nic(line: LogLine, logs: JobLogs) -> Diagnosis | None:
    """Blame a NIC that libfabric lacks, unless NCCL went on with another network, as on machines that have none."""
    went_on = logs.first(Topic.NETWORK, Topic.READY, Topic.WORKING, Topic.TIMEOUT)
    return None if went_on else blame_writer(possible(transports.NO_OFI_PLUGIN, secondary=True), line)
