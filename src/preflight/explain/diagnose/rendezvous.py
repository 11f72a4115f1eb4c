"""Why a node did not reach torch's store: the name, the network, or c10d's choice of node."""

from __future__ import annotations

import re
from dataclasses import replace

from preflight.causes import rendezvous
from preflight.causes.job import frameworks
from preflight.explain.diagnose.diagnosis import MOST_COMPARED, Diagnosis, blame_writer
from preflight.explain.logs import JobLogs
from preflight.explain.scan.lines import LogLine
from preflight.explain.scan.prefixes import is_host_name
from preflight.explain.signatures.signature import Meaning, certain, likely
from preflight.explain.signatures.topics import Topic
from preflight.model.addresses import is_loopback

_C10D_PORT = 29400
_FIRST_EPHEMERAL_PORT = 32768
_LAUNCHER_FRAME = re.compile(r"/(?:torch/distributed|vllm|sglang|ray|deepspeed|accelerate|horovod)/")


def store_lookup(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Tell the user's name for the master from the one that c10d published."""
    if _is_published_by_c10d(line, logs):
        return Diagnosis(likely(rendezvous.RANK_ZERO_NAME), line)
    # A log need not show that the job uses c10d.
    return blame_writer(Meaning(rendezvous.UNRESOLVED, "certain", (rendezvous.RANK_ZERO_NAME,)), line)


def store_connect(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Explain a failed connection to the store."""
    master, port = line.get("master"), line.get("port")
    for lookup in logs.about(Topic.STORE_LOOKUP)[:MOST_COMPARED]:
        if lookup.get("master") == master and lookup.file is line.file and _never_resolved(lookup, line):
            return replace(store_lookup(lookup, logs), support=[line])
    errors = [other for other in logs.about(Topic.STORE_CONNECT)[:MOST_COMPARED] if other.get("error")]
    no_path = any(not other.get("error").startswith("Connection refused") for other in errors)
    nodes = [node for node in (master, master.partition(".")[0]) if node in logs.nodes][:1]
    if _is_published_by_c10d(line, logs):
        return Diagnosis(likely(rendezvous.RANK_ZERO_NAME, rendezvous.PORT_BLOCKED), line, nodes)
    if is_loopback(master):
        note = f"{master} is the node itself, and nothing listens there."
        return blame_writer(likely(rendezvous.WRONG_ADDRESS, secondary=True), line, note=note)
    if (logs.first(Topic.C10D_STORE, Topic.C10D_TIMEOUT) or port == str(_C10D_PORT)) and not no_path:
        return _store_not_started(line, nodes, logs)
    note = ""
    if logs.addresses.may_be_in_docker(master):
        note = f"{master} is in the range of Docker's default bridge."
    elif is_host_name(master) and not master.replace(".", "").isdigit():
        note = f"{master} is a name, which may lead elsewhere on some nodes, as to loopback."
    return Diagnosis(likely(rendezvous.NO_ANSWER, secondary=not no_path), line, nodes, errors[:1], note)


def c10d_store(line: LogLine, logs: JobLogs) -> Diagnosis | None:
    """Explain c10d's wrapper error, unless the log has the inner error, which says more."""
    if logs.first(Topic.STORE_CONNECT, Topic.STORE_LOOKUP, Topic.PEER_GONE):
        return None
    return _store_not_started(line, [], logs)


def own_name_unknown(logs: JobLogs) -> Diagnosis | None:
    """Find a look-up that failed while torchrun compared the endpoint with the node's own name."""
    for frame in logs.about(Topic.OWN_NAME_LOOKUP)[:MOST_COMPARED]:
        for error in logs.about(Topic.LOOKUP_ERROR)[:MOST_COMPARED]:
            if error.file is frame.file:
                return blame_writer(certain(rendezvous.OWN_NAME_UNRESOLVED), error, frame)
    return None


def lookup_error(line: LogLine, logs: JobLogs) -> Diagnosis | None:
    """Explain a failed look-up in Python if a launcher made it. A download's is no fault of the cluster."""
    if logs.first(Topic.OWN_NAME_LOOKUP) or not _LAUNCHER_FRAME.search(line.frame):
        return None
    return blame_writer(likely(rendezvous.UNRESOLVED, rendezvous.OWN_NAME_UNRESOLVED), line)


def port_taken(line: LogLine, logs: JobLogs) -> Diagnosis:
    """Tell torch's master port from the ports of a framework, by who raised the error."""
    by_torch = "torch/distributed/" in line.frame
    return blame_writer(certain(rendezvous.PORT_TAKEN) if by_torch else likely(frameworks.PORT_TAKEN), line)


def _store_not_started(line: LogLine, nodes: list[str], logs: JobLogs) -> Diagnosis:
    failed = logs.about(Topic.C10D_STORE)
    endpoint_failed_too = any(other.node in nodes for other in failed)
    meaning = Meaning(rendezvous.NO_STORE_ANSWERS, "likely" if endpoint_failed_too else "possible", secondary=True)
    return Diagnosis(meaning, line, nodes, failed[:1])


def _never_resolved(lookup: LogLine, failure: LogLine) -> bool:
    """An error of the connection itself, after the last failed look-up, shows that the name did resolve."""
    return not (failure.get("error") and failure.order > lookup.last_order)


def _is_published_by_c10d(line: LogLine, logs: JobLogs) -> bool:
    """Return whether a line is about the workers' store, whose name and port c10d chose, not the user's endpoint."""
    port = int(line.get("port") or 0)
    given = {int(endpoint.get("port") or _C10D_PORT) for endpoint in logs.about(Topic.ENDPOINT)[:MOST_COMPARED]}
    is_chosen = port >= _FIRST_EPHEMERAL_PORT and port not in given
    return is_chosen and bool(logs.first(Topic.C10D)) and not logs.first(Topic.C10D_STORE)
