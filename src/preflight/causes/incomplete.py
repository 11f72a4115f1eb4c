"""Codes for links that work badly, for settings, and for what could not be told."""

from preflight.causes.cause import Code

CODES = {
    "ifname.slow": Code(
        title="NCCL would use a slow network",
        column="nccl uses",
        action="configure",
        meaning="NCCL would use a network that has under a third of the speed of another working network. This is a "
        "warning.",
        job_error="No error. The job starts and runs more slowly.",
        fix="Set `NCCL_SOCKET_IFNAME` to the faster network's interface, as at the end of the report.",
    ),
    "link.slow": Code(
        title="A link is slow",
        column="in",
        action="replace",
        hides=("link.loss",),
        meaning="In a sweep, the TCP or RDMA throughput of a node or a pair is [far below the usual "
        "speed](sweep.md#a-slow-node-or-a-slow-uplink). This is a warning, or a failure if TCP throughput is below "
        "`--min-bandwidth`.",
        job_error="No error. The job starts and runs more slowly.",
        fix="Check the negotiated speed with `ethtool`, the cable and the switch port. For an RDMA port, check the "
        "NIC's PCIe link too. If the finding says that the CPU was the limit, raise `--streams` or measure on idle "
        "nodes.",
    ),
    "link.loss": Code(
        title="A link loses packets",
        column="in",
        action="replace",
        meaning="In a sweep, a node retransmits far more TCP segments than the others, or its interface's [error "
        "counters](sweep.md#flaps-and-errors) rose. This is a warning.",
        job_error="No error. The job starts and runs more slowly.",
        fix="Check the cable, the transceivers and the switch port.",
    ),
    "link.uplink": Code(
        title="Traffic is slow between groups of nodes",
        column=None,
        action="network",
        meaning="In a sweep, traffic is slow between groups of nodes, such as racks, and normal inside each group. No "
        "node is at fault. This is a warning, or a failure if the speed is below `--min-bandwidth`.",
        job_error="No error. The job starts and runs more slowly.",
        fix="Check the links between the switches, and do not drain any node. Until they are fixed, keep each job "
        "inside one group.",
    ),
    "settings.suspect": Code(
        title="A setting looks wrong",
        column="host",
        action="configure",
        meaning="A variable or a config file is wrong. This is a failure if a collective fails with an `NCCL_*` "
        "variable and passes without it, if `NCCL_NET` names a network that cannot start, if nodes share an "
        "`NCCL_HOSTID`, or if `NCCL_COMM_ID` cannot work. It is a warning for a misspelt variable, a value or an "
        "`nccl.conf` line that NCCL misreads, a setting that differs between nodes, any other `NCCL_COMM_ID`, and an "
        "accelerate config that does not fit the cluster. In `explain`, it also covers wrong launcher options, such "
        "as a missing `RANK` or two processes with the same rank.",
        job_error="`no algorithm/protocol available`, `Failed to initialize any NET plugin`, `Duplicate GPU "
        "detected`, `Message truncated`, `expected, but not set`, or a hang. NCCL ignores a misspelt variable without "
        "an error.",
        fix="Correct or unset the variable that the finding names, on every node. The finding says if the value comes "
        "from an `nccl.conf` file.",
    ),
    "check.incomplete": Code(
        title="Something could not be checked",
        column="host",
        action="retry",
        hides=("collective.skipped",),
        meaning="preflight could not test something that the job needs, such as an interface, an RDMA port or a GPU, "
        "or preflight itself hit a bug while reading a node. This is a warning, and does not mean that the node is "
        "faulty. A missing GPU health reading is only information.",
        fix="The finding says what was not tested and why. If it says that this is a bug in preflight, please report "
        "it.",
    ),
    "log.inconclusive": Code(
        title="The log shows a failure and no cause",
        column=None,
        action="none",
        meaning="[`explain`](explain.md) found a failure or a [hang](explain.md#hangs) in the log, but no fault of "
        "the cluster that explains it. The log may stop during start-up with no error, hold only NCCL's generic "
        "error, or show only that another rank went away. The code also covers failures of the program itself: an "
        "exception, a crash, a process killed for lack of memory, or the scheduler's time limit.",
        job_error="The line that the finding quotes, such as `unhandled system error`, `Connection closed by remote "
        "peer` or `exitcode: -9`. After a hang, the log simply ends.",
        fix="If the finding quotes the program's own error, fix that first. Otherwise run the job again with "
        "`NCCL_DEBUG=INFO`, and give `explain` the stdout and stderr of all nodes. For a hang, run `preflight run` on "
        "the same nodes to test the network, and `py-spy dump --pid PID` to see where each rank waits.",
    ),
}
