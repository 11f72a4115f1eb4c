"""GPUs that are broken, wrong or slow."""

from functools import partial

from preflight.causes.admin import as_root
from preflight.causes.cause import Cause, Fix
from preflight.causes.gpus.codes import GPU_HEALTH, GPU_SLOW, GPU_WRONG_RESULT

_health = partial(Cause, GPU_HEALTH, hides=(GPU_SLOW.name,))
_ECC_ERROR = "CUDA error: uncorrectable ECC error encountered"
_SLOW_JOB = "No error: every step waits for the slowest rank"

GPU_FAILED = _health(
    "A GPU has failed or no longer answers. NCCL then starts on none of that node's GPUs.",
    "reboot",
    Fix("Drain {the node|the nodes} and reboot. If the fault comes back, have the GPU replaced."),
    as_root("The Xid lines in the kernel's log say what happened.", "sudo dmesg | grep -i xid"),
    job_error="GPU is lost, fallen off the bus, or nvmlDeviceGetHandleByIndex failed",
    drains=True,
)
MEMORY_WORN_OUT = _health(
    "A GPU's memory has had more errors than it can repair.",
    "replace",
    Fix("Drain {the node|the nodes}, and have the GPU replaced. The vendor will ask for the driver's report."),
    job_error=_ECC_ERROR,
    drains=True,
)
ECC_ERRORS = _health(
    "A GPU has had uncorrected ECC errors in its memory.",
    "reboot",
    Fix("Drain {the node|the nodes} and reboot. If the errors come back, have the GPU replaced."),
    job_error=_ECC_ERROR,
    drains=True,
)
NEEDS_RESET = _health(
    "The driver asks for a GPU to be reset or recovered.",
    "reboot",
    Fix("Drain {the node|the nodes}, and take the action that the driver names. If it names none, reboot."),
    job_error="CUDA error: unspecified launch failure, or CUDA unknown error",
    drains=True,
)
COMPUTE_PROHIBITED = _health(
    "A GPU's compute mode lets no process use it.",
    "configure",
    fix_at=as_root(
        "Unless it was taken out of service on purpose, allow its use again.",
        "sudo nvidia-smi --compute-mode=DEFAULT -i {gpus}",
    ),
    job_error="CUDA error: CUDA-capable device(s) is/are busy or unavailable",
    drains=True,
)
NVLINK_FAULT = _health(
    "Traffic between GPUs over NVLink fails.",
    "reboot",
    Fix(
        "Check these causes in order.\n"
        "1. A GPU or an NVLink has failed. The kernel's log then has Xid lines, or `nvidia-smi nvlink -s` shows an "
        "inactive link. Reboot the node, and leave it out if that recurs.\n"
        "2. Another rank crashed while this one used its memory. That rank's log then has an earlier error."
    ),
    job_error="Invalid access of peer GPU memory over nvlink",
)
THROTTLED = _health(
    "The hardware has slowed a GPU down, for heat or for power.",
    "replace",
    Fix("Check the cooling and the power supplies of {the node|the nodes}."),
    job_error=_SLOW_JOB,
    drains=True,
)
NARROW_PCIE = _health(
    "A GPU has a narrower PCIe link than others of its model.",
    "replace",
    Fix("Reseat the GPU and its riser. Check that its slot has all the lanes."),
    job_error=_SLOW_JOB,
    drains=True,
)
LINKS_DOWN = _health(
    "Some of a GPU's NVLink or XGMI links are down or slow.",
    "reboot",
    Fix("Reboot, and have the board checked if they stay down. Links take some minutes to come up after a boot."),
    job_error=_SLOW_JOB,
    drains=True,
)
FABRIC_DEGRADED = _health(
    "A GPU has not fully joined its NVLink fabric.",
    "reboot",
    Fix("Check the fabric manager, which on an NVL72 rack runs on the switch trays. Then reboot {the node|the nodes}."),
    job_error="No error: NCCL uses less of NVLink, or none",
    drains=True,
)
ALONE_IN_CLIQUE = _health(
    "{This node is|These nodes are each} alone in an NVLink clique.",
    "configure",
    Fix("Add the GPUs to the rack's NVLink partition, unless they were set apart on purpose."),
    job_error="No error: traffic takes the network in place of NVLink",
)
ODD_MODE = _health(
    "A GPU is in another mode than most of its model.",
    "configure",
    fix_at=as_root(
        "Unless that is on purpose, change it with nvidia-smi's --ecc-config, --multi-instance-gpu or --compute-mode."
    ),
)
XID_LOGGED = _health(
    "The driver has logged an Xid or SXid error on {this node|these nodes}.",
    "retry",
    Fix(
        "Look its number up in NVIDIA's Xid catalog. A program's own bug causes some, such as 13, 31 and 43. If it "
        "comes back under other jobs, have the GPU tested."
    ),
)
NCCL_REMARK = Cause(
    GPU_HEALTH, "NCCL's own diagnostics have a remark.", "none", Fix("Nothing, unless the job is slow or fails.")
)
WRONG_RESULT = Cause(
    GPU_WRONG_RESULT,
    "A {device} computes a matrix product wrongly.",
    "replace",
    Fix("Drain {the node|the nodes}, and have the {device} tested and replaced."),
    job_error="No error: training goes on with wrong numbers, or the loss becomes NaN",
    drains=True,
    hides=(GPU_SLOW.name,),
)
SLOW_DEVICE = Cause(
    GPU_SLOW,
    "A {device} computes much more slowly than the others of its kind.",
    "replace",
    Fix("Look for a low power limit or clock speed, a high temperature, or another process on the {device}."),
    job_error=_SLOW_JOB,
    drains=True,
)
SLOW_WITHIN_NODE = Cause(
    GPU_SLOW,
    "The all_reduce within {this node|these nodes} is much slower than on nodes with the same GPUs.",
    "replace",
    Fix(
        "Compare the links between the GPUs with those of a healthy node, with `nvidia-smi topo -m` and "
        "`nvidia-smi nvlink -s`, or `amd-smi topology`."
    ),
    job_error=_SLOW_JOB,
    drains=True,
)
