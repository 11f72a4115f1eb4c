"""No setting that costs speed is applied unasked, and a setting of the user's that works stays as it is."""

import pytest

from preflight.launch.start import settings_obstacle
from preflight.render.ending import ending
from support.hardware import Box
from support.nics import Card
from support.simulation import Port, Simulation, alarms, machines


def with_fabric(size, gbps=100, name="ib0"):
    return Simulation(machines(size, lambda number: [Port(name, f"10.1.0.{number}/24", "fabric", gbps=gbps)]))


def firewall(cluster):
    cluster.firewall = lambda source, target, port: "dropped" if (target, port.switch) == ("n2", "fabric") else None


def closed_band(cluster):
    cluster.port_filter = lambda source, target, port, number: (
        "refused" if (target, port.switch) == ("n2", "fabric") and 50000 <= number <= 56000 else None
    )


def dead_switch_port(cluster):
    cluster["n2"].ports[1].switch = "nowhere"


def address_taken_off(cluster):
    del cluster["n2"].ports[1]


@pytest.mark.parametrize("plant", [firewall, closed_band, dead_switch_port, address_taken_off])
def test_a_fault_on_the_fast_network_gives_two_ways_on(plant, monkeypatch):
    monkeypatch.setattr("sys.argv", ["preflight", "run", "--hosts", "a b.txt", "--", "train"])
    plant(cluster := with_fabric(4))
    report = cluster.run()
    (cost,) = report.recommendation.costs
    assert "about 10 times slower" in cost
    assert report.recommendation.exclude_to_keep_speed == ["n2"]
    lines = settings_obstacle(report, strict=False, allow_slower=False).splitlines()
    assert "  preflight run --exclude n2 --hosts 'a b.txt' -- train" in lines
    assert "  preflight run --allow-slower --hosts 'a b.txt' -- train" in lines
    assert settings_obstacle(report, strict=False, allow_slower=True) == ""
    assert "fix every failure" not in " ".join(line.plain for line in ending(report, 80)[-1])


@pytest.mark.parametrize(
    ("plant", "size"), [(firewall, 4), (closed_band, 4), (dead_switch_port, 4), (firewall, 2), (closed_band, 2)]
)
def test_a_network_that_is_nearly_as_fast_costs_nothing(plant, size):
    plant(cluster := with_fabric(size, gbps=18))
    report = cluster.run()
    assert (report.recommendation.env["NCCL_SOCKET_IFNAME"], report.recommendation.costs) == ("eth0", [])
    assert settings_obstacle(report, strict=False, allow_slower=False) == ""


@pytest.mark.parametrize("size", [2, 4])
def test_a_dead_network_of_unknown_speed_is_not_left_unasked(size):
    cluster = with_fabric(size)
    for machine in cluster.machines:
        machine.ports[1].switch = f"only {machine.name}"
    advice = cluster.run().recommendation
    assert "may be slower" in advice.costs[0]
    assert advice.exclude_to_keep_speed == []


@pytest.mark.parametrize("address", ["172.17.0.1/16", "172.17.{}.1/24"])
def test_leaving_docker0_costs_nothing(address):
    cluster = Simulation(machines(3, lambda number: [Port("docker0", address.format(number), None)]))
    report = cluster.run(env={"NCCL_SOCKET_IFNAME": "docker0"})
    assert (report.verdict, report.recommendation.costs) == ("fail", [])


def test_moving_gloo_counts_where_gloo_carries_the_data():
    firewall(cluster := with_fabric(4, name="eth1"))
    report = cluster.run(backend="gloo", env={"NCCL_SOCKET_IFNAME": "eth0", "GLOO_SOCKET_IFNAME": "eth1"})
    assert report.recommendation.exclude_to_keep_speed == ["n2"]


@pytest.mark.parametrize("value", ["eth0", "eth1", "eth1,eth0"])
@pytest.mark.parametrize("name", ["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"])
def test_a_working_setting_is_kept(name, value):
    report = with_fabric(3, gbps=13, name="eth1").run(env={name: value})
    assert (alarms(report), report.recommendation.env[name], report.recommendation.node_env) == ([], value, {})


def test_one_node_with_a_wrong_setting_joins_the_network_of_the_others():
    cluster = with_fabric(3, gbps=13, name="eth1")
    for machine in cluster.machines:
        machine.env = {"NCCL_SOCKET_IFNAME": "nope" if machine.name == "n3" else "eth1"}
    advice = cluster.run().recommendation
    assert (advice.env["NCCL_SOCKET_IFNAME"], advice.node_env) == ("eth1", {})


def test_a_node_that_no_setting_helps_gives_a_command_without_it(monkeypatch):
    monkeypatch.setattr("sys.argv", ["preflight", "env", "--env", "HF_TOKEN=hunter2hunter2"])
    cluster = Simulation(machines(3), firewall=lambda source, target, port: "dropped" if target == "n3" else None)
    reason = settings_obstacle(cluster.run(), strict=False, allow_slower=True)
    assert "no setting fixes link.blocked" in reason
    assert "  preflight env --exclude n3 --env HF_TOKEN=" in reason
    assert "hunter2" not in reason


def test_a_secret_setting_is_named_and_not_shown():
    advice = Simulation(machines(2)).run(env={"NCCL_PLUGIN_TOKEN": "hunter2hunter2"}).recommendation
    assert (advice.hidden_env, "NCCL_PLUGIN_TOKEN" in advice.env) == (["NCCL_PLUGIN_TOKEN"], False)


def test_rdma_is_not_turned_off_unasked(gpu_cluster):
    report = gpu_cluster(Box(cards=[Card("mlx5_0")]), 2, n2=Box()).run(backend="none")
    assert (report.recommendation.env["NCCL_NET"], report.recommendation.exclude_to_keep_speed) == ("Socket", ["n2"])
    assert "cost speed" in settings_obstacle(report, strict=False, allow_slower=False)


@pytest.mark.parametrize(("off_fabric", "off_lan"), [("n1", "n3"), ("n3", "n1"), ("n1", "n2"), ("n2", "n4")])
def test_moving_only_some_nodes_off_the_fast_network_costs_speed(off_fabric, off_lan):
    cluster, closed = with_fabric(4), {(off_fabric, "fabric"), (off_lan, "lan")}
    cluster.firewall = lambda source, target, port: "dropped" if (target, port.switch) in closed else None
    assert "cost speed" in settings_obstacle(cluster.run(), strict=False, allow_slower=False)
