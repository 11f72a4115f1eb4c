"""JAX's own rule for its address, on simulated nodes."""

import pytest

from support.simulation import Simulation, alarms, machines


def test_no_setting_is_said_to_fix_a_host_name_on_loopback():
    cluster = Simulation(machines(3))
    assert cluster.run(framework=["jax"]).verdict == "pass"
    cluster["n2"].own_name_is = "127.0.1.1"
    report = cluster.run(framework=["jax"])
    assert ("framework.address", "n2") in alarms(report) and report.recommendation.exclude == ["n2"]
    assert not any(finding.mended for finding in report.findings if finding.code == "framework.address")


@pytest.mark.parametrize(
    ("no_proxy", "master", "warns"),
    [("", None, True), ("10.0.0.1", None, False), ("n1", None, True), ("n1", "n1", False)],
)
def test_a_proxy_must_leave_out_the_coordinator(no_proxy, master, warns):
    cluster = Simulation(machines(3, env={"http_proxy": "http://proxy:3128", "no_proxy": no_proxy}))
    assert alarms(cluster.run(framework=["jax"], master_addr=master)) == [("framework.address", "n1 n2 n3")] * warns
