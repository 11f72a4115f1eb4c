"""What the operating system and gRPC say, whichever program passes it on."""

from __future__ import annotations

from preflight.causes import host, storage
from preflight.explain.signatures.signature import Meaning, Signature, catch_all, certain, likely, possible
from preflight.explain.signatures.topics import Topic


def _errno(name: str, means: Meaning, *patterns: str) -> Signature:
    return catch_all(name, *patterns, topic=Topic.ERRNO, means=means)


# Healthy programs meet other errors all the time, such as a missing file. Those count only as a job's first error.
SIGNATURES = (
    _errno("ENOSPC", certain(storage.NO_SPACE), r"No space left on device"),
    _errno("EDQUOT", certain(storage.OVER_QUOTA), r"Disk quota exceeded", r"disk quota exceeded"),
    _errno("EROFS", certain(storage.READ_ONLY), r"Read-only file system"),
    _errno("ESTALE", certain(storage.STALE_HANDLE), r"Stale (?:NFS )?file handle"),
    _errno(
        "EIO",
        likely(storage.IO_ERROR),
        r"Input/output error",
        r"Remote I/O error",
        r"Transport endpoint is not connected",
        r"Cannot send after transport endpoint shutdown",
        r"Structure needs cleaning",
        r"No locks available",
        r"disk I/O error",
    ),
    # torch.save and NumPy lose the errno.
    _errno(
        "write cut short",
        likely(storage.NO_SPACE, storage.OVER_QUOTA, storage.IO_ERROR),
        r"PytorchStreamWriter failed writing",
        r"unexpected pos \d{1,20} vs ",
        r" requested and \d{1,20} written",
    ),
    _errno("file server silent", possible(storage.NO_ANSWER), r"nfs: server \S{1,253} not responding"),
    _errno(
        "no more threads",
        likely(host.FEW_PROCESSES),
        r"can't start new thread",
        r"Thread creation failed",
        r"pthread_create(?:\(\))? failed",
        r"thread: Resource temporarily unavailable",
        r"fork: (?:retry: |Resource temporarily unavailable)",
        r"Cannot fork",
    ),
    catch_all(
        "gRPC status",
        *(
            rf"{status}(?<=(?P<status>{status}))(?::|(?<=Code\.{status}))"
            for status in ("DEADLINE_EXCEEDED", "UNAVAILABLE", "RESOURCE_EXHAUSTED", "ALREADY_EXISTS", "ABORTED")
        ),
        topic=Topic.GRPC_STATUS,
    ),
)
