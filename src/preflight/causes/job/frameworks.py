"""The addresses and ports of vLLM, SGLang, Ray, DeepSpeed, accelerate and JAX, and the tools that they need."""

from preflight.causes.cause import Cause, Code, Fix
from preflight.causes.job.software import JOB_MISSING

_OWN_ADDRESS = (
    "Set VLLM_HOST_IP (SGLANG_HOST_IP for SGLang) on each node to that node's own address on the shared network, "
    "and give `ray start` the same one as --node-ip-address."
)
_NO_NODE_FOUND = "No available node types can fulfill resource request, or Every node should have a unique IP address"

FRAMEWORK_ADDRESS = Code(
    "framework.address",
    title="A framework would advertise an unreachable address",
    column="host",
    meaning="vLLM, SGLang, Ray, DeepSpeed, accelerate or JAX takes an [address](frameworks.md#addresses) that does not "
    "work between the nodes.",
    seen_by=("frameworks",),
)
SERVER_ADDRESS = Cause(
    FRAMEWORK_ADDRESS,
    "{framework} would advertise an address that other nodes cannot reach.",
    "configure",
    Fix("Each node needs its own address on the shared network in {variable}."),
    job_error="A hang at start-up",
)
RAY_ADDRESS = Cause(
    FRAMEWORK_ADDRESS,
    "Ray would advertise an address that other nodes cannot reach.",
    "configure",
    Fix('Ray reads no variable for this, so give every `ray start` the option --node-ip-address="$RAY_NODE_IP".'),
    job_error="Failed to connect to GCS, or tasks that hang",
)
DEEPSPEED_ADDRESS = Cause(
    FRAMEWORK_ADDRESS,
    "DeepSpeed would advertise an address that other nodes cannot reach.",
    "configure",
    Fix('DeepSpeed does not read MASTER_ADDR, so give it --master_addr="$MASTER_ADDR".'),
    job_error="The client socket has timed out",
)
ACCELERATE_ADDRESS = Cause(
    FRAMEWORK_ADDRESS,
    "accelerate's main_process_ip does not lead to the main node.",
    "configure",
    Fix("Correct the file, or give `accelerate launch` the right --main_process_ip."),
    job_error="The client socket has timed out",
)
JAX_ADDRESS = Cause(
    FRAMEWORK_ADDRESS,
    "JAX's collectives on the CPU would advertise an address that other nodes cannot reach.",
    "configure",
    Fix(
        "JAX goes by the host name, and does not read GLOO_SOCKET_IFNAME. Make each node's name resolve to its "
        "address on the shared network."
    ),
    fix_at={
        "host": Fix("Put that address on the name's line in the node's /etc/hosts. This outlasts a reboot."),
        "docker": Fix("Start the container with --add-host NAME:ADDRESS."),
        "pod": Fix("Map the name to that address with hostAliases in the pod's spec."),
    },
    job_error="Gloo context initialization failed, or connectFullMesh failed",
)
RAY_DISAGREES = Cause(
    FRAMEWORK_ADDRESS,
    "Ray and the framework that runs on it know {this node|these nodes} by different addresses.",
    "configure",
    Fix(_OWN_ADDRESS),
    job_error=_NO_NODE_FOUND,
)
NO_GPU_IN_RAY = Cause(
    FRAMEWORK_ADDRESS,
    "vLLM asks Ray for a GPU at its own node's address, and Ray has none there.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        f"1. vLLM and Ray know the node by different addresses. `ray list nodes` shows Ray's. {_OWN_ADDRESS}\n"
        "2. The cluster has too few free GPUs. `ray status` counts them."
    ),
    job_error=_NO_NODE_FOUND,
)
LISTENS_ON_FOREIGN_ADDRESS = Cause(
    FRAMEWORK_ADDRESS,
    "A process tries to listen on an address that its node does not have.",
    "configure",
    Fix(f"{_OWN_ADDRESS} See also that --host and --dist-init-addr name the node that listens."),
    job_error="Cannot assign requested address",
)
VLLM_ENGINES_APART = Cause(
    FRAMEWORK_ADDRESS,
    "vLLM's engines and its front end did not find each other.",
    "configure",
    Fix(
        "Check these causes in order.\n"
        "1. --data-parallel-address is not an address of the head node that the others reach.\n"
        "2. A firewall filters --data-parallel-rpc-port.\n"
        "3. The other side failed or is still loading. Its log then says so."
    ),
)
PROXY_BETWEEN_NODES = Cause(
    FRAMEWORK_ADDRESS,
    "A proxy is set, and no_proxy does not cover the nodes, so HTTP and gRPC between them would go to the proxy.",
    "configure",
    Fix(
        "In the job script, add 127.0.0.1 and each node's address to no_proxy. List them one by one, since not every "
        "client reads a range. If the job needs no proxy, unset its variables."
    ),
    job_error="HTTP 502 or 503 from the proxy, failed to connect to all addresses, or a hang at start-up",
)

NO_BUILD_TOOL = Cause(
    JOB_MISSING,
    "DeepSpeed cannot build its operators, such as the fused Adam, without ninja and a C++ compiler.",
    "configure",
    Fix(
        "Install ninja in the job's environment and g++ on the node, or a DeepSpeed whose operators are built "
        "already. DeepSpeed passes PATH to other nodes only through .deepspeed_env."
    ),
    job_error="Ninja is required to load C++ extensions",
    seen_by=("frameworks",),
)

FRAMEWORK_PORT = Code(
    "framework.port",
    title="A framework's port is taken",
    column="host",
    meaning="Another process holds a [port](frameworks.md#ports) that a framework needs. This is a warning where the "
    "framework can start without that port.",
    seen_by=("frameworks",),
)
PORT_TAKEN = Cause(
    FRAMEWORK_PORT,
    "A port that the job wants to listen on is taken.",
    "configure",
    Fix(
        "End the process if it is left over from an earlier job, or choose another port. Servers that start together "
        "on one node each need their own. `ss -tanp` shows the process."
    ),
    job_error="Address already in use",
)
RAY_RUNS_ALREADY = Cause(
    FRAMEWORK_PORT,
    "A Ray head is running already, with the addresses that it took at its start.",
    "configure",
    Fix("To start a new one, first run `ray stop` on every node."),
    job_error="Ray is trying to start at ADDRESS, but is already running",
)
