"""What a node accepts from node 0 under `preflight gate`, whose port anyone on the network may have taken."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from preflight.options import FORWARDED_PREFIXES, Options

# The calls of survey/calls.py. Those that start a job are absent: COMMAND comes only from the node's own command line.
CALLS = frozenset(
    """
    collective.load_torch collective.run collective.stop
    counters.snapshot
    gpu_health.read
    gpus.describe
    host.facts
    initfile.inspect initfile.look initfile.plant initfile.remove
    listener.hold_master listener.listen listener.release_master listener.reserve_port
    main.ping
    names.resolve
    needs.describe needs.missing
    ports.hold ports.keep_connections ports.release ports.scan
    prober.probe
    rdma.describe
    rdma_probe.close rdma_probe.step
    routes.inspect
    software.describe
    transfer.measure
    """.split()  # noqa: SIM905 (a line for each module)
)

# None of these names a file, a library or a command.
SETTINGS = frozenset(
    """
    MASTER_ADDR MASTER_PORT GLOO_SOCKET_IFNAME VLLM_HOST_IP SGLANG_HOST_IP RAY_NODE_IP
    CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES
    NCCL_SOCKET_IFNAME NCCL_SOCKET_FAMILY NCCL_SOCKET_NTHREADS NCCL_NSOCKS_PERTHREAD NCCL_HOSTID NCCL_NET
    NCCL_IB_DISABLE NCCL_IB_HCA NCCL_IB_GID_INDEX NCCL_IB_ADDR_FAMILY NCCL_IB_ADDR_RANGE NCCL_IB_ROCE_VERSION_NUM
    NCCL_IB_TC NCCL_IB_SL NCCL_IB_PKEY NCCL_IB_TIMEOUT NCCL_IB_RETRY_CNT NCCL_IB_MERGE_NICS NCCL_IB_MERGE_VFS
    NCCL_IB_QPS_PER_CONNECTION NCCL_IB_SPLIT_DATA_ON_QPS NCCL_IB_PCI_RELAXED_ORDERING NCCL_CROSS_NIC
    NCCL_NET_GDR_LEVEL NCCL_NET_GDR_READ NCCL_DMABUF_ENABLE NCCL_PXN_DISABLE NCCL_COLLNET_ENABLE
    NCCL_P2P_DISABLE NCCL_P2P_LEVEL NCCL_SHM_DISABLE NCCL_NVLS_ENABLE NCCL_MNNVL_ENABLE
    NCCL_CUMEM_ENABLE NCCL_CUMEM_HOST_ENABLE NCCL_RAS_ENABLE NCCL_RUNTIME_CONNECT
    NCCL_ALGO NCCL_PROTO NCCL_BUFFSIZE NCCL_NTHREADS NCCL_P2P_NET_CHUNKSIZE
    NCCL_MIN_NCHANNELS NCCL_MAX_NCHANNELS NCCL_MIN_CTAS NCCL_MAX_CTAS
    NCCL_LL_BUFFSIZE NCCL_LL128_BUFFSIZE NCCL_LL128_NTHREADS NCCL_MIN_P2P_NCHANNELS NCCL_MAX_P2P_NCHANNELS
    NCCL_NCHANNELS_PER_NET_PEER NCCL_NVLS_NCHANNELS NCCL_P2P_PXN_LEVEL NCCL_NET_MERGE_LEVEL NCCL_LAUNCH_MODE
    NCCL_IBEXT_DISABLE NCCL_IB_ROUTABLE_FLID_GID_INDEX NCCL_IB_ADAPTIVE_ROUTING NCCL_DEBUG NCCL_DEBUG_SUBSYS
    NCCL_RUN_DIAGNOSTICS NCCL_RUN_RAS_DIAGNOSTICS
    FI_PROVIDER FI_EFA_USE_DEVICE_RDMA FI_EFA_FORK_SAFE
    """.split()  # noqa: SIM905
)
# Any other value of these would load a library or read a file.
_HARMLESS = {("NCCL_NET_PLUGIN", "none"), ("NCCL_TUNER_PLUGIN", "none")}


class Refused(Exception):
    """Node 0 has asked for something that it may not."""


def check_settings(env: Mapping[str, str], unset: Iterable[str], own: Mapping[str, str]) -> None:
    """Refuse a change to a variable that is not on the list. `own` is the node's environment."""
    for name, value in env.items():
        # An empty value turns one of NCCL's variables off, even where nccl.conf sets it.
        turns_off = not value and name.startswith(FORWARDED_PREFIXES) and name.isidentifier()
        allowed = name in SETTINGS or (name, value) in _HARMLESS or turns_off or own.get(name) == value
        if not allowed or "\0" in value:
            raise Refused(f"node 0 may not set {name}")
    for name in unset:
        if name not in SETTINGS and not name.startswith(FORWARDED_PREFIXES):
            raise Refused(f"node 0 may not unset {name}")


def _mappings(value: object) -> Iterator[dict[str, object]]:
    """Yield the arguments of a call, and those of the tasks inside it."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _mappings(item)


def _check_init_path(call: str, path: str, init_file: str | None) -> None:
    """Let the init file be looked at, and only a scratch file beside it be made and removed."""
    is_scratch = init_file and path.startswith(f"{init_file}.preflight-") and "/" not in path.removeprefix(init_file)
    if not (is_scratch or (path == init_file and call == "initfile.inspect")):
        raise Refused(f"{path} is not this node's --init-file")


def _check_among(asked: object, allowed: Sequence[str], what: str) -> None:
    for item in asked if isinstance(asked, list) else [None]:
        if item not in allowed:
            raise Refused(f"node 0 asked for {item}, which is not {what}")


def checked_arguments(
    call: str, arguments: Mapping[str, object], options: Options, own: Mapping[str, str]
) -> dict[str, object]:
    """Return what the agent may get. Refuse a call that is not the survey's, or goes beyond the node's own flags."""
    if call not in CALLS:
        raise Refused(f"node 0 may not call {call}")
    for given in _mappings(arguments):
        env, unset = given.get("env", {}), given.get("unset", [])
        if not isinstance(env, dict) or not isinstance(unset, list):
            raise Refused("node 0 sent settings in an unknown form")
        check_settings({name: str(value) for name, value in env.items()}, map(str, unset), own)
    if call.startswith("initfile."):
        _check_init_path(call, str(arguments.get("path")), options.init_file)
    if call == "needs.describe":
        from preflight.model.frameworks import VARIABLES  # only under --framework, since it is slow to import

        _check_among(arguments.get("variables"), VARIABLES, "a variable of a framework")
    if call == "needs.missing":
        _check_among(arguments.get("paths"), options.require_path, "in this node's --require-path")
        _check_among(arguments.get("modules"), options.require_import, "in this node's --require-import")
        return {**arguments, "folder": os.curdir}  # an import runs code, so node 0 does not choose where it is found
    return dict(arguments)
