"""What only preflight's own way of testing brings about leaves no node out."""

import pytest

from support.hardware import Box
from support.simulation import alarms


def failing_all_to_all(cluster, status, least_nodes=2):
    def endings(ranks):
        names = {rank.machine.name for rank in ranks}
        if "all_to_all" in ranks[0].task["operations"] and "n2" in names and len(names) >= least_nodes:
            return {name: {"status": status, "phase": "all_to_all", "error": "it failed"} for name in names}
        return None

    cluster.endings = endings
    return cluster


@pytest.mark.parametrize(("status", "code"), [("error", "collective.failed"), ("timeout", "collective.timeout")])
def test_an_all_to_all_that_alone_fails_warns_and_the_rest_is_verified(gpu_cluster, status, code):
    report = failing_all_to_all(gpu_cluster(Box()), status).run()
    assert (report.verdict, alarms(report)) == ("warn", [(code, "n2")])
    assert "all_to_all" in report.findings[0].summary
    assert (report.recommendation.exclude, report.recommendation.verified_by) == ([], "nccl")
    assert report.findings[0].drain == []


def test_a_wrong_all_to_all_still_fails(gpu_cluster):
    report = failing_all_to_all(gpu_cluster(Box()), "wrong").run()
    assert (report.verdict, report.recommendation.exclude) == ("fail", ["n2"])


def test_a_sweep_asks_for_the_all_to_all_too(gpu_cluster):
    assert failing_all_to_all(gpu_cluster(Box()), "error").run(sweep=True).verdict == "fail"
