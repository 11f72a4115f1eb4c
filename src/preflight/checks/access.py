"""Nodes that were never reached, or were lost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from preflight.checks.fault import Fault
from preflight.model.observations import KnownHost, Loss, LossReason, Observations
from preflight.options import Options
from preflight.text import quote

_MOST_KEY_COMMANDS = 8


class _Advice(NamedTuple):
    summary: str
    fix: str
    here: str = ""  # a command for the machine that runs preflight; {login} stands for ssh's arguments
    on_node: str = ""  # a command for each node


_BY_CODE = {
    "check.incomplete": _Advice(
        "preflight failed to check {this node|these nodes}.",
        "This is a bug in preflight, and no fault of the node. Please report it with the error above.",
    ),
    "node.missing": _Advice(
        "{This node|These nodes} did not join within --join-timeout.",
        "Look in the scheduler for a pod or task that is pending or has crashed, and read its log: a node that cannot "
        "reach node 0 prints the reason there. If nodes are only slow to start, raise --join-timeout.",
    ),
    "ssh.unreachable": _Advice(
        "SSH cannot connect to {this node|these nodes}, so nothing there was checked.",
        "Check that {the node is|the nodes are} up, or leave {it|them} out with --exclude. Test from this machine:",
        here="ssh {login} true",
    ),
    "ssh.auth": _Advice(
        "The SSH login was refused, so nothing on {this node|these nodes} was checked.",
        "Give --user, --identity or --ask-pass, or install your key {on the|on each} node. From this machine:",
        here="ssh-copy-id {login}",
    ),
    "ssh.host-key": _Advice(
        "The host key is revoked or cannot be verified, so no login was tried.",
        "Ask the administrator about the key. To see ssh's whole message, run on this machine:",
        here="ssh {login} true",
    ),
    "agent.no-python": _Advice(
        "{This node has|These nodes have} no usable Python 3.8 or later.",
        "Name the job's interpreter with --python, or enter its environment with --remote-prefix.",
    ),
    "agent.lost": _Advice(
        "{This node|These nodes} died, froze or sent garbage during the run.",
        "Look at the load and the kernel log. If {the node is|the nodes are} only slow, raise --agent-timeout.",
        on_node="uptime; sudo dmesg | tail",
    ),
}
_BY_REASON: dict[LossReason | None, _Advice] = {
    "launcher": _Advice(
        "The launcher started no shell on {this node|these nodes}.",
        "Correct the error that the launcher printed, or leave {the node|the nodes} out with --exclude.",
    ),
    "srun": _Advice(
        "srun started no shell on {this node|these nodes}.",
        "Correct the error that srun printed, or leave {the node|the nodes} out with --exclude. "
        "To use SSH in place of srun, give --transport openssh.",
    ),
    "prefix": _Advice(
        "--remote-prefix failed, or it leads to no Python 3.8 or later.",
        "Correct the prefix, or name the interpreter with --python. Where a login does not define `module`, start the "
        "prefix with `. /etc/profile &&`.",
    ),
    "dropped": _Advice(
        "The SSH server closed every connection before the login began.",
        "An sshd does that when it is over its MaxStartups or has banned this machine. Its log, on the node or the "
        "jump host, says which. Test from this machine:",
        here="ssh {login} true",
    ),
    "gateway-down": _Advice(
        "The jump host cannot be reached, so {this node was|these nodes were} not checked.",
        "Check the jump host's name and port, and that it is up. Test from this machine:",
        here="ssh {login} true",
    ),
    "gateway-refused": _Advice(
        "The jump host refused the login, so {this node was|these nodes were} not checked.",
        "Give the jump host's user as in --jump USER@HOST, give --identity or --ask-pass, or install your key there. "
        "Test from this machine:",
        here="ssh {login} true",
    ),
    "unknown-key": _Advice(
        "The host key is not in known_hosts, so no login was tried.",
        "If you trust the network, run again with --accept-new-host-keys, which records new keys.",
    ),
    "changed-key": _Advice(
        "The host key has changed, so no login was tried.",
        "Make sure that the machine was reinstalled or replaced, since an impostor looks the same. Only then remove "
        "the old key on this machine, and run again with --accept-new-host-keys:",
    ),
    "password-expired": _Advice(
        "The account's password has expired, so the login runs no command.",
        "Log in with a terminal, which asks for a new password. From this machine:",
        here="ssh {login}",
    ),
    "no-shell": _Advice(
        "The account is not allowed to run a shell on {this node|these nodes}.",
        "Give another account with --user, or ask the administrator to enable this one and give it a login shell.",
    ),
    "shell-exited": _Advice(
        "The login was accepted, but its shell exited before it ran a command.",
        "Look for a login shell such as /bin/false, an `exit` in a start-up file such as ~/.bashrc, or a forced "
        "command in sshd_config or authorized_keys. From this machine, this must print ok:",
        here="ssh {login} echo ok",
    ),
}


def _advice(loss: Loss, options: Options) -> _Advice:
    if loss.code == "agent.no-python" and options.remote_prefix:
        return _BY_REASON["prefix"]
    return _BY_REASON.get(loss.reason) or _BY_CODE[loss.code]


def _removal(key: KnownHost) -> str:
    """Return the command that removes a key from known_hosts, where a port makes the name `[host]:port`."""
    if key.file:
        return f"ssh-keygen -f {quote(key.file)} -R {quote(key.name)}"
    return f"ssh-keygen -R {quote(key.name)}"


def _fix(advice: _Advice, losses: dict[str, Loss]) -> str:
    """Return the fix with its commands for this machine: one for each stale key, or an example for the first node."""
    lines = [advice.fix]
    if advice.here:
        node, loss = next(iter(losses.items()))
        lines.append("  " + advice.here.format(login=loss.login or quote(node)))
    stale_keys = list(dict.fromkeys(loss.stale_key for loss in losses.values() if loss.stale_key))
    lines += [f"  {_removal(key)}" for key in stale_keys[:_MOST_KEY_COMMANDS]]
    if len(stale_keys) > _MOST_KEY_COMMANDS:
        lines.append("Do the same for the other nodes.")
    return "\n".join(lines)


def _loss_faults(observations: Observations) -> Iterator[Fault]:
    alike: defaultdict[tuple[str, _Advice], dict[str, Loss]] = defaultdict(dict)
    for node in observations.hosts:
        if loss := observations.lost.get(node):
            alike[loss.code, _advice(loss, observations.options)][node] = loss
    for (code, advice), losses in alike.items():
        is_own_bug = code == "check.incomplete"
        yield Fault(
            code=code,
            severity="warn" if is_own_bug else "fail",
            nodes={node: loss.detail or "no message" for node, loss in losses.items()},
            summary=advice.summary,
            fix=_fix(advice, losses),
            commands=dict.fromkeys(losses, advice.on_node) if advice.on_node else {},
            job_error="" if is_own_bug else "The other ranks wait for this node until the rendezvous times out",
        )


def access_faults(observations: Observations) -> Iterator[Fault]:
    """Report the nodes with no agent, the entries that repeat a node, and a run that was stopped."""
    yield from _loss_faults(observations)
    for alias, first in observations.aliases.items():
        yield Fault(
            code="hosts.duplicate",
            severity="warn",
            nodes={alias: f"same host name, boot id and interfaces as {first}"},
            summary="{This entry leads to a node that is|These entries lead to nodes that are} already in the list.",
            fix="Each node was checked once. Remove {the entry|the entries}, or correct the name or address.",
            job_error="Duplicate GPU detected, if ranks are started under both names",
        )
    if observations.interrupted:
        yield Fault(
            code="run.interrupted",
            nodes={},
            summary="The run was stopped, so this report is not complete.",
            evidence=[f"stages that ended: {', '.join(observations.timings) or 'none'}"],
            fix="Run it again.",
        )
