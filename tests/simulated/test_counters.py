"""Carrier changes and error counters, during a sweep and between two."""

import itertools
from collections import defaultdict

import pytest

from preflight.agent.counters import snapshot
from support.hardware import Box
from support.nics import Card
from support.sample_reports import to_json
from support.simulation import Port, Simulation, alarms, machines


def rising(node, link, counter, step):
    """Counters that are high everywhere, of which one rises with each reading."""
    values = defaultdict(lambda: itertools.count(50_000, step))
    return lambda *where: {counter: next(values[where]) if where == (node, link) else 50_000}


def sweep(cluster, **options):
    return cluster.run(sweep=True, backend="none", **options)


@pytest.mark.parametrize(
    ("link", "counter", "step", "expected"),
    [
        ("eth0", "carrier_changes", 2, "link.flapping"),
        ("eth0", "rx_crc_errors", 50, "link.loss"),
        ("eth0", "rx_crc_errors", 1, None),
        ("docker0", "carrier_changes", 2, None),
        ("mlx5_0:1", "link_downed", 1, "link.flapping"),
        ("mlx5_0:1", "symbol_error", 500, "rdma.errors"),
        ("mlx5_0:1", "symbol_error", -500, None),
    ],
)
def test_a_rise_on_a_link_that_the_job_uses_is_a_finding(gpu_cluster, link, counter, step, expected):
    cluster = gpu_cluster(Box(cards=[Card("mlx5_0")]), 3, lambda _: [Port("docker0", "172.17.0.1/16", None)])
    cluster.counters = rising("n2", link, counter, step)
    assert alarms(sweep(cluster)) == ([(expected, "n2")] if expected else [])


def test_probes_that_fail_while_a_link_flaps_are_not_called_a_firewall():
    cluster = Simulation(machines(4), counters=rising("n3", "eth0", "carrier_changes", 2))
    cluster.firewall = lambda source, target, port: "dropped" if "n3" in (source, target) else None
    report = sweep(cluster)
    assert (report.verdict, alarms(report)) == ("fail", [("link.flapping", "n3")])
    assert report.recommendation.exclude == ["n3"]


def test_a_later_sweep_sees_what_happened_in_between_unless_the_node_rebooted(tmp_path):
    cluster = Simulation(machines(3))
    saved = to_json(sweep(cluster)).replace('"started": ""', '"started": "2026-01-01T02:00:00+00:00"')
    cluster.counters = lambda node, link: {"carrier_changes": 8 if node == "n2" else 2}
    (path := tmp_path / "earlier.json").write_text(saved)
    report = sweep(cluster, previous=str(path))
    assert alarms(report) == [("link.flapping", "n2")]
    assert "since the last sweep" in report.findings[0].summary
    path.write_text(saved.replace("boot-n2", "an earlier boot"))
    assert alarms(sweep(cluster, previous=str(path))) == []


def test_the_members_of_a_bond_are_read_and_a_bridge_s_containers_are_not(tmp_path):
    files = ["br0/bridge/x", "br0/lower_bond0", "br0/lower_veth1", "bond0/lower_eno1", "bond0/lower_eno2"]
    files += [f"{name}/carrier_changes" for name in ("br0", "bond0", "veth1", "eno1", "eno2")]
    for name in files:
        (path := tmp_path / "sys/class/net" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("7\n")
    counts = {"carrier_changes": 7}
    assert snapshot(["br0"], [], str(tmp_path)) == {"br0": {"eno1": counts, "eno2": counts}}


def test_a_flap_on_an_unused_interface_does_not_hide_a_firewall():
    cluster = Simulation(machines(4, lambda number: [Port("eth9", f"10.9.{number}.1/24", f"own{number}")]))
    cluster.counters = rising("n3", "eth9", "carrier_changes", 2)
    cluster.firewall = lambda source, target, port: "dropped" if target == "n3" else None
    assert alarms(sweep(cluster, env={"NCCL_SOCKET_IFNAME": "eth0"})) == [("link.blocked", "n3")]


def test_one_end_that_flaps_explains_the_failure_of_a_single_link():
    cluster = Simulation(machines(4), counters=rising("n3", "eth0", "carrier_changes", 2))
    cluster.firewall = lambda source, target, port: "dropped" if (source, target) == ("n1", "n3") else None
    assert alarms(sweep(cluster)) == [("link.flapping", "n3")]
