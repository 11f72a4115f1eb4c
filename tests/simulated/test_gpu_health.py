"""What the driver says of each GPU: what fails a run, what only warns, and what is no fault at all."""

import random

import pytest

from support.hardware import Box
from support.simulation import alarms

NARROW = {"pcie.link.width.current": 8}
HOT = {"clocks_event_reasons.active": "0x0000000000000048"}
IN_FABRIC = {
    "fabric.state": "Completed",
    "fabric.status": "Success",
    "fabric.cliqueId": 32766,
    "fabric.clusterUuid": "7b6d3f52-1c0a-4e9d-8a41-5f2e9c7d0b13",
    "fabric.health.summary": "Healthy",
    "fabric.health.bandwidth": "Full",
}


def health(report):
    return next(finding for finding in report.findings if finding.code == "gpu.health")


@pytest.mark.parametrize(
    ("fields", "action", "shown"),
    [
        ({"gpu_recovery_action": "Reset"}, "reboot", "gpu_recovery_action is Reset"),
        ({"gpu_recovery_action": "Drain and Reset"}, "reboot", "Drain and Reset"),
        ({"gpu_recovery_action": "[N/A]", "pstate": "[GPU requires reset]"}, "reboot", "is Reset"),
        ({"ecc.errors.uncorrected.volatile.total": 2, "remapped_rows.pending": "Yes"}, "reboot", "ECC errors"),
        ({"remapped_rows.failure": "Yes", "gpu_recovery_action": "Reset"}, "replace", "remapped_rows.failure"),
        ({"retired_pages.pending": "Yes"}, "reboot", "retired_pages.pending"),
        ({"compute_mode": "Prohibited"}, "configure", "Prohibited"),
    ],
)
def test_what_stops_or_corrupts_a_job_fails_its_node(gpu_cluster, fields, action, shown):
    report = gpu_cluster(Box(), n3=Box(gpu_fields={5: fields})).run()
    found = health(report)
    assert (alarms(report), found.severity, found.action) == ([("gpu.health", "n3")], "fail", action)
    assert "GPU 5 (0000:1f:00.0)" in found.evidence[0]
    assert shown in found.evidence[0]
    assert "-i 0000:1f:00.0" in found.fix
    assert (report.recommendation.exclude, report.recommendation.verified_by) == (["n3"], "nccl")


def test_a_gpu_that_cuda_no_longer_shows_is_named_for_its_cause(gpu_cluster):
    report = gpu_cluster(Box(), n2=Box(visible=7, gpu_fields={7: {"gpu_recovery_action": "Reboot"}})).run()
    assert alarms(report) == [("gpu.health", "n2")]


def test_a_gpu_that_fell_off_the_bus(gpu_cluster):
    message = "echo 'Unable to determine the device handle for GPU0000:1D:00.0: Unknown Error'; exit 255"
    report = gpu_cluster(Box(), n2=Box(lost_gpu=3, visible=7, smi=message)).run()
    assert (alarms(report), report.recommendation.exclude) == ([("gpu.health", "n2")], ["n2"])


def test_a_broken_gpu_that_the_job_is_not_given_is_no_failure(gpu_cluster):
    cluster = gpu_cluster(Box(visible=4), n2=Box(visible=4, gpu_fields={6: {"remapped_rows.failure": "Yes"}}))
    assert alarms(cluster.run(env={"CUDA_VISIBLE_DEVICES": "0,1,2,3"})) == []


@pytest.mark.parametrize(
    ("odd", "shown"),
    [
        ({"gpu_fields": {2: NARROW}}, "x8, where others of its model have x16"),
        ({"gpu_fields": {2: HOT}}, "HW slowdown, HW thermal slowdown"),
        ({"gpu_links": {2: 16}}, "16 active, where others of its model have 18"),
        ({"gpu_links": {2: 0}}, "0 active"),
        ({"gpu_fields": {2: {"ecc.mode.current": "Disabled"}}}, "ECC is off"),
        ({"gpu_fields": {2: {"compute_mode": "Exclusive_Process"}}}, "Exclusive_Process"),
        ({"gpu_fields": {2: {"ecc.errors.uncorrected.aggregate.sram.thresholdExceeded": "Yes"}}}, "thresholdExceeded"),
        ({"gpu_fields": {2: {"gpu_recovery_action": "Recover IMEX Domain"}}}, "IMEX"),
        ({"gpu_fields": {2: {"fabric.state": "In Progress", "fabric.status": "N/A"}}}, "In Progress"),
        ({"gpu_fields": {2: {"fabric.status": "Insufficient Resources"}}}, "Insufficient Resources"),
        ({"gpu_fields": {2: {"fabric.health.summary": "Limited Capacity"}}}, "Limited Capacity"),
        ({"gpu_fields": {2: {"fabric.cliqueId": 7}}}, "clique 7, while the rest of its rack is in 32766"),
    ],
)
def test_the_rest_warns_and_leaves_no_node_out(gpu_cluster, odd, shown):
    usual = {"gpus": 4, "links": 18, "fields": IN_FABRIC}
    report = gpu_cluster(Box(**usual), size=3, n2=Box(**usual, **odd)).run()
    assert (report.verdict, alarms(report), report.recommendation.exclude) == ("warn", [("gpu.health", "n2")], [])
    assert "GPU 2 (0000:1c:00.0)" in health(report).evidence[0]
    assert shown in health(report).evidence[0]


@pytest.mark.parametrize("sweep", [False, True])
def test_a_sign_that_the_second_reading_lacks_is_dropped(gpu_cluster, sweep):
    passing = Box(gpu_fields={2: NARROW | HOT}, later_fields={})
    assert gpu_cluster(Box(), n2=passing).run(sweep=sweep).findings == []


def test_a_sweep_reads_again_after_its_load(gpu_cluster):
    hot, broken = Box(later_fields={1: HOT}), Box(later_fields={1: {"ecc.errors.uncorrected.volatile.total": 1}})
    report = gpu_cluster(Box(), n2=hot, n3=broken).run(sweep=True)
    assert [(f.code, f.severity, f.nodes) for f in report.findings if f.severity != "info"] == [
        ("gpu.health", "fail", ["n3"]),
        ("gpu.health", "warn", ["n2"]),
    ]
    assert report.recommendation.exclude == ["n3"]


def test_a_sign_with_no_second_reading_is_only_information(gpu_cluster):
    cluster = gpu_cluster(Box(), n2=Box(gpu_fields={2: NARROW}))
    cluster["n2"].hardware = cluster["n2"].hardware | {"later_reading": {}}
    assert [(f.code, f.severity) for f in cluster.run().findings] == [("gpu.health", "info")]


OTHER_RACK = IN_FABRIC | {"fabric.clusterUuid": "0e4c9a17-6b2d-4f38-9c50-d1a7e3b8f624", "fabric.cliqueId": 1}
GEFORCE = {"gpus": 1, "model": "NVIDIA GeForce RTX 4090"}


@pytest.mark.parametrize(
    ("size", "usual", "odd"),
    [
        (3, Box(links=18), Box(model="NVIDIA A100-SXM4-80GB", links=12, fields=NARROW)),
        (3, Box(), Box(fields=NARROW | {"pstate": "P8"})),
        (3, Box(), Box(fields=NARROW | {"pcie.link.width.max": 8})),
        (3, Box(model="NVIDIA H100 PCIe", links=12), Box(model="NVIDIA H100 PCIe", links=0)),
        (3, Box(links=18), Box(fields={"pcie.link.width.current": "[N/A]", "ecc.mode.current": "[Unknown Error]"})),
        (3, Box(fields=IN_FABRIC), Box(fields=OTHER_RACK)),
        (2, Box(**GEFORCE), Box(**GEFORCE, fields=NARROW)),
    ],
    ids=["another model", "asleep", "a narrow slot", "no bridge", "unreadable", "another rack", "two desktops"],
)
def test_differences_that_are_no_fault(gpu_cluster, size, usual, odd):
    assert alarms(gpu_cluster(usual, size=size, n2=odd).run(sweep=True)) == []


def test_planted_signs_are_found_on_their_nodes_and_nowhere_else(gpu_cluster):
    signs = [{"gpu_fields": {2: NARROW}}, {"gpu_fields": {2: HOT}}, {"gpu_links": {2: 16}}]
    signs.append({"gpu_fields": {1: {"remapped_rows.pending": "Yes"}}})
    usual, chance = {"gpus": 4, "links": 18, "fields": IN_FABRIC}, random.Random(1)
    for _ in range(3):
        size = chance.randint(4, 9)
        planted = {f"n{n}": Box(**usual, **chance.choice(signs)) for n in chance.sample(range(1, size + 1), 2)}
        report = gpu_cluster(Box(**usual), size=size, **planted).run()
        assert {(code, node) for code, nodes in alarms(report) for node in nodes.split()} == {
            ("gpu.health", node) for node in planted
        }
