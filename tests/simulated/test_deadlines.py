"""A hang costs one full deadline, and a node that is only slow is never taken for one that hangs."""

import random

import pytest

from preflight.report.build import build_report
from support.hardware import Box
from support.simulation import Port, Simulation, alarms, machines
from support.simulation.collective import HANG, hangs


def endings(hanging=(), slow=(), seconds=40, least=1):
    def of(ranks):
        nodes = {rank.machine.name for rank in ranks}
        delayed = {node: {"active_seconds": seconds} for node in nodes.intersection(slow)}
        return delayed | {node: HANG for node in nodes.intersection(hanging) if len(nodes) >= least}

    return of


@pytest.mark.parametrize("size", [2, 3, 9])
@pytest.mark.parametrize("least", [1, 2])
def test_one_node_that_hangs_costs_one_full_deadline(size, least):
    first, *later = hangs(Simulation(machines(size), endings=endings(["n2"], least=least)).assess())
    assert first is None
    assert all(deadline <= 20 for deadline in later)


def test_a_hang_within_every_node_costs_one_full_deadline(gpu_cluster):
    cluster = gpu_cluster(Box(gpus=4), size=2)
    cluster.collective = lambda slots, env: HANG if len(slots) > 1 and "NCCL_P2P_DISABLE" not in env else None
    assessment = cluster.assess()
    assert alarms(build_report(assessment)) == [("gpu.p2p", "n1 n2")]
    assert hangs(assessment).count(None) == 1


def test_slow_nodes_are_kept_while_the_one_that_hangs_is_found():
    for seed in range(25):
        rng = random.Random(seed)
        cluster = Simulation(machines(rng.randint(3, 7)))
        bad, *others = rng.sample([machine.name for machine in cluster.machines], len(cluster.machines))
        slow = others[: rng.randint(1, len(others))]
        cluster.endings = endings([bad], slow, rng.uniform(5, 55), least=rng.randint(1, 2))
        report = cluster.run()
        assert alarms(report) == [("collective.timeout", bad)], f"seed {seed}"
        assert report.recommendation.verified_by == "gloo", f"seed {seed}"


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("slow", [["n1"], ["n2"], ["n1", "n2", "n3", "n4"]])
def test_a_slow_start_does_not_hide_that_a_setting_causes_the_hang(slow, size):
    cluster, delayed = Simulation(machines(size)), endings(slow=slow)
    cluster["n2"].env = {"NCCL_PROTO": "Simple"}
    cluster.endings = lambda ranks: (
        {"n2": HANG} if len({rank.env.get("NCCL_PROTO") for rank in ranks}) > 1 else delayed(ranks)
    )
    advice = cluster.run().recommendation
    assert (advice.unset, advice.exclude) == (["NCCL_PROTO"], [])


def test_a_slow_start_has_time_to_refute_a_prediction(gpu_cluster):
    cluster = gpu_cluster(Box(gpus=1), extra=lambda number: [Port("cni0", "10.244.0.1/24", None)])
    cluster.endings = endings(slow=["n3"])
    assert cluster.run().verdict == "warn"
