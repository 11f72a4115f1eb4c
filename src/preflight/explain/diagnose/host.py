"""Faults of a node's shared memory that only a line beside the error shows."""

from __future__ import annotations

from preflight.causes.host import SHM_FULL
from preflight.explain.diagnose.diagnosis import Diagnosis, blame_writer
from preflight.explain.logs import JobLogs
from preflight.explain.scan.lines import LogLine
from preflight.explain.signatures.signature import possible
from preflight.explain.signatures.topics import Topic


def guess_from_dev_shm(failures: list[LogLine], logs: JobLogs) -> Diagnosis | None:
    """Blame /dev/shm for NCCL's bare system error, where Ray has found it small."""
    hint = logs.first(Topic.SMALL_DEV_SHM)
    symptom = next((line for line in failures if line.topic is Topic.NCCL_SYSTEM_ERROR), None)
    return blame_writer(possible(SHM_FULL), hint, symptom) if hint and symptom else None
