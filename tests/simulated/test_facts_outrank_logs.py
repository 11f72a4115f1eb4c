"""A failed collective's log offers causes, and the facts of its node choose among them."""

import pytest

from support.hardware import Box
from support.nics import Card

WITH_RDMA = Box(cards=[Card(f"mlx5_{number}") for number in range(8)])
CANNOT_REGISTER = "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"
NO_SEGMENT = "Error while creating shared memory segment /dev/shm/nccl-Ab3xYz (size 9637888)"
NO_FILES = "socketTryAccept: Accept failed: Too many open files"


def failure_on_n2(cluster, message):
    ending = {
        "status": "error",
        "error": "NCCL error in: ProcessGroupNCCL.cpp:3690, unhandled system error",
        "log": [f"n2:7:7 [0] NCCL WARN {message}"],
    }
    cluster.endings = lambda ranks: {"n2": ending} if any(rank.machine.name == "n2" for rank in ranks) else None
    report = cluster.run()
    assert report.recommendation.exclude == ["n2"]
    return [finding for finding in report.findings if finding.severity == "fail"]


@pytest.mark.parametrize(
    ("limits", "code"),
    [
        ({"memlock": 64 << 10}, "limits.memlock"),
        ({"memlock": None}, "rdma.memory"),
        ({"memlock": 64 << 10, "ipc_lock": True}, "rdma.memory"),
    ],
)
def test_memlock_is_blamed_only_where_it_is_limited(gpu_cluster, limits, code):
    cluster = gpu_cluster(WITH_RDMA)
    cluster["n2"].limits |= limits
    assert [(finding.code, finding.nodes) for finding in failure_on_n2(cluster, CANNOT_REGISTER)] == [(code, ["n2"])]


@pytest.mark.parametrize(("free", "code"), [(64 << 20, "shm.small"), (64 << 30, "collective.failed")])
def test_shared_memory_is_blamed_only_where_it_is_small(gpu_cluster, free, code):
    cluster = gpu_cluster(Box())
    cluster["n2"].shm_free = free
    (finding,) = failure_on_n2(cluster, NO_SEGMENT)
    assert finding.code == code
    assert "shared memory segment" in " ".join(finding.evidence)


@pytest.mark.parametrize(("files", "code"), [(1024, "limits.files"), (1 << 20, "collective.failed")])
def test_the_file_limit_is_blamed_only_where_raising_it_could_help(gpu_cluster, files, code):
    cluster = gpu_cluster(Box())
    cluster["n2"].limits["files"] = files
    assert [finding.code for finding in failure_on_n2(cluster, NO_FILES)] == [code]


@pytest.mark.parametrize(("release", "code"), [(22602, "versions.known-bug"), (22705, "collective.failed")])
def test_a_known_bug_is_blamed_only_in_a_release_that_has_it(gpu_cluster, release, code):
    cluster = gpu_cluster(Box())
    for machine in cluster.machines:
        machine.nccl = release
    assert [finding.code for finding in failure_on_n2(cluster, "Could not find NET with id 0")] == [code]


@pytest.mark.parametrize("free", [64 << 20, 64 << 30])
def test_an_error_of_the_node_s_setup_drains_nobody_even_if_its_cause_is_refuted(gpu_cluster, free):
    cluster = gpu_cluster(Box())
    cluster["n2"].shm_free = free
    (finding,) = failure_on_n2(cluster, NO_SEGMENT)
    assert (finding.drain, "hardware" in finding.fix) == ([], False)
