"""The general reading, on errors that no signature knows: runs, endings, the first error, and what a job outlived."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preflight.checks.job.outcome import outcome_faults
from preflight.explain import read_text
from preflight.model.launch import JobOutcome, NodeFailure
from preflight.report.explanation import findings_in
from support.job_logs import LAUNCHER, OOM, info, only, told, uses

STEPS = [f"batch {number}: accuracy {number}%" for number in range(1, 6)]
BANNER = "W0102 run.py:7] Setting OMP_NUM_THREADS environment variable for each process"
CLOSED = "RuntimeError: [gloo/pair.cc:5] Connection closed by peer [10.2.0.2]:900"
TIMED_OUT = "[rank1]:[E102 03:04:05.6 x.cpp:1] [Rank 1] Watchdog caught collective operation timeout: x"
SLURM = "slurmstepd: error: *** JOB 5 ON gpu1 CANCELLED AT 2026-01-02T03:04:05{} ***"
SERVED = ["INFO: Application startup complete.", 'INFO: 10.2.0.9:5 - "POST /v1/completions HTTP/1.1" 200 OK']


def traceback(error, file="train.py", prefix="", outermost="<module>"):
    frames = [
        f'  File "train.py", line 9, in {outermost}',
        "    main()",
        f'  File "{file}", line 3, in step',
        "    f()",
    ]
    return [prefix + line for line in ["Traceback (most recent call last):", *frames, *error.split("\n")]]


def caught(error):
    return traceback(error, outermost="_bootstrap_inner")


def exits(status):
    return f"E0102 03:04:05.000000 7 api.py:9] failed (exitcode: {status}) local_rank: 0 (pid: 70) of binary: python"


def alarm(*lines):
    found = [one for one in findings_in(read_text("\n".join(lines) + "\n")) if one.severity != "info"]
    return (found[0].code if found[0].severity == "fail" else "warning") if found else "none"


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ("StopIteration", "job.error"),
        ("hydra.errors.MissingConfigException: Cannot find primary config 'x'", "job.error"),
        ("torch._dynamo.exc.Unsupported: call_function", "job.error"),
        ("RuntimeError: Input type (torch.cuda.HalfTensor) and weight type should be the same", "job.error"),
        ("AttributeError: 'DistributedDataParallel' object has no attribute 'generate'", "job.error"),
        ("FileExistsError: [Errno 17] File exists: 'out'", "job.error"),
        ("requests.exceptions.ConnectionError: HTTPSConnectionPool(host='x', port=443): Max retries", "job.error"),
        ("MemoryError", "host.memory"),
        ("OSError: [Errno 12] Cannot allocate memory", "host.memory"),
        ("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 90.0 GiB for an array", "host.memory"),
        ("BlockingIOError: [Errno 11] Resource temporarily unavailable", "limits.processes"),
        ("PermissionError: [Errno 13] Permission denied: '/scratch/run'", "storage.unwritable"),
        ("OSError: AF_UNIX path too long", "storage.unwritable"),
        ("OSError: [Errno 28] No space left on device: '/dev/shm/x'", "shm.small"),
        ("OSError: [Errno 107] Transport endpoint is not connected: '/mnt/bucket/a'", "storage.stalled"),
        ("FileNotFoundError: [Errno 2] No such file or directory: '/u/.triton/cache/A/k.json'", "storage.stalled"),
        ("ImportError: /env/flash_attn_2_cuda.so: undefined symbol: _ZN3c10", "versions.mismatch"),
        ("ImportError: libGL.so.1: cannot open shared object file: No such file or directory", "job.missing"),
        ("RuntimeError: the plugin failed:\nlibx.so: cannot open shared object file", "job.missing"),
        ("RuntimeError: Lack of device memory", "gpu.memory"),
        (
            "_InactiveRpcError: <\n status = StatusCode.UNAVAILABLE\n details = 'failed to connect'",
            "master.unreachable",
        ),
        ("JaxRuntimeError: ABORTED: task 0 tried to connect with a different incarnation", "job.ranks"),
        ("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly", "log.inconclusive"),
        ("BrokenPipeError: [Errno 32] Broken pipe", "log.inconclusive"),
    ],
)
@pytest.mark.parametrize("prefix", ["", "gpu2: [rank3]: ", "(Worker pid=5) ERROR 01-02 03:04:05 [core.py:7] "])
def test_an_exception_is_read_by_its_errno_status_or_type(error, code, prefix):
    assert alarm(*traceback(error, prefix=prefix), *LAUNCHER) == code


@pytest.mark.parametrize(
    ("lines", "code", "words"),
    [
        ([exits(-15)], "job.stopped", "cancelled"),
        ([CLOSED, exits(1), exits(-9)], "host.memory", "SIGKILL"),
        (["Training failed with exit code 137"], "host.memory", "SIGKILL"),
        (["    Reason:       OOMKilled", "    Exit Code:    137"], "host.memory", "main memory"),
        (["srun: error: gpu1: task 3: Killed"], "host.memory", "SIGKILL"),
        ([exits(-11), "  exitcode  : -15 (pid: 71)"], "job.error", "crashed"),
        ([*traceback("KeyError: 'x'"), exits(1), "  exitcode  : -9 (pid: 71)", SLURM.format("")], "job.error", "Key"),
        ([SLURM.format(" DUE TO PREEMPTION"), *traceback("KeyError: 'x'"), exits(-9)], "job.stopped", "preemption"),
        ([SLURM.format(" DUE TO TIME LIMIT"), *traceback(OOM)], "job.stopped", "time limit"),
        ([CLOSED, SLURM.format(" DUE TO NODE FAILURE, SEE SLURMCTLD LOG")], "job.stopped", "nodes failed"),
        (traceback("KeyboardInterrupt"), "job.stopped", "Ctrl-C"),
        (["Received Signals.SIGHUP death signal, shutting down workers"], "job.stopped", "SIGHUP"),
        (["mkdir: cannot create directory '/out': Permission denied", exits(1)], "storage.unwritable", "mkdir"),
        (["job.sh: fork: retry: No child processes"], "limits.processes", "fork"),
        (["srun: error: Task launch for 3.0 failed on node gpu1: Job credential expired"], "host.clock", "expired"),
        ([*traceback("KeyError: 'x'"), "Training finished"], "job.error", "KeyError"),
        ([*caught("ValueError: a plot"), *traceback("KeyError: 'x'")], "job.error", "KeyError"),
        ([*traceback(CLOSED, prefix="[rank0]: "), *traceback("KeyError: 1", prefix="[rank1]: ")], "job.error", "Key"),
        (["Map:  10%|# | 1/10", "Map:  20%|## | 2/10", TIMED_OUT], "collective.timeout", "still busy"),
        ([TIMED_OUT, *(f"eval: {n}0%|#| {n}/10" for n in range(1, 6))], "collective.timeout", "still busy"),
    ],
)
def test_how_a_job_ended(lines, code, words):
    finding = only(*STEPS, *lines)
    assert finding.code == code
    assert words in told(finding)
    assert "NCCL_DEBUG" not in finding.fix


def test_any_exception_of_a_chain_can_point_away_from_the_program():
    link = ["", "During handling of the above exception, another exception occurred:", ""]
    denied, own = "PermissionError: [Errno 13] Permission denied: '/out'", "KeyError: 'x'"
    assert alarm(*caught(own), *link, *traceback(denied)) == "storage.unwritable"
    assert alarm(*caught(denied), *link, *traceback(own)) == "storage.unwritable"


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.permutations([0] * 6 + [1] * 6 + [2] * 6))
def test_tracebacks_may_be_interleaved_in_any_way(turns):
    errors = [(CLOSED, "/env/torch/distributed/x.py"), ("RuntimeError: bad shard", "data.py")]
    ranks = [iter(traceback(*errors[rank == 1], prefix=f"gpu{rank}: [rank{rank}]: ")) for rank in range(3)]
    finding = only(*(next(ranks[rank]) for rank in turns))
    assert (finding.code, finding.nodes) == ("job.error", ["gpu1"])


@pytest.mark.parametrize(
    "lines",
    [
        [*caught("OSError: [Errno 116] Stale file handle"), *STEPS],
        [*traceback(OOM), *(f"{number * 10} | 0.{90 - number}" + " " * 4 for number in range(1, 6))],
        [*STEPS, "Training complete", *caught("OSError: [Errno 16] Device or resource busy: '.nfs01'")],
        [*STEPS, "Training complete", "[W102 TCPStore.cpp:1] [c10d] recvValue failed on SocketImpl(fd=3)"],
        [*SERVED, *caught("ValueError: the prompt is too long"), SERVED[1]],
        [*SERVED, "^CINFO:     Shutting down", *traceback("KeyboardInterrupt")],
        [*STEPS, *traceback(OOM, prefix="[rank1]: "), exits(1), *STEPS],
        [*STEPS, SLURM.format(" DUE TO PREEMPTION"), "Resuming from the checkpoint", *STEPS],
        [BANNER, *traceback(OOM), *LAUNCHER, BANNER, *STEPS],
    ],
)
def test_what_a_job_outlived_is_no_failure(lines):
    assert alarm(*lines) == "none"


@pytest.mark.parametrize(
    "lines",
    [
        [*traceback(OOM), *LAUNCHER, *STEPS],  # stderr, and then stdout
        [*traceback(OOM), *(f"Loading shards: {n}0%|#| {n}/10" for n in range(1, 6))],
        [*traceback(OOM), *(f"GPU {number}: 7{number}.5 GB used" for number in range(8))],
        [*traceback(OOM), *["save_step: 100", "eval_step: 500", "throughput: 0.0 tokens/s"] * 3],
        [*SERVED, *caught(OOM), "INFO:     Shutting down"],
        [BANNER, *traceback(OOM), *LAUNCHER, BANNER, *traceback(CLOSED), *LAUNCHER],  # two nodes' logs
    ],
)
def test_what_only_looks_like_going_on(lines):
    assert alarm(*lines) == "gpu.memory"


def test_only_the_last_of_many_runs_is_judged():
    failed = [BANNER, *traceback(OOM), *LAUNCHER]
    assert alarm(*failed * 100, BANNER, *traceback("KeyError: 'x'"), *LAUNCHER) == "job.error"


def test_one_nodes_steps_do_not_excuse_another_nodes_error_under_run():
    output = "".join(f"{line}\n" for line in [*traceback(OOM, prefix="gpu1: "), *(f"gpu2: {line}" for line in STEPS)])
    [fault] = outcome_faults(JobOutcome([NodeFailure("gpu1", "exited with status 1")], output), {})
    assert (fault.cause.code.name, list(fault.nodes)) == ("gpu.memory", ["gpu1"])


@given(st.integers(1, 60), st.integers(0, 3))
@settings(derandomize=True, max_examples=40, deadline=None)
def test_torn_lines_invent_no_nodes(cut, lost):
    first, second = info("node11", "cudaDriverVersion 12020"), info("node12", "cudaDriverVersion 12020")
    whole = [*uses("node11", "eno1:10.2.0.1"), *uses("node12", "eno1:10.2.0.2")]
    assert read_text("\n".join([*whole, first[:cut] + second, first[lost:]])).nodes == ["node11", "node12"]
