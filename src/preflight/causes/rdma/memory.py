"""Memory that the NIC cannot use. A low memlock limit is a cause of the host."""

from preflight.causes.cause import Cause, Fix
from preflight.causes.rdma.codes import RDMA_GPUDIRECT, RDMA_MEMORY, SLOW_JOB

_ENABLE_GPUDIRECT = "The machine needs NVIDIA's open driver with DMA-BUF, or the nvidia-peermem module."

CANNOT_REGISTER = Cause(
    RDMA_MEMORY,
    "Memory cannot be registered for RDMA, though the memlock limit allows it.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. The NIC has run out of resources, or the IOMMU is in the way. The kernel's log then has errors, and "
        "`rdma resource show` says who holds what.\n"
        "2. GPU memory cannot be mapped. The job then runs with NCCL_NET_GDR_LEVEL=0, though slower. Look at "
        "nvidia-peermem, and at the free BAR1 memory in `nvidia-smi -q`.\n"
        "3. The ranks have a lower limit than the shell. /proc/PID/limits shows a rank's own."
    ),
    job_error="Call to ibv_reg_mr failed, or Call to ibv_create_qp failed",
)
LIBFABRIC_CANNOT_REGISTER = Cause(
    RDMA_MEMORY,
    "libfabric cannot register memory with the NIC.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. The NIC's driver cannot use GPU memory. Update the driver and libfabric together.\n"
        "2. The job registers more memory than the NIC can map. It then fails only with large buffers."
    ),
    job_error="Couldn't register memory region",
)
LIBFABRIC_NO_ENDPOINT = Cause(
    RDMA_MEMORY,
    "libfabric cannot set up an endpoint on the NIC.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. Huge pages have run out. The job then starts with FI_EFA_USE_HUGE_PAGE=0.\n"
        "2. The job may not use the NIC. `fi_info` inside it then lists none. Give the container the device, and on "
        "Slingshot start the job with srun, which grants access."
    ),
    job_error="NET/OFI Couldn't open a fabric access domain",
)
GPUDIRECT_FAILS = Cause(
    RDMA_GPUDIRECT,
    "GPUDirect RDMA fails: the NIC cannot use GPU memory.",
    "configure",
    Fix(
        f"{_ENABLE_GPUDIRECT} On bare metal, PCI ACS must be off. Until then the job can copy through host memory, "
        "which is slower:\n  export NCCL_NET_GDR_LEVEL=0"
    ),
    job_error="A hang, Got completion with error 4, or ibv_reg_mr failed with error Bad address",
)
GPUDIRECT_UNUSED = Cause(
    RDMA_GPUDIRECT,
    "{This node does|These nodes do} not use GPUDirect RDMA, so traffic goes through host memory.",
    "configure",
    Fix(f"{_ENABLE_GPUDIRECT} Desktop GPUs have no GPUDirect, and there nothing needs to change."),
    job_error=SLOW_JOB,
)
NVSHMEM_NO_IBGDA = Cause(
    RDMA_GPUDIRECT,
    "NVSHMEM cannot let the GPU drive the NIC (IBGDA), which DeepEP needs.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. The container lacks rights to the NIC. The job then starts in a privileged one.\n"
        "2. The driver forbids the mapping. `grep RegistryDwords /proc/driver/nvidia/params` then lacks "
        "PeerMappingOverride=1."
    ),
    job_error="cannot allocate mlx5dv_devx_uar",
)
