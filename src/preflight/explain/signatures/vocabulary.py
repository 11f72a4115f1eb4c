"""The everyday words in which any program names a fault. They count only in an error that a job has failed on."""

from __future__ import annotations

import re
from functools import cache

from preflight.causes import host, logs, rendezvous, storage
from preflight.causes.gpus import driver, health, use
from preflight.causes.job import frameworks, settings, software
from preflight.causes.rdma import paths
from preflight.explain.signatures.signature import Meaning, likely, possible

_CANNOT = r"(?:unable to|fail\w* to|cannot|can't|could not|couldn't)"
_LACKS = r"(?:out of|lack of|not (?:have )?enough|no (?:more|free|available|enough)|insufficient|too (?:few|little))"
_NO_MEMORY = (
    rf"(?:{_LACKS} (?:\w+ ){{0,2}}(?:memory|v?ram\b)|out_?of_?memory|\boom\b|memory (?:is )?exhausted"
    rf"|{_CANNOT} allocate|(?:alloc|allocation)(?: of .{{1,30}})?[ _]failed)"
)
_DEVICE = r"(?<![/\w-])(?:cuda|gpu|device|hip|hbm|vram|[ntx]pu|cublas|cudnn|kv.cache)(?![\d/-])"  # not in a name
_ABSENT = r"(?:not (?:be )?found|(?:does not|doesn't|not) exists?|is missing)"
_SERVER = r"(?:master|head(?: node)?|coordinator|controller|leader|etcd|rendezvous|rank 0)"

# The first that fits counts. Case matters only inside (?-i:).
_MEANINGS = {
    r"no usable temporary directory": likely(storage.NO_TEMPORARY_FOLDER, storage.TEMPORARY_FOLDER_FULL),
    r"AF_UNIX path|socket (?:path|name).{0,80}(?:too long|longer than)": likely(storage.TEMPORARY_PATH_TOO_LONG),
    r"(?:clock|time)[ _]?(?:too)?skew|clocks?\b.{0,40}(?:ahead|behind|out of sync|not (?:in )?sync|drift)"
    r"|not (?:yet valid|valid yet|yet current)|used (?:too early|before issued)|signature expired|system (?:time|clock)"
    r"|(?:time|timestamp|issued).{0,40} in the future|job credential expired|(?:expired|rewound) credential": (
        likely(host.CLOCK_OFF)
    ),
    rf"{_LACKS} (?:\w+ ){{0,2}}(?:shm|shared.memory)|(?:shm|shared.memory).{{0,80}}"
    rf"(?:is full|too small|insufficient|not enough|no space)|(?:{_LACKS}|exceeds|larger than).{{0,60}}/dev/shm": (
        likely(host.SHM_FULL)
    ),
    r"disk.?quota|quota.?exceeded.{0,20}(?:disk|file)|file too large|EDQUOT": likely(storage.OVER_QUOTA),
    rf"no space left|{_LACKS} (?:\w+ )?(?:disk|space|storage|inodes)|ENOSPC|OutOfDisk|DiskPressure"
    r"|StorageFull|iostream error"
    r"|(?:disk|file ?system|volume|partition) (?:is )?(?:\w+ )?(?:\d+% )?full": likely(storage.NO_SPACE),
    r"(?-i:(?:HTTP|URL|SSL|Proxy)Error|HTTPS?Connection)|huggingface(?:\.co|_hub\.\w*\.?_?errors)"
    r"|urllib|httpx|botocore": likely(logs.REQUEST_FAILED),
    rf"(?:host|cpu|system|pinned) (?:memory|ram\b).{{0,40}}{_NO_MEMORY}|{_LACKS} (?:\w+ )?(?:host|cpu|system) memory": (
        likely(logs.OUT_OF_HOST_MEMORY)
    ),
    rf"(?:torch|cuda)\.OutOfMemoryError|{_DEVICE}.{{0,60}}{_NO_MEMORY}|{_NO_MEMORY}.{{0,60}}{_DEVICE}"
    rf"|{_LACKS} (?:\w+ )?{_DEVICE} memory|{_LACKS} vram|OOM when allocating|cudaErrorMemoryAllocation"
    rf"|{_NO_MEMORY}.{{0,40}}tokens": (likely(use.OUT_OF_MEMORY)),
    r"CUBLAS_STATUS_NOT_INITIALIZED": possible(use.CUDA_CANNOT_ALLOCATE),
    r"no (?:\w+ ){0,2}(?:devices|GPUs?) (?:\w+ )?(?:found|available|detected|visible)"
    rf"|{_LACKS} (?:\w+ |nvidia.com/)?GPUs?\b|only \d+ (?:\w+ )?(?:GPUs?|devices?) (?:\w+ )?(?:found|available|visible)"
    r"|(?:than|exceeds) the (?:\w+ )?number of (?:available|visible) (?:GPUs|devices)|no visible GPU|\(gres\)"
    r"|device_count\(\) is \d|enough resource.{0,40}gpu|no (?:\w+ )?gpu \w+ found": likely(use.TOO_FEW_GPUS),
    r"(?:CUDA|GPU) is (?:not |un)available|is_available\(\) (?:is|should be True but is) False": (
        possible(use.TOO_FEW_GPUS, driver.CUDA_DOES_NOT_START)
    ),
    rf"database is locked|locking protocol|{_CANNOT} (?:acquire |obtain )?(?:\w+ )?lock"
    r"|lock.{0,300} (?:could not be|not) acquired|filelock.{0,12}Timeout|Errno 38\]|does not appear to support flock"
    r"|Errno (?:6|19|61|10[0-4]|11[0-3])\] [\w ]+: '/": possible(storage.IO_ERROR),
    rf"{_CANNOT} (?:create|start|spawn) (?:\w+ ){{0,3}}threads?|RLIMIT_NPROC"
    r"|too many (?:threads|processes)|pids\.max": likely(host.FEW_PROCESSES),
    r"resource temporarily unavailable": possible(host.FEW_PROCESSES),
    rf"(?-i:MemoryError)|{_NO_MEMORY}(?<!allocate)|allocate (?:\w+ )?memory|allocate [\d.]+ ?(?:[KMGT]i?B|bytes)"
    r"|exceed\w* (?:\w+ ){0,2}memory limit|bad_alloc": (likely(logs.OUT_OF_HOST_MEMORY)),
    rf"{_LACKS} file descriptors|\bEMFILE\b|RLIMIT_NOFILE|inotify \w+ limit|filedescriptor out of range": likely(
        host.FEW_FILES
    ),
    rf"address (?:already )?in use|EADDRINUSE|{_LACKS} (?:\w+ )?ports?\b|find (?:\w+ )?(?:free|open|available) port"
    r"|\bport\b.{0,40}(?:in use|occupied|already (?:allocated|used|taken|bound))": likely(frameworks.PORT_TAKEN),
    r"undefined symbol|version [`'][A-Z]+_[\d.]+' not found|binary incompatib|version (?:mismatch|incompatib)"
    r"|incompatible (?:\w+ )?version|[<>=]=?\d.{0,80} but found \S+==\d|operator \w+::\w+ does not exist"
    r"|(?:compiled|built) (?:with|against|using|for) .{0,60}(?:different|cannot be run|but )": (
        likely(software.OTHER_BUILD)
    ),
    r"read-?only (?:file ?system|database)|\bEROFS\b": likely(storage.READ_ONLY),
    r"permission ?(?:denied|error)|not writ(?:e)?able|no write (?:access|permission)|\bEACCES\b": likely(
        storage.DENIED
    ),
    r"(?-i:File|Parent directory) .{1,300} (?:cannot be opened|does not exist)\.$": possible(storage.NOT_A_FOLDER),
    r"device or resource busy: .*\.nfs": possible(storage.STALE_HANDLE),
    r"command not found|executable file not found|failed to find (?:a )?C compiler": likely(software.NO_PROGRAM),
    r"no module named|ModuleNotFound|FileNotFound|PackageNotFound|no such file or directory|can't open file"
    rf"|cannot open shared object|{_CANNOT} (?:load|locate|find) .{{0,40}}(?:librar|\.so\b)"
    r"|(?:not|isn't|must be|to be) installed|not found in your environment|\bfile named|ImagePull"
    rf"|{_CANNOT} (?:find|locate)\b.{{0,30}}(?:file|directory|folder|checkpoint| '?/\w)"
    rf"|\b(?:file|directory|folder|path|checkpoint)(?::? \S+)? (?:was |is |can(?=not)|could )?{_ABSENT}": (
        likely(software.NO_FILE_OR_MODULE)
    ),
    r"invalid (?:node.)?rank|rank.{0,40}(?:less than|smaller than|out of range).{0,20}world.size"
    r"|(?<!\* )world.size.{0,60}(?:not (?:equal|match|divisible)|mismatch|!=)"
    r"|(?:match|equal(?: to)?) (?:the )?world.size": (likely(settings.RANKS_MISCOUNTED)),
    r"(?-i:Xid) \([^)]*\): (?!(?:13|31|43|45),)": possible(health.GPU_FAILED),  # those four are the program's
    r"ibv_(?:create_ah|modify_qp)": possible(paths.NO_PATH, paths.WRONG_GID),
    rf"{_CANNOT} resolve .{{0,20}}{_SERVER}": possible(rendezvous.UNRESOLVED),
    rf"(?:{_CANNOT}|timed? ?out).{{0,24}}(?:connect(?:ing)? to|reach) .{{0,20}}{_SERVER}": (
        possible(rendezvous.NO_ANSWER, secondary=True)
    ),
    r"(?:exceeded|reached|hit|due to) .{0,20}(?:wall.?time|wall.?clock|time limit)|wall.?time.{0,30}exceeded"
    r"|Max\w*RuntimeExceeded|\bjob\b(?! step).{0,30}\btimed.out|(?-i: TIMEOUT +\d)": likely(logs.TIME_LIMIT),
    r"(?:job|pod|node|instance|worker|VM)\b.{0,60}\b(?:preempted|evicted|reclaimed)|spot (?:instance )?interruption": (
        likely(logs.PREEMPTED)
    ),
    r"(?-i: NODE_FAIL\b)": likely(logs.NODE_FAILED),
    r"(?-i: CANCELLED +\d)|\bjob\b.{0,30}\bcancell?ed": likely(logs.CANCELLED),
}


@cache
def _compiled() -> list[tuple[re.Pattern[str], Meaning]]:
    return [(re.compile(words, re.IGNORECASE | re.MULTILINE), meaning) for words, meaning in _MEANINGS.items()]


def fault_named_in(text: str) -> Meaning | None:
    return next((meaning for words, meaning in _compiled() if words.search(text)), None)
