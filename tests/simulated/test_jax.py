"""JAX's own rule for its address, on simulated nodes."""

from support.simulation import Simulation, alarms, machines


def test_no_setting_is_said_to_fix_a_host_name_on_loopback():
    cluster = Simulation(machines(3))
    assert cluster.run(framework=["jax"]).verdict == "pass"
    cluster["n2"].own_name_is = "127.0.1.1"
    report = cluster.run(framework=["jax"])
    assert ("framework.address", "n2") in alarms(report) and report.recommendation.exclude == ["n2"]
    assert not any(finding.mended for finding in report.findings if finding.code == "framework.address")
