"""The RDMA ports that stand out in a sweep's measurements."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from preflight.model.rdma_probes import End, RdmaSurvey
from preflight.model.speeds import SLOW_SHARE


class SlowPort(NamedTuple):
    end: End
    sends: bool  # it is slow as a sender, or else as a receiver
    gbps: float
    usual: float


def slow_ports(survey: RdmaSurvey, nodes: Collection[str]) -> list[SlowPort]:
    """Return the ports whose best figure is far below that of the usual port of their link layer and rate.

    A slow partner or a busy switch only ever lowers a figure, so the best one is the port's own. Only figures
    between `nodes` count, since a partner that was lost may have been gone already.
    """
    sent, received = defaultdict[End, float](float), defaultdict[End, float](float)
    for sender, receiver, gbps in survey.bandwidths:
        # A port that came up at a lower rate has its own finding, and says nothing of its partner.
        same_rate = survey.ports[sender].gbps == survey.ports[receiver].gbps
        if same_rate and sender.node in nodes and receiver.node in nodes:
            sent[sender] = max(sent[sender], gbps)
            received[receiver] = max(received[receiver], gbps)
    alike = defaultdict(list)
    for end in dict.fromkeys([*sent, *received]):
        port = survey.ports[end]
        alike[port.link_layer, port.gbps].append(end)
    found = []
    for ends in alike.values():
        usual = statistics.median_high(max(sent.get(end, 0.0), received.get(end, 0.0)) for end in ends)
        for sends, best in ((True, sent), (False, received)):
            slow = (end for end in ends if end in best and (best[end] < SLOW_SHARE * usual or not best[end]))
            found += [SlowPort(end, sends, best[end], usual) for end in slow]
    return found
