"""NCCL settings that are misspelt, dangerous, or different between nodes without need."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from preflight.causes.job import settings
from preflight.checks.fault import Fault, SettingsFix, removal
from preflight.model.job import Jobs, NodeJob
from preflight.model.majority import split
from preflight.model.nccl import selection, variables
from preflight.model.nccl.settings import assignments, comes_from_file, files_read
from preflight.redaction import is_secret

# The names that people set by hand, and the real names that lie close to them. Others are never judged.
_COMMON = """
    ALGO ASYNC_ERROR_HANDLING BLOCKING_WAIT BUFFSIZE COLLNET_ENABLE COMM_ID CONF_FILE CROSS_NIC CUMEM_ENABLE
    CUMEM_HOST_ENABLE DEBUG DEBUG_FILE DEBUG_SUBSYS IB_ADDR_FAMILY IB_DISABLE IB_GID_INDEX IB_HCA
    IB_QPS_PER_CONNECTION IB_RETRY_CNT IB_SL IB_TC IB_TIMEOUT LL_BUFFSIZE MAX_NCHANNELS MIN_NCHANNELS MNNVL_ENABLE
    NET NET_GDR_LEVEL NET_GDR_READ NET_PLUGIN NSOCKS_PERTHREAD NVB_DISABLE NVLS_ENABLE NVLS_NCHANNELS NVTX_DISABLE
    P2P_DISABLE P2P_LEVEL PROTO PXN_DISABLE RAS_ENABLE SHM_DISABLE SOCKET_FAMILY SOCKET_IFNAME SOCKET_NTHREADS
    TOPO_FILE
"""
_KNOWN = [f"NCCL_{name}" for name in _COMMON.split()] + ["GLOO_SOCKET_IFNAME"]
_MISREMEMBERED = dict.fromkeys(("NCCL_IFNAME", "NCCL_SOCKET_IF", "NCCL_SOCKET_INTERFACE"), "NCCL_SOCKET_IFNAME")
_SIMILARITY = 0.93


@lru_cache(maxsize=4096)
def intended_name(name: str) -> str | None:
    """Return the variable that a name is probably a misspelling of."""
    if name in _KNOWN:
        return None
    rearranged = [known for known in _KNOWN if sorted(known) == sorted(name.upper())]
    close = rearranged or difflib.get_close_matches(name.upper(), _KNOWN, 1, _SIMILARITY)
    return _MISREMEMBERED.get(name) or next(iter(close), None)


def _misread(name: str, value: str) -> str:
    """Say how NCCL would misread a value, or return nothing."""
    if name.endswith(("_DISABLE", "_ENABLE")) and value.lower() in ("true", "yes", "on"):
        return "it reads as 0; write 1"
    if name == "NCCL_SOCKET_FAMILY" and value not in ("", "AF_INET", "AF_INET6", "AF_UNSPEC"):
        return "only AF_INET and AF_INET6 count"
    if name in ("NCCL_SOCKET_IFNAME", "NCCL_IB_HCA"):
        for item, _ in selection.parse_filter(value).items:
            if re.search(r"""[\s^=*"'\\]""", item):
                return f"{item!r} is taken as a literal name"
    return ""


def _node_faults(node: str, job: NodeJob) -> Iterator[Fault]:
    for name, setting in job.settings.items():
        if meant := intended_name(name):
            detail = f"{name} (from {setting.source}) is probably {meant}"
            # Without its removal, a variable that was passed on would be repeated in the recommended settings.
            settings_fix = None if comes_from_file(setting) else SettingsFix(unset=[name])
            yield Fault(cause=settings.MISSPELT, severity="warn", nodes={node: detail}, settings_fix=settings_fix)
        # A filter that matches nothing has a finding of its own.
        elif name.startswith("NCCL_") and job.sockets and (problem := _misread(name, setting.value)):
            yield Fault(cause=settings.BAD_VALUE, severity="warn", nodes={node: f"{job.cite(name)}: {problem}"})
    for file in files_read(job.info.facts, job.version):
        for name, _ in assignments(file, job.version):
            if re.fullmatch(r"\s*(export\s+)?NCCL_\w+\s*", name) and not re.fullmatch(r"\w+", name):
                yield Fault(cause=settings.BAD_CONF_LINE, severity="warn", nodes={node: f"{file.path}: {name!r}"})


def _host_id_faults(jobs: Jobs) -> Iterator[Fault]:
    by_id = defaultdict(list)
    for node, job in jobs.items():
        if "NCCL_HOSTID" in job.env:
            by_id[job.env["NCCL_HOSTID"]].append(node)
    if twins := [node for nodes in by_id.values() if len(nodes) > 1 for node in nodes]:
        settings_fix = removal(jobs, "NCCL_HOSTID", None)
        yield Fault(
            cause=settings.SHARED_HOST_ID,
            nodes={node: jobs[node].cite("NCCL_HOSTID") for node in twins},
            settings_fix=settings_fix,
        )


def _comm_id_faults(jobs: Jobs) -> Iterator[Fault]:
    if pinned := {node: job for node, job in jobs.items() if "NCCL_COMM_ID" in job.env}:
        settings_fix = removal(jobs, "NCCL_COMM_ID", None)
        hosts = {selection.comm_id_host(job.env["NCCL_COMM_ID"]) for job in pinned.values()}
        own = {name for job in jobs.values() for name in (*job.info.ips, job.info.name, job.info.facts.hostname)}
        rejected = any(job.info.software.nccl and job.info.software.nccl.status for job in pinned.values())
        if any(hosts <= job.info.ips for job in jobs.values()):  # the model cannot resolve a name
            rejected |= not all(
                selection.bootstrap_interface(job.info.facts.addresses, job.env, job.version) for job in pinned.values()
            )
        yield Fault(
            cause=settings.COMM_ID_SET,
            severity="fail" if rejected or len(hosts) > 1 or not hosts <= own else "warn",
            nodes={node: job.cite("NCCL_COMM_ID") for node, job in pinned.items()},
            settings_fix=settings_fix,
        )


def _should_be_equal(name: str) -> bool:
    has_its_own_check = name in ("NCCL_COMM_ID", "NCCL_NET") or intended_name(name)
    return variables.is_read_by_nccl(name) and not (has_its_own_check or variables.may_differ(name) or is_secret(name))


def _difference_faults(jobs: Jobs) -> Iterator[Fault]:
    jobs = {node: job for node, job in jobs.items() if "conf_files" not in job.info.unread}  # the others are unknown
    for name in filter(_should_be_equal, sorted({name for job in jobs.values() for name in job.env})):
        if sides := split({node: job.env.get(name) for node, job in jobs.items()}):
            yield Fault(
                cause=settings.DIFFERS,
                severity="warn",
                nodes={node: jobs[node].cite(name) for node in sides.odd},
                evidence=[f"most nodes: {jobs[sides.usual[0]].cite(name)}"] if sides.has_majority else [],
            )


def setting_faults(jobs: Jobs) -> Iterator[Fault]:
    """Report the settings that look wrong before any collective has run."""
    for node, job in jobs.items():
        yield from _node_faults(node, job)
    yield from _host_id_faults(jobs)
    yield from _comm_id_faults(jobs)
    yield from _difference_faults(jobs)
