"""A node that is checked again passes, and counts as fixed, only if the new run could have seen its fault."""

from dataclasses import replace

import pytest

from preflight.render.changes import render_changes
from preflight.report.compare import compare
from support.sample_reports import to_json
from support.simulation import Port, Simulation, alarms, machines


def sweep(names, previous=None, **faults):
    nodes = machines(4, lambda number: [Port("docker0", "172.17.0.1/16", None)])
    cluster = Simulation([machine for machine in nodes if machine.name in names.split()], **faults)
    return replace(cluster.run(sweep=True, backend="none", previous=previous), started="2024-05-01T01:00:00Z")


ALL = "n1 n2 n3 n4"
FIREWALL = {"firewall": lambda source, target, port: "dropped" if target == "n3" != source else None}
ONE_PAIR = {"firewall": lambda source, target, port: "dropped" if (source, target) == ("n1", "n3") else None}
SLOW = {"link": lambda *ends: {"gbps": 1.0} if "n3" in ends else {}}
SLOW_OUT = {"link": lambda source, target: {"gbps": 1.0} if source == "n3" else {}}
LOSSY = {"link": lambda *ends: {"retransmitted": 9000} if "n3" in ends else {}}


@pytest.mark.parametrize(
    ("faults", "names"),
    [(FIREWALL, "n3"), (ONE_PAIR, "n2 n3 n4"), (SLOW, "n3"), (SLOW, "n1 n3"), (SLOW_OUT, "n1 n3"), (LOSSY, "n1 n3")],
)
def test_a_fault_that_is_still_there_is_never_called_fixed(faults, names):
    old = sweep(ALL, **faults)
    assert alarms(old)
    assert compare(old, sweep(names, **faults)).mended == []


@pytest.mark.parametrize("faults", [FIREWALL, ONE_PAIR, SLOW, SLOW_OUT, LOSSY])
def test_one_peer_is_enough_to_show_a_repair(faults):
    changes = compare(sweep(ALL, **faults), sweep("n1 n3"))
    assert changes.mended
    assert (changes.unchecked, changes.worse) == ([], False)


def test_a_lone_node_does_not_pass_its_links():
    assert alarms(sweep("n3")) == [("check.incomplete", "n3")]
    report = Simulation(machines(1)).run()
    assert (report.verdict, report.nodes[0].checks["in"].status) == ("pass", "skipped")


@pytest.mark.parametrize(("names", "faults"), [("n1 n3", SLOW), (ALL, {"link": lambda *ends: {"gbps": 1.0}})])
def test_an_earlier_sweep_shows_that_all_links_are_slow(tmp_path, names, faults):
    (path := tmp_path / "earlier.json").write_text(to_json(sweep(ALL, **SLOW)))
    report = sweep(names, str(path), **faults)
    assert (alarms(report), report.findings[0].drain) == ([("link.slow", names)], [])
    assert sweep(names, str(path)).findings == []


def test_the_summary_says_why_a_run_that_passes_is_worse():
    new = sweep(ALL, link=lambda *ends: {"gbps": 6.5} if ends == ("n1", "n2") else {})
    assert render_changes(compare(sweep(ALL, **SLOW), new)).splitlines()[-3:] == [
        "WORSE: 1 link is slower than before.",
        "1 finding is fixed.",
        "The new run passed by itself: only the comparison shows this.",
    ]


def test_a_slow_node_with_one_peer_is_no_plain_pass():
    assert "the speed was compared with no other" in sweep("n1 n3", **SLOW).untested
    assert "the speed was compared with no other" not in sweep(ALL).untested
