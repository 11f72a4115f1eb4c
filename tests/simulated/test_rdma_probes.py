"""What the RDMA probes conclude, on simulated fabrics."""

import errno

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.simulation import alarms
from support.simulation.fabrics import breaking, cluster, port, ports_of

PINNED = {"NCCL_IB_GID_INDEX": "3"}


def run(made, **options):
    return made.run(**{"backend": "none", **options})


def setting(report, name):
    advice = report.recommendation
    kept = [node.name for node in report.nodes if node.name not in advice.exclude]
    return {node: (advice.env | advice.node_env.get(node, {})).get(name) for node in kept}


@pytest.mark.parametrize("roce", [True, False])
def test_a_healthy_fabric_is_probed_once_between_all_pairs(roce):
    made = cluster(roce=roce)
    report = run(made)
    assert report.findings == []
    along = {(p.source, p.target, p.rail) for p in report.rdma_pairs if p.rail and p.status == "pass"}
    assert len(along) == 4 * 3 * 2
    assert set(made.fabric.sessions.values()) == {1}
    assert report.nodes[0].checks["rdma"].status == "pass"


def test_nothing_is_probed_for_gloo():
    report = run(cluster(), backend="gloo")
    assert report.rdma_pairs == []
    assert report.nodes[0].checks["rdma"].status == "skipped"


@pytest.mark.parametrize(
    ("how", "code"),
    [("dropped", "rdma.path"), ("no-route", "rdma.path"), ("mtu", "link.mtu"), ("corrupt", "rdma.path")],
)
def test_a_node_without_a_working_port_is_left_out(how, code):
    made = cluster()
    made.fabric.path = breaking("n3", how=how)
    report = run(made)
    assert alarms(report) == [(code, "n3")]
    assert report.recommendation.exclude == ["n3"]
    assert "NCCL_IB_HCA" not in report.recommendation.env


@pytest.mark.parametrize("roce", [True, False])
def test_a_bad_port_fails_until_the_job_leaves_its_rail_out(roce):
    made = cluster(roce=roce)
    made.fabric.path = breaking("n2 mlx5_1")
    report = run(made)
    (finding,) = report.findings
    assert (finding.code, finding.severity, finding.nodes, finding.mended) == ("rdma.path", "fail", ["n2"], True)
    assert "mlx5_1" in finding.summary
    assert report.recommendation.env["NCCL_IB_HCA"] == "=mlx5_0"
    assert "50%" in report.recommendation.costs[0]
    assert alarms(run(made, env={"NCCL_IB_HCA": "=mlx5_0"})) == []


def test_each_node_gets_its_own_names_for_the_rails_that_work():
    made = cluster()
    ports_of(made, "n4")[:] = [port("mlx5_0", "10.2.0.4"), port("mlx5_1", "10.1.0.4")]
    made.fabric.path = breaking("n2 mlx5_1")
    assert setting(run(made), "NCCL_IB_HCA") == {"n1": "=mlx5_0", "n2": "=mlx5_0", "n3": "=mlx5_0", "n4": "=mlx5_1"}


def test_nodes_are_left_out_where_their_bad_ports_would_cost_most_rails():
    made = cluster(6, rails=4)
    made.fabric.path = breaking("n1 mlx5_0", "n2 mlx5_1", "n3 mlx5_2")
    report = run(made)
    assert report.recommendation.exclude == ["n1", "n2", "n3"]
    assert "NCCL_IB_HCA" not in report.recommendation.env


def test_one_bad_pair_costs_one_node():
    made = cluster(rails=1)
    made.fabric.path = lambda one, other: "dropped" if (one.node, other.node) == ("n1", "n3") else None
    report = run(made)
    assert alarms(report) == [("rdma.path", "n1 n3")]
    assert report.recommendation.exclude == ["n3"]


@pytest.mark.parametrize("size", [2, 4])
def test_a_rail_that_is_dead_everywhere_is_left_out(size):
    made = cluster(size)
    made.fabric.path = breaking("mlx5_0")
    report = run(made)
    assert [(f.code, len(f.nodes)) for f in report.findings] == [("rdma.path", size)]
    assert (report.recommendation.env["NCCL_IB_HCA"], report.recommendation.exclude) == ("=mlx5_1", [])


@pytest.mark.parametrize("size", [2, 4])
def test_a_fabric_that_is_blocked_everywhere_has_no_recommendation(size):
    made = cluster(size)
    made.fabric.path = lambda one, other: "dropped"
    report = run(made)
    assert [(f.code, f.severity, len(f.nodes)) for f in report.findings] == [("rdma.path", "fail", size)]
    assert report.recommendation is None


@pytest.mark.parametrize(("far", "blamed"), [({"n5", "n6"}, "n5 n6"), ({"n4", "n5", "n6"}, "n1 n2 n3 n4 n5 n6")])
def test_a_split_fabric_keeps_its_larger_side(far, blamed):
    made = cluster(6, roce=False)
    made.fabric.path = lambda one, other: "dropped" if one.node in far and other.node not in far else None
    report = run(made)
    assert alarms(report) == [("rdma.path", blamed)]
    assert set(report.recommendation.exclude) == far


def test_rails_without_routes_between_them_pass_with_advice():
    made = cluster()
    made.fabric.path = lambda one, other: "no-route" if one.device != other.device else None
    report = run(made)
    assert (report.verdict, report.recommendation.env["NCCL_CROSS_NIC"]) == ("pass", "0")
    assert run(made, env={"NCCL_CROSS_NIC": "0"}).findings == []
    assert run(made, env={"NCCL_CROSS_NIC": "1"}).verdict == "warn"


def test_a_failure_that_does_not_come_again_is_not_reported():
    made = cluster()
    made.fabric.path = lambda one, other: (
        "dropped" if made.fabric.sessions[one.node] == 1 and one.node == "n2" else None
    )
    assert run(made).findings == []


@pytest.mark.parametrize("size", [2, 4])
def test_a_pinned_gid_of_another_family_is_unpinned(size):
    made = cluster(size, rails=1)
    ports_of(made, "n2")[0] = port("mlx5_0", "fd77::2", "10.1.0.2")
    report = run(made, env=PINNED)
    assert alarms(report) == [("rdma.gid", "n2")]
    assert (report.recommendation.unset, report.recommendation.exclude) == (["NCCL_IB_GID_INDEX"], [])


def test_an_old_release_gets_an_index_for_each_node():
    made = cluster(3, nccl=21903)
    ports_of(made, "n2")[:] = [port("mlx5_0", "fd77::2", "10.1.0.2"), port("mlx5_1", "fd78::2", "10.2.0.2")]
    report = run(made, env=PINNED)
    assert alarms(report) == [("rdma.gid", "n2")]
    assert setting(report, "NCCL_IB_GID_INDEX") == {"n1": "3", "n2": "5", "n3": "3"}


def test_an_index_that_is_empty_everywhere():
    report = run(cluster(3), env={"NCCL_IB_GID_INDEX": "7"})
    assert alarms(report) == [("rdma.gid", "n1 n2 n3")]
    assert report.recommendation.unset == ["NCCL_IB_GID_INDEX"]


def test_the_default_of_an_old_release_does_not_cross_a_router():
    made = cluster(3, nccl=21903)
    made.fabric.path = lambda one, other: "dropped" if one.gid["type"] != "RoCE v2" else None
    report = run(made)
    assert alarms(report) == [("rdma.gid", "n1 n2 n3")]
    assert report.recommendation.env["NCCL_IB_GID_INDEX"] == "3"


def test_a_stale_first_address_is_passed_over():
    made = cluster(3, rails=1)
    ports_of(made, "n3")[0] = port("mlx5_0", "192.168.9.3", "10.1.0.3")
    made.fabric.path = lambda one, other: "no-route" if ":c0a8:" in one.gid["gid"] else None
    report = run(made)
    assert alarms(report) == [("rdma.gid", "n3")]
    assert setting(report, "NCCL_IB_GID_INDEX") == {"n1": "3", "n2": "3", "n3": "5"}


def test_a_gid_that_no_setting_fixes_leaves_its_node_out():
    made = cluster(3, rails=1)
    ports_of(made, "n1")[0] = port("mlx5_0", "fd77::1", subnet="")
    report = run(made)
    assert alarms(report) == [("rdma.gid", "n1")]
    assert report.recommendation.exclude == ["n1"]


def test_a_setting_that_fails_its_probe_is_not_recommended():
    made = cluster(3, rails=1)
    ports_of(made, "n2")[0] = port("mlx5_0", "fd77::2", "10.1.0.2")
    made.fabric.path = breaking("n2")
    advice = run(made, env=PINNED).recommendation
    assert (advice.unset, advice.exclude) == ([], ["n2"])


def test_a_wrong_gid_does_not_hide_a_dead_node():
    made = cluster(rails=1)
    made.fabric.path = breaking("n4")
    report = run(made, env={"NCCL_IB_GID_INDEX": "7"})
    assert alarms(report) == [("rdma.gid", "n1 n2 n3"), ("rdma.path", "n4")]
    assert (report.recommendation.unset, report.recommendation.exclude) == (["NCCL_IB_GID_INDEX"], ["n4"])


def test_a_management_nic_is_no_alarm_and_no_way_out():
    made = cluster(roce=False)
    for number in range(1, 5):
        ports_of(made, f"n{number}").append(port("mlx5_9", f"10.0.0.{number}", gbps=25.0))
    made.fabric.path = breaking("mlx5_9")
    assert alarms(run(made)) == []
    made.fabric.path = breaking("mlx5_0", "mlx5_1")
    assert run(made).recommendation is None


def test_a_port_that_reaches_no_peer_is_not_a_plain_pass():
    made = cluster(rails=1)
    ports_of(made, "n2").append(port("mlx5_1", "10.2.0.2"))
    made.fabric.path = breaking("mlx5_1")
    report = run(made)
    assert (alarms(report), report.recommendation.env["NCCL_IB_HCA"]) == ([("rdma.path", "n2")], "=mlx5_0")


@pytest.mark.parametrize("step", ["open", "connect", "write", "compare"])
def test_a_hung_library_costs_that_check_and_blames_no_peer(step):
    made = cluster()
    made.fabric.hangs_at["n2"] = step
    report = run(made)
    assert alarms(report) == [("check.incomplete", "n2")]
    assert report.recommendation.exclude == []
    assert {pair.status for pair in report.rdma_pairs} == {"pass"}


@pytest.mark.parametrize(("field", "code"), [("dies_at", "agent.lost"), ("raises_at", "check.incomplete")])
def test_an_agent_that_fails_during_the_probes_blames_no_path(field, code):
    made = cluster()
    setattr(made["n2"], field, "rdma_probe.step")
    assert alarms(run(made)) == [(code, "n2")]


@pytest.mark.parametrize(("memlock", "code"), [(None, "rdma.memory"), (65536, "limits.memlock")])
def test_registration_that_fails(memlock, code):
    made = cluster()
    made["n3"].limits = made["n3"].limits | {"memlock": memlock}
    made.fabric.setup_errors["n3", "mlx5_1"] = ("ibv_reg_mr", errno.ENOMEM)
    report = run(made)
    assert alarms(report) == [(code, "n3")]
    assert (report.verdict, report.recommendation.exclude) == ("fail", ["n3"])


@pytest.mark.parametrize(("nodes", "code"), [("n2", "rdma.mismatch"), ("n1 n2 n3", "rdma.unused")])
def test_a_library_without_the_provider(nodes, code):
    made = cluster(3, rails=1)
    made.fabric.setup_errors = {(node, "mlx5_0"): ("ibv_get_device_list", errno.ENODEV) for node in nodes.split()}
    assert alarms(run(made)) == [(code, nodes)]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.sampled_from([3, 7, 34, 45]).flatmap(
        lambda n: st.tuples(st.just(n), st.sets(st.integers(1, n), min_size=1, max_size=(n - 1) // 2))
    )
)
def test_exactly_the_dead_nodes_are_found_in_two_rounds(case):
    size, numbers = case
    made, dead = cluster(size), [f"n{number}" for number in sorted(numbers)]
    made.fabric.path = breaking(*dead)
    report = run(made, mesh="sampled")
    assert alarms(report) == [("rdma.path", " ".join(dead))]
    assert report.recommendation.exclude == dead
    assert max(made.fabric.sessions.values()) == 2


def test_a_sampled_port_meets_four_peers():
    report = run(cluster(40, rails=3))
    peers = [pair.target for pair in report.rdma_pairs if (pair.source, pair.rail) == ("n7", "mlx5_2")]
    assert len(set(peers)) == 4


@pytest.mark.parametrize("side", [0, 1])
def test_a_sweep_names_the_port_that_is_slow_in_one_direction(side):
    made = cluster(5)
    made.fabric.gbps = lambda *ends: 190.0 if ends[side][:2] == ("n4", "mlx5_1") else 380.0
    report = run(made, sweep=True)
    assert alarms(report) == [("link.slow", "n4")]
    assert f"mlx5_1 {('sends', 'receives')[side]} 190.0 Gb/s" in report.findings[0].evidence[0]
    assert {pair.gbps for pair in report.rdma_pairs} == {None, 190.0, 380.0}


def test_a_sweep_compares_only_ports_of_one_rate():
    made = cluster()
    for machine in made.machines:
        ports_of(made, machine.name)[1]["gbps"] = 200.0
    made.fabric.gbps = lambda sender, receiver: 190.0 if sender.device == "mlx5_1" else 380.0
    assert alarms(run(made, sweep=True)) == []


def test_a_sweep_sends_no_load_through_a_busy_node(monkeypatch):
    monkeypatch.setattr("preflight.survey.rdma.idle_nodes", lambda observations: ["n1", "n3", "n4"])
    report = run(cluster(), sweep=True)
    assert {node for pair in report.rdma_pairs if pair.gbps for node in (pair.source, pair.target)} == {
        "n1",
        "n3",
        "n4",
    }
    assert any(pair.source == "n2" and pair.status == "pass" for pair in report.rdma_pairs)


def test_a_sweep_reports_a_fabric_that_carries_nothing_under_load():
    made = cluster(2)
    made.fabric.gbps = lambda sender, receiver: 0.0
    assert alarms(run(made, sweep=True)) == [("link.slow", "n1 n2")]
