"""Logs that hold preflight's report as JSON, or the output of `gate` and `run -- COMMAND`."""

import json
from dataclasses import replace

import pytest

from preflight.gate.verdict import _summary
from preflight.launch.relay import Labeller, Stream
from preflight.launch.start import NOT_STARTED
from preflight.model.report import SCHEMA, Finding, Node, Report
from preflight.render.job_failure import render_job_failure
from preflight.render.terminal import render_text
from support.job_logs import OOM, SYSTEM_ERROR, TRAINING, causes, only, report_on
from support.sample_reports import to_json

FINDING = Finding(
    code="link.blocked",
    severity="fail",
    nodes=["gpu2", "gpu3"],
    summary="The first rank says: CUDA out of memory.",
    evidence=["gpu2: first\nNCCL WARN Call to ibv_reg_mr failed", "gpu1: NCCL INFO comm 0x1 - Init COMPLETE"],
    fix="Open the ports.",
    job_error="NCCL error: unhandled system error",
)
OTHER = replace(FINDING, code="shm.small", severity="warn", summary="A rank may die of a Bus error.")
BLOCKED = [("link.blocked", ["gpu2", "gpu3"])]
STARTED = "preflight: Starting the job with settings that fix link.blocked."
FORMS = {
    "json": lambda report: to_json(report).splitlines(),
    "json on one line": lambda report: [json.dumps(json.loads(to_json(report)))],
    "a worker of gate": lambda report: _summary(report),
    "text": lambda report: render_text(report).splitlines(),
}


def report_of(*findings):
    nodes = [Node(f"gpu{number}", "pass") for number in (1, 2, 3)]
    return Report(SCHEMA, findings[0].severity, nodes, list(findings), None, [])


def relayed(node, *lines):
    return Labeller().label(Stream(node, 1), "".join(f"{line}\n" for line in lines).encode()).decode().splitlines()


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


@pytest.fixture(params=["", " 0: ", "[1,0]<stdout>:", "2026-01-02T03:04:05.000Z "])
def printed(request, form):
    return lambda *findings: [request.param + line for line in ["starting", *form(report_of(*findings))]]


@pytest.mark.parametrize("after", [[], [f"preflight: {NOT_STARTED}: no settings make all the nodes work."]])
def test_a_failure_at_which_the_job_stopped_is_the_cause(printed, after):
    assert causes(*printed(FINDING, OTHER), *after) == BLOCKED
    assert only(*printed(FINDING, OTHER), *after).confidence == "certain"


def test_what_a_report_quotes_is_no_failure(printed, tmp_path):
    assert report_on(tmp_path, printed(OTHER)).findings == []
    assert report_on(tmp_path, [*printed(FINDING, OTHER), *TRAINING]).findings == []


def test_an_error_after_a_report_counts(printed):
    assert only(*printed(OTHER), OOM).code == "gpu.memory"
    assert causes(*printed(FINDING), SYSTEM_ERROR) == BLOCKED


def test_a_failure_that_the_settings_fixed_is_not_the_cause(printed, tmp_path):
    assert report_on(tmp_path, [*printed(FINDING), STARTED]).findings == []
    assert report_on(tmp_path, [STARTED], printed(FINDING)).findings == []
    assert only(*printed(FINDING), STARTED, SYSTEM_ERROR).code == "log.inconclusive"


def test_a_job_that_strict_kept_from_starting_has_failed(printed):
    finding = only(*printed(OTHER), f"preflight: {NOT_STARTED}: there are warnings, and --strict is given.")
    assert "--strict" in finding.evidence[0]


def test_a_node_that_could_not_join_the_gate():
    lines = ["preflight: FAIL on gpu2.", "  master.unresolved: The name did not resolve.", "    Connection refused"]
    assert only(*lines).code == "master.unresolved"


@pytest.mark.parametrize("node", ["gpu2", "head", "Trainer_B"])
def test_the_whole_output_of_run_blames_the_node_of_the_prefix(node):
    output = [*relayed(node, OOM), *relayed("gpu1", SYSTEM_ERROR)]
    explanation = render_job_failure([only(*output)]).splitlines()
    closing = f"preflight: The job failed: {node} exited with status 1."
    assert causes(*FORMS["text"](report_of(FINDING)), STARTED, *output, *explanation, closing) == [
        ("gpu.memory", [node])
    ]


def test_a_line_with_an_unknown_prefix_is_not_put_on_another_node():
    assert causes(*relayed("head", OOM), *relayed("gpu1", SYSTEM_ERROR)) == [("gpu.memory", [])]
