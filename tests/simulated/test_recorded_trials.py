"""The trials that ran on a real H100, replayed on simulated nodes."""

import pytest

from preflight.report.build import build_report
from support.recorded_trials import ONE_H100, TRIALS, outcomes
from support.simulation import alarms
from support.simulation.collective import hangs


@pytest.fixture
def replay(gpu_cluster):
    def assess(name, nccl=22809):
        trial = TRIALS[name]
        cluster = gpu_cluster(ONE_H100, trial.size, n2=trial.n2)
        for machine in cluster.machines:
            machine.torch, machine.nccl = {"version": "2.11.0+cu130", "cuda": "13.0"}, nccl
        trial.plant(cluster)
        return cluster.assess(**trial.options)

    return assess


@pytest.mark.parametrize("name", outcomes())
def test_the_verdict_matches_the_real_job_and_names_the_cause(replay, name):
    trial, recorded, assessment = TRIALS[name], outcomes()[name], replay(name)
    report = build_report(assessment)
    job_failed = recorded["real job"] in ("fails", "hangs") or name.startswith("rank_")
    assert (report.verdict == "fail") == job_failed
    assert alarms(report) == trial.alarms
    assert trial.shown in repr(report.findings[:1])
    advice = report.recommendation
    assert (advice and advice.exclude) == trial.exclude
    if advice:
        assert (advice.verified_by, advice.unset) == ("nccl", trial.unset)
    assert hangs(assessment).count(None) <= 1


@pytest.mark.parametrize("name", ["core_docker0_admitted", "cause_link_local_veth"])
def test_a_predicted_hang_runs_last_and_adds_at_most_15_seconds(replay, name):
    assessment = replay(name)
    assert [(attempt.group.as_job, attempt.ok) for attempt in assessment.view.observations.attempts] == [
        (False, True),
        (True, False),
    ]
    (deadline,) = hangs(assessment)
    assert deadline <= 15


@pytest.mark.parametrize("name", ["healthy_4", "all_family_ipv6", "odd_cumem"])
def test_a_cluster_that_works_as_it_is_runs_one_attempt(replay, name):
    assert [attempt.purpose for attempt in build_report(replay(name)).collectives] == ["as the job would"]


def test_nccls_own_cause_is_shown_once_without_torchs_boilerplate(replay):
    finding = build_report(replay("all_algo_tree", nccl=22304)).findings[0]  # no rule foretells it there
    assert repr(finding).count("no algorithm/protocol available for function AllGather") == 1
    assert "ProcessGroupNCCL.cpp" not in repr(finding)
    assert finding.job_error == "NCCL error: invalid usage"
