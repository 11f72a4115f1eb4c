import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from preflight.causes import CODES
from preflight.cli.saved import diff
from preflight.errors import InputError
from preflight.model.report import CHECKS, Member, RdmaPair, Transfer
from preflight.render.changes import render_changes
from preflight.report.compare import SlowedLink, VersionChange, compare
from support.sample_reports import (
    bare,
    healthy,
    to_json,
    with_blocked_node,
    with_checks,
    with_finding,
    with_network,
    with_node,
    with_transfers_from,
)


def named(findings):
    return [(finding.code, finding.nodes) for finding in findings]


def with_collective(report, **changes):
    return replace(report, collectives=[replace(report.collectives[0], **changes)])


@pytest.mark.parametrize("report", [bare(), healthy(), with_blocked_node(healthy(), "gpu3")])
def test_a_report_is_no_worse_than_itself(report):
    changes = compare(report, report)
    assert not (changes.worse or changes.new or changes.mended or changes.unchecked or changes.slowed)
    assert changes.remaining == report.findings


def test_a_finding_is_followed_node_by_node():
    old = with_finding(healthy(), "shm.small", "warn", "gpu1", "gpu2")
    changes = compare(old, with_finding(healthy(), "shm.small", "warn", "gpu2", "gpu3"))
    assert named(changes.mended) == [("shm.small", ["gpu1"])]
    assert named(changes.remaining) == [("shm.small", ["gpu2"])]
    assert named(changes.new) == [("shm.small", ["gpu3"])]
    assert changes.worse


def test_only_a_graver_severity_is_worse():
    warning, failure = (with_finding(healthy(), "link.mtu", severity, "gpu1") for severity in ("warn", "fail"))
    assert named(compare(warning, failure).new) == [("link.mtu", ["gpu1"])]
    eased = compare(failure, warning)
    assert not (eased.worse or eased.new or eased.mended)


def test_new_information_is_shown_and_is_not_worse():
    changes = compare(healthy(), with_finding(healthy(), "rdma.port-down", "info"))
    assert named(changes.new) == [("rdma.port-down", [])]
    assert not changes.worse


@pytest.mark.parametrize("code", [*CODES, "cable.chewed"])
@pytest.mark.parametrize("nodes", [["gpu2"], []])
def test_a_healthy_sweep_clears_every_code(code, nodes):
    old = with_finding(with_transfers_from(healthy(), "gpu2", gbps=6.0), code, "fail", *nodes)
    new = with_checks(healthy(), "gpu2", "pass", "master", detail="file")
    new = replace(new, recommendation=replace(new.recommendation, options=["torchrun --rdzv-backend=c10d"]))
    assert named(compare(old, new).mended) == [(code, nodes)]


def unreachable(name):
    report = with_checks(with_checks(healthy(), name, "skipped", *CHECKS), name, "fail", "ssh")
    return with_finding(report, "ssh.unreachable", "fail", name)


@pytest.mark.parametrize(
    ("code", "new"),
    [
        ("shm.small", healthy(3, 2)),
        ("shm.small", unreachable("gpu4")),
        ("ssh.auth", unreachable("gpu4")),
        ("cable.chewed", unreachable("gpu4")),
        ("shm.small", replace(healthy(), interrupted=True)),
        ("master.port-in-use", with_checks(healthy(), "gpu4", "skipped", "master")),
        ("link.mtu", with_blocked_node(healthy(), "gpu4")),
        ("link.slow", with_network(healthy(), transfers=[])),
        ("link.slow", healthy()),  # as fast as it was, so --min-bandwidth was only left out
        ("rendezvous.file", healthy()),
        ("rendezvous.hostname", healthy()),
        ("torch.missing", with_node(healthy(), "gpu4", versions={})),
        ("collective.timeout", with_collective(healthy(), backend="gloo")),
        ("collective.timeout", with_collective(healthy(), nodes=["gpu1", "gpu2", "gpu3"])),
        ("collective.timeout", with_collective(healthy(), nodes=["gpu4"])),
    ],
)
def test_what_was_not_looked_for_is_not_mended(code, new):
    changes = compare(with_finding(with_collective(healthy(), status="fail"), code, "fail", "gpu4"), new)
    assert changes.mended == []
    assert named(changes.unchecked) == [(code, ["gpu4"])]


def test_another_fault_of_the_host_does_not_hide_a_mended_one():
    new = with_finding(with_checks(healthy(), "gpu1", "fail", "host"), "limits.files", "fail", "gpu1")
    assert named(compare(with_finding(healthy(), "shm.small", "warn", "gpu1"), new).mended) == [("shm.small", ["gpu1"])]


def test_a_slow_pair_is_mended_only_when_that_pair_was_measured_again():
    old = with_finding(healthy(), "link.slow", "warn", "gpu1", "gpu3")
    assert compare(old, healthy()).mended
    assert not compare(old, healthy(partners=1)).mended


def test_nodes_that_came_or_went_are_not_worse():
    grown, shrunk = compare(healthy(4), healthy(6)), compare(healthy(6), healthy(4))
    assert grown.nodes_added == shrunk.nodes_removed == ["gpu5", "gpu6"]
    assert not (grown.worse or shrunk.worse or grown.nodes_removed or shrunk.nodes_added)


def test_a_version_that_was_not_read_has_not_changed():
    new = with_node(healthy(), "gpu4", versions={"torch": ""})
    for name in ("gpu1", "gpu2"):
        new = with_node(new, name, versions={"torch": "2.6.0", "driver": "550.54"})
    assert compare(healthy(), new).versions == [VersionChange("torch", "2.5.1", "2.6.0", ["gpu1", "gpu2"])]


def test_a_link_that_slowed_is_worse_even_on_a_renamed_network():
    changes = compare(healthy(), with_network(healthy(), name="lan", transfers=[Transfer("gpu1", "gpu2", 9.0)]))
    assert changes.slowed == [SlowedLink("lan", "gpu1", "gpu2", 24.0, 9.0)]
    assert (changes.worse, changes.links_compared) == (True, 1)


@pytest.mark.parametrize(
    "changes",
    [
        {"transfers": [Transfer("gpu1", "gpu2", 19.0)]},
        {"transfers": [Transfer("gpu1", "gpu2", 5.0), Transfer("gpu1", "gpu2", 23.0)]},
        {"transfers": [Transfer("gpu1", "gpu2", 5.0, probe_limited=True)]},
        {"transfers": [Transfer("gpu1", "gpu2", 1.0)], "members": dict.fromkeys(["gpu1", "gpu2"], Member("eno1", ""))},
    ],
    ids=["noise", "unconfirmed", "probe-limited", "another-network"],
)
def test_a_lower_figure_is_not_always_a_slower_link(changes):
    assert not compare(healthy(), with_network(healthy(), **changes)).worse


def test_the_text_has_each_kind_of_change():
    old = with_finding(healthy(5), "shm.small", "warn", "gpu1", "gpu2", "gpu5")
    new = with_finding(with_transfers_from(healthy(), "gpu1", gbps=6.0), "link.slow", "warn", "gpu1")
    assert render_changes(compare(old, with_node(new, "gpu3", versions={"nccl": "2.27.5"}))).splitlines() == [
        "New findings",
        "  WARN link.slow  gpu1",
        "    summary of link.slow",
        "",
        "Fixed",
        "  WARN shm.small  gpu[1-2]",
        "",
        "Gone, but not checked again",
        "  WARN shm.small  gpu5",
        "",
        "Nodes removed",
        "  gpu5",
        "",
        "Versions",
        "  nccl 2.21.5 -> 2.27.5  gpu3",
        "",
        "Slower links (3 of 9 compared)",
        "  gpu1 -> gpu2 on 10.0.0.0/16: 24.0 Gb/s -> 6.0 Gb/s (-75%)",
        "  gpu1 -> gpu3 on 10.0.0.0/16: 24.0 Gb/s -> 6.0 Gb/s (-75%)",
        "  gpu1 -> gpu4 on 10.0.0.0/16: 24.0 Gb/s -> 6.0 Gb/s (-75%)",
        "  gpu1 is at one end of each.",
        "",
        "WORSE: 1 finding is new, and 3 links are slower than before.",
        "1 finding is fixed.",
        "The new run could not have seen 1 earlier finding.",
        "The verdict is still warn.",
    ]


def test_many_slower_links_are_cut_short():
    text = render_changes(compare(healthy(40, 30), with_transfers_from(healthy(40, 30), "gpu7", gbps=1.0)))
    assert text.count("gpu7 ->") == 10
    assert "and 20 more" in text


def test_diff_exits_1_only_when_things_got_worse(tmp_path):
    good, bad = tmp_path / "good.json", to_json(with_blocked_node(healthy(), "gpu3"))
    good.write_text(to_json(healthy()))
    worse = CliRunner().invoke(diff, [str(good), "-", "--format", "json"], input=bad, standalone_mode=False)
    assert worse.return_value == 1
    assert json.loads(worse.stdout)["new"][0]["nodes"] == ["gpu3"]
    better = CliRunner().invoke(diff, ["-", str(good)], input=bad, standalone_mode=False)
    assert better.return_value == 0
    assert better.stdout.endswith("no link is slower.\n1 finding is fixed.\nThe verdict went from fail to pass.\n")


def test_diff_reads_stdin_only_once():
    with pytest.raises(InputError, match="only one"):
        CliRunner().invoke(diff, ["-", "-"], catch_exceptions=False)


@pytest.mark.parametrize(
    ("code", "asked", "otherwise"),
    [
        ("gpu.slow", {"command": "sweep"}, {"command": "run"}),
        ("gpu.wrong-result", {"command": "sweep"}, {"command": "run"}),
        ("job.missing", {"required": ["/data", "numpy"]}, {"required": ["numpy"]}),
        ("framework.address", {"frameworks": ["vllm"]}, {"frameworks": ["ray"]}),
        ("rdma.path", {"rdma_pairs": [RdmaPair("gpu4", "mlx5_0", "gpu1", "mlx5_0", "pass")]}, {}),
    ],
)
def test_a_finding_is_mended_only_by_a_run_that_asked_for_its_check(code, asked, otherwise):
    passed = with_checks(healthy(), "gpu4", "pass", *CHECKS)
    old = with_finding(replace(passed, **asked), code, "fail", "gpu4")
    assert named(compare(old, replace(passed, **asked)).mended) == [(code, ["gpu4"])]
    assert named(compare(old, replace(passed, **otherwise)).unchecked) == [(code, ["gpu4"])]
