"""Failures of a node's shared memory and limits."""

from preflight.causes import host
from preflight.explain.signatures.signature import certain, error, fatal, likely, possible

SIGNATURES = (
    fatal("ports exhausted", r"Call to (?:bind|listen) failed ?: Address already in use", means=likely(host.FEW_PORTS)),
    error("open files", r"Too many open files(?!`)", r"too many open files", means=certain(host.FEW_FILES)),
    # poll() refuses more descriptors than the limit allows, even where few of them are open.
    fatal(
        "poll refused",
        r"\[Proxy Service\] Poll failed: Invalid argument",
        r"received 0 items of ancdata",
        r"unable to open shared memory object \S{1,80} in read-write mode(?!: )",  # newer releases add the reason
        means=likely(host.FEW_FILES),
    ),
    fatal(
        "shared memory full",
        r"Error while creating shared memory segment",
        r"failed to extend /dev/shm/",
        r"Could not map /dev/shm/",
        r"Call to posix_fallocate failed ?: No space left",
        r"failed to create shared memory file \S{1,100} error No space",
        r"insufficient shared memory \(shm\)",
        r"out of shared memory\. Please try",
        r"unable to (?:write to file|allocate shared memory\(shm\) for file) </torch_",
        means=certain(host.SHM_FULL),
    ),
    # One rank made a cuMem buffer, and another reads its description as a file's name and size.
    fatal(
        "cuMem buffer taken for a file",
        r"attaching to shared memory segment (?:[^\n]{0,60}\(size 0\)|/dev/shm/nccl-(?![A-Za-z0-9]{4}))",
        means=likely(host.CUMEM_HOST_FAILS),
    ),
    fatal(
        "shared memory gone",
        r"attaching to shared memory segment (?:/dev/shm/)?nccl-[\w-]{4,80}(?![\w-]| \(size 0\))",
        r"Call to shm_open failed ?: No such file",
        means=possible(host.SHM_NOT_SHARED, secondary=True),
    ),
)
