"""A pulled cable, a dead switch port or a discarding route is the fault of one node, whoever fails with it."""

import pytest

from support.lab import Nic, wait_until
from support.torch_jobs import paste_fix

QUICK = ["--probe-timeout", "0.7"]


def with_fabric(lab, size, name="ib0"):
    return lab.cluster(size, after=lambda number: [Nic(name, f"10.1.0.{number}/24", "fabric")]).start()


def unplug(lab, node, nic):
    lab.unplug(node, nic)
    assert wait_until(lambda: "state DOWN" in lab.sh(f"ip link show {nic}", node))


def drained(outcome):
    return [node for finding in outcome.report["findings"] for node in finding["drain"]]


@pytest.mark.parametrize(
    ("size", "nic", "then", "flags"),
    [
        (4, "ib0", "true", []),
        (2, "ib0", "true", []),
        (3, "eth1", "ip link set eth1 down", ["--env", "NCCL_SOCKET_IFNAME=eth1"]),
        (3, "ib0", "ip address flush dev ib0", []),
    ],
    ids=["cable", "two nodes", "named and set down", "address gone"],
)
def test_the_node_with_no_link_is_the_only_one_blamed(lab, size, nic, then, flags):
    unplug(with_fabric(lab, size, nic), "n2", nic)
    lab.sh(then, "n2")
    outcome = lab.preflight(*QUICK, *flags)
    assert (outcome.alarms, drained(outcome)) == ([("link.blocked", "n2")], ["n2"])
    assert "has no link" in outcome.report["findings"][0]["summary"]


def test_where_most_nodes_have_no_link_they_are_named_and_not_drained(lab):
    with_fabric(lab, 3)
    for node in ("n2", "n3"):
        unplug(lab, node, "ib0")
    outcome = lab.preflight(*QUICK)
    assert (outcome.alarms, drained(outcome)) == ([("link.blocked", "n2 n3")], [])


def test_a_pulled_cable_is_no_firewall_where_other_faults_keep_the_job_on_its_network(lab):
    unplug(with_fabric(lab, 4), "n3", "ib0")
    lab.sh("ip route add blackhole 10.20.0.1/32", "n2")
    findings = lab.preflight(*QUICK).report["findings"]
    assert [(f["nodes"], "no link" in f["summary"]) for f in findings if f["severity"] == "fail"] == [(["n3"], True)]
    assert [f["nodes"] for f in findings if f["code"] == "link.route"] == [["n2"]]


def test_a_switch_port_that_passes_nothing_drains_its_node(lab):
    with_fabric(lab, 3).sh(f"ip link set {lab.port('n3', 'ib0')} nomaster")
    outcome = lab.preflight(*QUICK)
    assert (outcome.alarms, drained(outcome)) == ([("link.blocked", "n3")], ["n3"])
    assert "switch port" in outcome.report["findings"][0]["fix"]


def test_a_cable_that_the_job_does_not_use_is_only_information(lab):
    unplug(with_fabric(lab, 3), "n2", "ib0")
    outcome = lab.preflight(*QUICK, "--env", "NCCL_SOCKET_IFNAME=eth0")
    assert (outcome.alarms, drained(outcome)) == ([], [])
    assert [f["nodes"] for f in outcome.report["findings"] if f["code"] == "link.blocked"] == [["n2"]]


@pytest.mark.parametrize(
    "routes", [["blackhole 10.20.0.3/32"], ["prohibit 10.20.0.3/32", "unreachable 10.20.0.4/31"]], ids=["one", "two"]
)
def test_the_node_that_has_a_discarding_route_is_left_out_and_told_to_delete_it(lab, routes):
    lab.cluster(4).start().sh("\n".join(f"ip route add {route}" for route in routes), "n2")
    outcome = lab.preflight(*QUICK)
    assert (outcome.alarms, outcome.report["recommendation"]["exclude"]) == ([("link.route", "n2")], ["n2"])
    paste_fix(lab, outcome.report["findings"][0])
    assert lab.preflight().alarms == []
