"""Collectives that fail, hang or do not run."""

from preflight.causes.cause import Action, Cause, Code, Fix, Place

_KERNEL_LOG = "sudo dmesg | grep -i -e xid -e amdgpu -e mlx"
_READ_THE_KERNEL_LOG: dict[Place, Fix] = {
    "host": Fix("Start with the kernel log.", on_node=_KERNEL_LOG),
    "pod": Fix("An admin should start with the kernel log of the pod's machine."),
}
_LEAVE_OUT = Fix("Leave {the node|these nodes} out, and have {its|their} hardware checked.")
_CORRUPT_GRADIENTS = "No error: training goes on with corrupt gradients"
_WATCHDOG = "Watchdog caught collective operation timeout, or a hang"
_NETWORK = "The network between two nodes drops traffic. `preflight run` finds that."
_PROGRAM = (
    "A rank died, stalled or took another path through the code. Look at the ranks that did not print this, and run "
    "with TORCH_DISTRIBUTED_DEBUG=DETAIL."
)

COLLECTIVE_WRONG_RESULT = Code(
    "collective.wrong-result",
    title="A collective gives a wrong result",
    column="all_reduce",
    meaning="A rank got a wrong result from a [collective](collectives.md). This is a failure even if it does not "
    "happen a second time.",
    between_nodes=True,
    seen_by=("all_reduce",),
)
COLLECTIVE_FAILED = Code(
    "collective.failed",
    title="A collective fails",
    column="all_reduce",
    meaning="A rank raised an error or died during a collective, and no other code explains it. "
    "[Further trials](collectives.md#after-a-failure) look for the node, link or GPU.",
    between_nodes=True,
    seen_by=("all_reduce",),
)
COLLECTIVE_TIMEOUT = Code(
    "collective.timeout",
    title="A collective hangs",
    column="all_reduce",
    meaning="A collective did not finish in time, and no other code explains it. "
    "[Further trials](collectives.md#after-a-failure) look for the node, link or GPU.",
    between_nodes=True,
    seen_by=("all_reduce",),
)

WRONG_ON_NODE = Cause(
    COLLECTIVE_WRONG_RESULT,
    "{operation} gives a wrong result on {this node|these nodes}, {where}.",
    "replace",
    _LEAVE_OUT,
    _READ_THE_KERNEL_LOG,
    job_error=_CORRUPT_GRADIENTS,
    drains=True,
)
WRONG_SOMEWHERE = Cause(
    COLLECTIVE_WRONG_RESULT,
    "A collective gives a wrong result, and no single node's hardware is shown to be the cause.",
    "replace",
    Fix(
        "Do not train on these nodes. Check these causes in order.\n"
        "1. Peer access between GPUs corrupts data. It then passes with NCCL_P2P_DISABLE=1. Turn off PCI ACS.\n"
        "2. The nodes' software differs, or NCCL_PROTO forces LL128 on hardware that does not support it.\n"
        "3. A GPU or a NIC is faulty. `preflight sweep` tests each one."
    ),
    job_error=_CORRUPT_GRADIENTS,
)


def _fails_and_hangs(where: str, action: Action, fix: Fix, on_node: bool = False) -> tuple[Cause, Cause]:
    """Return one cause under both codes. What a trial shows holds alike for an error and for a hang."""
    fix_at = _READ_THE_KERNEL_LOG if on_node else {}
    return (
        Cause(COLLECTIVE_FAILED, f"{{operation}} fails {where}.", action, fix, fix_at, "{error}", drains=on_node),
        Cause(COLLECTIVE_TIMEOUT, f"{{operation}} hangs {where}.", action, fix, fix_at, _WATCHDOG, drains=on_node),
    )


FAILS_ON_NODE, HANGS_ON_NODE = _fails_and_hangs(
    "on {this node|these nodes}, {where}", "reboot", _LEAVE_OUT, on_node=True
)
FAILS_WITH_OTHER_SOFTWARE, HANGS_WITH_OTHER_SOFTWARE = _fails_and_hangs(
    "on {this node|these nodes}, {where}. {Its|Their} software differs from that of the other nodes: {parts}",
    "configure",
    Fix("Install the same versions as on the other nodes. Suspect the hardware only if it still fails then."),
)
FAILS_ON_LINK, HANGS_ON_LINK = _fails_and_hangs(
    "between some of these nodes, though each works with others",
    "network",
    Fix("Leave one of them out, and have the cables and switches between them checked."),
)
FAILS_EVERYWHERE, HANGS_EVERYWHERE = _fails_and_hangs(
    "{where}, and no single node is the cause",
    "configure",
    Fix(
        "Look at what the nodes share: the image, the driver and the limits. Run the job with NCCL_DEBUG=INFO and "
        "give its log to `preflight explain`. If it is only slow, raise --collective-timeout."
    ),
)
FAILS_UNEXPLAINED, HANGS_UNEXPLAINED = _fails_and_hangs(
    "{where}",
    "retry",
    Fix(
        "Run preflight again. If it is only slow, raise --collective-timeout. If the job fails too, run it with "
        "NCCL_DEBUG=INFO and give its log to `preflight explain`."
    ),
)
FAILS_AS_JOB, HANGS_AS_JOB = _fails_and_hangs(
    "under the job's settings, and passes under the recommended ones", "configure", Fix("")
)
FAILS_AS_TEST, HANGS_AS_TEST = _fails_and_hangs(
    "under the settings that preflight chose, and passes under the job's own",
    "none",
    Fix("Keep the job's settings as they are."),
)

DIFFERENT_CALLS = Cause(
    COLLECTIVE_FAILED,
    "Ranks called different collectives, or passed tensors of different sizes. This is not a network fault.",
    "configure",
    Fix(
        "Make every rank take the same path through the code. This names the call, and slows the job:\n"
        "  export TORCH_DISTRIBUTED_DEBUG=DETAIL"
    ),
    job_error="Detected mismatch between collectives on ranks",
)
DIFFERENT_SIZES = Cause(
    COLLECTIVE_FAILED,
    "Two ranks disagree on the size of a message.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. The ranks call different collectives, or pass tensors of different sizes. TORCH_DISTRIBUTED_DEBUG=DETAIL "
        "then names the call.\n"
        "2. NCCL_PROTO, NCCL_ALGO or NCCL_BUFFSIZE differs between nodes. Compare `env | grep ^NCCL_` and "
        "/etc/nccl.conf.\n"
        "3. The nodes run different NCCL releases. With NCCL_DEBUG=INFO, each prints its `NCCL version`."
    ),
)
DIFFERENT_MODELS = Cause(
    COLLECTIVE_FAILED,
    "DDP finds that the ranks hold different models.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. The ranks build different models. Compare the code, the options and the data on every node.\n"
        "2. If a count in the message is 0 or absurd, the first collective gave garbage. That points to peer access "
        "between GPUs, and the job then runs with NCCL_P2P_DISABLE=1, though slower."
    ),
    job_error="DDP expects same model across all ranks",
)
EARLY_TIMEOUT = Cause(
    COLLECTIVE_TIMEOUT,
    "A collective did not finish in time, and the log shows no work before it.",
    "retry",
    Fix(
        f"Check these causes in order.\n1. {_NETWORK}\n"
        f"2. Peer access between GPUs hangs. The job then runs with NCCL_P2P_DISABLE=1, though slower.\n3. {_PROGRAM}"
    ),
    job_error=_WATCHDOG,
)
LATE_TIMEOUT = Cause(
    COLLECTIVE_TIMEOUT,
    "A collective did not finish in time, after earlier ones had passed.",
    "retry",
    Fix(f"Check these causes in order.\n1. {_PROGRAM}\n2. {_NETWORK}"),
    job_error=_WATCHDOG,
)
SLOW_RANK = Cause(
    COLLECTIVE_TIMEOUT,
    "One rank was still busy with work of its own when the others' collective timed out.",
    "none",
    Fix(
        "Do that work before the job starts, or share it among the ranks, or give init_process_group a timeout that "
        "is longer than it takes (ddp_timeout in Trainer)."
    ),
    job_error=_WATCHDOG,
)
RANKS_WAIT = Cause(
    COLLECTIVE_TIMEOUT,
    "Some ranks wait in a collective that the others have not called.",
    "retry",
    Fix(
        "Check these causes in order.\n"
        "1. A rank is busy, or took another path through the code. `py-spy dump --pid PID` shows where it is.\n"
        "2. The ranks have data of unequal length. The job then stops at the end of an epoch.\n"
        "3. A rank died, or lost its network. Its log then stops earlier than the others."
    ),
)
ODD_CALL = Cause(
    COLLECTIVE_TIMEOUT,
    "The calls of {ranks} do not match those of the other ranks. This is not a network fault.",
    "none",
    DIFFERENT_CALLS.fix,
    job_error=_WATCHDOG,
)
RANK_LATE = Cause(
    COLLECTIVE_TIMEOUT,
    "The job waited in a collective that {ranks} never called.",
    "none",
    Fix(
        "See what that rank was doing: `py-spy dump --pid PID` shows it while the job hangs. Look for a step that only "
        "some ranks take, for data of unequal length, and for a long save or evaluation, which needs a longer timeout."
    ),
    job_error=_WATCHDOG,
)
RANK_LEFT = Cause(
    COLLECTIVE_TIMEOUT,
    "The job waited in a collective after {ranks} had left the program.",
    "none",
    Fix("Make every rank take the same number of steps. Look for data of unequal length, and for an early return."),
    job_error=_WATCHDOG,
)

COLLECTIVE_SKIPPED = Code(
    "collective.skipped",
    title="The all_reduce did not run",
    column="all_reduce",
    meaning="The nodes have GPUs, but NCCL did not run on them. This is a warning. Outside a sweep it is a failure "
    "under `--backend nccl`, if NCCL ran on no node.",
    seen_by=("all_reduce",),
)
NCCL_NOT_RUN = Cause(
    COLLECTIVE_SKIPPED,
    "{This node has|These nodes have} GPUs, and NCCL did not run on them.",
    "retry",
    Fix("Run again with the job's own interpreter (--python) and with the GPUs free."),
)
