import json
from dataclasses import replace

import jsonschema
import pytest
from click.testing import CliRunner

from preflight.cli.output import FORMATS, render
from preflight.cli.saved import report as report_command
from preflight.errors import InputError
from preflight.saved import json_schema, load_report
from support import DATA, ROOT
from support.sample_reports import MARKUP, bare, healthy, saying, to_json, with_blocked_node, with_finding

PUBLISHED_SCHEMA = ROOT / "docs" / "report.schema.json"
REPORTS = [bare(), with_blocked_node(healthy(), "gpu3"), saying(MARKUP), saying("nœud 節点 🖥")]


def write(tmp_path, content, name="run.json"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


@pytest.mark.parametrize("report", REPORTS)
def test_a_report_survives_saving_and_fits_the_published_schema(tmp_path, report):
    text = to_json(report)
    assert text.isascii()
    assert load_report(write(tmp_path, text)) == report
    jsonschema.validate(json.loads(text), json.loads(PUBLISHED_SCHEMA.read_text()))


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_a_schema_1_report_of_a_real_sweep_opens_whole():
    """Never write this file again: it stands for those that users have saved."""
    path = DATA / "reports" / "schema-1.json"
    report = load_report(path)
    assert holds(json.loads(to_json(report)), json.loads(path.read_text()))
    assert all("gpu5" in "".join(render(report, name)) for name in FORMATS)


def test_the_published_schema_is_current():
    advice = "run: python -m preflight.saved > docs/report.schema.json"
    assert json.loads(PUBLISHED_SCHEMA.read_text()) == json_schema(), advice


@pytest.mark.parametrize("change", [{"schema": 2}, {"verdict": "fine"}, {"nodes": [{"name": "n1"}]}])
def test_the_schema_rejects_what_is_off_the_contract(change):
    assert not jsonschema.Draft202012Validator(json_schema()).is_valid(json.loads(to_json(bare())) | change)


def test_each_pair_takes_one_line():
    lines = [line.strip() for line in to_json(healthy()).splitlines() if '"outcome"' in line]
    assert len(lines) == 12
    assert lines[0] == '{"source": "gpu1", "target": "gpu2", "outcome": "ok", "errno": 0, "rtt_ms": 0.2},'


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_other_encodings_are_read(tmp_path, encoding):
    assert load_report(write(tmp_path, to_json(healthy()).encode(encoding))) == healthy()


def test_fields_and_codes_of_a_later_release_are_tolerated(tmp_path):
    report = with_finding(healthy(), "cable.chewed", "warn", "gpu1")
    document = json.loads(to_json(report))
    document["weather"] = document["nodes"][0]["rack"] = "new"
    assert load_report(write(tmp_path, json.dumps(document))) == report


def test_control_characters_and_undecodable_bytes_are_spelled_out(tmp_path):
    document = json.loads(to_json(bare())) | {"notes": ["\x1b[2J"]}
    assert load_report(write(tmp_path, json.dumps(document))).notes == ["\\x1b[2J"]
    assert json.loads(to_json(replace(bare(), notes=["caf\udce9"])))["notes"] == ["caf\\udce9"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "is empty"),
        ("node  ssh  host\n", "is not JSON"),
        (b"\x1f\x8b\x08\x00\xff\xfe", "is not JSON"),
        ("{'schema': 1}", "damaged"),
        ("[1]", "not a preflight report"),
        ('{"name": "left-pad"}', "not a preflight report"),
        ('{"schema": true}', "not a preflight report"),
        ('{"schema": 2}', "has schema 2 .* upgrade"),
        ('{"schema": 1}', "missing required field `verdict`"),
        ('{"schema": 1, "verdict": "a\\nb"}', r"\$.verdict"),
        pytest.param('{"schema": 1, "x": ' + "[" * 100_000, "nested too deeply", id="nested"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_it(tmp_path, content, message):
    with pytest.raises(InputError, match=message) as raised:
        load_report(write(tmp_path, content))
    assert "run.json" in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    text = to_json(healthy(2, 1)).rstrip()
    for length in range(1, len(text), 13):
        with pytest.raises(InputError, match="is truncated"):
            load_report(write(tmp_path, text[:length]))


def test_a_missing_file_or_a_directory_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*gone\.json: No such file"):
        load_report(tmp_path / "gone.json")
    with pytest.raises(InputError, match="Is a directory"):
        load_report(tmp_path)


def test_report_renders_a_saved_run_again_and_exits_as_it_did(tmp_path):
    failed, page, metrics = to_json(with_blocked_node(healthy(), "gpu3")), tmp_path / "a.html", tmp_path / "a.prom"
    arguments = [write(tmp_path, failed), "--output", str(page), "--output", str(metrics)]
    result = CliRunner().invoke(report_command, arguments, standalone_mode=False, catch_exceptions=False)
    assert result.return_value == 1
    assert all("link.blocked" in text for text in (result.stdout, page.read_text("utf-8"), metrics.read_text()))


def test_report_reads_stdin_and_passes_a_warning():
    text = to_json(with_finding(healthy(), "shm.small", "warn", "gpu1"))
    result = CliRunner().invoke(report_command, ["-", "--format", "json"], input=text, standalone_mode=False)
    assert result.return_value == 0
    assert json.loads(result.stdout) == json.loads(text)


def test_an_endless_or_huge_file_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match="not JSON"):
        load_report("/dev/zero")
    with open(tmp_path / "huge.json", "wb") as file:
        file.truncate(2 << 30)
    with pytest.raises(InputError, match=r"over 1\.0 GiB"):
        load_report(tmp_path / "huge.json")
