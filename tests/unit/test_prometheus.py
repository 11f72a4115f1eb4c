import json
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from preflight.model.report import Collective, RdmaPair, Transfer
from preflight.render.prometheus import render_prometheus
from support import ROOT
from support.needs import unavailable
from support.sample_reports import MARKUP, bare, healthy, saying, with_blocked_node, with_finding, with_network

LAN = "10.0.0.0/16"


def scrape(report):
    """Values by (metric, *label values), held to what the textfile collector demands."""
    text = render_prometheus(report)
    families = list(text_string_to_metric_families(text))
    samples = [sample for family in families for sample in family.samples]
    values = {(s.name.removeprefix("preflight_"), *s.labels.values()): s.value for s in samples}
    assert text.endswith("\n")
    assert len(values) == len(samples)
    assert len({family.name for family in families}) == len(families)
    assert all(family.type == "gauge" and family.documentation for family in families)
    assert all(sample.timestamp is None for sample in samples)
    return values


def test_a_blocked_node_shows_in_status_findings_and_pairs():
    values = scrape(with_blocked_node(healthy(), "gpu3"))
    assert (values["verdict", "fail"], values["verdict", "pass"]) == (1, 0)
    assert (values["node_status", "gpu3"], values["node_status", "gpu1"]) == (2, 0)
    assert values["node_finding", "gpu3", "link.blocked", "fail"] == 1
    assert values["network_pairs", LAN, "dropped"] == 3
    assert (values["node_failed_pairs", LAN, "gpu3", "in"], values["node_failed_pairs", LAN, "gpu3", "out"]) == (3, 0)


def test_figures_are_in_base_units():
    values = scrape(healthy())
    assert values["node_throughput_bytes_per_second", LAN, "gpu1", "out"] == 3e9
    assert values["node_rtt_seconds", LAN, "gpu1"] == 0.0002
    assert values["bus_bandwidth_bytes_per_second", "nccl"] == 2.75e9
    assert values["run_duration_seconds",] == 12.5


@pytest.mark.parametrize("started", ["2025-03-01T02:00:00Z", "2025-03-01T03:00:00+01:00", "2025-03-01T02:00:00"])
def test_the_time_of_the_run_is_a_metric(started):
    assert scrape(replace(bare(), started=started))["run_timestamp_seconds",] == 1740794400


def test_an_unknown_time_is_left_out():
    assert ("run_timestamp_seconds",) not in scrape(bare())


def test_what_a_report_repeats_gives_one_series():
    report = with_finding(with_finding(healthy(), "gpu.busy", "warn", "gpu1"), "gpu.busy", "warn", "gpu1", "gpu2")
    report = with_network(report, transfers=[Transfer("gpu1", "gpu2", gbps, probe_limited=True) for gbps in (8, 1)])
    smaller = [Collective("nccl", "pass", 2, nodes=n, bus_gigabytes_per_second=9) for n in (["gpu1"], ["gpu1", "gpu2"])]
    values = scrape(replace(report, collectives=report.collectives + smaller))
    assert values["finding_nodes", "gpu.busy", "warn"] == 2
    assert values["network_min_throughput_bytes_per_second", LAN] == 1e9
    assert values["node_probe_limited", LAN, "gpu2", "in"] == 1
    assert values["bus_bandwidth_bytes_per_second", "nccl"] == 2.75e9
    assert values["node_bus_bandwidth_bytes_per_second", "gpu1", "nccl"] == 9e9


def test_text_from_nodes_stays_in_its_label():
    text = MARKUP + '"} 1\nother_metric 1'
    assert scrape(saying(text))["node_status", text] == 2


def test_series_grow_with_nodes_and_not_with_pairs():
    assert len(scrape(healthy(32, 2))) == len(scrape(healthy(32, 31)))
    assert render_prometheus(healthy(4096, 2)).count("\n") < 10 * 4096 + 100


def test_every_metric_is_documented():
    report = with_blocked_node(healthy(), "gpu3")
    alone = Collective("nccl", "pass", 2, nodes=["gpu1"], bus_gigabytes_per_second=9)
    page = (ROOT / "docs" / "reports.md").read_text()
    documented = set(re.findall(r"^\| `preflight_(\w+)`", page, re.MULTILINE))
    write = RdmaPair("gpu1", "mlx5_0", "gpu2", "mlx5_0", "pass", "InfiniBand", gbps=380)
    report.nodes[0] = replace(report.nodes[0], machine="rack1-gpu1")
    report = replace(report, collectives=[*report.collectives, alone], rdma_pairs=[write])
    assert {key[0] for key in scrape(report)} == documented


@pytest.mark.parametrize(
    ("report", "hours", "firing"),
    [
        (healthy(), 1, []),
        (healthy(), 27, ["PreflightSweepIsStale"]),
        (with_blocked_node(healthy(), "gpu3"), 1, ["PreflightNodeFails"]),
        (with_finding(healthy(), "link.slow", "warn", "gpu2"), 1, ["PreflightNodeNeedsAttention"]),
        (with_finding(healthy(), "link.uplink", "warn"), 1, ["PreflightSlowUplink"]),
        (replace(healthy(), interrupted=True), 1, ["PreflightSweepWasInterrupted"]),
    ],
)
def test_the_alert_rules_fire_in_promtool(tmp_path, report, hours, firing):
    if not shutil.which("promtool"):
        unavailable("promtool is not on PATH")
    metrics = render_prometheus(replace(report, started="1970-01-01T00:00:00Z"))  # where promtool's clock starts
    samples = [line.rsplit(" ", 1) for line in metrics.splitlines() if not line.startswith("#")]
    expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
    query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": f"{hours}h"}
    test = {
        "interval": "4m",
        "input_series": [{"series": series, "values": f"{float(value):f}+0x{15 * hours}"} for series, value in samples],
        "promql_expr_test": [query | {"exp_samples": expected}],
    }
    document = {
        "rule_files": [str(ROOT / "examples/preflight-alerts.yml")],
        "evaluation_interval": "4m",
        "tests": [test],
    }
    (tmp_path / "test.yml").write_text(json.dumps(document))
    done = subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
