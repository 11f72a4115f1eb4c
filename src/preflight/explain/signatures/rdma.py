"""Failures of InfiniBand, RoCE and libfabric."""

from preflight.causes import host
from preflight.causes.rdma import memory, paths, ports, transports
from preflight.explain.signatures.signature import certain, error, fatal, harmless, likely, possible
from preflight.explain.signatures.topics import Topic

SIGNATURES = (
    fatal(
        "memory not registered",
        r"Call to ibv_(?:reg_mr\w{0,8}|create_qp|create_cq) failed"
        r"(?! with error (?:Bad address|Invalid argument|Operation not supported))",
        r"mlx5dv_create_qp failed to create QP: Cannot allocate memory",
        r"Unable to register memory[^\n]{0,80}Cannot allocate memory",
        r"Couldn't register memory region[^\n]{0,80}Cannot allocate memory",
        r"fi_enable\(\)[^\n]{0,200}Cannot allocate memory",
        r"Failed to register memory[^\n]{0,80}Cannot allocate memory",
        r"failed to initialize while trying to\s{1,3}allocate some locked memory",
        topic=Topic.REGISTRATION,
    ),
    # UCX goes on without the NIC where it has another transport.
    error(
        "memory not registered by UCX",
        r"ibv_(?:reg_mr|create_[cq][qp])\w{0,8}\([^\n]{0,200}Cannot allocate memory",
        topic=Topic.REGISTRATION,
    ),
    fatal(
        "GPU memory not registered",
        r"Call to ibv_reg_mr\w{0,8} failed with error (?:Bad address|Invalid argument|Operation not supported)",
        r"Call to ibv_reg_dmabuf_mr failed",
        r"Failed to register memory[^\n]{0,80}Bad address",
        r"Unable to register memory \(type = 2\)(?![^\n]{0,80}Cannot allocate memory)",
        r"GDR disabled on GDR-supported instance type",
        r"GDR support reported to NCCL but then couldn't be configured",
        means=likely(memory.GPUDIRECT_FAILS),
    ),
    error(
        "NVSHMEM without peermem",
        r"neither nv_peer_mem, or nvidia_peermem detected",
        means=likely(memory.GPUDIRECT_FAILS),
    ),
    error(
        "NVSHMEM cannot drive the NIC from the GPU",
        r"cannot allocate mlx5dv_devx_uar",
        r"GPU cannot map UAR of device",
        r"init failed for transport: IBGDA",
        means=possible(memory.NVSHMEM_NO_IBGDA),
    ),
    fatal(
        "libfabric registration failed",
        r"Couldn't register memory region(?![^\n]{0,80}Cannot allocate memory)",
        r"Unable to register memory(?! \(type = 2\))[ .](?![^\n]{0,80}Cannot allocate memory)",
        r"Could not register memory on ",
        means=likely(memory.LIBFABRIC_CANNOT_REGISTER, host.LOW_MEMLOCK, secondary=True),
    ),
    fatal(
        "queue pair refused",
        r"Call to ibv_(?:create_qp|create_cq) failed with error (?:Invalid argument|Operation not supported)",
        r"Call to ibv_alloc_pd failed",
        means=possible(paths.QUEUE_PAIR_REFUSED),
    ),
    fatal(
        "queue pair not connected",
        r"Call to ibv_modify_qp failed(?![^\n]{0,400}, retrying)"
        r"(?: with (?:error|\d{1,3}) (?P<error>[A-Z][a-z]{1,20}))?",
        topic=Topic.QUEUE_PAIR,
    ),
    fatal(
        "NVSHMEM's peer not reached", r"non-zero status: 1[01][013] ibv_modify_qp failed", means=likely(paths.NO_PATH)
    ),
    fatal(
        "NVSHMEM's GID rejected",
        r"non-zero status: (?:19|22|61) ibv_modify_qp failed",
        r"NULL value Unable to create ah",
        means=likely(paths.NVSHMEM_GID),
    ),
    error("queue pair retried", r"Call to ibv_modify_qp failed[^\n]{0,400}, retrying", means=likely(paths.NO_PATH)),
    fatal(
        "GID unreadable",
        r"failed in ncclIbRoceGetVersionNum",
        r"Call to ibv_query_gid failed",
        means=likely(paths.WRONG_GID),
    ),
    fatal(
        "bad completion",
        r"Got completion (?:from peer (?:(?P<peer>[^\s<%]{0,64})\S{0,40} )?)?with (?:error |status=(?:\w{1,40}\()?)"
        r"(?P<status>[1-9]\d{0,2})",
        topic=Topic.COMPLETION,
    ),
    fatal(
        "link layers differ",
        r"Attempted to (?:connect|merge) incompatible devices",
        r"device is incompatible with the local",
        r"net devices with different link_layer",
        r"together with different link_layer",
        means=certain(transports.FABRICS_DIFFER),
    ),
    fatal(
        "numbers of NICs differ",
        r"Detected mixed local (?:Coll)?Net device counts(?![^\n]{0,80}Ignoring)",
        means=certain(transports.NIC_COUNTS_DIFFER),
    ),
    error(
        "port went down",
        r"Got (?:non-fatal )?async (?:error )?event ?: (?:port error|port down|local catastrophic)",
        r"async fatal event: ",
        r"Fatal error\. Detected \d{1,3} failed devices",
        means=likely(ports.PORT_DOWN),
    ),
    error(
        "queue pair broke",
        r"async fatal event on (?:QP|CQ)",
        r"communicator encountered a fatal error",
        r"Got async (?:error )?event ?: (?:local (?:access violation )?work queue|invalid request local|CQ error)",
        means=possible(paths.TRANSFER_FAILED, secondary=True),
    ),
    harmless(
        "RDMA event without harm",
        r"async (?:error )?event ?: (?:client reregistration|port active|GID table change|SM change|LID change)",
        r"GID table changed",
    ),
    # Images for AWS print these on machines without EFA, and NCCL then uses another network.
    harmless(
        "libfabric did not start",
        r"NET/OFI (?:aws-ofi-nccl initialization failed|Failed to initialize|Unable to find a protocol"
        r"|Only EFA provider is supported|No eligible providers|Couldn't find any optimal provider)",
    ),
    error("libfabric finds no NIC", r"fi_getinfo\(\) call failed: No data available", topic=Topic.NO_FABRIC_NIC),
    error(
        "libfabric cannot open the NIC",
        r"NET/OFI Couldn't (?:create|open|allocate|enable) (?:a fabric|domain|fabric|completion|CQ|AV|endpoint)",
        r"NET/OFI Creating new endpoint for domain \S{1,20} failed",
        r"NET/OFI Initializing a new domain for device \S{1,40} failed",
        r"NET/OFI Couldn't bind EP-",
        means=possible(memory.LIBFABRIC_NO_ENDPOINT, host.LOW_MEMLOCK),
    ),
    fatal(
        "libfabric address rejected",
        r"Unable to insert remote address into address vector",
        means=likely(paths.LIBFABRIC_NO_PATH),
    ),
    fatal(
        "libfabric request failed",
        r"NET/OFI [^\n]{1,100}? completed with error",
        means=possible(paths.LIBFABRIC_NO_PATH, secondary=True),
    ),
    error(
        "UCX's or Mooncake's peer not reached",
        r"Transport retry count exceeded",
        r"transport retry counter exceeded",
        means=likely(paths.NO_PATH, secondary=True),
    ),
    error(
        "UCX or Mooncake cannot use GPU memory",
        r"local protection error",
        r"Local protection (?:error )?on ",
        means=likely(memory.GPUDIRECT_FAILS),
    ),
)
