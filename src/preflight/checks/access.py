"""Nodes that were never reached, or were lost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from preflight.causes import Cause, access, incomplete
from preflight.checks.fault import Fault
from preflight.checks.gate import gate_faults
from preflight.model.observations import KnownHost, Loss, Observations
from preflight.text import quote

_MOST_KEY_COMMANDS = 8


def _removal(key: KnownHost) -> str:
    """Return the command that removes a key from known_hosts, where a port makes the name `[host]:port`."""
    if key.file:
        return f"ssh-keygen -f {quote(key.file)} -R {quote(key.name)}"
    return f"ssh-keygen -R {quote(key.name)}"


def _loss_fault(cause: Cause, losses: dict[str, Loss]) -> Fault:
    """The commands for this machine are one for each stale key, or else an example for the first node."""
    details = {node: loss.detail or "no message" for node, loss in losses.items()}
    if cause is incomplete.READER_FAILED:
        return Fault(cause=cause, values={"subject": "anything"}, severity="warn", nodes=details)
    node, first = next(iter(losses.items()))
    stale_keys = list(dict.fromkeys(loss.stale_key for loss in losses.values() if loss.stale_key))
    removals = "\n  ".join(map(_removal, stale_keys[:_MOST_KEY_COMMANDS]))
    if len(stale_keys) > _MOST_KEY_COMMANDS:
        removals += "\nDo the same for the other nodes."
    return Fault(cause=cause, values={"login": first.login or quote(node), "key_removals": removals}, nodes=details)


def access_faults(observations: Observations) -> Iterator[Fault]:
    """Report the nodes with no agent, the entries that repeat a node, and a run that was stopped."""
    by_cause: defaultdict[Cause, dict[str, Loss]] = defaultdict(dict)
    for node in observations.hosts:
        if loss := observations.lost.get(node):
            by_cause[loss.cause][node] = loss
    yield from (_loss_fault(cause, losses) for cause, losses in by_cause.items())
    yield from gate_faults(observations)
    for alias, first in observations.aliases.items():
        detail = f"same host name, boot id and interfaces as {first}"
        yield Fault(cause=access.LISTED_TWICE, severity="warn", nodes={alias: detail})
    if observations.interrupted:
        stages = ", ".join(observations.timings) or "none"
        yield Fault(cause=access.INTERRUPTED, nodes={}, evidence=[f"stages that ended: {stages}"])
