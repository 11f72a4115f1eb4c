"""GPUs that the job is not given, or that are full or in use."""

from preflight.causes import incomplete
from preflight.causes.admin import as_root
from preflight.causes.cause import Cause, Fix, Place
from preflight.causes.gpus.codes import GPU_BUSY, GPU_COUNT, GPU_DUPLICATE, GPU_MEMORY

_NO_GPUS = "No CUDA GPUs are available, or No HIP GPUs are available"
_BAD_ORDINAL = "CUDA error: invalid device ordinal"
_ASK_FOR_GPUS: dict[Place, Fix] = {
    "docker": Fix("Start the container with --gpus all."),
    "slurm": Fix("Ask for the GPUs with --gpus-per-node."),
    "pod": Fix("Ask for nvidia.com/gpu or amd.com/gpu under the container's resources.limits."),
}

GPU_NAMED_TWICE = Cause(
    GPU_DUPLICATE,
    "The job's list of visible GPUs names one GPU twice.",
    "configure",
    Fix(
        "Name each GPU once in CUDA_VISIBLE_DEVICES or its AMD equivalent, or unset it. If the job prints a correct "
        "list, look for a failed GPU with `nvidia-smi`."
    ),
    job_error="Duplicate GPU detected, or CUDA error 101: invalid device ordinal",
    hides=(GPU_COUNT.name,),
)
RANKS_SHARE_GPU = Cause(
    GPU_DUPLICATE,
    "NCCL sees two ranks on one GPU.",
    "configure",
    Fix(
        "Call torch.cuda.set_device(LOCAL_RANK) before the first collective, and start no more ranks on a node "
        "than it has visible GPUs. If those ranks are on different nodes, unset NCCL_HOSTID."
    ),
    job_error="Duplicate GPU detected",
    hides=(GPU_COUNT.name,),
)
NODES_LOOK_ALIKE = Cause(
    GPU_DUPLICATE,
    "These nodes share a host name, a boot id and a GPU's PCI address, so NCCL takes them for two ranks on one GPU.",
    "configure",
    Fix(
        "Give each node its own host name, or its own NCCL_HOSTID. If they are containers on one machine, give each "
        "its own GPUs."
    ),
    job_error="Duplicate GPU detected",
)
NO_GPUS = Cause(
    GPU_COUNT,
    "{This node has|These nodes have} no NVIDIA or AMD GPU.",
    "configure",
    Fix("Name nodes that have GPUs. To check with CPUs alone, give --backend gloo and no --gpus."),
    job_error="ProcessGroupNCCL is only supported with GPUs, no GPUs found",
)
NONE_VISIBLE = Cause(
    GPU_COUNT,
    "The job sees none of the node's GPUs.",
    "configure",
    Fix("Check CUDA_VISIBLE_DEVICES. A scheduler shows a login only the GPUs of that user's own job."),
    _ASK_FOR_GPUS,
    job_error=_NO_GPUS,
)
NO_AMD_VISIBLE = Cause(
    GPU_COUNT,
    "The job sees none of the node's AMD GPUs.",
    "configure",
    Fix("HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES count from 0 among the GPUs that ROCR_VISIBLE_DEVICES leaves."),
    {place: _ASK_FOR_GPUS[place] for place in ("slurm", "pod")},
    job_error=_NO_GPUS,
)
TOO_FEW_GPUS = Cause(
    GPU_COUNT,
    "The job sees fewer GPUs than it needs.",
    "configure",
    Fix(
        "Check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` or `amd-smi` lists every GPU. Start no more ranks on a node "
        "than it has GPUs, and choose the device by LOCAL_RANK."
    ),
    _ASK_FOR_GPUS,
    job_error=_BAD_ORDINAL,
)
GPU_GONE = Cause(
    GPU_COUNT,
    "A GPU is missing from {this node|these nodes}.",
    "reboot",
    Fix("Drain {the node|the nodes} and reboot. If the GPU stays away, have it reseated or replaced."),
    as_root("The kernel's log may say what happened.", "sudo dmesg | grep -i -e xid -e nvrm -e amdgpu"),
    job_error=_BAD_ORDINAL,
    drains=True,
)
MIG_LEAVES_TOO_FEW = Cause(
    GPU_COUNT,
    "GPUs are in MIG mode, and the job would see no instance of them or too few.",
    "configure",
    Fix("Give the job an instance, or train on whole GPUs."),
    as_root("For whole GPUs, turn MIG off while no job runs.", "sudo nvidia-smi --multi-instance-gpu=0"),
    job_error=f"No CUDA GPUs are available, or {_BAD_ORDINAL}",
)
MIG_IS_ON = Cause(
    GPU_COUNT,
    "MIG mode is on. A process sees only the instances that it is given, and they have no NVLink.",
    "configure",
    Fix("Nothing, if that is on purpose. To train on whole GPUs, have MIG turned off."),
)
COUNTS_DIFFER = Cause(
    GPU_COUNT,
    "Nodes have different numbers of GPUs.",
    "configure",
    Fix("Give each node its own --nproc-per-node, or say how many the job needs with --gpus."),
)
FRAMEWORK_LACKS_GPUS = Cause(
    GPU_COUNT,
    "The job asks for more GPUs than its framework can find.",
    "configure",
    Fix(
        "Compare the parallel sizes with what `ray status` or `nvidia-smi` counts as free. See that every node has "
        "joined, and that CUDA_VISIBLE_DEVICES hides no GPU. vLLM and Ray must know each node by the same address, "
        "which VLLM_HOST_IP sets."
    ),
    job_error="Cannot provide a placement group",
)
MEMORY_HELD = Cause(
    GPU_MEMORY,
    "Something other than the job holds a GPU's memory.",
    "retry",
    Fix("End the process that holds it, which is often a worker left from an earlier run."),
    as_root("Find the holder outside any container.", "sudo fuser -v /dev/nvidia* /dev/kfd"),
    job_error="CUDA error: out of memory",
)
MEMORY_HELD_BY_CACHE = Cause(
    GPU_MEMORY,
    "A GPU's memory is full. On Grace that may be Linux's file cache.",
    "retry",
    Fix("Empty the cache. If the GPU stays full, a process of another container holds it."),
    as_root("Run this outside any container. The cache fills again as files are read.", "sudo sysctl vm.drop_caches=1"),
    job_error="CUDA error: out of memory",
)
ADDRESS_SPACE_LIMITED = Cause(
    GPU_MEMORY,
    "ulimit -v is too low for the GPUs. They reserve far more address space than they use.",
    "configure",
    Fix("Raise it in the job script:\n  ulimit -v unlimited"),
    {
        "host": Fix("If that is refused, remove `as` from /etc/security/limits.conf and log in again."),
        "slurm": Fix("If that is refused, have VSizeFactor removed from slurm.conf."),
        "pod": Fix("If that is refused, look for a ulimit in the container's command or entrypoint."),
    },
    job_error="CUDA error: out of memory, on a GPU that is empty",
)
OUT_OF_MEMORY = Cause(
    GPU_MEMORY,
    "A GPU ran out of memory. This is not a network fault.",
    "retry",
    Fix("Use a smaller batch or model, and see with `nvidia-smi` whether another process holds memory."),
    job_error="CUDA out of memory, or HIP out of memory",
)
CUDA_CANNOT_ALLOCATE = Cause(
    GPU_MEMORY,
    "CUDA itself cannot get memory or address space.",
    "retry",
    Fix(
        "Check these causes in order.\n"
        "1. Another process fills the GPU, or every rank starts on GPU 0. `nvidia-smi` shows both.\n"
        "2. The address space is limited. `ulimit -v` inside the job must print unlimited.\n"
        "3. The job's own tensors fill the GPU. It then fails only after it has started."
    ),
    job_error="CUDA error: out of memory",
)
NO_ROOM_FOR_NCCL = Cause(
    GPU_MEMORY,
    "A GPU has no memory left for NCCL's buffers. This is not a network fault.",
    "retry",
    Fix(
        "NCCL allocates outside torch's cache, so leave it 1 to 2 GiB on each GPU. See with `nvidia-smi` whether "
        "another process holds memory."
    ),
    job_error="Cuda failure 'out of memory', or Failed to CUDA calloc",
)
NO_ROOM_FOR_KV_CACHE = Cause(
    GPU_MEMORY,
    "The model leaves too little GPU memory for the KV cache.",
    "configure",
    Fix("Lower the context length, use more GPUs, or raise --gpu-memory-utilization (SGLang: --mem-fraction-static)."),
    job_error="No available memory for the cache blocks",
)
IN_USE = Cause(
    GPU_BUSY,
    "Other processes use these GPUs.",
    "retry",
    Fix("Wait for those processes or end them. preflight leaves such GPUs alone, unless you give --use-busy-gpus."),
    job_error="CUDA out of memory, or a job that runs at a fraction of its speed",
)
HELD_EXCLUSIVELY = Cause(
    GPU_BUSY,
    "A GPU is in exclusive mode and another process holds it.",
    "retry",
    Fix("Find that process with `nvidia-smi`, and see that each rank touches only its own GPU."),
    job_error="CUDA-capable device(s) is/are busy or unavailable",
)
USE_UNKNOWN = Cause(
    incomplete.CHECK_INCOMPLETE,
    "A job may be running on GPUs that this login cannot read, so {this node was|these nodes were} not measured.",
    "configure",
    Fix("Sweep as a user who sees every GPU. If you know that no job runs there, give --use-busy-gpus."),
    hides=("collective.skipped",),
    column="gpu",
)
NODE_AT_WORK = Cause(
    incomplete.CHECK_INCOMPLETE,
    "Something is using the CPUs or links of {this node|these nodes}, so {it was|they were} not measured.",
    "retry",
    Fix("Sweep again when the work has ended. To send load through busy nodes all the same, give --use-busy-gpus."),
)
