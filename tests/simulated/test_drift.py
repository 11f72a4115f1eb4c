"""What `diff` and the drain list say of real reports."""

from preflight.hosts import Host, load_hosts
from preflight.render.changes import render_changes
from preflight.render.hostfile import render_bad_hosts
from preflight.report.compare import compare
from preflight.saved import load_report
from support.sample_reports import to_json
from support.simulation import Simulation, machines


def saved(cluster, path):
    path.write_text(to_json(cluster.run(sweep=True, backend="none")))
    return load_report(path)


def test_drift_and_rising_counters_are_listed(tmp_path):
    cluster = Simulation(machines(3))
    old = saved(cluster, tmp_path / "old.json")
    assert compare(old, old).drift == []
    cluster["n1"].env = {"NCCL_DEBUG": "WARN"}
    cluster["n2"].limits = cluster["n2"].limits | {"files": 4096}
    cluster["n3"].ports = machines(9)[-1].ports
    for machine in cluster.machines:
        machine.ports[0].mtu = 9000
    cluster.counters = lambda node, link: {"carrier_changes": 6 if node == "n2" else 2}
    new = saved(cluster, tmp_path / "new.json")
    new.nodes[1].facts["shm"]["total"] = 2 << 30
    text = render_changes(compare(old, new))
    for line in (
        "NCCL_DEBUG: none -> WARN  n1",
        "MTU of eth0: 1500 -> 9000  n[1-3]",
        "open-file limit: 65536 -> 4096  n2",
        "/dev/shm: 64.0 GiB -> 2.0 GiB  n2",
        "addresses of eth0: 10.0.0.3/16 -> 10.0.0.9/16  n3",
        "n2 eth0: carrier_changes +4",
    ):
        assert line in text


def test_the_drain_list_holds_dead_and_slow_nodes_and_reads_as_a_host_file(tmp_path):
    cluster = Simulation(machines(6), link=lambda *ends: {"gbps": 1.0} if "n5" in ends else {})
    cluster["n2"].down = "ssh.unreachable"
    cluster["n3"].nccl_conf = "NCCL_SOCKET_IFNAME=bond7\n"  # a setting fixes this one
    text = render_bad_hosts(cluster.run(sweep=True), [Host(machine.name) for machine in cluster.machines])
    assert text == "n2  # ssh.unreachable: No SSH connection\nn5  # link.slow: A link is slow\n"
    (tmp_path / "bad.txt").write_text(text)
    assert [host.name for host in load_hosts(str(tmp_path / "bad.txt"), ()).hosts] == ["n2", "n5"]
