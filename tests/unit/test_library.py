"""The report that Python programs get."""

from dataclasses import replace

import pytest

import preflight
from preflight.render.terminal import render_text
from support.sample_reports import healthy, to_json, with_blocked_node


@pytest.fixture
def report(tmp_path):
    (tmp_path / "in.json").write_text(to_json(healthy()))
    return preflight.load_report(tmp_path / "in.json")


def test_a_report_is_ok_unless_it_failed_or_was_interrupted(report):
    assert isinstance(report, preflight.Report)
    assert report.ok and replace(report, verdict="warn").ok
    assert not replace(report, verdict="fail").ok and not replace(report, interrupted=True).ok


def test_good_hosts_keep_their_order(report):
    first, second, *rest = (node.name for node in report.nodes)
    blocked = with_blocked_node(report, second)
    blocked = replace(blocked, recommendation=replace(report.recommendation, exclude=[second]))
    assert blocked.good_hosts == [first, *rest]
    assert replace(report, recommendation=None).good_hosts == []


def test_it_prints_and_saves_as_the_command_does(report, tmp_path):
    report.save(tmp_path / "run.json")
    report.save(str(tmp_path / "run.txt"))
    assert preflight.load_report(tmp_path / "run.json") == report
    assert f"{report}\n" == (tmp_path / "run.txt").read_text() == render_text(healthy())
    with pytest.raises(preflight.InputError, match="cannot tell the format"):
        report.save(tmp_path / "run.pdf")


def test_neither_shows_a_secret(report, tmp_path):
    report = replace(report, notes=["HF_TOKEN=abcdefgh12345"])
    report.save(tmp_path / "run.html")
    assert "abcdefgh" not in str(report) + (tmp_path / "run.html").read_text()
