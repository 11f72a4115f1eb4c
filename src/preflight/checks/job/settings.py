"""NCCL settings that are misspelt, misread or fatal."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from functools import lru_cache

from preflight.causes.job import settings
from preflight.checks.fault import Fault, SettingsFix, removal
from preflight.model.job import Jobs, NodeJob
from preflight.model.nccl import selection, tuning
from preflight.model.nccl.settings import assignments, comes_from_file, files_read
from preflight.model.nccl.transport import uses_own_verbs
from preflight.model.rdma import RdmaFacts
from preflight.model.settings import NCCL_FAMILY, NCCL_IFNAME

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
_HCA, _TOPO_FILE = "NCCL_IB_HCA", "NCCL_TOPO_FILE"


@lru_cache(maxsize=4096)
def intended_name(name: str) -> str | None:
    """Return the variable that a name is probably a misspelling of."""
    if name in _KNOWN:
        return None
    rearranged = [known for known in _KNOWN if sorted(known) == sorted(name.upper())]
    close = rearranged or difflib.get_close_matches(name.upper(), _KNOWN, 1, _SIMILARITY)
    return _MISREMEMBERED.get(name) or next(iter(close), None)


def _is_literal(item: str) -> bool:
    return bool(re.search(r"""[\s^=*"'\\]""", item))


def _misread(name: str, value: str) -> str:
    """Say how NCCL would misread a value, or return nothing."""
    if name.endswith(("_DISABLE", "_ENABLE")) and value.lower() in ("true", "yes", "on"):
        return "it reads as 0; write 1"
    if name == NCCL_FAMILY and value not in ("", "AF_INET", "AF_INET6", "AF_UNSPEC"):
        return "only AF_INET and AF_INET6 count"
    if name in (NCCL_IFNAME, _HCA):
        for item, _ in selection.parse_filter(value).items:
            if _is_literal(item):
                return f"{item!r} is taken as a literal name"
    return ""


def _as_read(node: str, name: str, value: str) -> SettingsFix:
    """Return settings that say plainly what a misread value does. The checks ran with that, not with what was meant."""
    if name == NCCL_IFNAME:
        return SettingsFix(unset=[name], chosen=(name,))
    plain = "AF_UNSPEC" if name == NCCL_FAMILY else "0"
    if name == _HCA:
        names = value.removeprefix("^").removeprefix("=")
        kept = ",".join(item for item in names.split(",") if not _is_literal(item))
        plain = kept and value.removesuffix(names) + kept
    return SettingsFix(node_env={node: {name: plain}})


def _why_no_bootstrap_device(job: NodeJob) -> str:
    """With NCCL_OOB_NET_ENABLE, NCCL bootstraps over a device of the network that carries its data."""
    if not tuning.is_on(tuning.OOB_ENABLE, job.env, job.version) or not job.env.get(tuning.OOB_IFNAME):
        return ""
    devices: list[tuple[str, int | None]] = []  # a plugin has names of its own
    if not job.transport.is_rdma:
        devices = [(endpoint.interface, None) for endpoint in job.sockets]
    elif uses_own_verbs(job.info.rdma or RdmaFacts(), job.env):
        devices = [(port.device, port.port) for port in job.transport.ports]
    wanted = selection.parse_filter(job.env[tuning.OOB_IFNAME])
    if not devices or any(wanted.admits(*device) for device in devices):
        return ""
    return f"it matches no device that carries data ({', '.join(name for name, _ in devices)})"


def fatal_names(job: NodeJob) -> dict[str, str]:
    """Return the variables whose values keep NCCL from starting on this node, and why."""
    errors = job.info.rdma.topology_errors if job.info.rdma else {}
    unparsed = errors.get(job.env.get(_TOPO_FILE, ""))
    reasons = {name: tuning.why_fatal(name, job.env, job.version) for name in (tuning.ALGO, tuning.PROTO)}
    reasons[_TOPO_FILE] = f"NCCL cannot parse that file: {unparsed}" if unparsed else ""
    reasons[tuning.OOB_IFNAME] = _why_no_bootstrap_device(job)
    return {name: reason for name, reason in reasons.items() if reason}


def _fatal_faults(jobs: Jobs) -> Iterator[Fault]:
    fixes: dict[str, SettingsFix | None] = {}
    for node, job in jobs.items():
        for name, reason in fatal_names(job).items():
            if name not in fixes:
                fixes[name] = removal(jobs, name, tuning.neutral(name, job.version))
            yield Fault(
                cause=settings.FATAL_VALUE,
                values={"variable": name},
                nodes={node: f"{job.cite(name)}: {reason}"},
                settings_fix=fixes[name],
                predicts="nccl",
            )


def _node_faults(node: str, job: NodeJob) -> Iterator[Fault]:
    for name, setting in job.settings.items():
        if meant := intended_name(name):
            detail = f"{name} (from {setting.source}) is probably {meant}"
            # Without its removal, a variable that was passed on would be repeated in the recommended settings.
            settings_fix = None if comes_from_file(setting) else SettingsFix(unset=[name])
            yield Fault(cause=settings.MISSPELT, severity="warn", nodes={node: detail}, settings_fix=settings_fix)
        # A filter that matches nothing has a finding of its own.
        elif name.startswith("NCCL_") and job.sockets and (problem := _misread(name, setting.value)):
            yield Fault(
                cause=settings.BAD_VALUE,
                severity="warn",
                nodes={node: f"{job.cite(name)}: {problem}"},
                settings_fix=_as_read(node, name, setting.value),
            )
    for file in files_read(job.info.facts, job.version):
        for name, _ in assignments(file, job.version):
            if re.fullmatch(r"\s*(export\s+)?NCCL_\w+\s*", name) and not re.fullmatch(r"\w+", name):
                yield Fault(cause=settings.BAD_CONF_LINE, severity="warn", nodes={node: f"{file.path}: {name!r}"})


def _comm_id_faults(jobs: Jobs, master: str | None) -> Iterator[Fault]:
    if pinned := {node: job for node, job in jobs.items() if "NCCL_COMM_ID" in job.env}:
        settings_fix = removal(jobs, "NCCL_COMM_ID", None)
        hosts = {selection.comm_id_host(job.env["NCCL_COMM_ID"]) for job in pinned.values()}
        # Rank 0 listens at that address.
        owners = [pinned[master]] if master in pinned else list(jobs.values())
        own = {name for job in owners for name in (*job.info.ips, job.info.name, job.info.facts.hostname)}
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


def setting_faults(jobs: Jobs, master: str | None) -> Iterator[Fault]:
    """Report the settings that look wrong before any collective has run. `master` is the node of rank 0."""
    for node, job in jobs.items():
        yield from _node_faults(node, job)
    yield from _fatal_faults(jobs)
    yield from _comm_id_faults(jobs, master)
