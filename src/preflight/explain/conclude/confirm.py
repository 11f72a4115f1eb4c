"""Write the `preflight run` command that would confirm a finding."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from preflight.causes import Code
from preflight.causes.job.settings import JOB_RANKS
from preflight.causes.logs import HOST_MEMORY, JOB_ERROR, JOB_STOPPED
from preflight.explain.diagnose.diagnosis import Diagnosis
from preflight.explain.logs import JobLogs
from preflight.explain.scan.lines import LogLine
from preflight.explain.scan.prefixes import is_container_id, is_host_name
from preflight.explain.signatures.topics import Topic
from preflight.hosts import fold

_NOT_THE_CLUSTER = (JOB_ERROR, JOB_STOPPED, JOB_RANKS, HOST_MEMORY)  # no probe would show these
_IPV4 = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
_IPV6 = re.compile(r"[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7}")
_FILTER = re.compile(r"[\w^=,.:-]+", re.ASCII)


def confirm_command(diagnoses: Sequence[Diagnosis], logs: JobLogs) -> str:
    """Return the command for diagnoses that share a code. Words in capitals stand for what the log does not tell."""
    meaning, code, lines = diagnoses[0].meaning, diagnoses[0].code, [diagnosis.line for diagnosis in diagnoses]
    if (
        lines[0].topic is Topic.REPORT_FAILURE
        or code in _NOT_THE_CLUSTER
        or (meaning.cause.action == "none" and meaning.confidence != "possible")
    ):
        return ""  # preflight has run already, or the cluster has no part in the fault
    words = ["preflight", "run", "--hosts", _hosts(code, lines, logs)]
    master, port = _endpoint(lines, logs)
    if master:
        words += ["--master-addr", master]
    if port:
        words += ["--master-port", port]
    for option in dict.fromkeys(["--rendezvous c10d" if logs.first(Topic.C10D) else "", code.confirm_with]):
        words += option.split()
    # The job's script may have set these, and the shell that runs the command would not have them.
    settings = {
        "NCCL_SOCKET_IFNAME": {line.get("filter") for line in logs.about(Topic.INTERFACE_FILTER)},
        "GLOO_SOCKET_IFNAME": {line.get("interface") for line in lines},
    }
    for name, values in settings.items():
        if len(values) == 1 and _FILTER.fullmatch(value := values.pop()):
            words += ["--env", f"{name}={value}"]
    return shlex.join(words)


def _hosts(code: Code, lines: list[LogLine], logs: JobLogs) -> str:
    nodes = [node for node in logs.nodes if not is_container_id(node) and node != "localhost"]
    if len(nodes) == 1 and code.between_nodes:
        peers = (line.get("peer") for line in lines if _is_another_node(line.get("peer"), logs))
        nodes.append(next(peers, "OTHER_NODE"))
    return fold(nodes) or "HOSTFILE"


def _endpoint(shown: list[LogLine], logs: JobLogs) -> tuple[str, str]:
    """Return the master's address and port. Each is empty where the log does not tell it."""
    attempts = [*shown, *logs.about(Topic.STORE_LOOKUP, Topic.STORE_CONNECT)]
    if logs.first(Topic.C10D) and not logs.first(Topic.C10D_STORE):
        attempts = []  # those name the workers' store, whose port changes with every run
    lines = [*logs.about(Topic.ENDPOINT), *attempts, *logs.about(Topic.MASTER)]
    masters = (line.get("master") for line in lines if _is_usable_master(line.get("master")))
    ports = (line.get("port") for line in lines if 0 < int(line.get("port") or 0) < 65536)
    return next(masters, ""), next(ports, "")


def _is_usable_master(name: str) -> bool:
    return (is_host_name(name) or bool(_IPV6.fullmatch(name))) and name != "None"


def _is_another_node(peer: str, logs: JobLogs) -> bool:
    is_private = logs.addresses.flaw_at(peer) or logs.addresses.may_be_in_docker(peer)
    return bool(_IPV4.fullmatch(peer)) and not is_private and not logs.addresses.at(peer)
