"""The folders that a job reads and writes. The path goes into the evidence, since a log may not name it."""

from preflight.causes.cause import Cause, Code, Fix, Place

_CHECKPOINT_DIR = "--checkpoint-dir FOLDER"
_WHICH_MOUNT = "`findmnt -T FOLDER` on the node shows the mount that holds a folder."
_OTHER_TEMPORARY_FOLDER: dict[Place, Fix] = {
    "host": Fix("Repair /tmp, or set TMPDIR in the job script to a local folder that has room."),
    "docker": Fix("Start the container with --tmpfs /tmp:exec."),
    "pod": Fix(
        "Mount a volume there. Add this to the pod's manifest, the first line to its spec and the second to its "
        "container:\n"
        "  volumes: [{name: tmp, emptyDir: {}}]\n"
        "  volumeMounts: [{name: tmp, mountPath: /tmp}]"
    ),
}

STORAGE_STALLED = Code(
    "storage.stalled",
    title="A file system does not answer, or gives errors",
    column="host",
    meaning="A [folder](storage.md) that the job uses does not answer in time, or gives stale file handles or I/O "
    "errors. Compiler caches on a network file system, which often lead to those, are a warning.",
    confirm_with=_CHECKPOINT_DIR,
    seen_by=("required",),
)
_REMOUNT: dict[Place, Fix] = {
    "host": Fix("If the server is well, end the processes that use the mount, and have an admin mount it again."),
    "docker": Fix("If the server is well, have an admin mount it again on the host, and then restart the container."),
    "pod": Fix("If the server is well, delete the pod, so that its volume is mounted again."),
}
NO_ANSWER = Cause(
    STORAGE_STALLED,
    "A file system that the job uses does not answer. A process that touches it waits without an error.",
    "retry",
    Fix("Look at the file server, and at the node's path to it. `dmesg` on the node names a server that is silent."),
    _REMOUNT,
    job_error="A hang, and then a timeout on the other ranks",
)
STALE_HANDLE = Cause(
    STORAGE_STALLED,
    "A network file system gave a stale file handle: a file in use was removed or replaced, or the export changed.",
    "retry",
    Fix(
        "Check these causes in order.\n"
        "1. Ranks on several nodes write the same file, as in a cache. Give each node a local folder for it.\n"
        "2. Something removed or rebuilt the folder while the job ran. Start the job again.\n"
        "3. The mount itself is stale, and `ls` fails there too. Have an admin mount it again."
    ),
    job_error="Stale file handle",
)
IO_ERROR = Cause(
    STORAGE_STALLED,
    "A file system that the job uses gives I/O errors, or has lost its server.",
    "retry",
    Fix("`dmesg` on the node says whether a disk failed or a file server dropped the node."),
    _REMOUNT,
    job_error="Input/output error, or Transport endpoint is not connected",
)
CACHE_ON_NETWORK = Cause(
    STORAGE_STALLED,
    "Triton's or Inductor's cache is on a network file system, where ranks that compile at once can break each "
    "other's files.",
    "configure",
    Fix(
        "If the job compiles kernels, give each node a local cache in the job script:\n"
        "  export TRITON_CACHE_DIR=/tmp/triton_$USER\n"
        "  export TORCHINDUCTOR_CACHE_DIR=/tmp/torchinductor_$USER"
    ),
    job_error="Stale file handle or FileNotFoundError under the cache's folder, or a hang at exit",
)

STORAGE_UNWRITABLE = Code(
    "storage.unwritable",
    title="A folder cannot be written",
    column="host",
    meaning="A [folder](storage.md) that the job writes to is read-only or denied, or the temporary folder cannot "
    "be used.",
    confirm_with=_CHECKPOINT_DIR,
    seen_by=("required",),
)
READ_ONLY = Cause(
    STORAGE_UNWRITABLE,
    "A folder that the job writes to is on a read-only file system.",
    "configure",
    fix_at={
        "host": Fix(
            f"Write somewhere else, or have an admin mount it read-write. {_WHICH_MOUNT} If it turned read-only by "
            "itself, `dmesg` shows the disk's errors."
        ),
        "docker": Fix("Mount a volume there with -v, without :ro."),
        "pod": Fix("Mount a volume there in the pod's manifest, without readOnly: true."),
    },
    job_error="Read-only file system",
)
DENIED = Cause(
    STORAGE_UNWRITABLE,
    "The job's user may not write to a folder that the job needs.",
    "configure",
    fix_at={
        "host": Fix(
            "Write somewhere else, or have the folder's owner let you in. Compare `ls -ldn FOLDER` with `id` on the "
            "node: a user needs the same numbers on every node, and NFS treats root as nobody."
        ),
        "docker": Fix('Start the container as the folder\'s owner, such as with --user "$(id -u):$(id -g)".'),
        "pod": Fix("Set fsGroup, or runAsUser, to the volume's owner in the securityContext of the pod's spec."),
    },
    job_error="Permission denied",
)
NOT_A_FOLDER = Cause(
    STORAGE_UNWRITABLE,
    "A path that the job writes to is not a folder, and cannot be made one.",
    "configure",
    Fix("Correct the path, or create the folder. If it should be on a shared file system, see that this is mounted."),
    job_error="No such file or directory, or Not a directory",
)
NO_TEMPORARY_FOLDER = Cause(
    STORAGE_UNWRITABLE,
    "No temporary folder can be written. torch and torchrun need one to start.",
    "configure",
    fix_at=_OTHER_TEMPORARY_FOLDER,
    job_error="No usable temporary directory found",
)
TEMPORARY_FOLDER_UNWRITABLE = Cause(
    STORAGE_UNWRITABLE,
    "The temporary folder cannot be written. Python falls back on another, and other programs may not.",
    "configure",
    fix_at=_OTHER_TEMPORARY_FOLDER,
)
TEMPORARY_PATH_TOO_LONG = Cause(
    STORAGE_UNWRITABLE,
    "The temporary folder's path is too long for the Unix sockets that the job makes in it.",
    "configure",
    Fix("Set TMPDIR to a short path, such as /tmp, on every node. For Ray alone, RAY_TMPDIR does the same."),
    job_error="AF_UNIX path too long, or AF_UNIX path length cannot exceed 107 bytes",
)

STORAGE_UNSHARED = Code(
    "storage.unshared",
    title="A folder differs between nodes",
    column="host",
    meaning="The nodes do not see the same files in a [folder](storage.md) that the job needs to share.",
    between_nodes=True,
    confirm_with=_CHECKPOINT_DIR,
    seen_by=("required", "comparison"),
)
_SHARE_IT: dict[Place, Fix] = {
    "host": Fix(f"Use a folder on a file system that every node mounts at the same path. {_WHICH_MOUNT}"),
    "docker": Fix("Give every container the same folder of a shared file system, with -v."),
    "pod": Fix(
        "Mount one ReadWriteMany volume there in every pod. An emptyDir or a hostPath is not shared between machines."
    ),
}
NOT_SHARED = Cause(
    STORAGE_UNSHARED,
    "A folder is not shared: what one node writes there, another does not see.",
    "configure",
    fix_at=_SHARE_IT,
    job_error="FileNotFoundError when a checkpoint is loaded, or a checkpoint that lacks some ranks' shards",
)
MISSING_ON_SOME = Cause(
    STORAGE_UNSHARED,
    "A path that other nodes have is missing on {this node|these nodes}.",
    "configure",
    fix_at=_SHARE_IT,
    job_error="FileNotFoundError on some ranks, while the others wait",
)

STORAGE_FULL = Code(
    "storage.full",
    title="A folder lacks space or quota",
    column="host",
    meaning="A [folder](storage.md) that the job writes to is full, over quota, or has less room than "
    "`--checkpoint-size`.",
    confirm_with=_CHECKPOINT_DIR,
    seen_by=("required",),
)
_ONE_TARGET = (
    "Lustre refuses a write when one target is full, however much the others have free. `lfs df -h` shows each."
)
NO_SPACE = Cause(
    STORAGE_FULL,
    "A file system that the job writes to has too little room.",
    "configure",
    Fix(
        "Remove what is no longer needed, such as old checkpoints, or write somewhere else. `df -h FOLDER` shows the "
        f"space, and `df -i FOLDER` how many more files fit. {_ONE_TARGET}"
    ),
    job_error="No space left on device, or PytorchStreamWriter failed writing file",
)
OVER_QUOTA = Cause(
    STORAGE_FULL,
    "The quota is used up in a folder that the job writes to.",
    "configure",
    Fix(
        "Remove what is no longer needed, or ask for a larger quota. It may limit the number of files too. `quota -s` "
        "shows it, or `lfs quota -h FOLDER` on Lustre."
    ),
    job_error="Disk quota exceeded",
)
LUSTRE_TARGET_FULL = Cause(
    STORAGE_FULL,
    "Lustre has no room for a file, which can happen while the file system as a whole has some.",
    "configure",
    Fix(f"{_ONE_TARGET} Spread new files over all targets:\n  lfs setstripe -c -1 FOLDER"),
    job_error="No space left on device",
)
TEMPORARY_FOLDER_FULL = Cause(
    STORAGE_FULL,
    "The temporary folder is full, or nearly so. torchrun, compilers and DataLoader workers write there.",
    "configure",
    fix_at=_OTHER_TEMPORARY_FOLDER,
    job_error="No space left on device, or No usable temporary directory found",
)
