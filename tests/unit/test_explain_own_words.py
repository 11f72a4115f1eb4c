"""Failures in a program's own words, text that only looks like one, and restarts across stdout and stderr."""

import pytest

from preflight.report.explanation import explain
from support.job_logs import CHATTER, LAUNCHER, OOM, TRAINING, only, report_on

ABORT = ["-" * 20, "MPI_ABORT was invoked on rank 2 in communicator MPI_COMM_WORLD", "with errorcode 1."]
HEADING = "Traceback (most recent call last):"
MAIN = [HEADING, '  File "train.py", line 9, in <module>', "    main()"]
THREAD = [HEADING, '  File "/usr/lib/threading.py", line 9, in _bootstrap_inner', "    self.run()"]
FULL_BAR = [" 50%|# | 1/2 [00:01<00:01, 1it/s]", "100%|##| 2/2 [00:02<00:00, 1it/s]"]
MORE = ["step 3 loss 2.01", "step 4 loss 1.91"]
BANNER = "W0102 run.py:7] Setting OMP_NUM_THREADS environment variable for each process"


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("the token is not yet valid", "host.clock"),
        ("the request was refused, clock skew of 400 s", "host.clock"),
        ("not enough free disk space for the shards", "storage.full"),
        ("the output folder is not writable", "storage.unwritable"),
        ("unable to lock the index, Resource temporarily unavailable", "storage.stalled"),
        ("the buffer exceeds /dev/shm size", "shm.small"),
        ("could not allocate 9 GiB on device 3", "gpu.memory"),
        ("could not allocate 9 GiB", "host.memory"),
        ("no usable GPUs found", "gpu.count"),
        ("the size is larger than the number of available GPUs", "gpu.count"),
        ("could not create a worker thread", "limits.processes"),
        ("no free ports in the range", "framework.port"),
        ("the extension was compiled against a different release", "versions.mismatch"),
        ("the checkpoint /runs/7 does not exist", "job.missing"),
        ("world size 12 is not divisible by 8", "job.ranks"),
        ("cannot connect to the coordinator", "master.unreachable"),
        ("the run has reached its wall time", "job.stopped"),
        ("the child ended with exit status 137", "host.memory"),
        ("the dataset is empty", "job.error"),
    ],
)
@pytest.mark.parametrize("form", ["RuntimeError: {}", "gpu2: 2026-01-02 03:04:05 ERROR {}", "trainer: error: {}"])
def test_a_fault_is_known_by_its_everyday_words(words, code, form):
    assert only(form.format(words), "cleaning up").code == code


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        (["The loss is nan, stopping training"], "job.error"),
        (["NaN detected in the gradients", *ABORT], "job.error"),
        (["The loss is nan, exiting", "RuntimeError: Connection closed by peer [10.2.0.2]:9", *LAUNCHER], "job.error"),
        (["INFO: the run has failed", "INFO: done"], "log.inconclusive"),
        (["ERROR the batch is malformed", "closing the files"], "job.error"),
        (["thread 'main' panicked at src/main.rs:1:1:", "index out of bounds"], "job.error"),
        (["thread 'main' panicked at src/main.rs:1:1:", "Os { message: Permission denied }"], "storage.unwritable"),
        (["thread 'main' panicked at src/main.rs:1:1:", "the socket was closed"], "log.inconclusive"),
        (["ValueError: 7 is not in the list"], "job.error"),
        (["job.sh: line 2: 318 Killed sh start.sh"], "host.memory"),
        (["The child was terminated by signal 9"], "host.memory"),
        (["tiles.layout.BadShape: 3 is odd"], "job.error"),
        ([*FULL_BAR, *THREAD, "KeyError: 'x'"], "job.error"),
        (
            ["slurmstepd: error: Failed to load a plugin", "srun: error: n1: task 0: Exited with exit code 1"],
            "log.inconclusive",
        ),
        (["Prompt: 'an open quote", OOM], "gpu.memory"),
        ([f"prompt: 'hello' {OOM}"], "gpu.memory"),
    ],
)
def test_a_failure_after_work_needs_no_launchers_notice(lines, code):
    assert only(*TRAINING, *lines).code == code


def test_a_start_that_keeps_waiting_has_failed(tmp_path):
    waits = [f"03:04:0{second} INFO Waiting for the other shards" for second in range(4)]
    assert only(*waits).code == "log.inconclusive"
    assert report_on(tmp_path, [*TRAINING, *waits]).findings == []


def test_a_cause_that_a_message_only_guesses_at_is_not_taken():
    assert only(*MAIN, "KeyError: no table. This may be because the disk is full.").code == "job.error"


@pytest.mark.parametrize(
    "lines",
    [
        [f"Received request 7: prompt: 'What does {OOM} mean?'"],
        ["Generated text: 'It prints\\n" + "\\n".join([*MAIN, "KeyError: 1"]) + "'"],
        ['{"role": "assistant", "content": "Segmentation fault means that"}'],
        [f"Response: {OOM}"],
        ["The model wrote:", "KeyError: 'x'", *CHATTER, "Results saved"],
        ["Training complete", f"ERROR {HEADING}", "ValueError: no plot", "bye"],
        ["[rank0]:Skipped a plot: ValueError: no axes", *(f"[rank0]:{step}" for step in MORE)],
        [*THREAD, "ValueError: the prompt is too long", 'INFO: 10.2.0.9:5 - "POST /v1 HTTP/1.1" 400 Bad Request'],
        [*FULL_BAR, *THREAD, "BrokenPipeError: [Errno 32] Broken pipe"],
        ["Early stopping: the validation error has risen, stopping training"],
        ["Invalid answers are left out", "accuracy 0.91"],
    ],
)
def test_what_only_reads_like_a_failure(lines, tmp_path):
    assert report_on(tmp_path, [*TRAINING, *lines]).findings == []


def preempted(hour):
    notice = "slurmstepd: error: *** {} ON gpu1 CANCELLED AT 2026-01-02T0{}:04:0{} DUE TO PREEMPTION ***"
    return [notice.format("JOB 5", hour, 5), notice.format("STEP 5.0", hour, 6)]


RESUMED = [*TRAINING, "Resuming from the checkpoint", *MORE]
CRASHED = [BANNER, *MAIN, OOM, *LAUNCHER]


@pytest.mark.parametrize(
    ("stdout", "stderr", "codes"),
    [
        (RESUMED, preempted(1), []),
        (RESUMED, [*CRASHED, BANNER], []),
        (RESUMED, [*preempted(1), *preempted(2)], ["job.stopped"]),
        (RESUMED, [*preempted(1), *MAIN, "KeyError: 'x'"], ["job.stopped", "job.error"]),
        (RESUMED, CRASHED, ["gpu.memory"]),
        (RESUMED, [*CRASHED, *CRASHED], ["gpu.memory"]),
        (["Resuming from the checkpoint", *TRAINING], preempted(1), ["job.stopped"]),
        (TRAINING, [*CRASHED, BANNER], ["gpu.memory"]),
    ],
)
def test_a_restart_with_stdout_and_stderr_apart(stdout, stderr, codes, tmp_path):
    (tmp_path / "job.out").write_text("\n".join(stdout) + "\n")
    (tmp_path / "job.err").write_text("\n".join(stderr) + "\n")
    found = [finding.code for finding in explain([str(tmp_path)]).findings]
    assert found[0] in codes if codes else found == []


@pytest.mark.parametrize(
    ("later", "verdict"),
    [(range(5, 30), "pass"), (range(1, 12), "fail"), (range(10, 40), "fail")],
    ids=["resumed", "another node's log", "steps until it is killed"],
)
def test_a_restart_that_only_its_counter_shows(later, verdict, tmp_path):
    before, after = ([f"batch {number}: accuracy {number}%" for number in numbers] for numbers in (range(10), later))
    assert report_on(tmp_path, [*before, *preempted(1), *after]).verdict == verdict
