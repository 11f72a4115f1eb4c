"""An open RDMA port and its reliable connections, set up with the values that NCCL uses."""

from __future__ import annotations

import ctypes
import errno
import math
import mmap

from . import verbs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TRIES = 8  # the first transmission, and the most retransmissions that a queue pair allows
_TIMEOUT_UNIT_SECONDS = 4.096e-6
_HOP_LIMIT = 255
_COMPLETIONS = 512  # more than a port has connections, each with one write at a time
# Two parts of an InfiniBand GID: the LID by which other subnets reach the port, and the number of its subnet.
_FLID, _SUBNET = slice(4, 6), slice(6, 8)


class VerbsError(Exception):
    """A call to libibverbs failed."""

    def __init__(self, call: str, number: int) -> None:
        super().__init__(call, number)
        self.call, self.errno = call, number


class Port:
    """A port with registered memory and a completion queue. The kernel frees them when the process ends."""

    def __init__(
        self, library: ctypes.CDLL, device: int, number: int, gid_index: int, memory_bytes: int, relaxed: bool
    ) -> None:
        self.library, self.number = library, number
        self.context = self.create("ibv_open_device", device)
        self.attributes = verbs.ibv_port_attr()
        if status := library.ibv_query_port(self.context, number, self.attributes):
            raise VerbsError("ibv_query_port", abs(status))
        self.is_roce = self.attributes.link_layer == verbs.IBV_LINK_LAYER_ETHERNET
        # An entry that does not exist stays zero, and connecting with it fails as it would for NCCL.
        gid = verbs.Gid()
        library.ibv_query_gid(self.context, number, gid_index, gid)
        self.gid_index, self.gid = gid_index, bytes(gid)

        self.domain = self.create("ibv_alloc_pd", self.context)
        self.memory = mmap.mmap(-1, memory_bytes, flags=mmap.MAP_PRIVATE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        access = verbs.IBV_ACCESS_LOCAL_WRITE | verbs.IBV_ACCESS_REMOTE_WRITE
        memory = (self.domain, self.address, memory_bytes)
        if relaxed and hasattr(library, "ibv_reg_mr_iova2"):  # only this newer call takes the flag
            region = self.create("ibv_reg_mr_iova2", *memory, self.address, access | verbs.IBV_ACCESS_RELAXED_ORDERING)
        else:
            region = self.create("ibv_reg_mr", *memory, access)
        self.region = region.contents
        self.completions = self.create("ibv_create_cq", self.context, _COMPLETIONS, None, None, 0)
        self._polled = (verbs.ibv_wc * 16)()

    def create(self, call: str, *arguments: object) -> Any:
        """Call a function that returns a new object. Raises VerbsError."""
        if made := getattr(self.library, call)(*arguments):
            return made
        raise VerbsError(call, ctypes.get_errno())

    def poll(self) -> list[tuple[int, int]]:
        """Return the id and the status of each work request that has completed since the last call."""
        count = self.context.contents.poll_cq(self.completions, len(self._polled), self._polled)
        if count < 0:
            raise VerbsError("ibv_poll_cq", errno.EIO)
        return [(completion.wr_id, completion.status) for completion in self._polled[:count]]


class QueuePair:
    """One queue pair. `route` holds the job's partition key index, service level and traffic class."""

    def __init__(self, port: Port, depth: int, route: dict[str, int]) -> None:
        self.port, self._route = port, route
        wanted = verbs.ibv_qp_init_attr(
            send_cq=port.completions,
            recv_cq=port.completions,
            cap=verbs.ibv_qp_cap(max_send_wr=depth, max_recv_wr=1, max_send_sge=1, max_recv_sge=1),
            qp_type=verbs.IBV_QPT_RC,
        )
        self._queue = port.create("ibv_create_qp", port.domain, wanted)
        self.number: int = self._queue.contents.qp_num
        self._remote_address = self._remote_key = 0

    def _address(self, lid: int, gid: bytes) -> verbs.ibv_ah_attr:
        port = self.port
        address = verbs.ibv_ah_attr(sl=self._route["service_level"], port_num=port.number)
        if port.is_roce:
            address.is_global = True
            address.grh.traffic_class = self._route["traffic_class"]
        elif gid[_SUBNET] != port.gid[_SUBNET]:
            address.is_global = True
            address.dlid = int.from_bytes(gid[_FLID], "big") or lid
        else:
            address.is_global = bool(port.attributes.flags & verbs.IBV_QPF_GRH_REQUIRED)
            address.dlid = lid
        if address.is_global:
            address.grh.dgid = verbs.Gid.from_buffer_copy(gid)
            address.grh.sgid_index, address.grh.hop_limit = port.gid_index, _HOP_LIMIT
        return address

    def connect(self, peer: list[Any], psn: int, timeout: float) -> int:
        """Make the queue pair ready to send, and return 0 or an errno. It retransmits for at least `timeout`."""
        lid, gid, mtu, self._remote_key, self._remote_address, number = peer
        initial = verbs.ibv_qp_attr(
            qp_state=verbs.IBV_QPS_INIT,
            pkey_index=self._route["pkey_index"],
            port_num=self.port.number,
            qp_access_flags=verbs.IBV_ACCESS_REMOTE_WRITE,
        )
        receiving = verbs.ibv_qp_attr(
            qp_state=verbs.IBV_QPS_RTR,
            path_mtu=min(mtu, self.port.attributes.active_mtu),
            dest_qp_num=number,
            rq_psn=psn,
            max_dest_rd_atomic=1,
            min_rnr_timer=12,
            ah_attr=self._address(lid, bytes.fromhex(gid)),
        )
        sending = verbs.ibv_qp_attr(
            qp_state=verbs.IBV_QPS_RTS,
            timeout=min(max(1, math.ceil(math.log2(timeout / _TRIES / _TIMEOUT_UNIT_SECONDS))), 31),
            retry_cnt=_TRIES - 1,
            rnr_retry=_TRIES - 1,
            sq_psn=psn,
            max_rd_atomic=1,
        )
        for attributes, mask in ((initial, verbs.INIT_MASK), (receiving, verbs.RTR_MASK), (sending, verbs.RTS_MASK)):
            if status := self.port.library.ibv_modify_qp(self._queue, attributes, mask):
                return int(abs(status))
        return 0

    def writes(self, count: int, size: int) -> ctypes.Array[verbs.ibv_send_wr]:
        """Return a chain of writes from the start of the port's memory to the peer. Only the last one is signalled."""
        source = ctypes.pointer(verbs.ibv_sge(self.port.address, size, self.port.region.lkey))
        chain = (verbs.ibv_send_wr * count)()
        for request in chain:
            request.sg_list, request.num_sge, request.opcode = source, 1, verbs.IBV_WR_RDMA_WRITE
            request.remote_addr, request.rkey = self._remote_address, self._remote_key
        for request, following in zip(chain, chain[1:]):
            request.next = ctypes.addressof(following)
        chain[-1].send_flags = verbs.IBV_SEND_SIGNALED
        return chain

    def post(self, first: verbs.ibv_send_wr) -> None:
        """Post a work request and those that are chained to it."""
        if status := self.port.context.contents.post_send(self._queue, first, ctypes.c_void_p()):
            raise VerbsError("ibv_post_send", abs(status))
