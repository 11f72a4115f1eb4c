"""The choice of settings, and the rules about settings and limits, on simulated nodes."""

import re

import pytest

from preflight.checks.job.settings import intended_name
from preflight.model.nccl.settings import integer
from support.simulation import Port, Simulation, alarms, machines


def second_network(gbps):
    return Simulation(machines(4, lambda number: [Port("eth1", f"10.1.0.{number}/24", "second", gbps=gbps)]))


def test_equal_rails_are_all_recommended():
    report = second_network(gbps=9).run()
    assert alarms(report) == []
    assert report.recommendation.env["NCCL_SOCKET_IFNAME"] == "eth0,eth1"


def test_a_setting_that_picks_the_slow_network_warns():
    report = second_network(gbps=100).run(env={"NCCL_SOCKET_IFNAME": "eth0"})
    assert alarms(report) == [("ifname.slow", "n1 n2 n3 n4")]
    assert (report.recommendation.env["NCCL_SOCKET_IFNAME"], report.findings[0].mended) == ("eth0", False)
    assert "eth1" in " ".join([report.findings[0].fix, *report.findings[0].evidence])


def test_more_nodes_outrank_more_speed_and_an_unused_fault_is_information():
    cluster = second_network(gbps=100)
    cluster.firewall = lambda source, target, port: "dropped" if (target, port.name) == ("n2", "eth1") else None
    report = cluster.run(env={"NCCL_SOCKET_IFNAME": "eth0"})
    assert [(finding.code, finding.severity) for finding in report.findings] == [("link.blocked", "info")]
    assert report.recommendation.env["NCCL_SOCKET_IFNAME"] == "eth0"


def test_a_network_that_some_nodes_lack():
    cluster = Simulation(machines(4, lambda number: [Port("ib0", f"10.1.0.{number}/24", "fabric")] * (number < 3)))
    report = cluster.run()
    assert (alarms(report), report.recommendation.exclude) == ([("ifname.unreachable", "n1 n2")], [])


def test_values_differ_per_node_when_no_single_one_fits():
    cluster = Simulation(machines(3, lambda number: [Port("eth1", f"192.168.{number}.1/24", None)]))
    cluster["n2"].ports[0].name, cluster["n2"].ports[1].name = "eth1", "eth0"
    advice = cluster.run().recommendation
    assert advice.env["NCCL_SOCKET_IFNAME"] == "=eth0"
    assert advice.node_env == {"n2": {"GLOO_SOCKET_IFNAME": "eth1", "NCCL_SOCKET_IFNAME": "=eth1"}}


def test_under_gloo_nccls_rules_only_warn_and_a_missing_gloo_interface_always_fails():
    cluster = Simulation(machines(2))
    assert cluster.run(backend="gloo", env={"NCCL_SOCKET_IFNAME": "ib"}).verdict == "warn"
    assert cluster.run(backend="none", env={"NCCL_SOCKET_IFNAME": "ib"}).verdict == "fail"
    assert cluster.run(backend="gloo", env={"GLOO_SOCKET_IFNAME": "eth"}).verdict == "fail"
    assert cluster.run(backend="none", env={"GLOO_SOCKET_IFNAME": "eth"}).verdict == "fail"


def test_a_family_that_no_interface_has_is_taken_away():
    report = Simulation(machines(2)).run(env={"NCCL_SOCKET_FAMILY": "AF_INET6"})
    assert alarms(report) == [("ifname.no-match", "n1 n2")]
    assert report.recommendation.unset == ["NCCL_SOCKET_FAMILY"]


def test_each_setting_is_shown_with_its_source_and_the_first_assignment_wins():
    conf = "NCCL_DEBUG=WARN\nNCCL_DEBUG=INFO\nNCCL_ALGO=Tree\n#NCCL_PROTO=LL\n"
    cluster = Simulation(machines(2, nccl_conf=conf, env={"NCCL_IB_TC": "106", "NCCL_API_TOKEN": "hunter2"}))
    report = cluster.run(env={"NCCL_ALGO": "Ring"}, forwarded={"NCCL_CROSS_NIC": "1"})
    assert {setting.name: (setting.value, setting.source) for setting in report.nodes[0].settings} == {
        "NCCL_IB_TC": ("106", "the node's environment"),
        "NCCL_API_TOKEN": ("<hidden>", "the node's environment"),
        "NCCL_CROSS_NIC": ("1", "your shell"),
        "NCCL_ALGO": ("Ring", "--env"),
        "NCCL_DEBUG": ("WARN", "/etc/nccl.conf"),
    }
    assert report.recommendation.env["NCCL_CROSS_NIC"] == "1"
    assert "hunter2" not in repr(report)


@pytest.mark.parametrize(
    ("conf", "shown"),
    [
        ("NCCL_SOCKET_IFNAMES=eth0", "probably NCCL_SOCKET_IFNAME"),
        ("NCCL_DISABLE_P2P=1", "probably NCCL_P2P_DISABLE"),
        ("export NCCL_DEBUG=INFO", "'export NCCL_DEBUG'"),
        ("NCCL_SOCKET_IFNAME=eth0, eth1", "' eth1' is taken as a literal name"),
        ("NCCL_IB_DISABLE=true", "reads as 0"),
        ("NCCL_ALGO=Ring", "most nodes: NCCL_ALGO is not set"),
    ],
)
def test_suspect_settings(conf, shown):
    cluster = Simulation(machines(3))
    cluster["n2"].nccl_conf = conf + "\n"
    report = cluster.run()
    assert (report.verdict, alarms(report)) == ("warn", [("settings.suspect", "n2")])
    assert shown in " ".join(report.findings[0].evidence)


@pytest.mark.parametrize(("name", "value"), [("NCCL_HOSTID", "same"), ("NCCL_COMM_ID", "10.0.9.9:1234")])
def test_dangerous_settings_fail_and_are_unset(name, value):
    report = Simulation(machines(3)).run(env={name: value})
    assert (report.verdict, alarms(report)) == ("fail", [("settings.suspect", "n1 n2 n3")])
    assert report.recommendation.unset == [name]


def test_no_name_that_a_real_nccl_knows_is_called_misspelt(nccl_wheels):
    library = next(list(nccl_wheels.values())[-1].rglob("libnccl.so.2")).read_bytes()
    names = {name.decode() for name in re.findall(rb"NCCL_[A-Z0-9_]+(?=\0)", library)}
    assert len(names) > 150
    assert {name: intended_name(name) for name in names if intended_name(name)} == {}


@pytest.mark.parametrize(
    ("text", "value"), [("", 7), ("1", 1), ("0x10", 16), ("010", 8), ("-1", -1), ("true", 0), ("3 #x", 3)]
)
def test_integers_are_read_as_strtoll_does(text, value):
    assert integer(text, 7) == value


def test_limits_are_held_against_the_size_of_the_job():
    cluster = Simulation(machines(3))
    cluster["n1"].limits["files"] = 1024
    cluster["n2"].limits["files"] = 256
    cluster["n3"].limits["ports"] = [50000, 50100]
    assert alarms(cluster.run()) == [("limits.files", "n2"), ("limits.ports", "n3")]


def test_mtus_that_differ_warn():
    cluster = Simulation(machines(3))
    cluster["n3"].ports[0].mtu = 9000
    report = cluster.run()
    assert (report.verdict, alarms(report)) == ("warn", [("link.mtu", "n3")])


def test_when_the_named_master_is_the_bad_node_another_is_chosen():
    cluster = Simulation(machines(3), firewall=lambda source, target, port: "dropped" if target == "n1" else None)
    report = cluster.run(master_addr="n1")
    assert alarms(report) == [("link.blocked", "n1")]
    assert report.recommendation.env["MASTER_ADDR"] == "10.0.0.2"


def test_a_master_address_that_leads_each_node_to_itself():
    report = Simulation(machines(3)).run(master_addr="127.0.0.1")
    assert alarms(report) == [("master.unreachable", "n1")]
    assert report.recommendation.env["MASTER_ADDR"] == "10.0.0.1"


@pytest.mark.parametrize("name", ["NCCL_VERSION", "NCCL_MNNVL_CLIQUE_ID"])
def test_a_variable_that_describes_its_node_may_differ(name):
    cluster = Simulation(machines(3))
    cluster["n2"].env = {name: "2"}
    assert cluster.run().findings == []


def test_a_misspelt_variable_is_not_recommended():
    report = Simulation(machines(2)).run(env={"NCCL_SOCKET_IFNAMES": "eth0"})
    assert alarms(report) == [("settings.suspect", "n1 n2")]
    assert "NCCL_SOCKET_IFNAMES" not in report.recommendation.env
