"""A finding names the pod and its machine. Drain lists and commands name the machine."""

from preflight.hosts import Host
from preflight.model.report import Node
from preflight.render.hostfile import render_bad_hosts
from preflight.render.html import render_html
from preflight.render.prometheus import render_prometheus
from preflight.render.shell import drain_lines
from preflight.render.terminal import render_text
from support.simulation import Simulation, machines


def swept_pods(*holders, blocked=("n2",)):
    cluster = Simulation(machines(len(holders)), lambda source, target, port: "dropped" if target in blocked else None)
    for pod, holder in zip(cluster.machines, holders, strict=True):
        pod.pod_on = holder
    report = cluster.run(sweep=True, backend="none")
    return report, render_bad_hosts(report, [Host(pod.name) for pod in cluster.machines])


def test_a_pod_is_named_with_its_machine_and_only_the_machine_is_drained():
    report, drain_list = swept_pods("gpu1", "gpu2", "gpu3")
    assert [node.machine for node in report.nodes] == ["gpu1", "gpu2", "gpu3"]
    assert "FAIL link.blocked n2 (gpu2)" in render_text(report)
    assert "n2 (gpu2)" in render_html(report)
    assert 'preflight_node_machine{node="n2",machine="gpu2"} 1' in render_prometheus(report)
    assert drain_lines(report) == ["kubectl cordon gpu2"]
    assert drain_list.startswith("gpu2  # link.blocked") and drain_list.endswith("(pod n2)\n")


def test_a_machine_with_two_bad_pods_is_listed_once():
    report, drain_list = swept_pods("a", "b", "b", "c", "d", "e", blocked=("n2", "n3"))
    assert drain_lines(report) == ["kubectl cordon b"]
    assert len(drain_list.splitlines()) == 1


def test_a_pod_never_stands_in_for_its_unknown_machine():
    report, drain_list = swept_pods("", "", "")
    assert drain_lines(report) == []
    assert drain_list.startswith("# the machine of pod n2")


def test_a_host_is_its_own_machine_unless_it_is_listed_by_address():
    assert Node("gpu1.example.com", "pass", hostname="gpu1").machine == "gpu1.example.com"
    assert Node("10.0.0.1", "pass", hostname="gpu1.example.com").machine == "gpu1"
