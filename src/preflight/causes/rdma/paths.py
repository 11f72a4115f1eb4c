"""RDMA traffic that does not arrive, and GIDs that keep it from doing so."""

from dataclasses import replace
from functools import partial

from preflight.causes.cause import Cause, Fix
from preflight.causes.network import connections
from preflight.causes.rdma.codes import NO_ANSWER, RDMA_GID, RDMA_PATH

_gid = partial(
    Cause, RDMA_GID, action="configure", job_error="Call to ibv_modify_qp failed, or Got completion with error 12"
)
_path = partial(Cause, RDMA_PATH, action="network", job_error=NO_ANSWER)
_CHECK_PATH = (
    "RoCE needs a route, the right VLAN, and UDP port 4791 open in every firewall and switch. On InfiniBand, check "
    "the switch that each cable goes to, the subnet manager's routes, and the job's partition."
)
# A cable that carries no RDMA carries no TCP either.
_dead = partial(_path, fix=Fix(_CHECK_PATH), hides=(connections.UNUSED_NETWORK_BLOCKED,))
_EFA_RULES = "On EFA, the nodes must share a zone, and their security group must allow all traffic to and from itself."

WRONG_GID = _gid(
    "NCCL uses a GID that is empty or cannot reach the peers, so RoCE connections fail.",
    fix=Fix(
        "With NCCL 2.21.5 or later, leave NCCL_IB_GID_INDEX unset unless NCCL's own choice fails. Otherwise it must "
        "name each node's RoCE v2 entry with an IPv4 address, which `show_gids` lists."
    ),
)
NO_USABLE_GID = _gid(
    "No GID of a RoCE port matches those of its peers.",
    fix=Fix(
        "Give the port's interface an address of the same family as its peers', on their subnet or with a route to "
        "it. Or leave the port out with NCCL_IB_HCA."
    ),
)
UNROUTABLE_GID = _gid(
    "NCCL uses a link-local or RoCE v1 GID, which cannot cross a router.",
    fix=Fix("Each RoCE interface needs an IPv4 address, and NCCL must use the RoCE v2 entry that holds it."),
)
NVSHMEM_GID = _gid(
    "The NIC rejects the GID or the port that NVSHMEM uses.",
    fix=Fix(
        "NVSHMEM does not read NCCL's variables. Set NVSHMEM_HCA_LIST to the job's NICs, and on RoCE "
        "NVSHMEM_IB_GID_INDEX to the RoCE v2 entry that `show_gids` lists."
    ),
    job_error="ibv_modify_qp failed, or Unable to create ah",
)

NO_PATH = _path(
    "RDMA traffic between nodes gets no answer.",
    fix=Fix(
        "Test the two NICs with `ib_write_bw`. Keep NCCL_IB_HCA to NICs that reach one another, and set "
        "NCCL_CROSS_NIC=0 where rails are not connected. On RoCE, check the routes, the GID index and flow control."
    ),
)
ONLY_TCP_WORKS = _path(
    "The RDMA path fails, and TCP works.",
    fix=Fix(
        f"Check the GIDs, the routes between rails and the switches. {_EFA_RULES} Until then the job can use TCP, "
        "often at a tenth of the speed:\n  export NCCL_NET=Socket"
    ),
)
DEAD_PORT = _dead("RDMA traffic does not get through {where}.", drains=True)
DEAD_PATHS = _dead("RDMA traffic does not get through {where}. The fault may lie in a switch.")
DEAD_FABRIC = _dead(
    "RDMA traffic does not get through between any two nodes.",
    fix=Fix(f"{_CHECK_PATH} Until then NCCL_NET=Socket runs the job over TCP, several times slower."),
)
RAILS_SHIFTED = _path(
    "The nodes have different numbers of RDMA ports, so NCCL would pair ports of rails that do not reach each other.",
    fix=Fix(
        "Bring back the card that is down or missing; `ibstat` lists those that are left. Until then, leave the node "
        "out, or name only the rails that every node has in NCCL_IB_HCA."
    ),
)
NOT_IN_PARTITION = _path(
    "An InfiniBand port is not in the partition that NCCL_IB_PKEY_VALUE names.",
    fix=Fix(
        "Correct the key, or have the fabric's admin add the port to that partition. This lists a node's keys.",
        "grep -v 0x0000 /sys/class/infiniband/*/ports/*/pkeys/*",
    ),
    job_error="NCCL_IB_PKEY_VALUE not found in PKey table",
)
NO_SHARED_SUBNET = _path(
    "NCCL chooses RDMA ports by subnet here, and some pairs of nodes have no subnet in common.",
    fix=Fix(
        "Give both ends of each cable addresses in one subnet. A ring needs that between neighbours in the host list, "
        "and other algorithms and all_to_all need it between all nodes."
    ),
)
SMALL_MTU_IN_FABRIC = replace(
    connections.RDMA_MTU,
    summary="Full-size RDMA packets are dropped {where}. A switch may have a smaller MTU.",
    drains=False,
)
CORRUPT_WRITES = _path(
    "RDMA writes deliver wrong bytes {where}.",
    action="replace",
    fix=Fix(
        "The NIC reported success, so suspect its firmware or the IOMMU. Look for DMAR faults in the kernel's log."
    ),
    job_error="No error: wrong results, or a hang",
    drains=True,
    hides=(connections.UNUSED_NETWORK_BLOCKED,),
)
DEAD_SIDE_PORT = _path(
    "RDMA does not work on a management or storage NIC, which NCCL should pass over for faster ones.",
    fix=Fix("Nothing, unless NCCL's log shows that it uses this NIC. Then leave it out with NCCL_IB_HCA."),
    job_error="",
)
RAIL_ONLY = _path(
    "RDMA works along each rail and not between rails, as is normal on a rail-only fabric.",
    fix=Fix("NCCL_CROSS_NIC=0 tells NCCL so."),
)
CROSSING_DEMANDED = _path(
    "RDMA does not cross between rails, and NCCL_CROSS_NIC=1 tells NCCL that it does.",
    fix=Fix("If the rails should reach one another, check the routes between them."),
)
TRANSFER_FAILED = _path(
    "The NIC reports an error on an RDMA connection.",
    fix=Fix(
        "Check these causes in order.\n"
        "1. The rank at the other end failed first. Its log then says why.\n"
        "2. The NIC cannot reach GPU memory. The job then runs with NCCL_NET_GDR_LEVEL=0, though slower.\n"
        "3. The NIC or its firmware failed. The kernel's log then has lines from its driver."
    ),
    job_error="Got completion with error 5, or async fatal event on QP",
)
QUEUE_PAIR_REFUSED = _path(
    "An RDMA NIC refuses the kind of connection that NCCL asks for.",
    action="configure",
    fix=Fix(
        "Check these causes in order.\n"
        "1. NCCL took a NIC that is not meant for the job, such as an iWARP or management port. `ibv_devinfo` lists "
        "them. Name the right ones in NCCL_IB_HCA.\n"
        "2. rdma-core in the container does not fit the host's driver. ib_write_bw then fails there too.\n"
        "3. No NIC supports it. NCCL_IB_DISABLE=1 then moves the job to sockets, which are much slower."
    ),
    job_error="Call to ibv_create_qp failed with error Invalid argument",
)
LIBFABRIC_NO_PATH = _path(
    "libfabric cannot reach another node's NIC.",
    fix=Fix(f"{_EFA_RULES} They also need the same number of EFA devices, and the same libfabric and plugin releases."),
    job_error="Unable to insert remote address into address vector, or NET/OFI Request completed with error",
)
