"""Collectives that fail, hang or do not run."""

from preflight.causes.cause import Code

COLLECTIVE_WRONG_RESULT = Code(
    "collective.wrong-result",
    title="A collective gives a wrong result",
    column="all_reduce",
    meaning="A rank got a wrong result from a [collective](collectives.md). This is a failure even if it does not"
    " happen a second time.",
    action="replace",
    fix="Leave the node out and have its hardware checked. If the finding names a setting under which the "
    "result is right, start with that transport.",
    job_error="No error. Training continues with corrupt gradients.",
)
COLLECTIVE_FAILED = Code(
    "collective.failed",
    title="A collective fails",
    column="all_reduce",
    meaning="A rank raised an error or died during a collective, and no other code explains it. The finding names"
    " the collective, and the node, link or GPU if [further trials](collectives.md#after-a-failure) found"
    " one. In `explain`, it means that the ranks called different collectives, passed tensors of "
    "different sizes, or built different models.",
    action="configure",
    fix="Fix the error that the finding quotes. If only one node fails, leave it out, and check its software "
    "before its hardware. If the ranks disagree, run the job with `TORCH_DISTRIBUTED_DEBUG=DETAIL`, which"
    " names the call.",
    job_error="NCCL's own error, which the finding quotes. If the ranks disagree, `Detected mismatch between "
    "collectives on ranks` or `DDP expects same model across all ranks`.",
)
COLLECTIVE_TIMEOUT = Code(
    "collective.timeout",
    title="A collective hangs",
    column="all_reduce",
    meaning="A collective did not finish in time, and no other code explains it. The finding names the node, link"
    " or GPU if [further trials](collectives.md#after-a-failure) found one. In `explain`, a timeout in "
    "the first collectives points to the cluster, and a later one to a rank that died, stalled or took "
    "another path through the code.",
    action="reboot",
    fix="Leave the named node out and read its `dmesg`. If the cluster is only slow, raise "
    "`--collective-timeout`. After a timeout in a real job, look at the ranks that did not print it.",
    job_error="`Watchdog caught collective operation timeout`, or a hang.",
)
COLLECTIVE_SKIPPED = Code(
    "collective.skipped",
    title="The all_reduce did not run",
    column="all_reduce",
    meaning="The nodes have GPUs, but NCCL did not run on them, for example because they were busy or the "
    "interpreter has no torch. This is a warning. Outside a sweep it is a failure under `--backend nccl`,"
    " if NCCL ran on no node.",
    action="retry",
    fix="Run again when the GPUs are free, and name the job's interpreter with `--python`.",
)
