"""The partition and the subnet in which NCCL connects an RDMA port."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping

from preflight.model.nccl.settings import integer
from preflight.model.nccl.versions import Version
from preflight.model.rdma import INFINIBAND, Gid, RdmaPort

PKEY_VALUE = "NCCL_IB_PKEY_VALUE"
_KEY_BITS = 0x7FFF  # the top bit only tells full members from limited ones
_FINDS_KEYS, _FINDS_SUBNETS = (2, 31, 2), (2, 30, 7)


def partition_index(port: RdmaPort, env: Mapping[str, str], version: Version) -> int | None:
    """Return the entry of the port's partition table that NCCL uses, or None where the table lacks the job's key."""
    key = integer(env.get(PKEY_VALUE, ""), -1)
    if key < 0 or version < _FINDS_KEYS or port.link_layer != INFINIBAND or not port.pkeys:
        return max(0, integer(env.get("NCCL_IB_PKEY", ""), 0))
    return next((at for at, own in enumerate(port.pkeys) if own & _KEY_BITS == key & _KEY_BITS), None)


def routing_subnet(gid: Gid | None, env: Mapping[str, str], version: Version) -> str:
    """Return the subnet by which NCCL would choose this RoCE port for a peer, or nothing if it does not choose so."""
    if not gid or version < _FINDS_SUBNETS or not integer(env.get("NCCL_IB_SUBNET_AWARE_ROUTING", ""), 0):
        return ""
    if gid.family != "IPv4":
        return str(ipaddress.IPv6Network((gid.packed, 64), strict=False))
    bits = min(max(1, integer(env.get("NCCL_IB_SUBNET_PREFIX_LEN", ""), 24)), 32)
    return str(ipaddress.IPv4Network((gid.packed[-4:], bits), strict=False))
