"""A failed collective is blamed on a setting only when a trial shows it, and on a node only when none does."""

import itertools
import random

import pytest

from support.simulation import Simulation, alarms, machines
from support.simulation.collective import HANG, hangs

ERROR = {"status": "error", "error": "planted"}
WRONG = {"status": "wrong", "error": "got 5 in place of 4"}
HARMLESS = {"NCCL_IB_TC": "106", "NCCL_IB_TIMEOUT": "22", "NCCL_MIN_NCHANNELS": "4", "NCCL_NVLS_ENABLE": "0"}


def cluster_where(is_bad, ending=ERROR, size=4, env=HARMLESS, least=1):
    """Return a cluster in which each rank for which `is_bad` holds ends badly."""
    cluster = Simulation(machines(size))
    for machine in cluster.machines:
        machine.env = dict(env)
    cluster.endings = lambda ranks: {r.machine.name: ending for r in ranks if len(ranks) >= least and is_bad(r)}
    return cluster


def test_one_bad_variable_among_many_is_named_on_the_nodes_that_have_it():
    for seed in range(30):
        rng = random.Random(seed)
        name = rng.choice(["NCCL_NTHREADS", "NCCL_P2P_LEVEL", "NCCL_IB_GID_INDEX", "NCCL_SOMETHING_NEW"])
        ending, size, least = rng.choice([ERROR, HANG, WRONG]), rng.randint(2, 6), rng.randint(1, 2)
        cluster = cluster_where(lambda rank, name=name: rank.env.get(name) == "7", ending, size, least=least)
        holders = sorted(machine.name for machine in rng.sample(cluster.machines, rng.randint(1, size)))
        for node in holders:
            cluster[node].env[name] = "7"
        report = cluster.run()
        (failure,) = [finding for finding in report.findings if finding.severity == "fail"]
        assert (failure.code, failure.nodes, failure.mended) == ("settings.suspect", holders, True), f"seed {seed}"
        assert name in failure.summary, f"seed {seed}"
        advice = report.recommendation
        assert (advice.unset, advice.exclude, advice.verified_by) == ([name], [], "gloo"), f"seed {seed}"


def test_a_node_that_lacks_what_the_others_have_is_given_it():
    cluster = cluster_where(lambda rank: "NCCL_IB_TC" not in rank.env, least=2)
    del cluster["n3"].env["NCCL_IB_TC"]
    report = cluster.run()
    assert alarms(report) == [("settings.suspect", "n3")]
    assert report.recommendation.env["NCCL_IB_TC"] == "106"


def test_two_bad_variables_are_both_found_and_a_needed_one_is_kept():
    env = {**HARMLESS, "NCCL_ALGO": "Tree", "NCCL_PROTO": "LL"}
    cluster = cluster_where(lambda r: r.env.keys() & {"NCCL_ALGO", "NCCL_PROTO"} or "NCCL_IB_TC" not in r.env, env=env)
    assert cluster.run().recommendation.unset == ["NCCL_ALGO", "NCCL_PROTO"]


def test_a_bad_variable_that_was_passed_on_is_not_recommended():
    advice = cluster_where(lambda rank: "NCCL_ALGO" in rank.env).run(env={"NCCL_ALGO": "Tree"}).recommendation
    assert ("NCCL_ALGO" in advice.env, advice.unset) == (False, ["NCCL_ALGO"])


def test_a_value_from_a_file_is_overridden_and_the_file_is_named():
    cluster = cluster_where(lambda rank: rank.env.get("NCCL_ALGO") == "Ring")
    cluster["n2"].nccl_conf = "NCCL_ALGO=Ring\n"
    report = cluster.run()
    assert alarms(report) == [("settings.suspect", "n2")]
    assert "/etc/nccl.conf" in report.findings[0].fix
    assert (report.recommendation.env["NCCL_ALGO"], len(report.recommendation.costs)) == ("Ring,Tree", 1)


@pytest.mark.parametrize("least", [1, 2])
@pytest.mark.parametrize("ending", [ERROR, HANG, WRONG], ids=lambda ending: ending["status"])
def test_a_bad_setting_and_a_bad_node_are_both_found(ending, least):
    env = {**HARMLESS, "NCCL_ALGO": "Tree"}
    cluster = cluster_where(lambda r: "NCCL_ALGO" in r.env or r.machine.name == "n3", ending, 5, env, least)
    advice = cluster.run().recommendation
    assert (advice.unset, advice.exclude, advice.verified_by) == (["NCCL_ALGO"], ["n3"], "gloo")


def test_a_harmless_difference_does_not_shield_a_node_that_hangs():
    cluster = cluster_where(lambda rank: rank.machine.name == "n3", HANG)
    cluster["n2"].env["NCCL_CUMEM_ENABLE"] = "0"
    assessment = cluster.assess()
    assert (assessment.usable, assessment.settings.unset) == (["n1", "n2", "n4"], [])
    first, *later = hangs(assessment)
    assert first is None and sum(later) < 30


def test_a_variable_that_the_advice_had_already_removed_is_named_when_the_job_fails_with_it():
    report = cluster_where(lambda rank: "NCCL_PROTOO" in rank.env, env={"NCCL_PROTOO": "LL"}).run()
    assert alarms(report) == [("settings.suspect", "n1 n2 n3 n4")]
    assert report.findings[0].summary == "all_reduce fails because of NCCL_PROTOO."


@pytest.mark.parametrize(("ending", "code"), [(ERROR, "collective.failed"), (WRONG, "collective.wrong-result")])
def test_a_failure_that_goes_away_by_itself_is_not_blamed_on_a_setting(ending, code):
    attempts = itertools.count()
    cluster = cluster_where(lambda rank: False)
    cluster.endings = lambda ranks: None if next(attempts) else {"n2": ending}
    report = cluster.run()
    assert ([finding.code for finding in report.findings], report.recommendation.unset) == ([code], [])
