"""Nodes that were not reached, or were lost."""

from preflight.causes.cause import Code

RUN_INTERRUPTED = Code(
    "run.interrupted",
    title="The run was stopped before its end",
    column=None,
    meaning="Ctrl-C or another signal stopped preflight, so the report is incomplete and does not count as a pass.",
    action="retry",
    fix="Run it again.",
)
NODE_MISSING = Code(
    "node.missing",
    title="A node did not join",
    column="ssh",
    meaning="Under `gate`, a node did not join within `--join-timeout`, or its `PREFLIGHT_TOKEN` differs from "
    "node 0's. The report lists it by its index, as in `node-rank-3`.",
    action="retry",
    fix="Look for a pod or task that is pending or has crashed, and read its log: a node that cannot reach "
    "node 0 prints the reason there. If nodes are only slow to start, raise `--join-timeout`.",
    job_error="The other ranks wait for this node until the rendezvous times out.",
)
SSH_UNREACHABLE = Code(
    "ssh.unreachable",
    title="No SSH connection",
    column="ssh",
    meaning="SSH, srun or the `--launcher` command could not start a shell on the node, or the jump host is down."
    " In `explain`, it means that the job's own launcher could not reach the node over SSH.",
    action="network",
    fix="Check that the node is up with the `ssh` command in the finding, or leave the node out with "
    "`--exclude`. If sshd closes connections before the login, look in its log for `MaxStartups` or a "
    "ban.",
    job_error="`ssh: connect to host` or `ssh: Could not resolve hostname`. Otherwise the other ranks wait for this"
    " node until the rendezvous times out.",
)
SSH_AUTH = Code(
    "ssh.auth",
    title="Login refused",
    column="ssh",
    meaning="The node or the jump host refused the login. It also covers an account that cannot run commands: one"
    " with an expired password, a `nologin` shell, or a start-up file that exits.",
    action="configure",
    fix="Give `--user`, `--identity` or `--ask-pass`, or install your key with `ssh-copy-id`. To change an "
    "expired password, log in once from a terminal.",
    job_error="`Permission denied (publickey)`",
)
SSH_HOST_KEY = Code(
    "ssh.host-key",
    title="Host key unknown or changed",
    column="ssh",
    meaning="The node's host key is unknown, has changed or is revoked, so preflight did not try to log in.",
    action="configure",
    fix="For new nodes, give `--accept-new-host-keys`. If you know that the node was reinstalled, first "
    "remove its old key with the `ssh-keygen -R` command in the finding.",
    job_error="`Host key verification failed`",
)
AGENT_NO_PYTHON = Code(
    "agent.no-python",
    title="No usable Python",
    column="ssh",
    meaning="The node has no Python 3.8 or later, or `--remote-prefix` failed.",
    action="configure",
    fix="Name the job's interpreter with `--python`, or enter its environment with `--remote-prefix`.",
    job_error="`python: command not found`",
)
AGENT_LOST = Code(
    "agent.lost",
    title="Node lost during the run",
    column="ssh",
    meaning="The node died, froze, lost its connection or sent an invalid answer while preflight was checking it "
    "or running the job on it.",
    action="reboot",
    fix="Look at the node's load and its kernel log (`dmesg`). If it is only slow, raise `--agent-timeout`.",
    job_error="The other ranks wait for this node until the rendezvous times out.",
    hides=("check.incomplete",),
)
HOSTS_DUPLICATE = Code(
    "hosts.duplicate",
    title="Two entries are one node",
    column="ssh",
    meaning="Two entries of the host list lead to the same node, so preflight checked it only once. This is a warning.",
    action="configure",
    fix="Remove one entry, or correct the address that its name resolves to.",
    job_error="`Duplicate GPU detected`, if ranks are started under both names.",
)
