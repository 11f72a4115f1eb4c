"""After a failed all_reduce on simulated GPUs."""

import itertools

import pytest

from preflight.model.collective import OPERATIONS
from support.hardware import Box
from support.nics import Card
from support.simulation import Port, Simulation, alarms, machines
from support.simulation.collective import HANG

WRONG = {"status": "wrong", "error": "got 33 in place of 32"}
WITH_RDMA = Box(cards=[Card(f"mlx5_{number}") for number in range(8)])


def nodes(slots):
    return {node for node, _ in slots}


def rounds(report):
    purposes = [attempt.purpose for attempt in report.collectives]
    return sum(purpose != before for before, purpose in zip([None, *purposes], purposes, strict=False))


def test_the_number_of_rounds_does_not_grow_with_the_cluster():
    counts = set()
    for size in (5, 16, 101):
        cluster = Simulation(machines(size))
        cluster.collective = lambda slots, env: HANG if len(slots) > 1 and nodes(slots) & {"n1", "n2"} else None
        report = cluster.run()
        assert alarms(report) == [("collective.timeout", "n1 n2")]
        assert (report.collectives[-1].status, report.collectives[-1].world_size) == ("pass", size - 2)
        assert report.recommendation.env["MASTER_ADDR"] == "10.0.0.3"
        counts.add(rounds(report))
    assert len(counts) == 1


@pytest.mark.parametrize("bad", ["n1", "n2", "n3"])
def test_one_of_three(bad):
    cluster = Simulation(
        machines(3), collective=lambda slots, env: HANG if len(slots) > 1 and bad in nodes(slots) else None
    )
    assert alarms(cluster.run()) == [("collective.timeout", bad)]


def test_a_bad_link_names_both_ends_and_costs_one_node():
    cluster = Simulation(machines(6), collective=lambda slots, env: HANG if nodes(slots) >= {"n3", "n4"} else None)
    report = cluster.run()
    assert (alarms(report), report.recommendation.exclude) == ([("collective.timeout", "n3 n4")], ["n4"])


def test_a_failure_that_no_node_explains_gives_no_recommendation():
    report = Simulation(machines(4), collective=lambda slots, env: HANG if len(slots) > 2 else None).run()
    assert (alarms(report), report.recommendation) == ([("collective.timeout", "n1 n2 n3 n4")], None)


@pytest.mark.parametrize("least", [1, 2])
def test_one_gpu_is_singled_out(gpu_cluster, least):
    cluster = gpu_cluster(Box())
    cluster.collective = lambda slots, env: WRONG if ("n2", 5) in slots and len(slots) >= least else None
    report = cluster.run()
    assert alarms(report) == [("collective.wrong-result", "n2")]
    assert "n2: GPU 5 is at fault" in report.findings[0].evidence


@pytest.mark.parametrize(
    ("fails", "switch", "code", "culprits"),
    [
        (lambda slots: sum(node == "n2" for node, _ in slots) > 1, "NCCL_P2P_DISABLE", "gpu.p2p", "n2"),
        (lambda slots: len(slots) > 8, "NCCL_MNNVL_ENABLE", "gpu.p2p", "n1 n2 n3 n4"),
        (lambda slots: len(nodes(slots)) > 1 and "n2" in nodes(slots), "NCCL_NET_GDR_LEVEL", "rdma.gpudirect", "n2"),
        (lambda slots: len(nodes(slots)) > 1, "NCCL_NET", "rdma.path", "n1 n2 n3 n4"),
    ],
)
def test_a_setting_that_separates_causes_is_a_diagnosis_and_not_the_advice(gpu_cluster, fails, switch, code, culprits):
    cluster = gpu_cluster(WITH_RDMA)
    cluster.collective = lambda slots, env: HANG if fails(slots) and switch not in env else None
    report = cluster.run()
    assert alarms(report) == [(code, culprits)]
    assert f"export {switch}=" in report.findings[0].fix
    assert not report.recommendation or switch not in report.recommendation.env


def test_a_failed_ranks_log_names_the_cause_once(gpu_cluster):
    cluster = gpu_cluster(Box())
    cluster["n3"].shm_free = 64 << 20
    line = "n3:9:9 [0] shm.cc:87 NCCL WARN Error while creating shared memory segment /dev/shm/nccl-Xq3 (size 9637888)"
    failure = {"status": "error", "error": "DistBackendError: NCCL error: unhandled system error", "log": [line]}
    cluster.collective = lambda slots, env: failure if sum(node == "n3" for node, _ in slots) > 2 else None
    report = cluster.run()
    assert (report.verdict, alarms(report)) == ("fail", [("shm.small", "n3")])


def test_what_nccl_did_outranks_the_model(gpu_cluster):
    cluster = gpu_cluster(Box())
    cluster["n2"].ports.append(Port("cni0", "10.244.0.1/24", None))
    report = cluster.run()
    assert (report.verdict, alarms(report)) == ("warn", [("ifname.unreachable", "n2")])
    cluster.collective = lambda slots, env: None if "NCCL_SOCKET_IFNAME" in env else HANG
    report = cluster.run()
    assert (report.verdict, alarms(report)) == ("fail", [("ifname.unreachable", "n2")])
    assert report.recommendation.verified_by == "nccl"


def test_a_failure_that_only_the_jobs_settings_have_is_still_a_failure():
    report = Simulation(
        machines(3, lambda n: [Port("ib0", f"10.1.0.{n}/24", "fabric", gbps=100)]),
        collective=lambda slots, env: None if env else HANG,
    ).run()
    assert alarms(report) == [("collective.timeout", "n1 n2 n3")]
    assert report.findings[0].mended


def test_a_cure_that_costs_nothing_is_recommended(gpu_cluster):
    cluster = gpu_cluster(Box(gpus=2))
    cluster.collective = lambda slots, env: None if len(slots) < 2 or "NCCL_CUMEM_HOST_ENABLE" in env else HANG
    report = cluster.run()
    assert alarms(report) == [("shm.cumem", "n1 n2 n3 n4")]
    advice = report.recommendation
    assert (advice.env["NCCL_CUMEM_HOST_ENABLE"], advice.exclude, advice.verified_by) == ("0", [], "nccl")


def test_a_cause_in_the_log_outranks_a_setting_that_would_hide_it(gpu_cluster):
    warning = (
        "n1:9:9 [0] mnnvl.cc:74 NCCL WARN MNNVL (cliqueSize 8) is available but not working on this system. "
        "Check the IMEX channel configuration (/dev/nvidia-caps-imex-channels). "
        "Set NCCL_MNNVL_ENABLE=0 to ignore this issue."
    )
    failure = {"status": "error", "error": "NCCL error: unhandled system error", "log": [warning]}
    cluster = gpu_cluster(Box(gpus=4), size=2)
    avoids = {"NCCL_P2P_DISABLE", "NCCL_MNNVL_ENABLE"}
    cluster.collective = lambda slots, env: None if len(slots) < 2 or avoids & env.keys() else failure
    (finding,) = cluster.run().findings
    assert "imex" in finding.fix.lower()
    assert "NCCL_P2P_DISABLE" not in finding.fix


@pytest.mark.parametrize(
    ("ending", "shown"),
    [
        ({"error": "torch.AcceleratorError: CUDA error: out of memory", "address_space": 200 << 30}, "ulimit -v"),
        ({"error": "Last error:\nFailed to open libnvidia-ml.so.1"}, "libnvidia-ml"),
        ({"error": "n2:1:1 [0] misc/socket.cc:552 NCCL WARN Call to socket failed: Too many open files"}, "ulimit -n"),
    ],
)
def test_a_fault_of_the_container_is_not_sent_for_hardware_checks(gpu_cluster, ending, shown):
    cluster = gpu_cluster(Box(gpus=1))
    cluster.endings = lambda ranks: {
        r.machine.name: {"status": "error", **ending} for r in ranks if r.machine.name == "n2"
    }
    (finding,) = cluster.run().findings
    assert (finding.nodes, "hardware" in finding.fix) == (["n2"], False)
    assert shown in finding.summary + finding.fix


def test_software_that_differs_is_suspected_before_hardware():
    cluster = Simulation(machines(4), collective=lambda slots, env: HANG if "n2" in nodes(slots) else None)
    cluster["n2"].torch = {"version": "2.8.0", "cuda": ""}
    assert cluster.run().findings[0].fix.startswith("Install the same versions")


@pytest.mark.parametrize("attempts_before_loss", range(1, 7))
@pytest.mark.parametrize("recurs", [True, False])
def test_a_wrong_result_is_not_forgotten_when_another_node_is_lost(attempts_before_loss, recurs):
    cluster, attempts = Simulation(machines(5)), itertools.count(1)

    def endings(ranks):
        number = next(attempts)
        if number == attempts_before_loss:
            cluster["n4"].dies_at = "collective.stop"
        return {r.machine.name: WRONG for r in ranks if r.machine.name == "n2" and (recurs or number == 1)}

    cluster.endings = endings
    report = cluster.run()
    assert ("collective.wrong-result", "n2") in alarms(report)
    assert set(report.recommendation.exclude) - {"n4"} == {"n2"}
    assert report.recommendation.verified_by == "gloo"


def test_a_torch_process_that_fails_during_the_search_blames_no_node():
    cluster = Simulation(machines(4))

    def collective(slots, env):
        cluster["n1"].raises_at = "collective.run"
        return HANG if "n3" in nodes(slots) else None

    cluster.collective = collective
    assert alarms(cluster.run()) == [("collective.timeout", "n3"), ("check.incomplete", "n1")]


@pytest.mark.parametrize("options", [{"rendezvous": "c10d"}, {"master_addr": "nowhere.test"}])
def test_a_pass_does_not_vouch_for_a_rendezvous_that_it_did_not_use(options):
    report = Simulation(machines(3)).run(**options)
    assert [attempt.purpose for attempt in report.collectives] == ["with the job's settings but not its rendezvous"]


@pytest.mark.parametrize(
    ("size", "torch", "left_out"),
    [(3, "2.9.1", set()), (3, "2.1.0", {"reduce_scatter"}), (65, "2.9.1", {"all_to_all"})],
)
def test_collectives_are_left_out_where_torch_lacks_them_or_they_cost_too_much(size, torch, left_out):
    cluster = Simulation(machines(size))
    cluster["n2"].torch = {"version": torch, "cuda": ""}
    (attempt,) = cluster.assess(mesh="sampled").view.observations.attempts
    assert set(OPERATIONS) - set(attempt.group.operations) == left_out


def test_hardware_is_not_suspected_where_every_node_fails_by_itself():
    (finding,) = Simulation(machines(3), collective=lambda slots, env: HANG).run().findings
    assert (finding.action, "hardware" in finding.fix) == ("configure", False)
