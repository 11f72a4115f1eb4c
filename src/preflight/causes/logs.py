"""How a job ends where no probe could have foreseen it, and what a log shows where it names no cause."""

from dataclasses import replace
from functools import partial

from preflight.causes.cause import Cause, Code, Fix, Place

LOG_INCONCLUSIVE = Code(
    "log.inconclusive",
    title="The log shows a failure and no cause",
    column=None,
    meaning="[`explain`](explain.md) found a failure or a [hang](explain.md#hangs) in the log, and nothing "
    "that explains it.",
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
_SLOW_RANK = "One rank is busy or waits for something else. `preflight inspect` shows where each one is."


def _in_order(*checks: str) -> Fix:
    return Fix("\n".join(["Check these causes in order.", *(f"{at}. {check}" for at, check in enumerate(checks, 1))]))


JOB_ERROR = Code(
    "job.error",
    title="The program itself failed",
    column=None,
    meaning="The job's first error is the program's own exception, crash or usage error, and nothing in the log points "
    "to the cluster.",
)
_own = partial(Cause, JOB_ERROR, action="none")
OWN_ERROR = _own(
    "The first error is the program's own, and nothing points to the cluster.",
    fix=Fix("Fix that error first. Other ranks lose their connections and are stopped because of it."),
    is_final=True,
)
BAD_COMMAND = _own("The job's command line is wrong.", fix=Fix("Correct what the quoted line names."), is_final=True)
CRASHED = _own(
    f"A process crashed. {_FOLLOW}",
    fix=Fix("Run the job again with this, which prints where it was:\n  export PYTHONFAULTHANDLER=1"),
    job_error="Segmentation fault",
)
MAPPED_FILE_GONE = _own(
    "A file that the job maps into memory was replaced, or its file system went away.",
    fix=Fix("Change no library and no data set while a job uses it."),
    job_error="Bus error",
)
FAULTY_KERNEL = _own(
    "A GPU kernel failed. NCCL reports that too, even where the kernel was another library's.",
    fix=Fix(
        "Run the job again with CUDA_LAUNCH_BLOCKING=1, which is slower and stops at the faulty call. If it always "
        "fails on the same GPU, look for Xid lines in that node's `dmesg`."
    ),
    job_error="an illegal memory access was encountered",
)
REQUEST_FAILED = _own(
    "The program's request to a server failed, as for a download.",
    fix=Fix(
        "Check the address and the login. Compute nodes often cannot reach the internet: download the files before "
        "the job starts, or set https_proxy."
    ),
    job_error="Max retries exceeded with url",
)
COMMAND_FAILED = _own(
    "COMMAND failed, and its output shows no fault of the cluster.",
    fix=Fix("Read that node's output above for the program's own error."),
)

JOB_STOPPED = Code(
    "job.stopped",
    title="The job was stopped from outside",
    column=None,
    meaning="A time limit, a cancellation, preemption, a failed node, Ctrl-C or a hang-up ended the job.",
)
_stopped = partial(Cause, JOB_STOPPED, action="none")
_RESUME = "Start the job again from its last checkpoint."
TIME_LIMIT = _stopped(
    "The scheduler ended the job at its time limit.",
    fix=Fix(
        "Raise the limit (--time in Slurm), or save checkpoints and go on in another job. If the output had stopped "
        "long before, the job hung: `preflight inspect` shows where while it runs."
    ),
    job_error="CANCELLED DUE TO TIME LIMIT",
    is_final=True,
)
PREEMPTED = _stopped(
    "The scheduler took the job's nodes back, by preemption, eviction or a requeue.",
    action="retry",
    fix=Fix(f"{_RESUME} To keep the nodes, ask for a queue or a priority that is not preempted."),
    job_error="CANCELLED DUE TO PREEMPTION, or Evicted",
    is_final=True,
)
NODE_FAILED = _stopped(
    "The scheduler ended the job because one of its nodes failed.",
    action="retry",
    fix=Fix(f"{_RESUME} The scheduler's record names the node and the reason: `sinfo -R` in Slurm."),
    job_error="CANCELLED DUE TO NODE FAILURE",
)
HUNG_UP = _stopped(
    "The terminal or the SSH session that started the job closed, and the job got SIGHUP.",
    fix=Fix("Start it in tmux, with setsid or as a batch job. nohup is not enough, since torchrun handles SIGHUP."),
    job_error="got signal: 1",
    is_final=True,
)
INTERRUPTED = _stopped(
    "The job was interrupted with Ctrl-C or SIGINT.",
    fix=Fix("If you stopped it because it hung, `preflight inspect` shows where it waits while it still runs."),
    job_error="KeyboardInterrupt",
    is_final=True,
)
CANCELLED = _stopped(
    "The job was cancelled, or a signal from outside ended it.",
    fix=Fix(
        "The scheduler's record says who did it and why: `sacct -j JOB` or `kubectl describe pod POD`. Launchers also "
        "stop a job when one of its nodes fails, so give explain the logs of all nodes."
    ),
    job_error="CANCELLED, or got signal: 15",
)

HOST_MEMORY = Code(
    "host.memory",
    title="A process ran out of main memory",
    column="host",
    meaning="The kernel or the scheduler killed a process for its use of memory, or refused it more.",
)
_MORE_MEMORY: dict[Place, Fix] = {
    "docker": Fix("Raise the container's --memory."),
    "slurm": Fix("Ask for more with --mem."),
    "pod": Fix("Raise memory under the container's resources.limits."),
}
_LESS_MEMORY = "Give the job more memory, or use less, as with fewer DataLoader workers."
OUT_OF_HOST_MEMORY = Cause(
    HOST_MEMORY,
    f"A process ran out of main memory. {_FOLLOW}",
    "none",
    Fix(_LESS_MEMORY),
    _MORE_MEMORY,
    job_error="oom-kill event, or OOMKilled",
)
KILLED = Cause(
    HOST_MEMORY,
    f"A process was killed with SIGKILL, which mostly means that it used too much main memory. {_FOLLOW}",
    "none",
    Fix(f"`dmesg` on the node, or the scheduler's record, shows whether the OOM killer did it. {_LESS_MEMORY}"),
    _MORE_MEMORY,
    job_error="exitcode: -9",
)

UNKNOWN_EXCEPTION = _cause(
    "The first error is not one that preflight knows. It may come from the program or from the cluster.",
    fix=Fix("Start from the quoted error, since those of other ranks follow from it."),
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
NO_KNOWN_CAUSE = _cause("The job failed, and the log does not show why.", fix=_ALL_LOGS)
# For a log that has NCCL's debug output already.
DESPITE_DEBUG_OUTPUT = {cause: replace(cause, fix=_ALL_LOGS) for cause in (UNKNOWN_NCCL_MESSAGE, BARE_NCCL_ERROR)}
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
