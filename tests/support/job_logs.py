"""Lines of job logs, and short ways to explain them."""

from preflight.explain import read_text
from preflight.report.explanation import explain, findings_in

SYSTEM_ERROR = "RuntimeError: NCCL error in: NCCLUtils.hpp:2, unhandled system error, NCCL version 2.21.5"
LAUNCHER = [
    "W0102 03:04:05.000000 7 api.py:8] Sending process 71 closing signal SIGTERM",
    "E0102 03:04:05.000000 7 api.py:9] failed (exitcode: 1) local_rank: 0 (pid: 70) of binary: python",
    "Traceback (most recent call last):",
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
]
OOM = "torch.OutOfMemoryError: CUDA out of memory."
TRAINING = ["step 1 loss 2.31", "step 2 loss 2.11"]
CHATTER = ["reading the data"] * 20


def info(node, message):
    return f"{node}:70:79 [0] NCCL INFO {message}"


def warn(node, message, pid=70, source="misc/socket.cc"):
    return f"{node}:{pid}:79 [0] {source}:5 NCCL WARN {message}"


def uses(node, *interfaces, network="Socket"):
    listed = " ".join(f"[{number}]{interface}<0>" for number, interface in enumerate(interfaces))
    messages = [f"Bootstrap : Using {interfaces[0]}<0>", f"NET/Socket : Using {listed}", f"Using network {network}"]
    return [info(node, message) for message in messages]


def cannot_connect(node, address, error="Connection refused"):
    return warn(node, f"socketStartConnect: Connect to {address}<41000> failed : {error}")


def failures_in(text):
    reading = read_text(text)
    return findings_in(reading) if reading.shows_failure else []


def causes(*lines):
    return [(finding.code, finding.nodes) for finding in failures_in("\n".join(lines))]


def only(*lines):
    [finding] = failures_in("\n".join(lines))
    return finding


def told(finding):
    return " ".join([finding.summary, *finding.evidence, finding.fix])


def report_on(folder, *logs):
    for number, lines in enumerate(logs):
        (folder / f"{number}.log").write_text("\n".join(lines) + "\n")
    return explain([str(folder)])
