"""Why NCCL leaves RDMA hardware unused, or chooses another transport than on the other nodes."""

from dataclasses import replace
from functools import cache, partial

from preflight.causes.cause import Cause, Fix
from preflight.causes.rdma.codes import MIXED_TRANSPORTS, RDMA_MISMATCH, RDMA_UNUSED, SLOW_JOB

_unused = partial(Cause, RDMA_UNUSED, action="configure", job_error=SLOW_JOB)
_mismatch = partial(Cause, RDMA_MISMATCH, action="configure", job_error=MIXED_TRANSPORTS, hides=(RDMA_UNUSED.name,))
_FALLS_BACK = "NCCL falls back to TCP sockets, because"

TURNED_OFF = _unused(f"{_FALLS_BACK} a setting turns RDMA off.", fix=Fix("Remove the setting, unless it is meant."))
NO_PORT_MATCHES = _unused(
    f"{_FALLS_BACK} NCCL_IB_HCA matches no active port.",
    fix=Fix("Correct NCCL_IB_HCA, or remove it. `ibstat` lists the ports."),
)
NO_DEVICE_ACCESS = _unused(
    f"{_FALLS_BACK} it cannot open the NIC's device files.",
    fix=Fix("Let the job open /dev/infiniband, or /dev/cxi* on Slingshot."),
    fix_at={
        "host": Fix(
            "A container needs --device /dev/infiniband. If the machine itself lacks that folder, load its module, "
            "which lasts until a reboot.",
            "sudo modprobe ib_uverbs",
        ),
        "docker": Fix("Start the container with --device /dev/infiniband."),
        "pod": Fix(
            "Ask for the cluster's RDMA resource under the container's resources.limits. `kubectl describe node` "
            "gives its name, such as rdma/hca or vpc.amazonaws.com/efa."
        ),
    },
)
_IN_THE_IMAGE = Fix("Add them to the image.")
NO_VERBS_LIBRARY = _unused(
    f"{_FALLS_BACK} libibverbs or the NIC's provider library is missing.",
    fix=Fix(
        "Install libibverbs and its providers where the job runs. On Debian and Ubuntu they are libibverbs1 and "
        "ibverbs-providers. Then `ibv_devinfo` must list the NIC."
    ),
    fix_at={"docker": _IN_THE_IMAGE, "pod": _IN_THE_IMAGE},
)
NO_ACTIVE_PORT = _unused(
    f"{_FALLS_BACK} no RDMA port is active.",
    action="network",
    fix=Fix(
        "Check the cables and the switch, and on InfiniBand that a subnet manager runs. `ibstat` shows the ports, or "
        "`cxi_stat` on Slingshot."
    ),
)
NO_OFI_PLUGIN = _unused(
    f"{_FALLS_BACK} the aws-ofi-nccl plugin is missing or finds no NIC.",
    fix=Fix(
        "EFA and Slingshot need that plugin's lib folder on LD_LIBRARY_PATH, and `fi_info -p efa` or `fi_info -p cxi` "
        "inside the job must list the NICs. A container needs their device files, and a pod the resource "
        "vpc.amazonaws.com/efa. On a machine with neither network, the plugin's warning does no harm."
    ),
)
NO_TCPXO_PLUGIN = _unused(
    f"{_FALLS_BACK} Google's TCPXO plugin is missing or does not start.",
    fix=Fix(
        "Put its folder, usually /var/lib/tcpxo/lib64, on LD_LIBRARY_PATH. Its receive data path manager (RxDM) "
        "must be running."
    ),
)
ONLY_SLOW_PORTS = _unused(
    "NCCL_IB_HCA leaves out the fast RDMA ports.",
    fix=Fix("Unless that is meant, name the fast ports in NCCL_IB_HCA or remove it. `ibstat` lists the ports."),
)
IDLE_NICS = _unused(
    "The all_reduce never used some active RDMA NICs.",
    fix=Fix("If they should carry the job's traffic, see how far they are from the GPUs.", "nvidia-smi topo -m"),
)
WITHIN_NVLINK_DOMAIN = _unused(
    "The all_reduce did not test RDMA. It stayed within one NVLink domain.",
    fix=Fix("If the job will span several domains, check again with --env NCCL_MNNVL_ENABLE=0."),
    job_error="",
)

SOME_ON_SOCKETS = _mismatch(
    "Some nodes use RDMA and others use TCP sockets. Those cannot talk to each other.",
    fix=Fix(
        "Give the nodes on sockets their RDMA devices, libibverbs and the same NCCL_IB_* settings, or leave them out. "
        "NCCL_NET=Socket on all nodes also works, but is several times slower."
    ),
)
FABRICS_DIFFER = _mismatch(
    "The nodes use different kinds of RDMA, such as InfiniBand and RoCE. Those cannot talk to each other.",
    fix=Fix(
        "Run the job on nodes that share one kind. Where nodes have both, name the ports of one kind in NCCL_IB_HCA. "
        "`ibstat` shows which is which."
    ),
    job_error="Attempted to connect incompatible devices, or a hang",
)
NIC_COUNTS_DIFFER = _mismatch(
    "The ranks see different numbers of NICs.",
    fix=Fix(
        "Compare `ibstat` across the nodes, and bring up the port that is down or missing. Or set NCCL_IB_HCA to "
        "the NICs that every node has, which costs the bandwidth of the others."
    ),
    job_error="Detected mixed local Net device counts",
)


@cache
def due_to(effect: Cause, obstacle: Cause | None) -> Cause:
    """Return the effect with the obstacle's fix. What keeps a node on sockets can also stop the job."""
    return replace(effect, action=obstacle.action, fix=obstacle.fix, fix_at=obstacle.fix_at) if obstacle else effect
