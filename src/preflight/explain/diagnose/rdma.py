"""Why RDMA could not register memory, connect or transfer."""

from __future__ import annotations

import re
from dataclasses import replace

from preflight.explain.diagnose.diagnosis import Diagnosis, blame_writer
from preflight.explain.job import Job
from preflight.explain.scan.lines import Line
from preflight.explain.signatures.rdma import BAD_GID, BAD_GPUDIRECT, NO_PATH
from preflight.explain.signatures.signature import Cause, in_order
from preflight.explain.signatures.topics import Topic

# Values of libibverbs' enum ibv_wc_status.
_LOCAL_PROTECTION_ERROR, _RETRIES_EXCEEDED = "4", "12"
_FLUSHED_OR_REMOTE = ("5", "10", "11")
_LINK_LOCAL_GID = re.compile(r"(?:local GID|localGid) fe80:")

_MEMLOCK_LOW = Cause(
    "limits.memlock",
    "likely",
    "RDMA cannot lock memory, most often because the memlock limit is low.",
    "`ulimit -l` inside the job must print unlimited. Use --ulimit memlock=-1 in Docker, and LimitMEMLOCK=infinity "
    "for slurmd or another service. For logins, add `* - memlock unlimited` to /etc/security/limits.conf, and the "
    "same line for root, whom * leaves out. If it is unlimited already, look in `dmesg` for errors of the NIC's "
    "driver and of nvidia-peermem.",
)
_NOT_MEMLOCK = Cause(
    "rdma.memory",
    "likely",
    "RDMA cannot register memory, though the memlock limit is unlimited.",
    in_order(
        "The ranks have a lower limit than the shell that printed it. /proc/PID/limits shows a rank's own.",
        "GPU memory cannot be mapped. The job then runs with NCCL_NET_GDR_LEVEL=0, though slower. Look at "
        "nvidia-peermem, and at the free BAR1 memory in `nvidia-smi -q`.",
        "The NIC or the node has run out of resources. `dmesg` then has errors from the NIC's driver.",
    ),
)
_NO_FABRIC_NIC = Cause(
    "rdma.unused",
    "possible",
    "libfabric finds no NIC for NCCL's plugin.",
    "`fi_info -p efa` inside the job must list the NICs. Give a container /dev/infiniband, or in Kubernetes the "
    "resource vpc.amazonaws.com/efa. On a machine without EFA, this warning does no harm.",
    secondary=True,
)


def registration(line: Line, job: Job) -> Diagnosis:
    """Blame the memlock limit, unless the log shows that it is unlimited."""
    if unlimited := job.first(Topic.MEMLOCK_UNLIMITED):
        return blame_writer(_NOT_MEMLOCK, line, unlimited)
    return Diagnosis(_MEMLOCK_LOW, line, [line.node], alternatives=[_NOT_MEMLOCK])


def queue_pair(line: Line, job: Job) -> Diagnosis:
    """Tell a GID that the NIC rejects from a peer that it cannot reach."""
    error = line.get("error")
    if error in ("Connection", "Network") and not _LINK_LOCAL_GID.search(line.text):  # timed out; is unreachable
        return blame_writer(NO_PATH, line)
    return blame_writer(BAD_GID if error else replace(BAD_GID, confidence="possible"), line)


def completion(line: Line, job: Job) -> Diagnosis:
    """Explain a failed transfer by its status."""
    status = line.get("status")
    if status == _LOCAL_PROTECTION_ERROR:
        return blame_writer(BAD_GPUDIRECT, line)
    ends = [line.node, *(owner.node for owner in job.addresses.at(line.get("peer")))]
    if status == _RETRIES_EXCEEDED and _LINK_LOCAL_GID.search(line.text):
        summary = "RDMA packets get no answer, and NCCL uses a link-local GID, which no router forwards."
        return Diagnosis(replace(BAD_GID, summary=summary, secondary=True), line, ends)
    if status == _RETRIES_EXCEEDED:
        return Diagnosis(replace(NO_PATH, secondary=True), line, ends)
    summary = f"An RDMA transfer ended with status {status}."
    if status in _FLUSHED_OR_REMOTE:
        summary += " That follows from an earlier error, so read the other node's log too."
    return Diagnosis(replace(NO_PATH, confidence="possible", summary=summary, secondary=True), line, ends)


def no_fabric_nic(line: Line, job: Job) -> Diagnosis | None:
    """Blame a NIC that libfabric lacks, unless NCCL went on with another network, as on machines that have none."""
    went_on = job.first(Topic.NETWORK, Topic.READY, Topic.WORKING, Topic.TIMEOUT)
    return None if went_on else blame_writer(_NO_FABRIC_NIC, line)
