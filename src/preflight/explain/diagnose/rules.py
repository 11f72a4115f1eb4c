"""Give each error its diagnosis: the fixed meaning of its signature, or what the rule for its topic finds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from preflight.explain.diagnose import collective, errors, gpus, job, network, rdma, rendezvous
from preflight.explain.diagnose.diagnosis import Diagnosis, blame_writer
from preflight.explain.logs import JobLogs
from preflight.explain.scan.lines import LogLine
from preflight.explain.signatures.topics import Topic

_MOST_COPIES = 256  # a rule may look at every node, and every node may print the same line

RULES: dict[Topic | None, Callable[[LogLine, JobLogs], Diagnosis | None]] = {
    Topic.NO_INTERFACE: network.no_interface,
    Topic.NCCL_CONNECT: network.nccl_connect,
    Topic.GLOO_CONNECT: network.gloo_connect,
    Topic.MPI_CONNECT: network.mpi_connect,
    Topic.GARBAGE_ADDRESS: job.garbage_address,
    Topic.SOCKET_TYPE: job.socket_type,
    Topic.STORE_LOOKUP: rendezvous.store_lookup,
    Topic.STORE_CONNECT: rendezvous.store_connect,
    Topic.C10D_STORE: rendezvous.c10d_store,
    Topic.LOOKUP_ERROR: rendezvous.lookup_error,
    Topic.PORT_TAKEN: rendezvous.port_taken,
    Topic.REGISTRATION: rdma.registration,
    Topic.QUEUE_PAIR: rdma.queue_pair,
    Topic.COMPLETION: rdma.completion,
    Topic.NO_FABRIC_NIC: rdma.no_fabric_nic,
    Topic.CUDA_FAILURE: gpus.cuda_failure,
    Topic.DUPLICATE_GPU: gpus.duplicate_gpu,
    Topic.TIMEOUT: collective.timeout,
    Topic.ERRNO: errors.errno,
    Topic.GRPC_STATUS: errors.grpc_status,
}


def diagnose(lines: list[LogLine], logs: JobLogs) -> list[Diagnosis]:
    """Diagnose each error by itself. Symptoms get no diagnosis."""
    diagnoses = []
    copies: Counter[object] = Counter()
    for line in lines:
        kind = (line.signature.name, *line.groups.values())
        copies[kind] += 1
        if line.topic in RULES and copies[kind] <= _MOST_COPIES:
            diagnosis = RULES[line.topic](line, logs)
        elif line.signature.means and line.topic not in (Topic.STOPPED, Topic.ERRNO):
            diagnosis = blame_writer(line.signature.means, line)
        else:
            continue
        if diagnosis:
            diagnoses.append(diagnosis if line.gives_up or errors.is_plain_refusal(line) else _weaken(diagnosis))
    return diagnoses


def _weaken(diagnosis: Diagnosis) -> Diagnosis:
    """Weaken the diagnosis of a line that precedes a retry, since the next try may have worked."""
    meaning = diagnosis.meaning
    confidence = "likely" if meaning.confidence == "certain" else meaning.confidence
    return replace(diagnosis, meaning=replace(meaning, confidence=confidence, secondary=True))
