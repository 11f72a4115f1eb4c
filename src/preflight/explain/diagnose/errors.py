"""Find the first error of the first rank to fail, and read it by what all programs share.

That is the errno's text, gRPC's status, the exception's type, and whose code raised it.
"""

from __future__ import annotations

import re
from dataclasses import replace

from preflight.causes import collective, host, rendezvous, storage
from preflight.causes import logs as causes
from preflight.causes.gpus import use
from preflight.causes.job import settings, software
from preflight.explain.diagnose.diagnosis import MOST_COMPARED, Diagnosis, blame_writer
from preflight.explain.logs import JobLogs
from preflight.explain.scan.lines import LogFile, LogLine
from preflight.explain.scan.prefixes import without_prefixes
from preflight.explain.signatures.signature import Meaning, likely, possible
from preflight.explain.signatures.topics import Topic
from preflight.explain.signatures.vocabulary import fault_named_in

_CLUSTER_WORDS = re.compile(
    r"cuda|cublas|cudnn|\bhip|nccl|rccl|nvml|gloo|c10d|nvshmem|\bucx|\bp?mpi|pmix|rdma|\bgpu|driver|socket|connect|"
    r"rendezvous|network|timed? ?out|\bport\b|\baddress|\bhost|errno (?!(?:17|2[01]|3[69])\])|"
    r"(?-i:Dist[A-Z]\w*Error)|interrupted system call|torch\.distributed|zmq|\bray|(?<!-)rpc",
    re.IGNORECASE,
)
_NETWORK_WORDS = re.compile(
    r"nccl|\bofi\b|fabric|\buc[xp]|ibv_|mlx5|rdma|socket|gloo|c10d|nvshmem|\bmpi", re.IGNORECASE
)
_CLUSTER_CODE = re.compile(
    r"c10d|nccl|gloo|\bmpi|socket|connect|rendezvous|elastic|rpc|zmq|\bray/|communicator"
    r"|distributed/(?:__init__|comm|utils)|comm/|torch/cuda/(?!amp)|nvml|driver"
)
_SPECULATION = re.compile(r"(?:(?:This|It) (?:may|might|could|can) |(?:ossible|otential|ommon) (?:root )?causes).*")
_QUOTED_PATH = re.compile(r"'[^' ]*/[^' ]*'")
_NAME = re.compile(r"""[^\s'"]*/[^\s'"]*|cuda:\d+|\w*_kernel\w*""")  # of a file, a device or a kernel
_SHARED_MEMORY = re.compile(r"/dev/shm|/torch_\d|/psm_|shared.memory|multiprocessing/(?:synchronize|heap)|SemLock")
_COMPILER_CACHE = re.compile(r"\.triton/|triton[_/-]?cache|torchinductor|torch_compile_cache")
_CHECKPOINT = re.compile(r"checkpoint|ckpt|global_step|\.distcp|\.metadata", re.IGNORECASE)
_SOFTWARE = re.compile(r"No module|ModuleNotFound|librar|shared object")
_MILD = re.compile(r"warn|retry|ignor|\[W|\bW\d{4} ", re.IGNORECASE)
_TYPE = re.compile(r"\w*(?:Error|Exception)\b.*|what\(\):.*")
# Python raises these for mistakes in the code, in its arguments or in its data, whatever the message names.
_MISTAKE = re.compile(
    r"(?:Key|Index|Type|Attribute|Name|UnboundLocal|ZeroDivision|Syntax|Indentation|Recursion|NotImplemented|Import"
    r"|Unicode\w*|JSONDecode|Unpickling|Validation)Error\b"
)
# torch's complaints about how it is called. They mention CUDA or torch.distributed, and the cluster has no part.
_MISUSE = re.compile(
    r"Expected (?:to|all|a|more|tensor|input)\b|should be the same|must (?:be|have|match)\b|has not been initialized"
    r"|No backend type|group twice|re-initialize CUDA|not implemented for|inplace operation|were not used in"
    r"|(?:size|shape|dtype|dimension)s? (?:mismatch|do(?:es)? not match)|\bNaN\b|non-finite|marked as ready twice"
    r"|only supports? |invalid configuration argument"
)
# A program checks its arguments with these, whichever GPU it names.
_CHECK = re.compile(r"(?:Value|Assertion)Error(?!.*(?i:driver|nccl|gloo|time.?.?out|addr|\bport|host|connect|\bray))")
# What a process says when another has gone, or when it only passes on another's failure.
_EFFECT = re.compile(
    r"BrokenPipe|ConnectionReset|ConnectionRefused|EOFError(?!: Ran out)|queue\.Empty|CancelledError|BrokenProcessPool"
    r"|(?:Died|Dead|Crashed|Unavailable|Actor)Error|has been shut ?down|CalledProcessError|killed by signal"
    r"|exited unexpectedly|exit (?:code|status)|[Ss]ee (?:the )?(?:root cause|stack trace|above)"
    r"|(?:[Ww]orker|[Pp]rocess|[Ee]ngine|[Ss]erver|[Aa]ctor|[Ss]hard|[Cc]ontainer|thread)e?s?"
    r"\b.{0,40}\b(?:died|dead|failed|exited|not start)"
)
_VAGUE = re.compile(r"(?:Runtime|OS|IO|System)Error\b|Exception\b|what\(\)")
_RANKS_CLASH = re.compile(
    r"different incarnation|already (?:registered|connected)|[Dd]uplicate task|[Uu]nexpected task"
)
_NEVER_MET = re.compile(
    r"RegisterTask|failed to connect|DNS resolution|connect to coordinat|Connect\(\)", re.IGNORECASE
)
_ALONGSIDE = 12  # lines in which a program may go on to explain an exception
_NOT_ERRORS = (
    *(Topic.TRACEBACK, Topic.UNKNOWN_ERROR, Topic.MISSED_HEARTBEAT, Topic.ERRNO, Topic.LAUNCHER, Topic.JOB_ENDED),
    *(Topic.FIRST_EXIT, Topic.EXIT, Topic.SIGNALLED, Topic.STOPPED, Topic.WORKER_ENDED),
)


def errno(line: LogLine, logs: JobLogs) -> Diagnosis | None:
    """Read an error of the operating system by what it was about."""
    meaning, about = line.signature.means, f"{line.text} {_inside_package(line.frame)}"
    assert meaning is not None
    if meaning.cause is storage.NO_SPACE and _SHARED_MEMORY.search(about):
        meaning = likely(host.SHM_FULL)
    elif meaning.cause is storage.READ_ONLY and _SHARED_MEMORY.search(about):
        meaning = likely(host.SHM_UNWRITABLE)
    elif meaning.cause is storage.IO_ERROR and _NETWORK_WORDS.search(about):
        return None  # sockets and NICs use the same numbers
    elif meaning.cause is storage.STALE_HANDLE and _COMPILER_CACHE.search(line.text):
        meaning = likely(storage.CACHE_ON_NETWORK, storage.STALE_HANDLE)
    return blame_writer(meaning, line)


def is_plain_refusal(line: LogLine) -> bool:
    """Return whether a line reports an errno with no sign that the program goes on."""
    return line.topic is Topic.ERRNO and not _MILD.search(line.text)


def grpc_status(line: LogLine, logs: JobLogs) -> Diagnosis | None:
    """Read a status of gRPC, which JAX, TensorFlow and XLA also use for errors of their own."""
    status, message = line.get("status"), line.message
    if status == "RESOURCE_EXHAUSTED":
        is_memory = re.search(r"memory|allocat|OOM", message, re.IGNORECASE)
        return blame_writer(likely(use.OUT_OF_MEMORY), line) if is_memory else None
    if _RANKS_CLASH.search(message) or (status == "ALREADY_EXISTS" and "RegisterTask" in message):
        # A process that was started again has a new incarnation too.
        return None if logs.first(Topic.WORKING) else Diagnosis(likely(settings.RANKS_MISCOUNTED), line)
    if status not in ("DEADLINE_EXCEEDED", "UNAVAILABLE"):
        return None
    if logs.first(Topic.WORKING):
        is_wait = status == "DEADLINE_EXCEEDED"
        return Diagnosis(possible(collective.LATE_TIMEOUT, secondary=True), line) if is_wait else None
    if "Barrier timed out" in message:
        return Diagnosis(possible(rendezvous.RANKS_NEVER_ARRIVED, secondary=True), line)
    if _NEVER_MET.search(message):
        return blame_writer(likely(rendezvous.NO_ANSWER, secondary=True), line)
    return None


def first_error(failures: list[LogLine], logs: JobLogs) -> Diagnosis | None:
    """Return the first exception that does not follow from another error, if possible one that ended its process."""
    errors = [line for line in failures if line.topic not in _NOT_ERRORS]
    first_in_file: dict[LogFile, LogLine] = {}
    first_of_process: dict[object, LogLine] = {}
    found: list[Diagnosis] = []
    for line in errors:
        is_first = first_in_file.setdefault(line.file, line).number == line.number
        # A line without a rank may be anybody's, so a lost peer before it shows nothing.
        earlier = first_of_process.setdefault((line.file, line.node, line.writer.task, line.writer.rank), line)
        is_own = earlier.number == line.number or earlier.topic is Topic.EXCEPTION
        is_own |= earlier.topic is Topic.PEER_GONE and not line.writer.rank
        starts_chain = not line.chain or line.chain[0].number == line.number
        if line.topic is Topic.EXCEPTION and starts_chain and len(found) < MOST_COMPARED:
            diagnosis = _read_chain(line, logs)
            if is_first or (is_own and diagnosis.meaning.confidence != "possible"):
                found.append(diagnosis)
    return min(found, key=lambda one: (one.meaning.confidence == "possible", bool(one.line.was_caught)), default=None)


def follows_from(error: Diagnosis | None, line: LogLine) -> bool:
    """Return whether a line comes well after an exception that is sure to have ended a rank."""
    if not error or error.meaning.confidence == "possible" or not error.line.writer.rank:
        return False
    end = max(one.number for one in [error.line, *error.line.chain])
    return (
        line.file is error.line.file and line.number > end + _ALONGSIDE and line.writer.rank == error.line.writer.rank
    )


def general_meaning(line: LogLine, logs: JobLogs) -> Meaning | None:
    """Return what an error's words say of the node or the job, in whichever program they stand."""
    for text in (without_prefixes(line.text), _inside_package(line.frame), line.continuation):
        if meaning := fault_named_in(_SPECULATION.sub("", text)):
            return _refined(meaning, line, logs)
    return None


def points_elsewhere(message: str) -> bool:
    """Return whether an error is about the cluster, or only passes on another process's failure."""
    message = _QUOTED_PATH.sub("", without_prefixes(message))
    names_the_cluster = _NETWORK_WORDS.search(message) or _CLUSTER_WORDS.search(_NAME.sub("", message))
    return bool(names_the_cluster or _EFFECT.search(message))


def _refined(meaning: Meaning, line: LogLine, logs: JobLogs) -> Meaning | None:
    about = f"{line.text} {_inside_package(line.frame)}"
    if meaning.cause in (storage.DENIED, causes.OUT_OF_HOST_MEMORY, host.FEW_PROCESSES):
        if _NETWORK_WORDS.search(_QUOTED_PATH.sub("", about)):
            return None
        return (
            likely(host.SHM_UNWRITABLE) if meaning.cause is storage.DENIED and _SHARED_MEMORY.search(about) else meaning
        )
    if meaning.cause is not software.NO_FILE_OR_MODULE or _SOFTWARE.search(line.message):
        return meaning
    # A socket or a segment is missing once the process that made it has gone.
    if "multiprocessing/" in about or (not re.search("['/]", line.text) and _CLUSTER_WORDS.search(line.text)):
        return None
    if _COMPILER_CACHE.search(line.text):
        return likely(storage.CACHE_ON_NETWORK)
    if _CHECKPOINT.search(line.text) and logs.spans_nodes and logs.first(Topic.WORKING):
        return likely(storage.MISSING_ON_SOME, software.NO_FILE_OR_MODULE)
    return meaning


def _read_chain(first: LogLine, logs: JobLogs) -> Diagnosis:
    """Read the exceptions of a chain, from the one that got out to the one that began it."""
    chain = list({line.number: line for line in [first, *first.chain] if line.topic is Topic.EXCEPTION}.values())
    for line in reversed(chain):
        if meaning := general_meaning(line, logs):
            return blame_writer(meaning, line, first, chain[-1])
    meanings = [_whose(line) for line in chain]
    # A handler that fails too does not make the first error the program's.
    meaning = meanings[0] if meanings[0].cause is causes.OWN_ERROR or len(chain) == 1 else meanings[-1]
    if meanings[0].cause is not causes.OWN_ERROR:
        meaning = replace(meaning, confidence="possible")
    return blame_writer(meaning, first, chain[-1])


def _whose(line: LogLine) -> Meaning:
    """Call an exception the program's own where neither its message nor its innermost frame points elsewhere."""
    found = _TYPE.search(line.text)
    message = found[0] if found else line.text[max(0, line.text.find(line.get("words"))) :]
    frame = _inside_package(line.frame)
    is_check = _CHECK.match(message) and not (_CLUSTER_CODE.search(frame) and message.startswith("Assert"))
    if _MISTAKE.match(message) or _MISUSE.search(message) or is_check:
        return likely(causes.OWN_ERROR)
    if points_elsewhere(message if line.raised else line.message):  # a panic has its message on the next line
        return possible(causes.UNKNOWN_EXCEPTION, secondary=True)
    if _CLUSTER_CODE.search(frame) and not message.startswith("ValueError"):
        return possible(causes.UNKNOWN_EXCEPTION)
    return likely(causes.OWN_ERROR) if frame or not _VAGUE.match(message) else possible(causes.OWN_ERROR)


def _inside_package(frame: str) -> str:
    """Return a frame's path from its package on, since an environment may be called anything."""
    return re.sub(r".*(?:site|dist)-packages/|.*/python3[.\d]*/|.*/(?=[^/]*$)", "", frame, count=1)
