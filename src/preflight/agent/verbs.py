"""The part of libibverbs' C interface that the RDMA probes use.

The names are those of infiniband/verbs.h, and a compiled test holds every size, offset and constant against it.
"""

from __future__ import annotations

import ctypes
import os
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_size_t, c_void_p
from ctypes import c_uint8 as u8
from ctypes import c_uint16 as u16
from ctypes import c_uint32 as u32
from ctypes import c_uint64 as u64

IBV_LINK_LAYER_ETHERNET = 2
IBV_QPF_GRH_REQUIRED = 1
IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_RELAXED_ORDERING = 1, 2, 1 << 20
IBV_QPT_RC = 2
IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS = 1, 2, 3
IBV_WR_RDMA_WRITE = 0
IBV_SEND_SIGNALED = 2
IBV_WC_SUCCESS = 0
# The attributes that ibv_modify_qp needs for each of the three states of a reliable connection.
INIT_MASK, RTR_MASK, RTS_MASK = 0x39, 0x129181, 0x12E01

Gid = u64 * 2  # not bytes, because a GID is aligned to 8


class ibv_port_attr(Structure):
    _fields_ = (
        ("state", c_int),
        ("max_mtu", c_int),
        ("active_mtu", c_int),
        ("_before_lid", u8 * 22),
        ("lid", u16),
        ("_before_link_layer", u8 * 10),
        ("link_layer", u8),
        ("flags", u8),
        ("_room_to_grow", u8 * 80),
    )


class ibv_mr(Structure):
    _fields_ = (("_pointers", c_void_p * 4), ("handle", u32), ("lkey", u32), ("rkey", u32))


class ibv_qp(Structure):
    """Only the start of the struct, which the library allocates."""

    _fields_ = (("_pointers", c_void_p * 6), ("handle", u32), ("qp_num", u32))


class ibv_qp_cap(Structure):
    _fields_ = (
        ("max_send_wr", u32),
        ("max_recv_wr", u32),
        ("max_send_sge", u32),
        ("max_recv_sge", u32),
        ("max_inline_data", u32),
    )


class ibv_qp_init_attr(Structure):
    _fields_ = (
        ("qp_context", c_void_p),
        ("send_cq", c_void_p),
        ("recv_cq", c_void_p),
        ("srq", c_void_p),
        ("cap", ibv_qp_cap),
        ("qp_type", c_int),
        ("sq_sig_all", c_int),
    )


class ibv_global_route(Structure):
    _fields_ = (("dgid", Gid), ("flow_label", u32), ("sgid_index", u8), ("hop_limit", u8), ("traffic_class", u8))


class ibv_ah_attr(Structure):
    _fields_ = (
        ("grh", ibv_global_route),
        ("dlid", u16),
        ("sl", u8),
        ("src_path_bits", u8),
        ("static_rate", u8),
        ("is_global", u8),
        ("port_num", u8),
    )


class ibv_qp_attr(Structure):
    _fields_ = (
        ("qp_state", c_int),
        ("cur_qp_state", c_int),
        ("path_mtu", c_int),
        ("path_mig_state", c_int),
        ("qkey", u32),
        ("rq_psn", u32),
        ("sq_psn", u32),
        ("dest_qp_num", u32),
        ("qp_access_flags", u32),
        ("cap", ibv_qp_cap),
        ("ah_attr", ibv_ah_attr),
        ("alt_ah_attr", ibv_ah_attr),
        ("pkey_index", u16),
        ("alt_pkey_index", u16),
        ("en_sqd_async_notify", u8),
        ("sq_draining", u8),
        ("max_rd_atomic", u8),
        ("max_dest_rd_atomic", u8),
        ("min_rnr_timer", u8),
        ("port_num", u8),
        ("timeout", u8),
        ("retry_cnt", u8),
        ("rnr_retry", u8),
        ("alt_port_num", u8),
        ("alt_timeout", u8),
        ("rate_limit", u32),
    )


class ibv_sge(Structure):
    _fields_ = (("addr", u64), ("length", u32), ("lkey", u32))


class ibv_send_wr(Structure):
    _fields_ = (
        ("wr_id", u64),
        ("next", c_void_p),
        ("sg_list", POINTER(ibv_sge)),
        ("num_sge", c_int),
        ("opcode", c_int),
        ("send_flags", u32),
        ("imm_data", u32),
        ("remote_addr", u64),
        ("rkey", u32),
        ("_other_operations", u8 * 76),
    )


class ibv_wc(Structure):
    _fields_ = (("wr_id", u64), ("status", c_int), ("opcode", c_int), ("vendor_err", u32), ("_rest", u8 * 28))


class ibv_context(Structure):
    """Only the start of the struct. Posting and polling are inline in the header, and go through these pointers."""

    _fields_ = (
        ("_before_poll_cq", c_void_p * 12),
        ("poll_cq", CFUNCTYPE(c_int, c_void_p, c_int, POINTER(ibv_wc))),
        ("_before_post_send", c_void_p * 13),
        ("post_send", CFUNCTYPE(c_int, POINTER(ibv_qp), POINTER(ibv_send_wr), POINTER(c_void_p))),
    )


# The return type of each function, then its arguments. Without them ctypes would cut pointers to 32 bits.
_SIGNATURES: dict[str, tuple[type, ...]] = {
    "ibv_get_device_list": (POINTER(c_void_p), POINTER(c_int)),
    "ibv_get_device_name": (c_char_p, c_void_p),
    "ibv_open_device": (POINTER(ibv_context), c_void_p),
    "ibv_query_port": (c_int, POINTER(ibv_context), u8, POINTER(ibv_port_attr)),
    "ibv_query_gid": (c_int, POINTER(ibv_context), u8, c_int, POINTER(Gid)),
    "ibv_alloc_pd": (c_void_p, POINTER(ibv_context)),
    "ibv_reg_mr": (POINTER(ibv_mr), c_void_p, c_void_p, c_size_t, c_int),
    "ibv_reg_mr_iova2": (POINTER(ibv_mr), c_void_p, c_void_p, c_size_t, u64, u32),
    "ibv_create_cq": (c_void_p, POINTER(ibv_context), c_int, c_void_p, c_void_p, c_int),
    "ibv_create_qp": (POINTER(ibv_qp), c_void_p, POINTER(ibv_qp_init_attr)),
    "ibv_modify_qp": (c_int, POINTER(ibv_qp), POINTER(ibv_qp_attr), c_int),
}


def _first_library() -> ctypes.CDLL:
    """Load the library under the names that NCCL tries, in its order."""
    for name in filter(None, (os.environ.get("NCCL_IBVERBS_LIB"), "libibverbs.so")):
        try:
            return ctypes.CDLL(name, use_errno=True)
        except OSError:
            continue
    return ctypes.CDLL("libibverbs.so.1", use_errno=True)


def load() -> ctypes.CDLL:
    """Load libibverbs, and declare its functions."""
    library = _first_library()
    for name, (result, *arguments) in _SIGNATURES.items():
        if name != "ibv_reg_mr_iova2" or hasattr(library, name):  # rdma-core has that one from release 28
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    return library


def devices(library: ctypes.CDLL) -> dict[str, int]:
    """Return the devices that the library has a provider for, by name."""
    count = c_int()
    listed = library.ibv_get_device_list(count)
    return {library.ibv_get_device_name(device).decode(): device for device in listed[: count.value]} if listed else {}
