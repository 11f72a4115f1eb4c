"""Why a job stands still. `{ranks}` is a phrase such as "rank 2" or "ranks 4-7"."""

from dataclasses import replace

from preflight.causes import access
from preflight.causes.cause import Cause, Code, Fix
from preflight.causes.network import connections

_WATCHDOG = "Watchdog caught collective operation timeout"

HANG_RANK = Code(
    "hang.rank",
    title="The other ranks wait for one",
    column=None,
    meaning="[`inspect`](inspect.md), a log or the flight recorder's dumps show the ranks that the rest of the job "
    "waits for. In a live job that is a warning, since the rank may only be slow, and a failure once it is stopped "
    "or gone.",
    between_nodes=True,
)
RANK_ELSEWHERE = Cause(
    HANG_RANK,
    "The other ranks wait for {ranks}.",
    "none",
    Fix(
        "Look at what holds up {ranks}, since the others only follow. Common causes are a data loader that waits "
        "for a file, a lock, an endless loop, an uneven number of batches and a GPU error."
    ),
    job_error=_WATCHDOG,
)
RANK_STOPPED = Cause(
    HANG_RANK,
    "A signal or a debugger has stopped {ranks}, and the job cannot go on.",
    "retry",
    Fix("Find out who stopped the process, and detach the debugger if there is one. SIGCONT lets it go on."),
    job_error=_WATCHDOG,
)
RANK_GONE = Cause(
    HANG_RANK,
    "The job waits for {ranks}, for which no process is running.",
    "retry",
    Fix("Read the last output of {ranks}, and look in that node's `dmesg` for a kill. Then start the job again."),
    job_error=_WATCHDOG,
)

HANG_MISMATCH = Code(
    "hang.mismatch",
    title="Ranks wait in different collectives",
    column=None,
    meaning="Some ranks called another collective than the rest, or the same one with other sizes. The finding names "
    "the smaller side.",
    between_nodes=True,
)
OTHER_COLLECTIVE = Cause(
    HANG_MISMATCH,
    "The collective that {ranks} called does not match that of the other ranks.",
    "none",
    Fix(
        "Every rank must call the same collectives, in the same order and with the same shapes. Look for a branch "
        "that depends on the rank or on its data, and for a loop that ends early on some ranks. With this setting, "
        "which slows the job, torch raises an error at the first call that differs:\n"
        "  export TORCH_DISTRIBUTED_DEBUG=DETAIL"
    ),
    job_error=_WATCHDOG,
)
DIFFERENT_COLLECTIVES = replace(OTHER_COLLECTIVE, summary="The ranks wait in collectives that do not match.")

HANG_UNEXPLAINED = Code(
    "hang.unexplained",
    title="The job stands still, and no rank stands out",
    column=None,
    meaning="Nothing moved while [`inspect`](inspect.md) watched, or all ranks wait in the same collective. It is a "
    "warning in a live job, which may only be in a long step.",
    between_nodes=True,
)
NO_RANK_STANDS_OUT = Cause(
    HANG_UNEXPLAINED,
    "Nothing moves in the job, and no rank stands out.",
    "none",
    Fix(
        "If all ranks wait in one collective, suspect the network or a GPU: look for Xid lines in each node's "
        "`dmesg`, and check the nodes with `preflight run` once the job has ended."
    ),
    job_error=_WATCHDOG,
)

NEVER_JOINED = Cause(
    access.NODE_MISSING,
    "The job waits for {this node|these nodes}, where none of its processes is running.",
    "retry",
    Fix(
        "Start the job there too, with the same master address and port. If it was started, read its output: it has "
        "exited, or its pod or task is still pending."
    ),
    job_error=access.DID_NOT_JOIN.job_error,
)
PACKETS_LOST = Cause(
    connections.LINK_BLOCKED,
    "The job's packets to or from {this node|these nodes} are lost.",
    "network",
    Fix(
        "Look for a new firewall rule, a link that is down, or a changed route or MTU. The job goes on if packets "
        "pass again before it times out. `preflight run` on the same nodes tells these causes apart."
    ),
    job_error=_WATCHDOG,
)
