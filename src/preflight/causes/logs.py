"""What a log shows of a failure or a hang, where it names no fault of the cluster."""

from dataclasses import replace
from functools import partial

from preflight.causes.cause import Cause, Code, Fix

LOG_INCONCLUSIVE = Code(
    "log.inconclusive",
    title="The log shows a failure and no cause",
    column=None,
    meaning="[`explain`](explain.md) found a failure or a [hang](explain.md#hangs) in the log, but no fault of "
    "the cluster that explains it. The code also covers failures of the program itself, and the scheduler's time "
    "limit.",
    between_nodes=True,
)

_cause = partial(Cause, LOG_INCONCLUSIVE, action="none")
_ALL_LOGS = Fix("Give explain the stdout and stderr of every node. The first rank to fail holds the cause.")
_DEBUG_OUTPUT = Fix(
    "Run the job again with NCCL's debug output on every node, and give explain the stdout and stderr of all of them.\n"
    "  export NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,BOOTSTRAP,ENV,NET"
)
_FOLLOW = "Errors on other ranks follow from that."
_DATA_LOST = (
    "Small packets pass between the nodes and large ones do not, as with a wrong MTU, or RDMA does not pass at all. "
    "`preflight run` tests both."
)
_PEER_ACCESS = "Peer access between GPUs hangs, with the GPUs at 100%. The job then runs with NCCL_P2P_DISABLE=1."
_SLOW_RANK = "One rank is busy or waits for something else. `py-spy dump --pid PID` shows where each one is."


def _in_order(*checks: str) -> Fix:
    return Fix("\n".join(["Check these causes in order.", *(f"{at}. {check}" for at, check in enumerate(checks, 1))]))


OWN_ERROR = _cause(
    "The first error is the program's own, and not a known fault of the cluster.",
    fix=Fix("Fix that error first. Other ranks lose their connections and are stopped because of it."),
)
UNKNOWN_EXCEPTION = _cause(
    "The first error is not one that preflight knows. It may come from the program or from the cluster.",
    fix=Fix("Start from the quoted error, since those of other ranks follow from it."),
)
BAD_COMMAND = _cause("The job's command line is wrong.", fix=Fix("Correct what the quoted line names."))
KILLED = _cause(
    f"A process was killed. {_FOLLOW}",
    fix=Fix(
        "SIGKILL (exit code -9) mostly means that the node ran out of memory or the job out of time. Look at `dmesg` "
        "and at the scheduler's record."
    ),
    job_error="exitcode: -9",
)
OUT_OF_HOST_MEMORY = _cause(
    f"A process ran out of the node's main memory. {_FOLLOW}",
    fix=Fix("Give the job more memory, or use less, as with fewer DataLoader workers."),
    fix_at={
        "docker": Fix("Raise the container's --memory."),
        "slurm": Fix("Ask for more with --mem."),
        "pod": Fix("Raise memory under the container's resources.limits."),
    },
    job_error="oom-kill event, or OOMKilled",
)
NO_THREADS = _cause(
    f"A process cannot start another thread. {_FOLLOW}",
    fix=Fix(
        "Raise `ulimit -u` and the container's limit of processes (--pids-limit in Docker), or lower OMP_NUM_THREADS."
    ),
    job_error="can't start new thread",
)
CRASHED = _cause(
    f"A process crashed. {_FOLLOW}",
    fix=Fix("Run the job again with this, which prints where it was:\n  export PYTHONFAULTHANDLER=1"),
    job_error="Segmentation fault",
)
MAPPED_FILE_GONE = _cause(
    "A file that the job maps into memory was replaced, or its file system went away.",
    fix=Fix("Change no library and no data set while a job uses it."),
    job_error="Bus error",
)
FAULTY_KERNEL = _cause(
    "A GPU kernel failed. NCCL reports that too, even where the kernel was another library's.",
    fix=Fix(
        "Run the job again with CUDA_LAUNCH_BLOCKING=1, which is slower and stops at the faulty call. If it always "
        "fails on the same GPU, look for Xid lines in that node's `dmesg`."
    ),
    job_error="an illegal memory access was encountered",
)
TIME_LIMIT = _cause(
    "The scheduler ended the job at its time limit. The log does not show whether it worked or hung.",
    fix=Fix(
        "If it was working, raise the limit (--time in Slurm). If it hung, `py-spy dump --pid PID` shows where each "
        "rank waits."
    ),
    job_error="CANCELLED DUE TO TIME LIMIT",
)
COMMAND_FAILED = _cause(
    "COMMAND failed, and its output shows no fault of the cluster.",
    fix=Fix("Read that node's output above for the program's own error."),
)
NOT_STARTED = _cause(
    "preflight did not start the job. The quoted line says why.",
    fix=Fix("Read preflight's report, which is in the log of the first node."),
)

PEER_GONE = _cause(
    "A rank lost a peer or waited for one in vain. The cause is in that peer's log.",
    fix=_ALL_LOGS,
    job_error="Connection closed by remote peer",
)
UNKNOWN_NCCL_MESSAGE = _cause(
    "NCCL failed with a message that preflight does not know. The quoted lines most likely hold the cause.",
    fix=_DEBUG_OUTPUT,
)
BARE_NCCL_ERROR = _cause(
    "NCCL failed, but the log holds no cause. This error is the same for many faults.",
    fix=_DEBUG_OUTPUT,
    job_error="unhandled system error",
)
NO_KNOWN_CAUSE = _cause(
    "The job failed or was stopped, but the log holds no cause that preflight knows.", fix=_DEBUG_OUTPUT
)
# For a log that has NCCL's debug output already.
DESPITE_DEBUG_OUTPUT = {
    cause: replace(cause, fix=_ALL_LOGS) for cause in (UNKNOWN_NCCL_MESSAGE, BARE_NCCL_ERROR, NO_KNOWN_CAUSE)
}
OUTCOME_UNKNOWN = _cause("The log shows an error, and not whether the job survived it.", fix=_ALL_LOGS)

STALLED = _cause(
    "A watchdog reports that the job stands still, and no progress follows.", fix=_in_order(_SLOW_RANK, _DATA_LOST)
)
HANG_IN_START = _cause(
    "The log stops while the ranks connect to each other, so the job most likely hangs there.",
    fix=_in_order(
        "A rank did not start, or failed earlier. Give explain the logs of every node.",
        "NCCL uses an interface that does not join the nodes. Name the right one in NCCL_SOCKET_IFNAME.",
        "A firewall lets only the master port through. NCCL needs all ephemeral ports, in both directions.",
    ),
)
SILENT_BEFORE_CONNECTING = _cause(
    "The log ends before any work, and does not show that the ranks have connected.",
    fix=_in_order(
        "A node did not start, or waits at another address or port. Compare the launcher's options on all nodes.",
        "A firewall or a wrong interface keeps the ranks apart. `preflight run` tests both.",
        _PEER_ACCESS,
    ),
)
SILENT_AFTER_CONNECTING = _cause(
    "The ranks connected, and the log ends before any work.", fix=_in_order(_DATA_LOST, _PEER_ACCESS, _SLOW_RANK)
)
SILENT_ON_ONE_NODE = _cause(
    "The ranks of one node connected, and the log ends before any work.", fix=_in_order(_PEER_ACCESS, _SLOW_RANK)
)


def found_before_the_job(like: Cause) -> Cause:
    """Return what stands for a finding of a report in the job's log. Only its code is read from there."""
    summary = f"{like.code.title}. preflight found this before the job started."
    fix = Fix("Follow the fix in preflight's report, which is in {file} from line {line}.")
    return Cause(like.code, summary, like.action, fix)
