"""torchrun's --nproc-per-node against the GPUs of the nodes."""

from support.hardware import Box
from support.simulation import alarms


def test_more_processes_than_gpus_fail_and_drain_nobody(gpu_cluster):
    cluster = gpu_cluster(Box(gpus=4), size=2)
    report = cluster.run(nproc_per_node=8)
    assert (report.verdict, alarms(report)) == ("fail", [("gpu.count", "n1 n2")])
    assert not any(finding.drain for finding in report.findings)
    for options in ({"nproc_per_node": 4}, {"nproc_per_node": 8, "gpus": 4}, {"nproc_per_node": 8, "backend": "gloo"}):
        assert alarms(cluster.run(**options)) == []
