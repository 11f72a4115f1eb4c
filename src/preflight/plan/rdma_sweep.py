"""Who writes to whom when a sweep measures RDMA bandwidth."""

from __future__ import annotations

from collections.abc import Collection

from preflight.model.rdma_probes import Path, RdmaSurvey
from preflight.model.rdma_speeds import SlowPort
from preflight.plan.sweep import tournament

Round = dict[str, list[Path]]  # by sender, whose ports take turns so that they do not compete for its memory


def bandwidth_rounds(survey: RdmaSurvey, idle: Collection[str], all_pairs: bool) -> list[Round]:
    """Return rounds between the working ports of idle nodes. No node is in two transfers at once."""
    working = {
        node: {end.rail: end for end in ends if end in survey.working}
        for node, ends in survey.needed.items()
        if node in idle and node not in survey.broken
    }

    def paths(sender: str, receiver: str) -> list[Path]:
        shared = (
            Path(end, working[receiver][rail]) for rail, end in working[sender].items() if rail in working[receiver]
        )
        return [path for path in shared if path not in survey.failed and path[::-1] not in survey.failed]

    schedule = tournament([node for node, ends in working.items() if ends], all_pairs)
    rounds = [{sender: own for sender, receiver in pairs if (own := paths(sender, receiver))} for pairs in schedule]
    return [senders for senders in rounds if senders]


def rechecks(rounds: list[Round], slow: list[SlowPort]) -> list[Round]:
    """Return the parts of the rounds that involve a slow port, to measure them again before they are believed."""
    suspects = {port.end for port in slow}
    again = [
        {sender: own for sender, paths in senders.items() if (own := [p for p in paths if not suspects.isdisjoint(p)])}
        for senders in rounds
    ]
    return [senders for senders in again if senders]
