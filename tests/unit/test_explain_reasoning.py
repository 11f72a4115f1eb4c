"""Reasoning across lines, ranks and files."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.job_logs import (
    CHATTER,
    LAUNCHER,
    OOM,
    SYSTEM_ERROR,
    TRAINING,
    cannot_connect,
    causes,
    failures_in,
    info,
    only,
    report_on,
    uses,
    warn,
)

LOOKUP = "[W socket.cpp:6] [c10d] The IPv6 network addresses of (boss, {}) cannot be retrieved (gai error: -2 - x)."
NO_STORE = "DistNetworkError: The client socket has timed out after 60s while trying to connect to ({}, {})."
NO_C10D_STORE = "RendezvousConnectionError: The connection to the C10d store has failed."
WATCHDOG = "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={}, OpType=ALLREDUCE)"
PLAIN = [*uses("gpu1", "eno1:10.2.0.1"), *uses("gpu2", "eno1:10.2.0.2")]


def test_the_first_warning_is_the_cause_and_the_rest_follows():
    finding = only(
        warn("gpu1", "Connection closed by remote peer gpu2<41000>"),
        warn("gpu2", "Call to ibv_reg_mr failed with error Cannot allocate memory"),
        warn("gpu2", "Error while creating shared memory segment /dev/shm/nccl-a (size 8)"),
        cannot_connect("gpu3", "10.2.0.2"),
        warn("gpu1", "NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129"),
        SYSTEM_ERROR,
        *LAUNCHER,
    )
    assert (finding.code, finding.nodes) == ("limits.memlock", ["gpu2"])
    assert [line.split(": ")[0] for line in finding.evidence] == ["output:2"]


def test_separate_causes_are_both_named_and_one_cause_covers_its_nodes():
    full = "Error while creating shared memory segment x"
    found = causes(warn("gpu1", "Call to ibv_create_qp failed"), warn("gpu2", full), warn("gpu3", full))
    assert found == [("shm.small", ["gpu2", "gpu3"]), ("limits.memlock", ["gpu1"])]


def test_the_node_that_owns_a_bridge_is_blamed_across_files(tmp_path):
    report = report_on(
        tmp_path,
        [*uses("gpu1", "eno1:10.2.0.1"), cannot_connect("gpu1", "172.22.0.1", "No route to host"), SYSTEM_ERROR],
        uses("gpu2", "br-12ab34cd:172.22.0.1", "eno1:10.2.0.2"),
    )
    [finding] = report.findings
    assert (finding.code, finding.nodes, finding.confidence) == ("ifname.unreachable", ["gpu2"], "certain")
    assert [(node.name, node.status) for node in report.nodes] == [("gpu1", "skipped"), ("gpu2", "fail")]
    assert finding.confirm == "preflight run --hosts 'gpu[1-2]'"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([*PLAIN, cannot_connect("gpu1", "10.2.0.2", "Connection timed out")], ("link.blocked", ["gpu1", "gpu2"])),
        ([*uses("gpu1", "br0:10.2.0.1"), cannot_connect("gpu1", "10.2.0.2")], ("link.blocked", ["gpu1"])),
        (
            [
                *uses("gpu1", "eno1:10.2.0.1", "virbr0:192.168.122.1"),
                cannot_connect("gpu1", "10.2.0.2", "No route to host"),
            ],
            ("link.blocked", ["gpu1"]),
        ),
        (
            [*uses("gpu1", "eno1:10.2.0.1", "cni0:10.44.0.1"), cannot_connect("gpu1", "10.44.1.1")],
            ("ifname.unreachable", ["gpu1"]),
        ),
        (
            [*uses("gpu2", "eno1:10.2.0.2", "eno2:10.9.0.2"), cannot_connect("gpu1", "10.9.0.2", "No route to host")],
            ("ifname.unreachable", ["gpu2"]),
        ),
        (
            [*uses("gpu1", "eno1:192.168.1.5"), cannot_connect("gpu1", "10.2.0.2", "Network is unreachable")],
            ("ifname.unreachable", ["gpu1"]),
        ),
        (
            [*uses("gpu1", "eno1:10.2.0.1"), *uses("gpu2", "eno1:10.2.0.1"), cannot_connect("gpu2", "10.2.0.1")],
            ("address.duplicate", ["gpu1", "gpu2"]),
        ),
        (
            [*uses("gpu1", "eno1:10.2.0.1", "virbr0:192.168.122.1", network="IB"), SYSTEM_ERROR],
            ("log.inconclusive", []),
        ),
        ([*uses("gpu1", "lo:127.0.0.1"), SYSTEM_ERROR], ("log.inconclusive", [])),
        (
            [*uses("gpu1", "lo:127.0.0.1"), *uses("gpu2", "lo:127.0.0.1"), SYSTEM_ERROR],
            ("ifname.unreachable", ["gpu1", "gpu2"]),
        ),
        ([*uses("gpu1", "eno1:10.2.0.1", "veth1:fe80::1"), WATCHDOG.format(1)], ("ifname.unreachable", ["gpu1"])),
        ([*uses("gpu1", "eno1:10.2.0.1", "veth1:fe80::1"), WATCHDOG.format(900)], ("collective.timeout", [])),
        ([*uses("gpu1", "docker0:172.17.0.1"), OOM, cannot_connect("gpu1", "172.17.0.1")], ("gpu.memory", ["gpu1"])),
    ],
)
def test_interfaces_and_links(lines, expected):
    assert causes(*lines) == [expected]


def test_the_minority_version_is_blamed():
    versions = [info(f"gpu{number}", f"NCCL version 2.{minor}.5+cuda12.4") for number, minor in enumerate([21, 19, 21])]
    finding = only(*versions, warn("gpu0", "Message truncated : received 96 bytes instead of 64"), SYSTEM_ERROR)
    assert (finding.code, finding.nodes) == ("versions.mismatch", ["gpu1"])
    assert "2.21.5 on gpu[0,2]; 2.19.5 on gpu1" in finding.evidence[-1]


def test_transports_that_differ_name_both_sides_when_there_is_no_majority():
    lines = [*uses("gpu1", "eno1:10.2.0.1", network="IB"), *uses("gpu2", "eno1:10.2.0.2"), SYSTEM_ERROR]
    assert causes(*lines) == [("rdma.mismatch", ["gpu1", "gpu2"])]


def test_a_difference_without_a_failure_only_warns(tmp_path):
    report = report_on(
        tmp_path, [info("gpu1", "NCCL version 2.21.5+cuda12.4")], [info("gpu2", "NCCL version 2.20.5+cuda12.4")]
    )
    assert (report.verdict, report.findings[0].code) == ("warn", "versions.mismatch")


def test_torchs_build_version_does_not_disagree_with_the_running_one():
    assert causes(info("gpu1", "NCCL version 2.27.7+cuda12.9"), SYSTEM_ERROR) == [("log.inconclusive", [])]


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        ([LOOKUP.format(6000), NO_STORE.format("boss", 6000)], "master.unresolved"),
        ([LOOKUP.format(6000), "KeyboardInterrupt"], "master.unresolved"),
        ([*[LOOKUP.format(6000)] * 3, "Job finished"], "master.unresolved"),
        ([LOOKUP.format(6000), SYSTEM_ERROR], "log.inconclusive"),
        ([LOOKUP.format(6000), "KeyError: 'x'", *LAUNCHER], "job.error"),
        ([LOOKUP.format(29400), NO_STORE.format("boss", 29400), NO_C10D_STORE], "master.unresolved"),
        (["rdzv_backend : c10d", LOOKUP.format(45001), NO_STORE.format("boss", 45001)], "rendezvous.hostname"),
        ([NO_STORE.format("10.2.0.1", 29400), NO_C10D_STORE], "rendezvous.hostname"),
        (["in _matches_machine_hostname", "socket.gaierror: [Errno -2] x", NO_C10D_STORE], "rendezvous.hostname"),
        (["DistNetworkError: Connection reset by peer", NO_C10D_STORE], "log.inconclusive"),
    ],
)
def test_the_store(lines, code):
    assert only(*lines).code == code


@pytest.mark.parametrize(
    "lines",
    [
        [LOOKUP.format(6000), *TRAINING],
        [LOOKUP.format(6000), "OK"],
        [LOOKUP.format(6000), *PLAIN, info("gpu1", "- Init COMPLETE"), "the sum is 3.0"],
        ["[W socket.cpp:4] [c10d] The server socket has failed to bind to [::]:29400 (errno: 98 - x).", *TRAINING],
        [
            *PLAIN,
            info("gpu1", "Call to connect returned Connection refused, retrying"),
            info("gpu1", "- Init COMPLETE"),
            "the sum is 3.0",
        ],
        [*uses("gpu1", "eno1:10.2.0.1", "docker0:172.17.0.1"), *TRAINING],
        [warn("gpu1", "Something new"), *TRAINING],
        ["Traceback (most recent call last):", "ConnectionError: the dashboard is away", *TRAINING],
        ["caught RuntimeError: CUDA out of memory, halving the batch", *TRAINING],
        ["UserWarning: no JPEG support: ImportError: libjpeg.so.8", "MeanSquaredError: 0.25"],
        ["NCCL_TIMEOUT=1800 error_rate=0.1 failed_steps=0", "    except KeyboardInterrupt:", "Enemies Killed"],
    ],
)
def test_healthy_jobs_pass(lines, tmp_path):
    assert report_on(tmp_path, lines).verdict == "pass"
    assert causes(*lines) == []


@pytest.mark.parametrize(
    "lines",
    [
        [*[LOOKUP.format(6000)] * 3, *CHATTER],
        [LOOKUP.format(6000), "the sum is 4"],
        [*TRAINING, warn("gpu1", "Connection closed by remote peer gpu2<41000>")],
        ["ConnectionError: the dashboard is away", "step 1 loss 2.31"],
        [*PLAIN, info("gpu1", "comm 0x1 rank 0 nranks 2 - Init START"), *CHATTER],
    ],
)
def test_an_open_end_warns(lines, tmp_path):
    assert report_on(tmp_path, lines).verdict == "warn"


@pytest.mark.parametrize(
    "lines",
    [
        ["Traceback (most recent call last):", "KeyError: 'x'", "Done"],
        ["[rank1]: KeyError: 'x'", *TRAINING],
        ["KeyError: 'x'", "RuntimeError: [gloo/pair.cc:5] Connection closed by peer [127.0.1.1]:9", *LAUNCHER],
        ["KeyError: 'x'", cannot_connect("gpu1", "10.2.0.2"), WATCHDOG.format(5)],
    ],
)
def test_the_programs_own_error_is_no_network_fault(lines):
    finding = only(*lines)
    assert (finding.code, "program's own" in finding.summary) == ("job.error", True)
    assert "KeyError" in finding.evidence[0]


@pytest.mark.parametrize(
    ("line", "advice", "confirmable"),
    [
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=5.0.", "--mem", False),
        ("job.sh: line 3: 70 Segmentation fault python train.py", "PYTHONFAULTHANDLER", False),
        ("job.sh: line 3:    70 Killed     python train.py", "dmesg", False),
        ("slurmstepd: error: *** JOB 5 ON gpu1 CANCELLED AT 03:04:05 DUE TO TIME LIMIT ***", "--time", False),
    ],
)
def test_each_way_to_die_gets_its_own_advice(line, advice, confirmable):
    finding = only(*TRAINING, line)
    assert advice in finding.fix
    assert bool(finding.confirm) == confirmable


def test_a_time_limit_is_named_after_the_signal_that_it_sent():
    cancelled = "slurmstepd: error: *** JOB 5 ON gpu1 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***"
    assert "time limit" in only("Received 15 death signal, shutting down workers", cancelled).summary


def test_a_kill_explains_the_errors_printed_before_its_notice():
    assert (
        "killed"
        in only(cannot_connect("gpu1", "10.2.0.2"), SYSTEM_ERROR, "failed (exitcode: -9) local_rank: 1").summary
    )


def test_a_wrapper_exception_does_not_hide_the_error_before_it():
    assert only(cannot_connect("gpu1", "10.2.0.2"), "RuntimeError: the engine did not start").code == "link.blocked"


def test_a_warning_counts_though_another_rank_became_ready():
    lines = [warn("gpu1", "Cuda failure 2 'out of memory'", pid=71), info("gpu1", "- Init COMPLETE"), *LAUNCHER]
    assert causes(*lines) == [("gpu.memory", ["gpu1"])]


def test_a_bare_error_says_how_to_get_a_cause():
    finding = only(SYSTEM_ERROR, *LAUNCHER)
    assert "no cause" in finding.summary
    assert "\n  export NCCL_DEBUG=INFO" in finding.fix


def test_an_unknown_warning_is_quoted_and_a_harmless_one_is_not():
    finding = only(warn("gpu1", "Failed to open libibverbs.so[.1]"), warn("gpu1", "Something new"), SYSTEM_ERROR)
    assert finding.evidence[0].endswith("Something new")
    assert "libibverbs" not in str(finding.evidence)


@pytest.mark.parametrize(
    ("lines", "arguments"),
    [
        ([SYSTEM_ERROR], "--hosts HOSTFILE"),
        (
            ["MASTER_ADDR=gpu1 MASTER_PORT=6000", *PLAIN, OOM],
            "--hosts 'gpu[1-2]' --master-addr gpu1 --master-port 6000",
        ),
        ([*uses("gpu1", "eno1:10.2.0.1"), cannot_connect("gpu1", "10.2.0.2")], "--hosts 10.2.0.2,gpu1"),
        ([*PLAIN, "  host      : gpu2.example.org", OOM], "--hosts 'gpu[1-2]'"),
        ([warn("0123456789ab", "Duplicate GPU detected")], "--hosts HOSTFILE"),
        ([info("gpu1", "NCCL_SOCKET_IFNAME set to =ib0"), OOM], "--hosts gpu1 --env NCCL_SOCKET_IFNAME==ib0"),
        (
            ["torchrun --rdzv-backend c10d --rdzv-endpoint gpu1:7000", NO_STORE.format("gpu2.lan", 45001)],
            "--hosts HOSTFILE --master-addr gpu1 --master-port 7000 --rendezvous c10d",
        ),
    ],
)
def test_the_confirming_command(lines, arguments):
    assert only(*lines).confirm == f"preflight run {arguments}"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("-$`;'\"(){}\x1b\u202e\xe9/a1. ", max_size=8))
def test_odd_names_never_become_options_shell_code_or_escapes(name):
    lines = [info(name, f"NCCL_SOCKET_IFNAME set to {name}"), f"MASTER_ADDR={name}", NO_STORE.format(name, 6000)]
    findings = failures_in("\n".join([*lines, f"Unable to find address for: {name}", cannot_connect(name, name)]))
    assert findings
    for finding in findings:
        values = shlex.split(finding.confirm)[3::2]
        assert not any(value.startswith("-") or set(value) & set("$`;'\"(){}/ ") for value in values)
        assert all(text.isprintable() for text in [finding.summary, finding.confirm, *finding.evidence])


def test_a_large_job_is_one_finding():
    hosts = [f"gpu{number}" for number in range(600)]
    lines = [line for n, host in enumerate(hosts) for line in uses(host, f"eno1:10.2.{n}.1", "virbr0:192.168.122.1")]
    finding = only(*lines, *(cannot_connect(host, "192.168.122.1") for host in hosts))
    assert (finding.nodes, finding.confirm) == (hosts, "preflight run --hosts 'gpu[0-599]'")
