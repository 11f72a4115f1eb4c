"""Why CUDA failed inside NCCL, or why a job hangs within one node."""

from __future__ import annotations

from preflight.causes import host
from preflight.causes.gpus import driver, peers, use
from preflight.causes.job.settings import SHARED_HOST_ID
from preflight.explain.diagnose.diagnosis import MOST_COMPARED, Diagnosis, blame_writer
from preflight.explain.logs import JobLogs
from preflight.explain.scan.lines import LogLine
from preflight.explain.signatures.signature import certain, likely, possible
from preflight.explain.signatures.topics import Topic

# The same CUDA error has different causes in different parts of NCCL. The keys are its source files.
_MEANING_IN = {
    "nvls": likely(peers.NVLS_FAILS),
    "cudawrap": possible(driver.CUDA_DOES_NOT_START),
    "p2p": likely(peers.NO_PEER_ACCESS),
    "shm": likely(host.CUMEM_HOST_FAILS),
    "alloc": possible(host.CUMEM_REFUSED),
    "shmutils": possible(host.SHM_FULL, host.SHM_UNWRITABLE),
    "enqueue": possible(driver.KERNELS_REFUSED, secondary=True),
}
# Elsewhere, the start of CUDA's message decides.
_MEANING_ANYWHERE = {
    "peer ": likely(peers.NO_PEER_ACCESS),
    "operation not supported": possible(driver.MISSING_CUDA_FEATURE),
    "invalid device ordinal": certain(use.TOO_FEW_GPUS),
}


def cuda_failure(line: LogLine, logs: JobLogs) -> Diagnosis | None:
    """Explain a CUDA error by the part of NCCL that met it."""
    error = line.get("error")
    if not line.source:  # torch repeats the message under "Last error:" without its source
        others = logs.about(Topic.CUDA_FAILURE)[:MOST_COMPARED]
        line = next((other for other in others if other.source and other.get("error") == error), line)
    source = "shmutils" if line.source == "shm.h" else line.source.partition(".")[0]  # its name before cuMem
    by_error = (meaning for start, meaning in _MEANING_ANYWHERE.items() if error.startswith(start))
    meaning = _MEANING_IN.get(source) or next(by_error, None)
    return blame_writer(meaning, line) if meaning else None


def duplicate_gpu(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Blame NCCL_HOSTID where it makes several nodes look like one, and otherwise the ranks' choice of GPU."""
    if len(logs.nodes) > 1 and (host_ids := logs.settings("NCCL_HOSTID")):
        return blame_writer(likely(SHARED_HOST_ID), line, host_ids[0])
    return blame_writer(certain(use.RANKS_SHARE_GPU), line)


def guess_from_peer_access(symptom: LogLine, logs: JobLogs) -> Diagnosis | None:
    """Blame peer access for a job on one node that hangs before its first collective is through."""
    sign = logs.first(Topic.IOMMU, Topic.PEER_ACCESS)
    if not sign or logs.spans_nodes:
        return None
    note = "The job hangs inside one node, and no line names another cause."
    return Diagnosis(possible(peers.NO_PEER_ACCESS, secondary=True), symptom, [sign.node], [sign], note)
