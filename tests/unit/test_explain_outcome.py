"""Whether a job failed: aborts, hangs, errors that it survived, and preflight's own report in its log."""

from dataclasses import replace

import pytest

from preflight.model.report import SCHEMA, Finding, Node, Report
from preflight.render.terminal import render_text
from support.job_logs import CHATTER, OOM, SYSTEM_ERROR, TRAINING, causes, info, only, report_on, uses

HEARTBEAT = (
    "W0102 03:04:05.000000 7 dynamic_rendezvous.py:9] The node 'gpu1_7_0' has failed to send a keep-alive heartbeat "
    "to the rendezvous 'a' due to an error of type RendezvousTimeoutError."
)
SLURM_NOTICE = "srun: error: gpu1: task 0: Exited with exit code 1"
FINDING = Finding(
    code="link.blocked",
    severity="fail",
    nodes=["gpu2", "gpu3"],
    summary="The first rank says: CUDA out of memory.",
    evidence=["gpu2: NCCL WARN Call to ibv_reg_mr failed", "gpu2: Segmentation fault"],
    fix="Open the ports.",
    job_error="NCCL error: unhandled system error",
)
RELEASED_FORM = """\
NCCL all_reduce, as the job would: failed on 3 ranks

FAIL link.blocked  gpu[2-3]
  No other node can connect to these.
  - gpu2: NCCL WARN Call to ibv_reg_mr failed
  The job would show: NCCL error: unhandled system error, or a hang

FAIL: 1 failure; 3 nodes checked in 6.4 s.
Leave out gpu[2-3], and use this (NCCL all_reduce passed with it on 1 GPU).
  export NCCL_SOCKET_IFNAME=eth0
""".splitlines()


def printed(finding):
    nodes = [Node(f"gpu{number}", "pass") for number in (1, 2, 3)]
    return render_text(Report(SCHEMA, finding.severity, nodes, [finding], None, [])).splitlines()


@pytest.fixture(params=["released", "current", "behind srun's labels"])
def own_report(request):
    lines = RELEASED_FORM if request.param == "released" else printed(FINDING)
    return [f" 0: {line}" for line in lines] if "srun" in request.param else lines


@pytest.mark.parametrize("after", [[], [SLURM_NOTICE]])
def test_a_report_at_which_the_job_stopped_is_the_cause(own_report, after):
    assert causes("starting", *own_report, *after) == [("link.blocked", ["gpu2", "gpu3"])]


def test_a_report_that_training_follows_is_no_failure(own_report, tmp_path):
    assert report_on(tmp_path, [*own_report, *TRAINING]).findings == []


def test_a_report_explains_a_later_symptom_but_not_a_later_cause(own_report):
    assert only(*own_report, SYSTEM_ERROR).code == "link.blocked"
    assert only(*own_report, OOM).code == "gpu.memory"
    assert only(*own_report, *TRAINING, SYSTEM_ERROR).code == "log.inconclusive"


def test_a_later_check_that_passes_clears_a_report(own_report):
    assert causes(*own_report, "PASS: no fault found; 3 nodes checked in 2.0 s.") == []


def test_what_a_warning_of_preflight_quotes_is_no_failure(tmp_path):
    assert report_on(tmp_path, printed(replace(FINDING, severity="warn"))).findings == []


def test_a_missed_heartbeat_that_training_outlives_is_no_failure(tmp_path):
    assert report_on(tmp_path, [*TRAINING, HEARTBEAT, *TRAINING]).findings == []
    assert causes(*TRAINING, HEARTBEAT) == []


@pytest.mark.parametrize(
    "line",
    [
        "Aborted",
        "job.sh: line 3:    70 Aborted                 python train.py",
        "job.sh: line 3:    70 Terminated              python train.py",
        "[gpu1:00070] *** Process received signal ***",
        "*** SIGABRT received at time=1700000000 on cpu 3 ***",
        "[gpu1:70:0:70] Caught signal 11 (Segmentation fault: address not mapped to object at address 0x8)",
        "free(): invalid next size (fast)",
        "Illegal instruction",
        "MPI_ABORT was invoked on rank 0 in communicator MPI_COMM_WORLD",
        "[PG ID 0 PG GUID 0(default_pg) Rank 1] Observed flight recorder dump signal from another rank via TCPStore.",
    ],
)
def test_an_abort_a_signal_or_a_dump_notice_is_a_failure(line, tmp_path):
    assert report_on(tmp_path, [*TRAINING, line, *CHATTER, "Done"]).verdict == "fail"


def test_a_log_that_stops_in_nccls_start_is_a_hang_with_its_sockets_as_evidence():
    finding = only(*uses("gpu1", "eno1:10.2.0.1", "eno2:10.9.0.1"), info("gpu1", "- Init START"))
    assert "hangs" in finding.summary
    assert "[1]eno2:10.9.0.1" in finding.evidence[1]
    assert causes(*uses("gpu1", "eno1:10.2.0.1", "virbr0:192.168.122.1")) == [("ifname.unreachable", ["gpu1"])]


@pytest.mark.parametrize(
    ("lines", "progress"),
    [
        (TRAINING, True),
        ([info("gpu1", "- Init COMPLETE"), "Done"], True),
        ([info("gpu1", "- Init COMPLETE"), "the sum is 3.0"], False),
        (["{'loss': '2.31', 'epoch': '0.1'}"], True),
        (CHATTER, False),
        (["kl_loss: 0.001", "'router_aux_loss': 1e-05,", "ce_loss=1.0"], False),
        (["kl_loss: 0.0013", "kl_loss: 0.0012"], True),
        (["z_loss: 0.0001", "mtp_loss=0.0", "relative error: 0.02", "checks failed: 0"], False),
        (["[2026-01-02 03:04:05] ERROR the dashboard is away", *CHATTER * 2], False),
    ],
)
def test_progress_is_told_from_silence(lines, progress, tmp_path):
    report = report_on(tmp_path, lines)
    assert (report.verdict, report.progress) == ("pass", progress)
    assert any("hangs prints nothing" in note for note in report.notes) != progress


CONNECTED = [*uses("gpu1", "eno1:10.2.0.1"), *uses("gpu2", "eno1:10.2.0.2"), info("gpu1", "- Init COMPLETE")]
TORCHRUN_BANNER = ["W0102 run.py:7] Setting OMP_NUM_THREADS environment variable for each process", "*" * 41]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (CONNECTED, "MTU"),
        ([*CONNECTED, info("gpu1", "Init timings - ncclCommInitRank: rank 0")], "MTU"),
        ([info("gpu1", "comm 0x1 nNodes 1 localRanks 2"), info("gpu1", "- Init COMPLETE")], "1. Peer access"),
        (TORCHRUN_BANNER, "1. A node did not start"),
        (["NCCL version 2.27.7+cuda12.9"], "1. A node did not start"),
    ],
)
def test_silence_after_a_step_of_the_start_is_a_warning(lines, words, tmp_path):
    [finding] = report_on(tmp_path, lines).findings
    assert (finding.severity, finding.code) == ("warn", "log.inconclusive")
    assert words in finding.fix


def test_silence_of_a_server_is_a_hang():
    lines = ["INFO pynccl.py:69] vLLM is using nccl==2.21.5", *CONNECTED]
    assert "most likely hangs" in only(*lines).evidence[-1]
    assert causes(*lines, "INFO: Application startup complete.", *CONNECTED) == []


def test_silence_in_one_file_is_nothing_where_another_goes_on(tmp_path):
    assert report_on(tmp_path, TORCHRUN_BANNER, CHATTER).findings == []


@pytest.mark.parametrize(
    "line",
    [
        "E0102 03:04:05.000000  70 engine.cpp:319] Context is not active",
        "[2026-01-02 03:04:05,420 E 70 79] worker.h:15: the lease is gone",
        "Status: the service is unavailable",
        "the launcher hit an unexpected exception, see above",
        "gpu2: frame #9: c10d::PrefixStore::get() + 0x31",
    ],
)
def test_last_words_of_failure_count_only_at_the_end(line):
    assert line in only(*CHATTER, line).evidence[0]
    assert causes(line, *CHATTER) == []


@pytest.mark.parametrize(
    "line",
    [
        "the test error is 0.02",
        "top-1 error 23.5, error rate: 0.1",
        "12 passed, 0 failed, no error",
        "args: timeout=600, 'error': None, --timeout 30",
        "wrote /tmp/error.log",
        "Warning: the plot cannot be shown",
        "INFO the fast path is unavailable",
    ],
)
def test_last_words_that_only_sound_bad(line, tmp_path):
    assert report_on(tmp_path, [*CHATTER, line]).findings == []


def test_a_rank_is_taken_twice_only_where_two_tasks_announce_it():
    line = "Initializing distributed: GLOBAL_RANK: 1, MEMBER: 2/8"
    assert only(f"0: {line}", f"1: {line}").code == "job.ranks"
    assert only(f"0: {line}", f"0: {line}").code == "log.inconclusive"
    assert only(line, line).code == "log.inconclusive"
