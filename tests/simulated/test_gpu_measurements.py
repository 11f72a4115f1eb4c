"""What a sweep makes of each GPU's matrix product, of bus bandwidth, and of NCCL's own diagnostics."""

import itertools

import pytest

from support.hardware import Box
from support.simulation import Simulation, alarms, machines

HALF_SPEED = {"seconds": 0.00032}
WRONG = {"status": "wrong", "error": "got 5 in place of 4"}


@pytest.fixture
def cluster(gpu_cluster):
    return gpu_cluster(Box(gpus=2))


def within(node, ranks):
    return ranks[0].task["benchmark"] and {rank.machine.name for rank in ranks} == {node}


def test_a_slow_gpu_is_named_and_its_node_stays(cluster):
    cluster.product = lambda *slot: HALF_SPEED if slot == ("n3", 1) else {}
    report = cluster.run(sweep=True)
    assert (report.verdict, alarms(report), report.recommendation.exclude) == ("warn", [("gpu.slow", "n3")], [])
    assert "GPU 1: 429 TFLOP/s at best, where the median of 8 like it is 859" in report.findings[0].evidence[0]
    assert cluster.run().findings == []


def test_a_gpu_that_is_slow_once_is_not_blamed(cluster):
    turns = itertools.count()
    cluster.product = lambda *slot: HALF_SPEED if slot == ("n3", 1) and not next(turns) else {}
    assert alarms(cluster.run(sweep=True)) == []
    assert next(turns) == 2


def test_gpus_are_compared_with_their_own_model_only(cluster):
    cluster.product = lambda node, gpu: {**HALF_SPEED, "model": "NVIDIA A100"} if node == "n3" else {}
    cluster.endings = lambda ranks: {"n3": {"seconds": 0.1}} if within("n3", ranks) else None
    assert alarms(cluster.run(sweep=True)) == []


def test_a_wrong_product_leaves_the_node_out_of_the_later_rounds(cluster):
    cluster.product = lambda *slot: WRONG if slot == ("n2", 0) else {}
    report = cluster.run(sweep=True)
    assert (alarms(report), report.recommendation.exclude) == ([("gpu.wrong-result", "n2")], ["n2"])
    assert report.collectives[-1].nodes == ["n1", "n3", "n4"]


def test_a_product_that_does_not_finish_is_no_pass(cluster):
    cluster.product = lambda *slot: {"status": "timeout"} if slot == ("n2", 0) else {}
    assert alarms(cluster.run(sweep=True)) == [("check.incomplete", "n2")]


@pytest.mark.parametrize(("factor", "expected"), [(3, []), (10, [("gpu.slow", "n2")])])
def test_a_cpu_has_to_be_far_slower_than_its_peers(factor, expected):
    cluster = Simulation(machines(4), product=lambda node, gpu: {"seconds": factor if node == "n2" else 1})
    assert alarms(cluster.run(sweep=True)) == expected


@pytest.mark.parametrize(("slow_turns", "expected"), [(1, []), (2, [("gpu.slow", "n4")])])
def test_slow_bus_bandwidth_within_a_node_is_measured_again(cluster, slow_turns, expected):
    turns = itertools.count()
    cluster.endings = lambda ranks: (
        {"n4": {"seconds": 0.03}} if within("n4", ranks) and next(turns) < slow_turns else None
    )
    assert alarms(cluster.run(sweep=True)) == expected


def test_a_node_that_sums_wrongly_only_under_load_is_isolated():
    cluster = Simulation(machines(5))
    cluster.endings = lambda ranks: (
        {rank.machine.name: WRONG for rank in ranks}
        if any(rank.machine.name == "n4" and rank.task["benchmark"] for rank in ranks)
        else None
    )
    report = cluster.run(sweep=True)
    assert (alarms(report), report.recommendation.exclude) == ([("collective.wrong-result", "n4")], ["n4"])
    assert (report.collectives[-1].world_size, report.collectives[-1].bus_gigabytes_per_second > 0) == (4, True)


def diagnose(cluster, nccl, *lines):
    """Sweep with n2 printing these lines, in the format of NCCL 2.31.2, whenever the diagnostics are on."""
    for machine in cluster.machines:
        machine.nccl = nccl
    log = [f"n2:4242 NCCL DIAG {line}" for line in lines]
    cluster.endings = lambda ranks: (
        {"n2": {"log": log}} if within("n2", ranks) and ranks[0].env.get("NCCL_RUN_DIAGNOSTICS") == "1" else None
    )
    return cluster.run(sweep=True)


@pytest.mark.parametrize(
    ("line", "verdict", "code"),
    [
        ("[INFO] p2p: 1/2 directed GPU P2P edges verified", "warn", "gpu.p2p"),
        ("[INFO] p2p: write mismatch srcRank=0 dstRank=1 expected=0x01 got=0x00 verify=0x00; look", "fail", "gpu.p2p"),
        ("[INFO] NVLink: inactive link(s) on rank(s) 1 across 2 ranks in comm 0x5f", "warn", "gpu.health"),
    ],
)
def test_nccls_own_diagnostics_are_reported_from_2_31(cluster, line, verdict, code):
    report = diagnose(cluster, 23102, line)
    assert (report.verdict, alarms(report)) == (verdict, [(code, "n2")])
    assert "NCCL_RUN_DIAGNOSTICS" not in repr(report.recommendation)
    assert diagnose(cluster, 23007, line).findings == []


def test_diagnostics_that_pass_or_do_not_apply_raise_no_finding(cluster):
    lines = ["[OK]   p2p: all 2 directed GPU P2P edges verified", "[INFO] ECC: unavailable via NVML across 2 ranks"]
    report = diagnose(cluster, 23102, *lines)
    assert report.findings == []
    assert "NCCL's own diagnostics passed: p2p" in repr(report.collectives)


XID = "[INFO] Xid {} detected at least 1 time on host n2. "


@pytest.mark.parametrize(
    ("line", "action", "drain"),
    [
        (XID.format(119) + "The NVIDIA Xid catalog recommends resetting the affected GPU.", "reboot", ["n2"]),
        (XID.format(31) + "Restart the affected application.", "retry", []),
        ("[INFO] NVLink: inconsistent link speeds on rank(s) 1 across 2 ranks in comm 0x5f", "reboot", ["n2"]),
        ("[INFO] XGMI: link-count mismatch across 2 ranks in comm 0x5f, rank(s) 1 differ", "reboot", ["n2"]),
    ],
)
def test_an_xid_or_an_odd_link_is_a_warning(cluster, line, action, drain):
    (finding,) = diagnose(cluster, 23207, line).findings
    assert (finding.code, finding.severity, finding.action, finding.drain) == ("gpu.health", "warn", action, drain)


def test_the_routine_lines_of_2_32_raise_no_finding(cluster):
    lines = [
        XID.format(63) + "No user action or further investigation is required for this Xid.",
        "[INFO] Xid/SXid: no kernel-log source was available on 1/1 host",
        "[INFO] rdma_topo check: not usable on 2/2 ranks in comm 0x5f (needs root)",
        "[INFO] IOMMU mode: unable to identify relevant GPU/NIC pairs on 2/2 ranks in comm 0x5f",
        "[INFO] ATS state: PCIe capabilities require root access on 2 rank/NIC pair(s) across 2/2 ranks in comm 0x5f",
        "[INFO] ATS state: lspci unavailable on rank(s) 0-1 in comm 0x5f",
    ]
    assert diagnose(cluster, 23207, *lines).findings == []


def test_from_2_32_6_corrupt_peer_data_shows_only_in_the_debug_log(cluster):
    count = "[INFO] p2p: only 1/2 GPU-to-GPU peer accesses passed verification"
    detail = "\nn2:7:7 [0] NCCL INFO P2P read mismatch srcRank=0 dstRank=1 expected=0x01 got=0x00; look"
    report = diagnose(cluster, 23207, count, detail)
    assert (alarms(report), report.recommendation.exclude) == ([("gpu.p2p", "n2")], ["n2"])
