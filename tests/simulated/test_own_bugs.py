"""No reader of preflight's own that raises keeps a healthy job from starting."""

import pytest

from preflight.launch import start
from preflight.model.calls import CALLS
from preflight.report.build import build_report
from preflight.report.outcome import nodes_to_drain
from support.hardware import Box
from support.nics import Card


@pytest.mark.parametrize("call", [name for name, call in CALLS.items() if call.gate])
@pytest.mark.parametrize("buggy", ["n1", "n1 n2 n3"])
def test_the_job_starts_on_all_nodes_with_its_own_master(gpu_cluster, call, buggy):
    cluster = gpu_cluster(Box(gpus=2, cards=[Card("mlx5_0")]), size=3)
    for node in buggy.split():
        cluster[node].raises_at = call
    assessment = cluster.assess(master_addr="n1")
    report = build_report(assessment)
    assert not start.obstacle(assessment, report, strict=False, fixed_addr=True, fixed_port=True)
    assert assessment.job_nodes == ["n1", "n2", "n3"] and not nodes_to_drain(report)
