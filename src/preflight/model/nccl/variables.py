"""What kind of thing each NCCL_* variable controls."""

from __future__ import annotations

import re

from preflight.options import NOT_SETTINGS
from preflight.redaction import is_secret

# Ranks that disagree on these choose different algorithms or buffer sizes.
_MUST_AGREE = re.compile(
    r"NCCL_(ALGO|PROTO|\w*BUFFSIZE|M(IN|AX)_(NCHANNELS|CTAS|NRINGS)|RUNTIME_CONNECT|OOB_NET_ENABLE)"
)
_MAY_DIFFER = re.compile(
    r"IFNAME|DEBUG|_FILE|HOSTID|HCA|GID_INDEX|IB_PKEY$|IB_DISABLE|_(HOME|ROOT|DIR|PATH)$|_ADDR_RANGE|CPUSET"
    r"|MNNVL_(CLIQUE_ID|UUID)"
)
_CHOOSES_HARDWARE = re.compile(r"NCCL_(IB|NET|P2P|SHM|MNNVL|TOPO|CUMEM|CROSS_NIC)|_DISABLE$")
_HAS_ITS_OWN_CHECK = re.compile(r"NCCL_(SOCKET_IFNAME|SOCKET_FAMILY|HOSTID|COMM_ID)")
_REPLACED_IN_TESTS = re.compile(r"NCCL_(DEBUG\w*|\w+_DUMP_FILE|ASYNC_ERROR_HANDLING)")


def is_read_by_nccl(name: str) -> bool:
    """Tell whether a variable is a setting of NCCL, or of RCCL, which also reads NCCL's."""
    return name.startswith(("NCCL_", "RCCL_")) and name not in NOT_SETTINGS


def must_agree(name: str) -> bool:
    """Tell whether ranks with different values of a variable are known to hang or fail."""
    return bool(_MUST_AGREE.fullmatch(name))


def may_differ(name: str) -> bool:
    """Tell whether a variable describes its own node, so that nodes can rightly have different values."""
    return bool(_MAY_DIFFER.search(name))


def chooses_hardware(name: str) -> bool:
    """Tell whether a variable selects devices or transports, which a cluster may need in order to work at all."""
    return bool(_CHOOSES_HARDWARE.search(name))


def can_be_suspected(name: str) -> bool:
    """Tell whether it is worth trying a failed collective without a variable."""
    left_alone = _HAS_ITS_OWN_CHECK.fullmatch(name) or _REPLACED_IN_TESTS.fullmatch(name) or is_secret(name)
    return is_read_by_nccl(name) and not left_alone
