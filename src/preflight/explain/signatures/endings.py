"""How processes and jobs end, in the words of shells, launchers and schedulers."""

from __future__ import annotations

from preflight.causes import logs, storage
from preflight.explain.signatures.signature import certain, fatal, likely
from preflight.explain.signatures.topics import Topic

_STATUS = r"(?P<status>-?[1-9]\d{0,2})\b"
_SIGNAL = r"(?P<signal>SIG[A-Z12]{2,6}|\d{1,2})\b"
_CANCELLED = r"CANCELLED AT (?P<minute>\S{1,16})\S{0,24} DUE TO "
_NOT_BY_OWNER = r"(?! DUE TO (?:TIME|PREEMPT|JOB REQUEUE|NODE FAIL|TASK FAIL))"
# What shells and srun call the signals. The first few are ordinary words, so they must stand alone.
_PLAIN_WORDS = {"Killed": "SIGKILL", "Terminated": "SIGTERM", "Hangup": "SIGHUP", "Interrupt": "SIGINT"}
_PHRASES = {
    "Segmentation fault": "SIGSEGV",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Bus error": "SIGBUS",
    "User defined signal": "SIGUSR1",
    "CPU time limit exceeded": "SIGXCPU",
    "File size limit exceeded": "SIGXFSZ",
}
SIGNAL_OF = _PLAIN_WORDS | _PHRASES | {"Quit": "SIGQUIT", "KeyboardInterrupt": "SIGINT"}


def _signal_named(words: str) -> str:
    return rf"{words}(?<=(?P<signal>{words}))"


SIGNATURES = (
    fatal(
        "bad command line",
        r"torchrun: error: ",
        r"has detected an attempt to run as root",
        r"\.py: error: ",
        r": error: (?:unrecognized arguments|the following arguments are required|argument -)",
        topic=Topic.BAD_COMMAND,
    ),
    # The launcher's word on which process failed first, and how.
    fatal(
        "first process to fail",
        rf"failed \(exitcode: {_STATUS}",
        rf"first observed failure\):[^=]{{0,900}}?(?P<quoted>exitcode) {{1,4}}: {_STATUS}",
        rf"exits with return code = {_STATUS}",
        rf"terminated with (?:signal {_SIGNAL}|(?:exit )?code {_STATUS})",
        rf"exited on signal {_SIGNAL}",
        rf"died with <Signals\.{_SIGNAL}",
        r" died, exit code: (?!-15)" + _STATUS,
        r"is killed by signal: (?P<signal>Killed|Segmentation fault|Bus error)",
        topic=Topic.FIRST_EXIT,
    ),
    fatal(
        "exit status",
        rf"exitcode {{1,4}}: {_STATUS} \(pid",
        *(rf"{word} with (?:exit |return )?(?:code|status):? {_STATUS}" for word in ("exited", "Exited")),
        rf"failed with (?:exit|return) (?:code|status):? {_STATUS}",
        rf"Process (?:completed|finished) with exit code {_STATUS}",
        rf"Exit Code: {{1,9}}{_STATUS}",
        rf"EXIT CODE: {_STATUS}",
        rf"Caught signal {_SIGNAL} ",
        rf"Signal {_SIGNAL} \(SIG\w{{1,6}}\) received",
        *(_signal_named(name) + r"\)? received" for name in ("SIGSEGV", "SIGBUS")),
        *(
            _signal_named(word)
            + rf"(?<![A-Za-z] {word})(?<![A-Za-z]{word})(?<!:  {word})(?:$| {{2,40}}\S|(?<=\d\d {word}) )"
            for word in _PLAIN_WORDS
        ),
        _signal_named("Quit") + r"(?<=\d Quit) {2,40}\S",
        *map(_signal_named, _PHRASES),
        topic=Topic.EXIT,
    ),
    fatal(
        "signal from outside",
        rf"got signal: {_SIGNAL}",
        rf"Received (?:Signals\.)?{_SIGNAL}(?: death signal|: 15)",
        rf"exiting program after receiving {_SIGNAL}",
        rf"mpirun: Forwarding signal (?=(?:1|2|15) ){_SIGNAL}",
        _signal_named("KeyboardInterrupt") + r"(?:(?![,):])|(?<=Detected KeyboardInterrupt))",
        topic=Topic.SIGNALLED,
    ),
    fatal(
        "time limit",
        _CANCELLED + "TIME LIMIT",
        r"job killed: walltime",
        r"TERM_RUNLIMIT",
        r"has exceeded its time limit",
        r"was active (?:on the node )?longer than (?:the )?specified deadline",
        means=certain(logs.TIME_LIMIT),
        topic=Topic.STOPPED,
    ),
    fatal(
        "preempted",
        _CANCELLED + "(?:PREEMPTION|JOB REQUEUE)",
        r"TERM_PREEMPT",
        r"Preempted (?:by|in order) ",
        r"Reason: {1,12}(?:Evicted|Preempt)",
        r"Pod was terminated in response to imminent node shutdown",
        means=certain(logs.PREEMPTED),
        topic=Topic.STOPPED,
    ),
    fatal(
        "node failed",
        _CANCELLED + "NODE FAILURE",
        r"srun: error: Node failure on (?P<node>\w[\w.-]{0,252})",
        means=certain(logs.NODE_FAILED),
        topic=Topic.STOPPED,
    ),
    fatal(
        "cancelled",
        rf"CANCELLED AT \S{{1,40}}(?!\S){_NOT_BY_OWNER}",
        r"STEPD TERMINATED ON ",
        r"failed (?:liveness|startup) probe, will be restarted",
        r"srun: (?:forcing job termination|Force Terminated|sending Ctrl-C)",
        r"PBS: job killed: (?!walltime|[pv]{0,2}mem )",
        r"TERM_[A-Z_]{1,20}(?<!MEMLIMIT)(?<!RUNLIMIT)(?<!PREEMPT): job killed",
        r"mpirun: (?:killing job|abort is already in progress)",
        means=likely(logs.CANCELLED),
        topic=Topic.STOPPED,
    ),
    fatal(
        "pod's disk is full",
        r"low on resource: ephemeral-storage",
        r"ephemeral local storage usage exceeds",
        r"Usage of EmptyDir volume \S{1,80} exceeds",
        means=certain(storage.NO_SPACE),
    ),
    fatal(
        "out of host memory",
        r"oom-kill(?: event|:constraint)",
        r"oom_kill event",
        r"OOMKilled(?!\"?: ?false)",
        r"ut of memory: Kill(?:ed)? process",
        r": Out Of Memory",
        r"OUT_OF_MEMORY {1,12}0:125",
        r"due to the node running low on memory",
        r"Workers (?<! 0 Workers )\(tasks / actors\) killed due to memory pressure",
        r"node was low on resource: memory",
        r"Exceeded (?:job|step) memory limit(?! at some point)",
        r"exceeded (?:its |virtual )?memory (?:limit|allocation)",
        r"job killed: [pv]{0,2}mem ",
        r"TERM_MEMLIMIT",
        topic=Topic.OUT_OF_HOST_MEMORY,
    ),
    fatal(
        "heap corrupted",
        r"Segfault encountered",
        r"double free (?:or corruption|detected)",
        r"free\(\): (?:invalid|corrupted)",
        r"malloc\(\): (?:invalid|corrupted|memory corruption|unaligned)",
        r"corrupted (?:double-linked list|size vs)",
        r"stack smashing detected",
        topic=Topic.CRASHED,
    ),
    # vLLM also ends its workers in these ways once its work is done.
    fatal(
        "worker ended",
        _signal_named("SIGTERM") + " received at",
        r" died, exit code: -15\b",
        r"died unexpectedly, shutting down client",
        topic=Topic.WORKER_ENDED,
    ),
    # The exceptions of other languages.
    fatal(
        "panic or failed assertion",
        r" panicked at ",
        r"panic: (?<![^\n]panic: )",
        r"Assertion `[^\n]{1,300} failed",
        r"Assertion failed",
        r"Check failed: ",
        r"LLVM ERROR: ",
        topic=Topic.EXCEPTION,
    ),
    fatal(
        "aborted",
        r"terminate called ",
        r"core dumped",
        r"Fatal Python error",
        r"Process received signal",
        r"Aborted(?<![A-Za-z] Aborted)(?:$| {2,40}\S| at \d)",
        r"SIGABRT\)? received",
        r"Trace/breakpoint trap",
        r"taking the entire process down",
        r"preparing to dump debug info",
        r"First PG on this rank to signal dumping",
        r"after attempting to dump debug info",
        r"failure detected by watchdog at work",
        r"MPI_ABORT was invoked",
        r"called MPI_Abort",
        r"NVSHMEM API called before NVSHMEM initialization",
        r"Unable to initialize any transports",
        r"Check failure stack trace",
        r"\*\*\* An error occurred in MPI_",
        r"Fatal error in P?MPI_",
        r"Fatal error in internal_",
        r"ORTE has lost communication with a remote daemon",
        r"PRTE has lost communication with a remote daemon",
        r"nvshmem initialization failed",
        r"HSA_STATUS_ERROR_(?!OUT_OF)",
        topic=Topic.LAUNCHER,
    ),
    fatal(
        "launcher stops the others",
        r"closing signal SIG",
        r"Killing subprocess \d",
        r"Test (?:CUDA )?failure \w{1,40}\.cu",
        r"FAILED \(non-zero exit code",
        r"process to finish\.\.\. \(failed [1-9]",
        topic=Topic.LAUNCHER,
    ),
    fatal(
        "launcher gave up",
        r"ChildFailedError(?!['\"`,)])",
        r"ProcessExitedException",
        r"ProcessRaisedException",
        r"CalledProcessError: Command [^\n]{0,400}(?:torchrun|local.rank|accelerate|deepspeed)",
        r"terminated with the following error",
        r"exits with return code = ",
        r"exited (?:with non-zero status|on signal \d)",
        r"returned\s{1,2}a non-zero exit code",
        r"BAD TERMINATION OF ONE OF YOUR APPLICATION",
        r"srun: error: (?:\S{1,253} tasks? \d|Unable to (?:allocate|create)|Task launch)",
        r"srun: Terminating (?:StepId|job step)",
        _CANCELLED + "TASK FAILURE",
        r"BackoffLimitExceeded",
        topic=Topic.JOB_ENDED,
    ),
    fatal("srun ends the step", r"srun: Job step aborted", topic=Topic.LAUNCHER),
)
