"""What could not be checked, or could not be told from a log."""

from preflight.causes.cause import Code

CHECK_INCOMPLETE = Code(
    "check.incomplete",
    title="Something could not be checked",
    column="host",
    meaning="preflight could not test something that the job needs, such as an interface, an RDMA port or a GPU, "
    "or preflight itself hit a bug while reading a node. This is a warning, and does not mean that the "
    "node is faulty. A missing GPU health reading is only information.",
    action="retry",
    fix="The finding says what was not tested and why. If it says that this is a bug in preflight, please report it.",
    hides=("collective.skipped",),
)
LOG_INCONCLUSIVE = Code(
    "log.inconclusive",
    title="The log shows a failure and no cause",
    column=None,
    meaning="[`explain`](explain.md) found a failure or a [hang](explain.md#hangs) in the log, but no fault of "
    "the cluster that explains it. The log may stop during start-up with no error, hold only NCCL's "
    "generic error, or show only that another rank went away. The code also covers failures of the "
    "program itself: an exception, a crash, a process killed for lack of memory, or the scheduler's time "
    "limit.",
    action="none",
    fix="If the finding quotes the program's own error, fix that first. Otherwise run the job again with "
    "`NCCL_DEBUG=INFO`, and give `explain` the stdout and stderr of all nodes. For a hang, run `preflight"
    " run` on the same nodes to test the network, and `py-spy dump --pid PID` to see where each rank "
    "waits.",
    job_error="The line that the finding quotes, such as `unhandled system error`, `Connection closed by remote "
    "peer` or `exitcode: -9`. After a hang, the log simply ends.",
)
