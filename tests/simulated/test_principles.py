"""What must hold of every verdict, on random clusters with up to three faults at once."""

import copy
import random

import pytest

from preflight.advice.assess import assess
from preflight.launch import start
from preflight.render.shell import proof
from preflight.report.build import build_report
from preflight.report.outcome import fixes_everything, good_nodes, nodes_to_drain
from support.hardware import Box
from support.nics import Card
from support.planters import PLANTERS, everywhere, plant, random_cluster
from support.simulation import Port, Simulation, alarms, machines

ALWAYS_RECOMMENDED = {"NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "MASTER_ADDR", "MASTER_PORT"}


@pytest.fixture(scope="module")
def trials():
    """The seed, the planted faults, the last assessment and the report of each cluster."""
    found = []
    for seed in range(100):
        rng = random.Random(seed)
        cluster = random_cluster(rng, least=9)
        planted = plant(cluster, rng, rng.choices([p for p in PLANTERS if p is not everywhere], k=rng.randint(0, 3)))
        assessment = cluster.assess()
        found.append((seed, planted, assessment, build_report(assessment)))
    return found


def test_the_report_is_a_pure_function_of_the_observations(trials):
    for seed, _, assessment, report in trials[:30]:
        observations = copy.deepcopy(assessment.view.observations)
        before = repr(observations)  # a node's RDMA facts compare by identity, so a copy never equals them
        assert build_report(assess(observations)) == report, f"seed {seed}"
        assert repr(observations) == before, f"seed {seed}"


def test_advice_comes_from_findings(trials):
    for seed, _, _, report in trials:
        advice, findings = report.recommendation, [f for f in report.findings if f.severity != "info"]
        fixes = " ".join(finding.fix for finding in findings)
        assert all(name in fixes for name in {*advice.env, *advice.unset} - ALWAYS_RECOMMENDED), f"seed {seed}"
        assert set(advice.exclude) <= {node for finding in findings for node in finding.nodes}, f"seed {seed}"
        unfit = {*advice.exclude, *nodes_to_drain(report)}
        assert good_nodes(report) == {node.name for node in report.nodes} - unfit, f"seed {seed}"
        failures = [finding for finding in findings if finding.severity == "fail"]
        assert fixes_everything(report) == all(finding.mended for finding in failures), f"seed {seed}"


def test_the_recommendation_holds_no_broken_node_and_every_sound_one(trials):
    for seed, planted, _, report in trials:
        advice = report.recommendation
        assert all(set(fault.culprits) & set(advice.exclude) for fault in planted if fault.excluded), f"seed {seed}"
        assert set(advice.exclude) <= {n for fault in planted if fault.excluded for n in fault.culprits}, f"seed {seed}"
        assert advice.verified_by == "gloo", f"seed {seed}"


def test_no_fault_hides_behind_another_and_no_named_node_looks_healthy(trials):
    for seed, planted, _, report in trials:
        assert (report.verdict == "pass") == (not planted), f"seed {seed}"
        named = {node for _, nodes in alarms(report) for node in nodes.split()}
        assert all(named & set(fault.culprits) for fault in planted if fault.excluded), f"seed {seed}"
        for node in report.nodes:
            if node.name in named:
                assert {check.status for check in node.checks.values()} & {"warn", "fail"}, f"seed {seed}"


def test_every_address_that_a_kept_node_needs_was_probed_or_is_reported(trials):
    for seed, _, assessment, report in trials:
        observations = assessment.view.observations
        for node in assessment.usable:
            for endpoint in assessment.view.jobs[node].needed:
                probes = observations.mesh.get(endpoint, {})
                works = all(source in probes and probes[source].ok for source in assessment.usable)
                assert works or any(f.severity == "fail" for f in report.findings), f"seed {seed}"


CALLS = [
    *("host.facts", "software.describe", "gpus.describe", "rdma.describe", "names.resolve", "listener.listen"),
    *("prober.probe", "listener.hold_master", "collective.load_torch", "listener.reserve_port", "collective.run"),
]


@pytest.mark.parametrize("call", CALLS)
def test_a_reader_that_raises_is_a_warning_and_no_fault_of_the_node(gpu_cluster, call):
    cluster = gpu_cluster(Box(gpus=2, cards=[Card("mlx5_0")]), size=3)
    cluster["n1"].raises_at = call
    report = cluster.run()
    assert report.verdict == "warn"
    assert set(alarms(report)) == {("check.incomplete", "n1")}
    assert "ValueError: planted" in report.findings[0].evidence[0]
    assert report.recommendation.exclude == [] and not nodes_to_drain(report) and "n1" in good_nodes(report)


@pytest.mark.parametrize("call", ["host.facts", "listener.listen", "prober.probe", "main.ping"])
@pytest.mark.parametrize(("size", "buggy"), [(3, "n1"), (3, "n3"), (2, "n1"), (2, "n2"), (2, "n1 n2"), (1, "n1")])
@pytest.mark.parametrize("master", [None, "n1", "10.0.0.1"])
def test_a_node_that_preflight_cannot_check_starts_the_job_unchanged_and_unverified(call, size, buggy, master):
    cluster = Simulation(machines(size))
    for node in buggy.split():
        cluster[node].raises_at = call
    assessment = cluster.assess(master_addr=master)
    report = build_report(assessment)
    assert alarms(report) == [("check.incomplete", buggy)]
    assert not start.obstacle(assessment, report, strict=False, fixed_addr=bool(master), fixed_port=True)
    assert sorted(assessment.job_nodes) == [machine.name for machine in cluster.machines]
    recommended = report.recommendation
    assert (recommended.exclude, recommended.unchecked) == ([], buggy.split())
    assert set(recommended.env) == {"MASTER_ADDR", "MASTER_PORT"} and proof(report).startswith("not verified")
    if master:
        assert (recommended.env["MASTER_ADDR"], assessment.job_nodes[0]) == (master, "n1")


def test_moving_off_a_faulty_network_states_its_cost():
    cluster = Simulation(machines(4, lambda number: [Port("ib0", f"10.1.0.{number}/24", "fabric", gbps=1000)]))
    cluster.firewall = lambda *ends: "stalled" if "n3" in ends and ends[-1].name == "ib0" else None
    report = cluster.run()
    assert alarms(report) == [("link.mtu", "n3")]
    (cost,) = report.recommendation.costs
    assert "ib0" in cost and "eth0" in cost and "about 100 times slower" in cost
    assert cost in report.findings[0].fix


def test_a_family_that_works_is_kept_with_no_word():
    cluster = Simulation(machines(3, lambda number: [Port("eth0", f"fd00::{number}/64", "lan")]))
    report = cluster.run(env={"NCCL_SOCKET_FAMILY": "AF_INET6"})
    assert (report.findings, report.recommendation.unset) == ([], [])
