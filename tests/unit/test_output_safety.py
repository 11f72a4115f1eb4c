"""No command loses a file or shows a secret. Nothing here connects to a node."""

import json
import os
import subprocess
from dataclasses import replace

import pytest

from preflight.cli.output import OutputFiles
from preflight.model.report import Finding, Node, Recommendation, Report
from preflight.redaction import redacted
from support.lab import PREFLIGHT
from support.sample_reports import to_json

PIPES = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
TOKEN = "Zq81" * 6
EVIDENCE = [f"{'x' * 60} Authorization: Bearer {TOKEN}", f"""['--token', '{TOKEN}'] {{"api_key": "{TOKEN}"}}"""]
FINDING = Finding("collective.failed", "fail", ["n1"], f"It failed with password: {TOKEN}", EVIDENCE, "Look.")
REPORT = Report(1, "fail", [Node("n1", "fail")], [FINDING], None, [], started="2026-01-01T00:00:00+00:00")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "nodes").write_text("n1\nn2\n")
    (tmp_path / "old.json").write_text(to_json(REPORT))
    (tmp_path / "key").write_text("key")
    (tmp_path / "link").symlink_to("new.json")
    (tmp_path / "old.html").symlink_to("old.json")
    os.link(tmp_path / "nodes", tmp_path / "same-nodes")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def shell(line):
    return subprocess.run(["bash", "-c", f'p() {{ "${{P[@]}}" "$@"; }}; P=("$@"); {line}', "-", *PREFLIGHT], **PIPES)


@pytest.mark.parametrize(
    "line",
    [
        "p run --hosts nodes --output new.json --good-hosts ./new.json",
        "p run --hosts nodes --output new.json --bad-hosts link",
        "p run --hosts nodes --good-hosts same-nodes",
        "p run --hosts - --good-hosts nodes < nodes",
        "p run --hosts nodes --good-hosts key >> key",
        "PBS_NODEFILE=nodes p run --good-hosts nodes",
        "LSB_DJOB_HOSTFILE=nodes p run --hosts n1 --bad-hosts nodes",
        "p run --hosts nodes --identity key --good-hosts key",
        "p sweep --hosts nodes --previous old.json --bad-hosts old.json",
        "p sweep --hosts nodes --previous old.json --output old.html",
        "p report old.json -o old.json #",
        "p report - -o old.html < old.json #",
    ],
)
def test_an_output_replaces_neither_an_input_nor_another_output(folder, line):
    before = {path: path.read_text() for path in folder.iterdir() if path.exists()}
    done = shell(f"{line} --launcher 'touch launched-{{host}}'")
    assert done.returncode == 2
    assert "the same file" in done.stderr or "an input of this run" in done.stderr
    assert {path: path.read_text() for path in folder.iterdir() if path.exists()} == before


def test_a_sweep_may_replace_the_previous_sweep_and_outputs_may_share_a_device():
    assert OutputFiles(["old.json"], "/dev/null", "/dev/null").check(previous="old.json") is None


def test_an_interrupted_run_writes_only_new_reports(folder, capfd):
    OutputFiles(["old.json", "new.json"], "nodes", "bad").save(replace(REPORT, interrupted=True))
    assert (folder / "old.json").read_text() == to_json(REPORT)
    assert json.loads((folder / "new.json").read_text())["interrupted"]
    assert ((folder / "nodes").read_text(), (folder / "bad").exists()) == ("n1\nn2\n", False)
    assert "did not replace old.json" in capfd.readouterr().err


@pytest.mark.parametrize("command", ["diff old.json old.json", "report old.json", "history old.json", "run --help"])
def test_a_full_disk_is_a_clear_error(command):
    done = shell(f"p {command} > /dev/full")
    assert done.returncode == 2
    assert done.stderr.startswith("preflight: cannot ") and done.stderr.endswith(": No space left on device\n")


def test_no_format_shows_a_secret(folder):
    (folder / "none.json").write_text(to_json(replace(REPORT, findings=[])))
    done = shell("p report old.json -o a.json -o a.html -o a.txt -o a.prom; p diff none.json old.json --format json")
    texts = [done.stdout, *((folder / f"a.{end}").read_text() for end in ("json", "html", "txt"))]
    assert all("hidden" in text and TOKEN not in text for text in texts)
    assert json.loads(texts[1])["findings"][0]["nodes"] == ["n1"]


def test_an_error_hides_a_secret_of_the_environment():
    done = shell(f"MY_TOKEN={TOKEN} p report {TOKEN}.json")
    assert done.stderr == "preflight: cannot read <hidden>.json: No such file or directory\n"


def test_names_and_settings_survive_a_password_that_is_part_of_them(monkeypatch):
    monkeypatch.setenv("PASSWORD", "raspberry")
    settings = Recommendation({"NCCL_TOPO_FILE": "/raspberry/topo.xml"}, {}, [], [], "sockets")
    report = replace(REPORT, nodes=[Node("raspberrypi", "pass")], findings=[], recommendation=settings)
    assert redacted(replace(report, notes=["got raspberry"])) == replace(report, notes=["got <hidden>"])


def test_the_saved_command_line_has_no_values_of_env_and_no_arguments_of_the_job():
    done = shell("p run --hosts n1 --launcher 'false {host}' --env A=one --env=B=two --format json -- train.sh three")
    shown = json.loads(done.stdout)["command_line"]
    assert shown.endswith("--env A=... --env=B=... --format json -- train.sh ...")
