"""Who is blamed when network faults come together, and what their fixes say in each place."""

import random

import pytest

from preflight.report.outcome import counts_failed_by_peers, nodes_to_drain
from support.simulation import Port, Simulation, alarms, machines
from support.simulation.host import HostAnswers
from support.simulation.network import NetworkAnswers


def closed_band(nodes):
    return lambda source, target, port, number: "refused" if target in nodes and 50000 <= number < 58000 else None


def change_facts(monkeypatch, change):
    facts = HostAnswers.host_facts
    monkeypatch.setattr(HostAnswers, "host_facts", lambda *given, **named: change(facts(*given, **named)))


def own_cells(report):
    cells = {(node.name, side) for node in report.nodes for side in ("out", "in") if node.checks[side].status == "fail"}
    return cells - counts_failed_by_peers(report)


@pytest.mark.parametrize(
    ("firewall", "expected"),
    [
        (lambda s, t, port: "stalled" if "n3" in (s, t) else None, ("link.mtu", "n3")),
        (lambda s, t, port: "dropped" if t == "n3" else None, ("link.blocked", "n3")),
        (lambda s, t, port: "dropped" if s == "n3" else None, ("link.blocked", "n3")),
        (lambda s, t, port: "dropped" if (s, t) == ("n1", "n3") else None, ("link.blocked", "n1 n3")),
    ],
    ids=["mtu", "inbound", "outbound", "pair"],
)
def test_a_band_that_is_closed_on_all_nodes_hides_no_other_fault(firewall, expected):
    cluster = Simulation(machines(5), firewall)
    cluster.port_filter = closed_band({f"n{n}" for n in range(1, 6)})
    found = alarms(cluster.run(backend="none"))
    assert expected in found and len(found) == 2


def test_with_two_faults_each_node_is_marked_in_its_own_cell():
    report = Simulation(machines(5), lambda s, t, port: "dropped" if t == "n2" or s == "n4" else None).run(
        backend="none"
    )
    assert own_cells(report) == {("n2", "in"), ("n4", "out")}


def test_a_count_that_a_peer_cut_short_does_not_stand_for_a_closed_band():
    cluster = Simulation(machines(5), lambda s, t, port: "dropped" if t == "n4" else None)
    cluster.port_filter = closed_band({"n2"})
    assert own_cells(cluster.run(backend="none")) == {("n2", "in"), ("n4", "in")}


@pytest.mark.parametrize("seed", range(8))
def test_packets_that_go_astray_for_a_shared_mac_blame_no_third_node(monkeypatch, seed):
    rng, twins = random.Random(seed), {"n2", "n4"}

    def inspect(agent, paths):
        return {"macs": {"ib0": "02:00:00:00:00:07" if agent.machine.name in twins else agent.machine.name}}

    monkeypatch.setattr(NetworkAnswers, "routes_inspect", inspect)
    cluster = Simulation(
        machines(5, lambda n: [Port("ib0", f"10.1.0.{n}/24", "fabric")]),
        lambda s, t, port: "dropped" if port.name == "ib0" and {s, t} == twins else None,
    )
    unlucky = rng.choice(["n1", "n3", "n5"])
    cluster.port_filter = lambda s, t, port, number: (
        "dropped" if port.name == "ib0" and s == unlucky and t in twins and number > 50000 else None
    )
    assert alarms(cluster.run(backend="none")) == [("address.duplicate", "n2 n4")]


def test_a_missing_gloo_interface_fails_whatever_the_backend():
    report = Simulation(machines(2)).run(env={"GLOO_SOCKET_IFNAME": "nope"})
    assert (report.verdict, alarms(report)) == ("fail", [("gloo.ifname", "n1 n2")])
    assert report.recommendation.env["GLOO_SOCKET_IFNAME"] == "eth0"


def test_a_lone_node_whose_only_cable_is_out_fails_and_verifies_nothing(monkeypatch):
    def unplugged(facts):
        return facts | {"addresses": [a | {"running": a["interface"] == "lo"} for a in facts["addresses"]]}

    change_facts(monkeypatch, unplugged)
    report = Simulation(machines(1)).run(backend="none")
    assert (report.verdict, alarms(report), report.recommendation) == ("fail", [("link.blocked", "n1")], None)


def test_a_pod_gets_a_network_policy_and_no_sudo(monkeypatch):
    change_facts(monkeypatch, lambda facts: facts | {"place": "pod"})
    (finding,) = (
        Simulation(machines(3), lambda s, t, port: "dropped" if t == "n2" else None).run(backend="none").findings
    )
    assert "kind: NetworkPolicy" in finding.fix and "sudo" not in finding.fix


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"firewalls": ["iptables", "nft"]}, ["sudo iptables -I INPUT", "This assumes iptables"]),
        ({"firewalls": ["nft"]}, ["sudo nft insert rule inet filter input", "sudo nft list chains"]),
        ({"firewalls": ["firewalld"]}, ["sudo firewall-cmd", "--permanent"]),
        ({"firewalls": ["iptables"], "chains": []}, ["No firewall rule here"]),
    ],
)
def test_a_firewall_fix_says_what_it_could_not_see(monkeypatch, answer, words):
    monkeypatch.setattr(NetworkAnswers, "routes_inspect", lambda agent, paths: answer)
    fix = (
        Simulation(machines(3), lambda s, t, port: "dropped" if t == "n2" else None).run(backend="none").findings[0].fix
    )
    assert [word for word in words if word not in fix] == []
    assert len([line for line in fix.splitlines() if line.startswith("  sudo")]) <= 1
    assert max(len(line) for line in fix.splitlines() if line.startswith("  ")) <= 74


@pytest.mark.parametrize(("size", "drained"), [(2, []), (3, ["n2", "n3"])])
def test_a_closed_band_that_may_be_at_either_end_drains_neither(size, drained):
    cluster = Simulation(machines(size), lambda s, t, port: "refused" if s == "n3" else None)
    cluster.port_filter = lambda s, t, port, number: "dropped" if s == "n2" and 48000 < number < 60000 else None
    report = cluster.run(backend="none")
    assert (report.verdict, list(nodes_to_drain(report))) == ("fail", drained)


@pytest.mark.parametrize("outcome", ["stalled", "dropped"])
def test_a_network_that_fails_for_all_who_have_it_drains_nobody(outcome):
    nodes = machines(4, lambda n: [Port("ib0", f"10.1.0.{n}/24", "fabric")] if n > 1 else [])
    report = Simulation(nodes, lambda s, t, port: outcome if port.name == "ib0" else None).run(backend="none")
    assert (report.verdict, nodes_to_drain(report)) == ("fail", {})


def test_a_bad_pair_drains_neither_end_where_both_are_left_out():
    def firewall(source, target, port):
        return "stalled" if "n2" in (source, target) else "refused" if source == "n3" else None

    assert list(nodes_to_drain(Simulation(machines(3), firewall).run(backend="none"))) == ["n2"]
