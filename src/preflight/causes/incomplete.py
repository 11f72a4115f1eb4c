"""What the job needs and preflight could not check."""

from preflight.causes.cause import Cause, Code, Column, Fix

CHECK_INCOMPLETE = Code(
    "check.incomplete",
    title="Something could not be checked",
    column="host",
    meaning="preflight could not test something that the job needs. This is a warning at most, and does not mean "
    "that the node is faulty.",
)


def _untested(summary: str, fix: Fix, column: Column) -> Cause:
    return Cause(CHECK_INCOMPLETE, summary, "retry", fix, column=column)


def _reader_failed(column: Column) -> Cause:
    return Cause(
        CHECK_INCOMPLETE,
        "preflight failed to check {subject} on {this node|these nodes}.",
        "retry",
        Fix("This is a bug in preflight, and no fault of the node. Please report it with the error above."),
        hides=("collective.skipped",),
        column=column,
    )


READER_FAILED = _reader_failed("host")
_OTHER_COLUMNS: tuple[Column, ...] = ("ssh", "gpu", "rdma", "master", "out", "in", "nccl uses", "all_reduce")
READER_FAILED_IN = {"host": READER_FAILED} | {column: _reader_failed(column) for column in _OTHER_COLUMNS}

GPUS_OF_OTHER_PROCESSES = _untested(
    "Each process on {this node|these nodes} sees only its own GPU, so the other GPUs were not checked.",
    Fix("Let every process see all the GPUs of its node, as with srun --gpus-per-node."),
    "gpu",
)
GPU_HEALTH_UNREAD = _untested(
    "The GPUs' health was not checked in full. nvidia-smi gave no reading.",
    Fix("Make nvidia-smi work for this login. In a container set NVIDIA_DRIVER_CAPABILITIES=compute,utility."),
    "gpu",
)
PRODUCT_UNFINISHED = _untested(
    "The matrix product did not finish, so a {device} was not checked.",
    Fix("Sweep again while nothing else runs on {the node|these nodes}. If only this {device} fails again, test it."),
    "gpu",
)
OWN_CALL_FAILED = Cause(
    CHECK_INCOMPLETE,
    "NCCL was not tested on {this node|these nodes}, because one of preflight's own calls to CUDA or NCCL failed.",
    "retry",
    Fix("Run again while the GPUs are free, or with --python naming an interpreter that has a CUDA build of torch."),
    column="all_reduce",
)
RDMA_STATE_UNREAD = _untested(
    "sysfs does not show the state or the link layer of an RDMA port.",
    Fix("See whether the port's driver answers.", on_node="ibv_devinfo"),
    "rdma",
)
RDMA_PORT_UNOPENED = _untested(
    "An RDMA port could not be opened, so it was not probed.",
    Fix("NCCL is likely to skip this port or to fail on it. Check the device and its provider library."),
    "rdma",
)
RDMA_PORT_WITHOUT_PEER = _untested(
    "An RDMA port that the job may use has no peer on another node, so it was not verified.",
    Fix("Bring up the matching port on the other nodes, or leave this one out with NCCL_IB_HCA.", "ibv_devinfo"),
    "rdma",
)
VERBS_HUNG = _untested(
    "libibverbs hung or crashed on {this node|these nodes}, so RDMA was not verified.",
    Fix(
        "NCCL calls the same library. See whether its own tool works, and read the kernel's log. On a node that is "
        "only slow, raise --gpu-timeout.",
        on_node="timeout 30 ibv_devinfo; dmesg | tail -n 30",
    ),
    "rdma",
)
INTERFACE_UNPROBED = _untested("NCCL would use an interface that was not tested.", Fix(""), "nccl uses")
NAME_UNTESTED = _untested(
    "{framework} is given a name and not an address, and that name was not tested.",
    Fix("Give it the node's IP address."),
    "host",
)
UNREAD_ON_MACHINE = _untested(
    "`preflight node` could not read {subject} on this machine.",
    Fix("If a driver gave no answer, read the kernel's log. Any other error is a bug in preflight; please report it."),
    "host",
)
ROOM_UNKNOWN = _untested(
    "A file system does not say how much room it has, so --checkpoint-size was not checked.",
    Fix("An object store has no such limit. Elsewhere, ask the file system's own tool."),
    "host",
)
PORT_RANGE_UNTESTED = _untested(
    "The range of ports was not tested, because no port or file descriptor was free.",
    Fix("Run again when the node is less busy, or raise ulimit -n."),
    "in",
)
NO_PEER = _untested(
    "This node was checked with no other node, so its links were not tested.",
    Fix("Sweep it together with two or more healthy nodes."),
    "in",
)
NO_USUAL_SPEED = _untested(
    "Only two nodes were measured, so nothing shows whether their speed is the usual one.",
    Fix("Add a third node, or give --min-bandwidth, or a sweep of the whole cluster as --previous."),
    "in",
)
SLOW_BEHIND_UPLINK = _untested(
    "{This node was|These nodes were} slow, perhaps only because of an uplink.",
    Fix("The sweep could not measure {it|each} alone with a sound node of its own rack. Sweep one rack at a time."),
    "in",
)
# libfabric joins only processes whose first VNI is the same, and Slurm gives each step its own.
SEPARATE_SLURM_STEPS = _untested(
    "NCCL across these nodes was not verified. On Slingshot, processes of different Slurm steps may share no VNI, "
    "and then fail on a healthy fabric.",
    Fix("Check the nodes in one step, as the job runs:\n  srun --ntasks-per-node=1 preflight gate"),
    "all_reduce",
)
