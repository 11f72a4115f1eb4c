"""Lines that tell how the job was set up and how far it got, and the catch-alls for unknown errors."""

from __future__ import annotations

from preflight.explain.signatures.signature import catch_all, error, fact, harmless, progress
from preflight.explain.signatures.topics import Topic

_LIST = r"(?P<interfaces>(?:\[\d{1,2}\])?[^\s<]{3,100}<\d{1,5}>(?:\s{1,3}\[\d{1,2}\][^\s<]{3,100}<\d{1,5}>){0,15})"
_OPTION = r"""['"]?(?:\s{0,8}[=:] {0,2}| )['"]?"""
_ADDRESS = r"(?P<master>[A-Za-z0-9][\w.-]{0,252})"
_NAMED = r"""['"]? {0,8}[=:] {0,2}['"]?"""
_SECRET = r"""=['"]?(?P<secret>[^\s'",]{8,300})"""
_LOSS_VALUE = r"""['"]?[=: ]{1,4}(?:'|tensor\()?(?P<loss>\d{1,12}(?:\.\d{1,20})?(?:[eE][-+]?\d{1,3})?)"""
_FIRST_EPOCH = r"[01](?:/\d{1,6})?\]?[ .:=-]{0,40}"  # as a heading, before any step
_EMPTY_BAR = r"\?it/s"  # tqdm knows no rate before the first step
_FIRST_WORDS = r"(?P<words>[A-Za-z /:']{0,30})"  # these tell one unknown message from another
_GROUP_AND_RANK = r"(?:ID \d{1,6} PG GUID )?(?P<group>\w{1,64})(?:\([^)\n]{0,80}\))? Rank (?P<rank>\d{1,7})\] "

TRAINING = progress(
    "training",
    rf"loss{_LOSS_VALUE}",
    rf"Loss{_LOSS_VALUE}",
    r" iteration {1,9}\d{1,9}/",
    rf"Epoch:? \[?(?!{_FIRST_EPOCH}$)\d(?![\d/\]]{{0,12}}:[ :]{{1,4}}0[%i][^\n]{{0,200}}{_EMPTY_BAR})",
    r"Avg bus bandwidth",
    r"train_runtime",
    r"Training (?:finished|complete)",
    topic=Topic.WORKING,
)

SIGNATURES = (
    fact(
        "version",
        r"NCCL version (?P<version>\d\.\d{1,2}\.\d{1,2})[\w.-]{0,16}\+",
        r"RCCL version (?:: )?(?P<version>\d\.\d{1,2}\.\d{1,2})",
        r"vLLM is using nccl==(?P<version>\d\.\d{1,2}\.\d{1,2})",
        topic=Topic.VERSION,
    ),
    fact("bootstrap", rf"Bootstrap ?: Using {_LIST}", topic=Topic.BOOTSTRAP),
    fact("sockets", rf"NET/Socket : Using\s{{1,3}}{_LIST}", rf"NET : Using interface {_LIST}", topic=Topic.SOCKETS),
    fact(
        "network",
        r"Using network (?P<network>(?:AWS )?\w{1,40})",
        r"Using (?:in|ex)ternal Network (?P<network>\w{1,40})",
        topic=Topic.NETWORK,
    ),
    fact("own IB network started", r"Initialized NET plugin IB(?!\w)", topic=Topic.VERBS_STARTED),
    fact(
        "interface filter",
        r"NCCL_SOCKET_IFNAME set (?:by environment )?to (?P<filter>\S{1,200})",
        topic=Topic.INTERFACE_FILTER,
    ),
    fact(
        "setting",
        r"INFO NCCL_(?P<name>\w{1,60}) set by environment to (?P<value>\S{1,200}?)\.?(?!\S)",
        topic=Topic.SETTING,
    ),
    # Only what a node has read. An option or a command that asks for a limit may have had no effect.
    fact(
        "memlock limit",
        r"ax locked memory {1,20}(?:\(kbytes, -l\) )?(?P<limit>unlimited|\d{1,20})",
        r"ulimit -l ?[:=] {0,2}(?P<limit>unlimited|\d{1,20})",
        r"memlock(?: limit)?: {1,12}(?P<limit>unlimited|\d{1,20})",
        topic=Topic.MEMLOCK,
    ),
    fact("under Slurm", r"slurmstepd", r"srun: ", r"sbatch: ", r"SLURM_JOB_?ID[=:] ?\d", topic=Topic.SLURM),
    fact("in a pod", r"\.svc\.cluster\.local", r"KUBERNETES_SERVICE_HOST=\S", r"/kubepods", topic=Topic.POD),
    fact("peer access", r" via P2P/(?!MNNVL)", topic=Topic.PEER_ACCESS),
    fact("GPU with little shared memory", r"exceeds device/fn maxSharedMem", topic=Topic.SMALL_SHARED_MEMORY_GPU),
    fact("Gloo on loopback", r"Unable to resolve hostname to a \(local\) address", topic=Topic.GLOO_ON_LOOPBACK),
    fact("c10d", r"dynamic_rendezvous", r"c10d_rendezvous_backend", rf"rdzv[_-]backend{_OPTION}c10d", topic=Topic.C10D),
    # Other stores wait for ten minutes or more.
    fact("timeout of c10d's store", r"timed out after (?:60s|60000ms) while trying", topic=Topic.C10D_TIMEOUT),
    fact("own name looked up", r"in _matches_machine_hostname", topic=Topic.OWN_NAME_LOOKUP),
    fact(
        "master",
        rf"MASTER_ADDR{_NAMED}{_ADDRESS}",
        rf"master_addr{_NAMED}{_ADDRESS}",
        rf"--master[_-]addr[= ]{_ADDRESS}",
        rf"MASTER_PORT{_NAMED}(?P<port>\d{{1,5}})",
        rf"master_port{_NAMED}(?P<port>\d{{1,5}})",
        r"--master[_-]port[= ](?P<port>\d{1,5})",
        r"port: (?P<port>\d{1,5}), useIpv6",
        r"server socket has failed to bind to \S{1,80}:(?P<port>\d{1,5}) ",
        rf"init_method{_NAMED}tcp://{_ADDRESS}:(?P<port>\d{{1,5}})",
        topic=Topic.MASTER,
    ),
    fact("endpoint", rf"rdzv[_-]endpoint{_OPTION}{_ADDRESS}(?::(?P<port>\d{{1,5}}))?", topic=Topic.ENDPOINT),
    fact(
        "node",
        r"host {2,8}: (?P<node>\w[\w.-]{0,252})",
        r"srun: error: (?P<node>\w[\w.-]{0,252}): tasks? \d",
        r" ON (?P<node>\w[\w.-]{0,252}) CANCELLED",
        r"The node '(?P<node>\w[\w.-]{0,252})_\d{1,10}_\d{1,4}'",
        topic=Topic.NODE,
    ),
    # A script under `set -x` prints its secrets, and an error may repeat one without its name.
    fact(
        "secret",
        *(rf"{ending}(?<=(?P<name>{ending})){_SECRET}" for ending in ("TOKEN", "SECRET", "_KEY", "PASSWORD")),
        topic=Topic.SECRET,
    ),
    fact("debug output", r" NCCL INFO ", topic=Topic.DEBUG_OUTPUT),
    fact("init started", r"- Init START", topic=Topic.STARTING),
    fact(
        "framework waits for its ranks",
        r"is using nccl==",
        r"Init torch distributed begin",
        r"Init nccl begin",
        r"Initializing distributed: GLOBAL_RANK(?:: (?P<rank>\d{1,7}))?",
        r"initializing ddp: GLOBAL_RANK(?:: (?P<rank>\d{1,7}))?",
        r"> initializing torch distributed",
        r"Initializing TorchBackend in DeepSpeed",
        r"Waiting in store based barrier",
        r"Rendezvous'ing worker group",
        topic=Topic.JOINING,
    ),
    # Healthy jobs print these too, and reports of hangs end in them.
    fact(
        "step of the start-up",
        r"Setting OMP_NUM_THREADS environment variable",
        r"master_addr is only used for static",
        r"Running on the following workers",
        r"WORLD INFO DICT",
        r"] Setting CUDA_VISIBLE_DEVICES=",
        r"Detected kernel version",
        r"using GPU \d{1,3} (?:to perform barrier|as device used)",
        r"Guessing device ID based on global rank",
        r"hostname of the client socket cannot be retrieved",
        r"errno: 97 ",
        r"distributed init \(rank \d",
        r"Added key: store_based_barrier_key",
        r"Started a local Ray instance",
        r"Connecting to existing Ray cluster",
        r"LOCAL_RANK: \d{1,3} - CUDA_VISIBLE_DEVICES",
        r"Using /\S{1,200} as PyTorch extensions root",
        r"NCCL INFO Launch mode ",
        topic=Topic.START_STEP,
    ),
    fact(
        "first step not finished",
        rf"Epoch:? \[?{_FIRST_EPOCH}\s{{0,8}}\Z",
        rf"{_EMPTY_BAR}\]\s{{0,8}}\Z",
        topic=Topic.START_STEP,
    ),
    # vLLM, SGLang and nccl-tests always print more after these, so silence after them is a hang.
    fact(
        "step that more output follows",
        r"distributed_init_method=",
        r"Waiting for \d{1,4} local, \d{1,4} remote core engine",
        r"Waiting for init message from front-end",
        r"vLLM message queue communication handle",
        r"GPU P2P access cache",
        r"Custom allreduce is disabled",
        r"\(B\)    \(elements\)",
        r"# Using devices",
        r"is using nccl==",
        r"Init torch distributed ",
        topic=Topic.PROMISES_OUTPUT,
    ),
    fact(
        "ranks at the store's barrier",
        r"\(world_size=(?P<expected>\d{1,7}), (?:worker_count|num_workers_joined)=(?P<arrived>\d{1,7})",
        topic=Topic.RANKS_AT_BARRIER,
    ),
    fact("job on one node", r" nNodes 1 localRanks ", topic=Topic.ONE_NODE),
    fact("job on several nodes", r" nNodes (?!1 )\d{1,6} localRanks ", r" via NET/", topic=Topic.SEVERAL_NODES),
    fact("IOMMU in the way", r'Missing "iommu=pt"', topic=Topic.IOMMU),
    fact("Ray finds /dev/shm small", r"/dev/shm has only \d{1,9} bytes", topic=Topic.SMALL_DEV_SHM),
    fact("rings connecting", r"Channel 00(?:/0)? : ", r"Ring 00 : ", topic=Topic.CONNECTING),
    progress(
        "connected",
        r"- Init COMPLETE",
        r"Connected all (?:rings|trees)",
        r"Connected binomial trees",
        r"is connected to \d{1,7} peer ranks",
        r"client socket has connected to",
        r"Init torch distributed ends",
        r"All distributed processes registered",
        r"Completed store-based barrier",
        r"Connected to Ray cluster",
        r"    float     sum ",
        topic=Topic.READY,
    ),
    progress("communicator closed", r"- Destroy COMPLETE", topic=Topic.CLOSED),
    TRAINING,
    progress(
        "serving",
        r"Application startup complete",
        r"Avg generation throughput: (?!0\.0 )",
        r"The server is fired up and ready",
        r"Decode batch[.,] ",
        r"Processed prompts: 100%",
        r"init engine \(profile, create kv cache, warmup model\) took",
        topic=Topic.WORKING,
    ),
    fact("vLLM begins a batch", r"Processed prompts:   0%", topic=Topic.WORK_BEGUN),
    fact("vLLM is done", r"Processed prompts: 100%", r"Shutting down FastAPI HTTP server", topic=Topic.WORK_DONE),
    fact(
        "collective in which a rank waits",
        r"\[Rank (?P<rank>\d{1,7})\] (?:Watchdog caught collective operation timeout:|Collective) "
        r"WorkNCCL\(SeqNum=(?P<number>\d{1,12}), OpType=(?P<operation>\w{1,40})(?:, NumelIn=(?P<size>\d{1,15}))?",
        topic=Topic.WAITING_COLLECTIVE,
    ),
    fact(
        "collectives that a rank has called",
        rf"\[PG {_GROUP_AND_RANK}[^\n]{{0,200}}?[Ll]ast enqueued (?:NCCL )?work: (?P<called>-?\d{{1,12}}), "
        r"last completed (?:NCCL )?work: (?P<completed>-?\d{1,12})",
        topic=Topic.COLLECTIVE_COUNTS,
    ),
    fact(
        "rank left the program",
        r"destroy_process_group\(\) was not called before program exit",
        r"process group has NOT been destroyed before we destruct",
        topic=Topic.RANK_EXITED,
    ),
    fact(
        "NCCL's last error",
        r"Last error:[ \n]{1,3}(?![^\n]{0,80}Exception raised from)(?P<quoted>[^\n]{16,80})",
        topic=Topic.LAST_ERROR,
    ),
    catch_all(
        "unknown warning",
        r"NCCL WARN " + _FIRST_WORDS,
        r"\.cu:\d{1,5} WARN ",  # NCCL 2.2 and older
        r"include/\w{1,20}\.h:\d{1,5} WARN ",
        topic=Topic.UNKNOWN_WARNING,
    ),
    catch_all(
        "exception",
        r"Error: (?<=\wError: )(?![\d.]{1,20}(?:\s|$))" + _FIRST_WORDS,
        r"Exception: " + _FIRST_WORDS,
        r"what\(\):  ",
        r"AssertionError$",
        topic=Topic.EXCEPTION,
    ),
    catch_all(
        "unknown error",
        r"ERROR(?<![\w=-]ERROR)[\]: ](?! {0,2}pip)",
        r"FATAL(?<![\w=-]FATAL)[\]: ]",
        r"CRITICAL(?<![\w=-]CRITICAL)[\]: ]",
        *(rf"\]:\[{level}\d{{3,4}} " for level in "EF"),  # torch's levels, after the rank
        r"closed by remote host",
        r"error: (?!-?\d)",  # not a measured error
        r"Error(?<![\w ]Error):? (?!\d{1,3}[.%])",
        r"Failed to ",
        r" failed(?<!\d failed)(?:[.!]|:(?! 0)|$| with | to | for )",
        r"Unable to ",
        r"Could not ",
        r"command not found",
        r"No such file or directory",
        r"Permission denied",
        r"Connection refused",
        r"timed out",
        r"non-zero status",
        r"fatal error",
        r"Fatal error",
        r"Value error, ",
        r"Cannot allocate memory",
        r"No space left on device",
        r"Operation not permitted",
        r"Broken pipe",
        r"cannot open shared object file",
        r"undefined symbol: ",
        r"Error(?<=[a-z]Error)$",
        r'File "[^"\n]{1,300}", line \d{1,7}, in ',
        r"Exiting because",
        r"Address already in use",
        r"Connection reset by peer",
        r"No route to host",
        r"Network is unreachable",
        r"Name or service not known",
        topic=Topic.UNKNOWN_ERROR,
    ),
    error("traceback", r"Traceback \(most recent call last\)", topic=Topic.TRACEBACK),
    harmless("ignored exception", r"Exception ignored (?:in|on|while)", topic=Topic.IGNORED_EXCEPTION),
)
