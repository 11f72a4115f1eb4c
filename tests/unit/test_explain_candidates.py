"""What a log offers as candidates, and the lines that must not be taken for more than they show."""

import pytest

from preflight.causes.host import LOW_MEMLOCK
from preflight.causes.rdma.memory import CANNOT_REGISTER
from preflight.checks.job.outcome import outcome_faults
from preflight.explain import causes_in, read_text
from preflight.model.launch import JobOutcome, NodeFailure
from support.job_logs import SYSTEM_ERROR, cannot_connect, causes, info, only, report_on, uses, warn

NOT_REGISTERED = "Call to ibv_reg_mr failed with error Cannot allocate memory"
LIMIT = "max locked memory       (kbytes, -l) {}"
UNLIMITED = LIMIT.format("unlimited")
STUCK = [*uses("gpu1", "eth0:10.2.0.1"), info("gpu1", "comm 0x1 rank 0 nranks 16 - Init START")]


def test_a_line_with_several_causes_offers_them_in_order():
    offered = causes_in(warn("gpu1", NOT_REGISTERED))
    assert [(one.cause, one.nodes, one.is_alternative) for one in offered] == [
        (LOW_MEMLOCK, ["gpu1"], False),
        (CANNOT_REGISTER, ["gpu1"], True),
    ]


def test_a_finding_names_the_causes_that_remain():
    finding = only(warn("gpu1", NOT_REGISTERED))
    assert finding.code == "limits.memlock"
    assert "- rdma.memory: " in finding.fix


@pytest.mark.parametrize(
    ("lines", "place", "words"),
    [
        (["srun: error: gpu1: task 0: Exited with exit code 1", warn("gpu1", NOT_REGISTERED)], "slurm", "slurm.conf"),
        (["MASTER_ADDR=a-0.a.ml.svc.cluster.local", warn("a-1", NOT_REGISTERED)], "pod", "IPC_LOCK"),
        ([warn("0123456789ab", NOT_REGISTERED)], "docker", "--ulimit"),
    ],
)
def test_the_fix_is_for_the_place_that_the_log_shows(lines, place, words):
    assert read_text("\n".join(lines)).place == place
    fix = only(*lines).fix
    assert [one for one in ("slurm.conf", "IPC_LOCK", "--ulimit", "sudo") if one in fix] == [words]


def test_a_failed_connection_takes_neither_end_out_of_service():
    lines = [*uses("gpu1", "eno1:10.2.0.1"), *uses("gpu2", "eno1:10.2.0.2")]
    output = "\n".join([*lines, cannot_connect("gpu1", "10.2.0.2", "Connection timed out")])
    [fault] = outcome_faults(JobOutcome([NodeFailure("gpu1", "exited with status 1")], output), {})
    assert (fault.cause.code.name, fault.rules_out, fault.spared) == ("link.blocked", set(), {"gpu1", "gpu2"})


def test_a_log_that_shows_no_place_gets_the_fix_for_each():
    fix = only(warn("gpu1", NOT_REGISTERED)).fix
    assert all(words in fix for words in ("limits.d", "slurm.conf", "IPC_LOCK", "--ulimit"))


@pytest.mark.parametrize(
    "lines",
    [
        [f"gpu1: {LIMIT.format(64)}", f"gpu2: {UNLIMITED}"],
        [f"gpu2: {UNLIMITED}"],
        [f"gpu1: {UNLIMITED}", f"gpu1: {LIMIT.format(64)}"],
        [f"1: {UNLIMITED}", f"1: {info('gpu2', 'x')}"],
        [UNLIMITED, "srun: job 7 has been allocated resources"],
        ["# TODO: --ulimit memlock=-1"],
        ["# expect ulimit -l: unlimited"],
        ["+ ulimit -l unlimited"],
        ["* soft memlock unlimited", "LimitMEMLOCK=infinity"],
    ],
)
def test_only_a_limit_that_the_node_has_read_rules_out_memlock(lines):
    assert causes(*lines, warn("gpu1", NOT_REGISTERED)) == [("limits.memlock", ["gpu1"])]


def test_each_node_is_judged_by_its_own_limit(tmp_path):
    logs = [[LIMIT.format(limit), warn(node, NOT_REGISTERED)] for node, limit in [("gpu1", 64), ("gpu2", "unlimited")]]
    expected = [("limits.memlock", ["gpu1"]), ("rdma.memory", ["gpu2"])]
    assert [(finding.code, finding.nodes) for finding in report_on(tmp_path, *logs).findings] == expected
    assert causes(*(f"gpu{number}: {line}" for number, log in enumerate(logs, 1) for line in log)) == expected


@pytest.mark.parametrize("name", ["eno1", "bond0", "ib0"])
@pytest.mark.parametrize("peer", ["172.17.0.1", "172.17.0.12"])
@pytest.mark.parametrize("error", ["Connection timed out", "No route to host", "Connection refused"])
def test_a_lan_in_dockers_range_is_not_its_bridge(name, peer, error):
    nodes = [*uses("gpu1", f"{name}:172.17.0.11"), *uses("gpu2", f"{name}:{peer}")]
    assert causes(*nodes, cannot_connect("gpu1", peer, error)) == [("link.blocked", ["gpu1", "gpu2"])]
    assert only(*nodes, f"RuntimeError: [pair.cc:7] connect [{peer}]:900: {error}").code == "link.blocked"
    assert only(*nodes, SYSTEM_ERROR).code == "log.inconclusive"


@pytest.mark.parametrize(
    ("node", "error", "expected"),
    [
        ("0123456789ab", "No route to host", ("link.nat", "likely")),
        ("gpu1", "No route to host", ("link.nat", "possible")),
        ("gpu1", "Connection timed out", ("link.blocked", "likely")),
    ],
)
def test_eth0_in_dockers_range_is_a_container_only_as_surely_as_the_log_shows(node, error, expected):
    finding = only(*uses(node, "eth0:172.17.0.11"), cannot_connect(node, "172.17.0.12", error))
    assert (finding.code, finding.confidence) == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["config: {'loss': 0.1}"],
        ["config: {'loss': 0.1}", "config: {'loss': 0.1}"],
        ["loss: 0.125", "kl_loss: 0.25"],
        ["Namespace(epoch=10, loss=0.1)"],
        ["Namespace(max_steps=100, batch_size=8, kl_loss=0.25)"],
    ],
)
def test_a_loss_in_a_configuration_is_no_progress(lines, tmp_path):
    report = report_on(tmp_path, [*STUCK, *lines])
    assert (report.verdict, report.progress) == ("fail", False)


@pytest.mark.parametrize("lines", [["loss 2.0", "loss 1.0"], ["step 1 loss 2.31"], ["loss=3e-2", "loss=2e-2"]])
def test_a_loss_that_changes_or_belongs_to_a_step_is_progress(lines, tmp_path):
    report = report_on(tmp_path, [*STUCK, *lines])
    assert (report.verdict, report.progress) == ("pass", True)
