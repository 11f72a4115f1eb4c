"""Sweeps over links that the kernel shapes. Rates are far apart, so that a busy machine changes no verdict."""

from support.lab import Nic


def shaped(lab, size, rate="100mbit", **options):
    lab.cluster(size, **options).start()
    for node in lab.nodes:
        lab.shape(node, "eth0", rate)
    return lab


def sweep(lab, *flags, **options):
    return lab.preflight("--transfer-seconds", "0.5", *flags, verb="sweep", **options)


def test_an_even_cluster_is_measured_both_ways_with_its_cost_said_first(lab):
    outcome = sweep(shaped(lab, 3), "--all-pairs", backend="gloo")
    assert outcome.alarms == []
    assert "loads the links for about" in outcome.stderr
    transfers = outcome.report["networks"][0]["transfers"]
    assert {(t["source"], t["target"]) for t in transfers} == {(a, b) for a in lab.nodes for b in lab.nodes if a != b}
    assert all(0 < transfer["gbps"] < 0.125 for transfer in transfers)
    assert outcome.report["collectives"][-1]["bus_gigabytes_per_second"] > 0
    assert outcome.report["nodes"][0]["checks"]["master"]["status"] == "skipped"


def test_the_slow_direction_is_named_and_the_floor_fails_it(lab):
    shaped(lab, 4).sh(f"tc qdisc replace dev {lab.port('n3', 'eth0')} root tbf rate 10mbit burst 32k latency 50ms")
    outcome = sweep(lab)
    assert (outcome.alarms, outcome.status) == ([("link.slow", "n3")], 0)
    assert [node["checks"]["in"]["detail"] for node in outcome.report["nodes"]] == ["3/3", "3/3", "slow", "3/3"]
    assert outcome.report["findings"][0]["summary"].startswith("Traffic to this node")
    outcome = sweep(lab, "--min-bandwidth", "0.03")
    assert (outcome.alarms, outcome.status) == ([("link.slow", "n3")], 1)


def test_a_slow_uplink_drains_nobody_and_hides_no_slow_node(lab):
    lab.racks(east=[1, 2, 5], west=[3, 4, 6], uplink="30mbit").start()
    for node in lab.nodes:
        lab.shape(node, "eth0", "8mbit" if node == "n4" else "100mbit")
    outcome = sweep(lab, "--bad-hosts", "drain.txt")
    assert sorted(outcome.alarms) == [("link.slow", "n4"), ("link.uplink", "")]
    listed = [line.split()[0] for line in (lab.folder / "drain.txt").read_text().splitlines() if line[0] != "#"]
    assert listed == ["n4"]


def test_a_node_that_drops_some_packets_is_named(lab):
    shaped(lab, 4).send_single_packets("eth0")
    chain = "type filter hook input priority 0; tcp dport != 22 meta length > 1000 numgen inc mod 25 == 0 drop"
    lab.sh(f"nft 'table inet lossy {{ chain input {{ {chain}; }}; }}'", "n2")
    assert sweep(lab).alarms in ([("link.loss", "n2")], [("link.slow", "n2")])


def test_run_recommends_the_network_that_measures_faster(lab):
    shaped(lab, 2, "10mbit", after=lambda number: [Nic("fast0", f"10.2.0.{number}/24", "fabric")])
    outcome = lab.preflight()
    assert outcome.alarms == [("ifname.slow", "n1 n2")]
    assert outcome.report["recommendation"]["env"]["NCCL_SOCKET_IFNAME"] == "fast0"
