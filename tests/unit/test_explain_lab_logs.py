"""The whole logs of real jobs under Slurm, which tests/record_job_logs.py made. Each is named for its right code."""

import pytest

from preflight.explain import read_text
from preflight.report.explanation import explain, findings_in
from support import DATA

LOGS = sorted((DATA / "explain" / "lab").glob("*.log"))
each_log = pytest.mark.parametrize("log", LOGS, ids=[log.stem for log in LOGS])


def code_of(log):
    return log.stem.partition(".")[2]


@each_log
def test_a_job_gets_its_cause_or_no_alarm(log):
    report = explain([str(log)])
    alarms = [(finding.severity, finding.code) for finding in report.findings if finding.severity != "info"]
    assert alarms == ([] if code_of(log) == "none" else [("fail", code_of(log))])
    assert report.progress or alarms
    assert {node.name for node in report.nodes} <= {"n1", "n2"}
    assert not any("NCCL_DEBUG" in finding.fix for finding in report.findings)


@each_log
def test_lines_may_end_in_a_carriage_return_alone(log):
    reading = read_text(log.read_bytes().decode(errors="replace").replace("\n", "\r"))
    codes = [finding.code for finding in findings_in(reading) if finding.severity != "info"]
    assert (codes or ["none"]) == [code_of(log)]
