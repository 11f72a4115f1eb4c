"""Nodes that were not reached, or were lost. `{login}` stands for the arguments with which ssh reaches a node."""

from preflight.causes.cause import Cause, Code, Fix

_OTHERS_WAIT = "The other ranks wait for this node until the rendezvous times out"
_TEST_THE_LOGIN = "Test from this machine:\n  ssh {login} true"
_OR_LEAVE_OUT = "or leave {the node|the nodes} out with --exclude."

RUN_INTERRUPTED = Code(
    "run.interrupted",
    title="The run was stopped before its end",
    column=None,
    meaning="Ctrl-C or another signal stopped preflight, so the report does not count as a pass.",
    seen_by=("any run",),
)
INTERRUPTED = Cause(
    RUN_INTERRUPTED, "The run was stopped, so this report is not complete.", "retry", Fix("Run it again.")
)

NODE_MISSING = Code(
    "node.missing",
    title="A node did not join",
    column="ssh",
    meaning="Under `gate`, a node did not join node 0. The report lists it by its index, as in `node-rank-3`. Under "
    "`--pods` and `--kube-nodes`, a pod is not running.",
)
DID_NOT_JOIN = Cause(
    NODE_MISSING,
    "{This node|These nodes} did not join within --join-timeout.",
    "retry",
    Fix(
        "Look in the scheduler for a pod or task that is pending or has crashed, and read its log: a node that cannot "
        "reach node 0 prints the reason there. If nodes are only slow to start, raise --join-timeout."
    ),
    job_error=_OTHERS_WAIT,
)
WRONG_TOKEN = Cause(
    NODE_MISSING,
    "This node could not join, since its PREFLIGHT_TOKEN differs from node 0's.",
    "configure",
    Fix("Give all nodes the same PREFLIGHT_TOKEN."),
)

SSH_UNREACHABLE = Code(
    "ssh.unreachable",
    title="No SSH connection",
    column="ssh",
    meaning="SSH, srun, kubectl or the `--launcher` command could not start a shell on the node.",
)
NODE_DOWN = Cause(
    SSH_UNREACHABLE,
    "SSH cannot connect to {this node|these nodes}, so nothing there was checked.",
    "network",
    Fix("Check that {the node is|the nodes are} up, or leave {it|them} out with --exclude. " + _TEST_THE_LOGIN),
    job_error=_OTHERS_WAIT,
    drains=True,
)
UNKNOWN_NAME = Cause(
    SSH_UNREACHABLE,
    "{This name does|These names do} not resolve, so no login was tried.",
    "configure",
    Fix("Correct the spelling in the host list, or give the address instead. " + _TEST_THE_LOGIN),
    job_error="ssh: Could not resolve hostname",
)
SSH_FAILED = Cause(
    SSH_UNREACHABLE,
    "SSH failed before the login, so nothing on {this node|these nodes} was checked.",
    "configure",
    Fix("Correct the error above, which may lie in this machine's routes or SSH settings. " + _TEST_THE_LOGIN),
    job_error=_OTHERS_WAIT,
)
LOGIN_HANGS = Cause(
    SSH_UNREACHABLE,
    "The login to {this node|these nodes} hangs, so nothing there was checked.",
    "retry",
    Fix(
        "Look for a home folder on a mount that hangs, and for a start-up file that waits. If logins are only slow, "
        "raise --start-timeout. " + _TEST_THE_LOGIN
    ),
    job_error=_OTHERS_WAIT,
)
SSHD_DROPS = Cause(
    SSH_UNREACHABLE,
    "The SSH server closed every connection before the login began.",
    "network",
    Fix(
        "An sshd does that when it is over its MaxStartups or has banned this machine. Its log, on the node or the "
        "jump host, says which. " + _TEST_THE_LOGIN
    ),
    job_error="kex_exchange_identification: Connection closed by remote host",
)
JUMP_HOST_DOWN = Cause(
    SSH_UNREACHABLE,
    "The jump host cannot be reached, so {this node was|these nodes were} not checked.",
    "network",
    Fix("Check the jump host's name and port, and that it is up. " + _TEST_THE_LOGIN),
)
LAUNCHER_FAILED = Cause(
    SSH_UNREACHABLE,
    "The launcher started no shell on {this node|these nodes}.",
    "configure",
    Fix("Correct the error that the launcher printed, " + _OR_LEAVE_OUT),
    job_error=_OTHERS_WAIT,
)
SRUN_FAILED = Cause(
    SSH_UNREACHABLE,
    "srun started no shell on {this node|these nodes}.",
    "configure",
    Fix(f"Correct the error that srun printed, {_OR_LEAVE_OUT} To use SSH in place of srun, give --transport openssh."),
    job_error=_OTHERS_WAIT,
)
DISCONNECTED_FROM_JOB = Cause(
    SSH_UNREACHABLE,
    "This machine was out of touch with the job for longer than --disconnect-timeout.",
    "retry",
    Fix("Start the job from a machine that stays connected, or raise --disconnect-timeout."),
)
JOB_SSH_FAILED = Cause(
    SSH_UNREACHABLE,
    "The job's launcher cannot start its processes on a node over SSH.",
    "network",
    Fix(
        "Run `ssh -o BatchMode=yes HOST true` from the launching node for every name in the host file, its own "
        "included. The error shows whether the name, the port, the host key or the login is at fault."
    ),
    job_error="ssh: connect to host",
)

SSH_AUTH = Code(
    "ssh.auth",
    title="Login refused",
    column="ssh",
    meaning="The node or the jump host refused the login, or the account cannot run commands.",
)
LOGIN_REFUSED = Cause(
    SSH_AUTH,
    "The SSH login was refused, so nothing on {this node|these nodes} was checked.",
    "configure",
    Fix(
        "Give --user, --identity or --ask-pass, or install your key {on the|on each} node. From this machine:\n"
        "  ssh-copy-id {login}"
    ),
    job_error=_OTHERS_WAIT,
)
JUMP_HOST_REFUSED = Cause(
    SSH_AUTH,
    "The jump host refused the login, so {this node was|these nodes were} not checked.",
    "configure",
    Fix(
        "Give the jump host's user as in --jump USER@HOST, give --identity or --ask-pass, or install your key there. "
        + _TEST_THE_LOGIN
    ),
)
PASSWORD_EXPIRED = Cause(
    SSH_AUTH,
    "The account's password has expired, so the login runs no command.",
    "configure",
    Fix("Log in with a terminal, which asks for a new password. From this machine:\n  ssh {login}"),
    job_error=_OTHERS_WAIT,
)
NO_SHELL = Cause(
    SSH_AUTH,
    "The account is not allowed to run a shell on {this node|these nodes}.",
    "configure",
    Fix("Give another account with --user, or ask the administrator to enable this one and give it a login shell."),
    job_error=_OTHERS_WAIT,
)
SHELL_EXITED = Cause(
    SSH_AUTH,
    "The login was accepted, but its shell exited before it ran a command.",
    "configure",
    Fix(
        "Look for a login shell such as /bin/false, an `exit` in a start-up file such as ~/.bashrc, or a forced "
        "command in sshd_config or authorized_keys. From this machine, this must print ok:\n  ssh {login} echo ok"
    ),
    job_error=_OTHERS_WAIT,
)
JOB_LOGIN_REFUSED = Cause(
    SSH_AUTH,
    "A node refuses the SSH login of the job's launcher.",
    "configure",
    Fix("Add the launching node's public key to ~/.ssh/authorized_keys on every node, its own included."),
    job_error="Permission denied (publickey)",
)

SSH_HOST_KEY = Code(
    "ssh.host-key",
    title="Host key unknown or changed",
    column="ssh",
    meaning="The node's host key is unknown, has changed or is revoked, so no login was tried.",
)
UNKNOWN_KEY = Cause(
    SSH_HOST_KEY,
    "The host key is not in known_hosts, so no login was tried.",
    "configure",
    Fix("If you trust the network, run again with --accept-new-host-keys, which records new keys."),
)
CHANGED_KEY = Cause(
    SSH_HOST_KEY,
    "The host key has changed, so no login was tried.",
    "configure",
    Fix(
        "Make sure that the machine was reinstalled or replaced, since an impostor looks the same. Only then remove "
        "the old key on this machine, and run again with --accept-new-host-keys:\n  {key_removals}"
    ),
)
BAD_KEY = Cause(
    SSH_HOST_KEY,
    "The host key is revoked or cannot be verified, so no login was tried.",
    "configure",
    Fix("Ask the administrator about the key. To see ssh's whole message, run on this machine:\n  ssh {login} true"),
)
JOB_HOST_KEY = Cause(
    SSH_HOST_KEY,
    "The ssh of the job's launcher does not know a node's host key, or the key has changed.",
    "configure",
    Fix("Log in once from the launching node, and accept the key after comparing its fingerprint."),
    job_error="Host key verification failed",
)

AGENT_NO_PYTHON = Code(
    "agent.no-python",
    title="No usable Python",
    column="ssh",
    meaning="The node has no Python 3.8 or later, or `--remote-prefix` failed.",
)
NO_PYTHON = Cause(
    AGENT_NO_PYTHON,
    "{This node has|These nodes have} no usable Python 3.8 or later.",
    "configure",
    Fix("Name the job's interpreter with --python, or enter its environment with --remote-prefix."),
    {"pod": Fix("If the container's image has no Python, choose another with --container or --image.")},
    job_error="python: command not found",
)
PREFIX_FAILED = Cause(
    AGENT_NO_PYTHON,
    "--remote-prefix failed, or it leads to no Python 3.8 or later.",
    "configure",
    Fix(
        "Correct the prefix, or name the interpreter with --python. Where a login does not define `module`, start the "
        "prefix with `. /etc/profile &&`."
    ),
)

AGENT_LOST = Code(
    "agent.lost",
    title="Node lost during the run",
    column="ssh",
    meaning="A node stopped answering while preflight was checking it or running the job on it.",
)
NODE_DIED = Cause(
    AGENT_LOST,
    "{This node|These nodes} died, froze or lost the network.",
    "reboot",
    Fix("See whether {it|they} rebooted or ran out of memory. If {it is|they are} only slow, raise --agent-timeout."),
    {
        "host": Fix("", on_node="uptime; sudo dmesg | tail"),
        "pod": Fix("`kubectl get nodes` shows a machine that is down, and `kubectl get events` what became of a pod."),
    },
    job_error=_OTHERS_WAIT,
    drains=True,
    hides=("check.incomplete",),
)
AGENT_STUCK = Cause(
    AGENT_LOST,
    "preflight's agent on {this node|these nodes} got stuck or sent garbage.",
    "retry",
    Fix(
        "Look for a start-up file such as ~/.bashrc that waits or keeps printing, and for a mount that hangs. "
        "If {the node is|the nodes are} only slow, raise --agent-timeout."
    ),
    job_error=_OTHERS_WAIT,
    hides=("check.incomplete",),
)
PROCESS_ENDED = Cause(
    AGENT_LOST,
    "preflight's process on {this node|these nodes} ended.",
    "retry",
    Fix(
        "The scheduler may have stopped it, or it may have run out of memory. The log of the pod or task, or the "
        "node's `dmesg`, says which."
    ),
    job_error=_OTHERS_WAIT,
    hides=("check.incomplete",),
)
NODE_ZERO_LOST = Cause(AGENT_LOST, "Node 0 died or froze during the checks.", "retry", Fix("Read node 0's log."))
DOWN_IN_JOB = Cause(
    AGENT_LOST,
    "{This node|These nodes} went down, froze or lost the network while the job ran.",
    "reboot",
    Fix("Check the power, the cables and the kernel log. Until then, leave {it|them} out with --exclude."),
    NODE_DIED.fix_at,
    drains=True,
)
KILLED_IN_JOB = Cause(
    AGENT_LOST,
    "Something killed the job on {this node|these nodes}, together with preflight's process there.",
    "retry",
    Fix("Look for the scheduler, the kernel's out-of-memory killer, or a clean-up of processes at logout."),
    NODE_DIED.fix_at,
)

HOSTS_DUPLICATE = Code(
    "hosts.duplicate",
    title="Two entries are one node",
    column="ssh",
    meaning="Two entries of the host list lead to the same node. This is a warning.",
)
LISTED_TWICE = Cause(
    HOSTS_DUPLICATE,
    "{This entry leads to a node that is|These entries lead to nodes that are} already in the list.",
    "configure",
    Fix("Each node was checked once. Remove {the entry|the entries}, or correct the name or address."),
    job_error="Duplicate GPU detected, if ranks are started under both names",
)
