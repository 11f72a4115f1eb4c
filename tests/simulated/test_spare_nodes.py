"""--need chooses the nodes of a job, and --ignore takes every effect from a finding."""

import random
from dataclasses import replace

import pytest

from preflight.advice.assess import assess
from preflight.advice.ignoring import require_listed_nodes
from preflight.advice.restart import calls_for_restart, faults_to_remember, is_final
from preflight.errors import InputError
from preflight.hosts import Host, HostList
from preflight.launch.start import announcement, obstacle
from preflight.model.launch import JobOutcome, NodeFailure
from preflight.options import Options
from preflight.render.terminal import render_text
from preflight.report.build import build_report
from preflight.report.outcome import good_nodes, nodes_to_drain
from support.planters import PLANTERS, plant, random_cluster
from support.simulation import Port, Simulation, alarms, machines


def decide(cluster, strict=False, **options):
    assessment = cluster.assess(**options)
    report = build_report(assessment)
    return assessment.job_nodes, report, obstacle(assessment, report, strict, False, False)


def closed(size, *nodes, switch=None):
    ports = (lambda number: [Port("ib0", f"10.1.0.{number}/24", "fabric", gbps=100)]) if switch else (lambda _: [])
    cluster = Simulation(machines(size, ports))
    cluster.firewall = lambda source, target, port: (
        "refused" if target in nodes and source != target and switch in (None, port.switch) else None
    )
    return cluster


def test_the_first_good_nodes_are_taken_and_the_rest_is_explained():
    nodes, report, reason = decide(closed(6, "n3"), need=4)
    assert (nodes, reason, report.recommendation.spares) == (["n1", "n2", "n4", "n5"], "", ["n6"])
    assert good_nodes(report) == {"n1", "n2", "n4", "n5", "n6"}
    left_out, spare, starting = announcement(report)
    assert left_out.startswith("Leaving out n3 (link.blocked") and spare.startswith("n6 is a spare")
    assert starting == "Starting the job on n[1-2,4-5]."


def test_too_few_good_nodes_start_nothing():
    assert "needs 4 nodes, and only 3" in decide(closed(4, "n3"), need=4)[2]


@pytest.mark.parametrize("master", [None, "n1"])
def test_another_node_becomes_the_master(master):
    nodes, report, reason = decide(closed(4, "n1"), need=2, master_addr=master)
    assert (nodes, reason) == (["n2", "n3"], "")
    assert report.recommendation.env["MASTER_ADDR"].endswith(".2")


def test_the_users_master_is_never_a_spare():
    assert decide(closed(4), need=2, master_addr="n4")[0] == ["n4", "n1"]


@pytest.mark.parametrize(("bad", "expected"), [((), 4), (("n2", "n3"), 3)])
def test_an_elastic_job_takes_as_many_as_it_can(bad, expected):
    nodes, _, reason = decide(closed(5, *bad), need=2, most_nodes=4)
    assert (len(nodes), reason) == (expected, "")


@pytest.mark.parametrize("allow_slower", [False, True])
def test_a_node_is_left_out_before_the_job_is_slowed(allow_slower):
    nodes, report, reason = decide(closed(4, "n2", switch="fabric"), need=3, allow_slower=allow_slower)
    assert (nodes, reason, report.recommendation.costs) == (["n1", "n3", "n4"], "", [])
    assert report.recommendation.env["NCCL_SOCKET_IFNAME"] == "ib0"
    assert "--allow-slower" in decide(closed(4, "n2", switch="fabric"), need=4)[2]


@pytest.mark.parametrize("rule", ["link.blocked", "link.blocked:n2", "link.blocked:n[2-3]"])
@pytest.mark.parametrize("switch", [None, "fabric"])
def test_an_ignored_link_keeps_its_node_and_its_network(rule, switch):
    nodes, report, reason = decide(closed(4, "n2", switch=switch), strict=True, ignore=[rule], backend="none")
    assert (nodes, reason, alarms(report), nodes_to_drain(report)) == (["n1", "n2", "n3", "n4"], "", [], {})
    assert [(f.code, f.nodes) for f in report.findings if f.ignored] == [("link.blocked", ["n2"])]
    assert report.recommendation.env["NCCL_SOCKET_IFNAME"] == ("ib0" if switch else "eth0")


def test_ignoring_one_node_leaves_the_fault_of_another():
    _, report, reason = decide(closed(5, "n2", "n4"), ignore=["link.blocked:n2"], backend="none")
    assert reason and report.recommendation.exclude == ["n4"]


@pytest.mark.parametrize(
    ("rule", "words"),
    [("link.bloked", "did you mean link.blocked"), ("link.mtu:", "no node"), ("link.mtu:n9", "no host matches n9")],
)
def test_a_mistyped_rule_is_refused(rule, words):
    with pytest.raises(InputError, match=words):
        require_listed_nodes(Options(ignore=[rule]).ignore, HostList([Host("n1")], []))


def planted(planter, seed):
    rng = random.Random(f"{planter.__name__} {seed}")
    cluster = random_cluster(rng)
    return cluster, *plant(cluster, rng, [planter])[0]


@pytest.mark.parametrize("planter", PLANTERS, ids=lambda planter: planter.__name__)
def test_the_job_starts_wherever_enough_nodes_are_sound(planter):
    for seed in range(2):
        cluster, _, culprits, excluded = planted(planter, seed)
        if excluded is not None and (need := len(cluster.machines) - len({*culprits, *excluded})):
            nodes, _, reason = decide(cluster, need=need)
            assert (len(nodes), reason) == (need, ""), f"seed {seed}"
            assert not set(nodes) & set(excluded)


@pytest.mark.parametrize("planter", PLANTERS, ids=lambda planter: planter.__name__)
def test_an_ignored_fault_stops_nothing_and_drains_nobody(planter):
    for seed in range(2):
        cluster, code, _, _ = planted(planter, seed)
        assessment = cluster.assess(ignore=[code], backend="none")
        report = build_report(assessment)
        assert (alarms(report), nodes_to_drain(report)) == ([], {}), f"seed {seed}"
        assert obstacle(assessment, report, True, False, False) == "", f"seed {seed}"
        assert set(assessment.job_nodes) >= assessment.view.jobs.keys(), f"seed {seed}"


def after_failure(cluster, output="", absence=None):
    """Assess a job on two nodes that has failed on n2."""
    started = cluster.assess(need=2, backend="none")
    outcome = JobOutcome(
        [NodeFailure("n2", "failed", absence=absence)], "".join(f"n2: {x}\n" for x in output.splitlines())
    )
    return started, assess(replace(started.view.observations, job=outcome))


@pytest.mark.parametrize(
    ("output", "absence", "breaks", "restarts"),
    [
        ("", "down", False, True),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", None, False, True),
        ("", None, True, True),
        ("", "killed", True, True),
        ("", None, False, False),
        ("", "killed", False, False),
        ("", "disconnected", False, False),
        (
            'Traceback (most recent call last):\n  File "a.py", line 1\nZeroDivisionError: division by zero',
            None,
            True,
            False,
        ),
        (
            "slurmstepd: error: *** JOB 7 ON n2 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***",
            None,
            True,
            False,
        ),
    ],
)
def test_only_a_node_or_a_link_calls_for_a_restart(output, absence, breaks, restarts):
    started, failed = after_failure(closed(4, "n4"), output, absence)
    again = closed(4, "n4", *["n2"] * breaks).assess(need=2, backend="none")
    assert (not is_final(failed) and calls_for_restart(started, failed, again)) == restarts


@pytest.mark.parametrize(("size", "expected"), [(3, ["n1", "n3"]), (2, ["n1", "n2"])])
def test_a_node_that_came_back_stays_drained_and_is_used_last(size, expected):
    started, failed = after_failure(closed(size), absence="down")
    again = assess(replace(started.view.observations, earlier_attempts=faults_to_remember(failed)))
    report = build_report(again)
    assert (again.job_nodes, list(nodes_to_drain(report))) == (expected, ["n2"])
    assert obstacle(again, report, False, False, False) == ""


def test_the_verdict_before_a_job_that_starts_says_whom_it_does_without():
    report = decide(closed(3, "n1"), need=2)[1]
    assert "FAIL: 1 failure, but enough nodes work without n1;" in render_text(replace(report, job_starts=True))
    assert "enough nodes" not in render_text(replace(report, job_starts=False))
