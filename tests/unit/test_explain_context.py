"""Messages with several causes, ranks that fall out of step, and what is said where no cause shows."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.job_logs import LAUNCHER, SYSTEM_ERROR, causes, info, only, told, uses, warn

NO_STORE = "DistNetworkError: The client socket has timed out after 900s while trying to connect to ({}, 6000)."


def times_out(rank, number, operation="ALLREDUCE", size=8, group_rank=None):
    call = f"WorkNCCL(SeqNum={number}, OpType={operation}, NumelIn={size}, NumelOut={size}, Timeout(ms)=9)"
    own = rank if group_rank is None else group_rank
    return f"[rank{rank}]:[E102 03:04:05.6 x.cpp:1] [Rank {own}] Watchdog caught collective operation timeout: {call}"


def counts(rank, called, completed, group=0):
    return (
        f"[rank{rank}]:[E102 03:04:05.6 x.cpp:1] [PG ID {group} PG GUID {group} Rank {rank}] Received a dump signal "
        f"due to a collective timeout. Last enqueued NCCL work: {called}, last completed NCCL work: {completed}."
    )


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.permutations(range(6)), st.integers(1, 10**6))
def test_the_late_rank_is_named_in_any_order(ranks, number):
    late = min(ranks[:2])
    lines = [counts(rank, number - 1 if rank == late else number + rank, number - 1) for rank in ranks]
    assert only(*lines).evidence[-1].startswith(f"Rank {late} never called collective {number},")


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([times_out(0, 9), times_out(1, 9, "BROADCAST"), times_out(2, 9)], "Rank 1 called BROADCAST"),
        ([times_out(0, 9), times_out(1, 9), times_out(2, 9, size=4)], "Rank 2 called ALLREDUCE of size 4"),
        ([times_out(0, 9), times_out(2, 9), times_out(3, 9)], "Rank 1 printed no timeout"),
        # None of these shows which rank is at fault.
        ([times_out(0, 9), times_out(1, 9)], "does not show which"),
        ([times_out(0, 9), times_out(1, 10)], "does not show which"),
        ([times_out(0, 9, "SEND"), times_out(1, 9, "RECV")], "does not show which"),
        ([times_out(0, 9), times_out(1, 9, "BROADCAST", group_rank=0)], "does not show which"),
        ([counts(0, 9, 8), counts(1, 9, 9)], "does not show which"),
        ([counts(0, 9, 8, group=1), counts(1, 3, 3)], "does not show which"),
    ],
)
def test_the_ranks_last_collectives_are_compared(lines, words):
    finding = only(*lines)
    assert finding.code == "collective.timeout"
    assert words in told(finding)


def test_a_network_error_outranks_ranks_out_of_step():
    lost = warn("gpu1", "NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129")
    assert only(counts(0, 9, 8), counts(1, 8, 8), lost).code == "rdma.path"


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        ([], "gpu.p2p"),
        ([info("gpu1", "Channel 01/0 : 1[1] -> 2[0] [send] via NET/IB/0")], "collective.timeout"),
        ([times_out(1, 900)], "collective.timeout"),
    ],
)
def test_peer_access_is_suspected_only_at_the_start_of_a_job_on_one_node(lines, code):
    assert only(info("gpu1", "Channel 01/0 : 0[0] -> 1[1] via P2P/IPC"), times_out(0, 1), *lines).code == code


def test_a_bridge_is_no_suspect_in_a_job_on_one_node():
    one_node = info("gpu1", "comm 0x1 rank 0 nRanks 2 nNodes 1 localRanks 2")
    assert (
        only(*uses("gpu1", "eno1:10.2.0.1", "virbr0:192.168.122.1"), one_node, SYSTEM_ERROR).code == "log.inconclusive"
    )


@pytest.mark.parametrize(("limit", "code"), [("64", "limits.memlock"), ("unlimited", "rdma.memory")])
def test_registration_depends_on_the_memlock_limit(limit, code):
    failure = warn("gpu1", "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory")
    assert only(f"max locked memory       (kbytes, -l) {limit}", failure).code == code


def test_torchs_copy_of_a_cuda_error_gets_the_cause_of_its_source():
    error = "Cuda failure 217 'peer access is not supported between these two devices'"
    assert only(SYSTEM_ERROR, "Last error:", error, warn("gpu1", error, source="transport/shm.cc")).code == "shm.cumem"
    assert only(SYSTEM_ERROR, "Last error:", error).code == "gpu.p2p"


@pytest.mark.parametrize(("version", "code"), [("2.25.1", "versions.known-bug"), ("2.27.3", "gpu.driver")])
def test_a_known_bug_needs_its_release(version, code):
    small = info("gpu1", "ncclMaxSharedMem 82240 exceeds device/fn maxSharedMem 79856")
    failure = warn("gpu1", "Cuda failure 1 'invalid argument'", source="enqueue.cc")
    assert only(f"NCCL version {version}+cuda12.8", small, failure).code == code


def test_a_limit_on_address_space_is_not_told_to_use_a_smaller_batch():
    fix = only("torch.AcceleratorError: CUDA error: out of memory").fix
    assert "ulimit -v" in fix
    assert "batch" not in fix


def test_a_timeout_at_a_name_suspects_the_name():
    assert "boss is a name, which may lead elsewhere" in told(only(NO_STORE.format("boss")))
    assert "is a name" not in told(only(NO_STORE.format("10.2.0.1")))


@pytest.mark.parametrize(
    ("path", "code"), [("torch/distributed/x.py", "master.port-in-use"), ("x.py", "framework.port")]
)
def test_a_taken_port_belongs_to_who_raised_the_error(path, code):
    assert only(f'  File "/env/{path}", line 3, in serve', "OSError: [Errno 98] Address already in use").code == code


def test_a_setting_counts_as_unset_only_on_a_node_that_got_through():
    lines = [info("gpu2", "NCCL_PROTO set by environment to Simple"), info("gpu1", "- Init START")]
    assert only(*lines, SYSTEM_ERROR).code == "log.inconclusive"
    assert only(*lines, info("gpu1", "- Init COMPLETE"), SYSTEM_ERROR).code == "settings.suspect"


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_line_under_last_error_is_quoted_first(line_end):
    finding = only(line_end.join([SYSTEM_ERROR, "[rank1]: Last error:", "[rank1]: A message of a later release"]))
    assert finding.evidence[0] == "output:3: [rank1]: A message of a later release"


def test_the_last_warning_before_the_failure_is_quoted_first():
    finding = only(warn("gpu1", "Something early"), warn("gpu1", "Something new"), SYSTEM_ERROR, warn("gpu1", "Later"))
    assert [line.split("WARN ")[-1] for line in finding.evidence[:2]] == ["Something new", "Something early"]


@pytest.mark.parametrize(
    ("path", "error", "is_own"),
    [
        ("/home/cuda-fans/train.py", "KeyError: 'labels'", True),
        (
            "/envs/cuda12/site-packages/torch/nn/linear.py",
            "RuntimeError: mat1 and mat2 shapes cannot be multiplied",
            True,
        ),
        ("/env/site-packages/torch/cuda/__init__.py", "AssertionError: something new", False),
        ("/env/site-packages/torch/distributed/utils.py", "RuntimeError: something new", False),
        ("train.py", "RuntimeError: CUDA error: something new", False),
        ("train.py", "OSError: [Errno 5] Input/output error", False),
    ],
)
def test_an_error_is_the_programs_own_only_on_evidence(path, error, is_own):
    finding = only(f'  File "{path}", line 3, in step', "    call()", error, *LAUNCHER)
    assert ("program's own" in finding.summary) == is_own
    assert finding.evidence[0].endswith(error)


def test_a_module_that_one_of_several_nodes_lacks():
    missing = "ModuleNotFoundError: No module named 'einops'"
    assert causes(f"gpu1: {info('gpu1', 'x')}", f"gpu2: {missing}") == [("job.missing", ["gpu2"])]
    assert causes(missing) == [("job.missing", [])]


@pytest.mark.parametrize(
    "lines",
    [
        ["RuntimeError: cannot start with HF_TOKEN=hunter2hunter2"],
        ["ValueError: cannot reach https://me:hunter2hunter2@example.org/x"],
        ["+ export WANDB_API_KEY=hunter2hunter2", "ValueError: hunter2hunter2 is not valid"],
        [f"ValueError: {'x' * 370} HF_TOKEN='hunter2 hunter2 hunter2'"],
        [f"HF_TOKEN={'hunter2' * 30} ValueError: x {'y' * 300}"],
    ],
)
def test_secrets_are_hidden(lines):
    assert "hunter2" not in str(only(*lines))


def test_a_secret_of_the_users_shell_is_hidden(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2hunter2")
    assert only("ValueError: hunter2hunter2 is not valid").evidence == ["output:1: ValueError: <hidden> is not valid"]


@pytest.mark.parametrize(("package", "code"), [("vllm", "master.unresolved"), ("urllib3", "log.inconclusive")])
def test_a_failed_lookup_counts_only_in_a_launcher(package, code):
    assert only(f'  File "/env/{package}/x.py", line 3, in ask', "socket.gaierror: [Errno -2] x").code == code


def test_an_exception_that_training_outlived_does_not_hide_a_later_one():
    assert (
        only("ConnectionError: the dashboard is away", "step 1 loss 2.3", "KeyError: 'x'").evidence[0].endswith("'x'")
    )


def test_the_last_of_a_programs_unknown_errors_is_quoted():
    assert only("ERROR: early", *["a"] * 50, "ERROR: late").evidence == ["output:52: ERROR: late"]
