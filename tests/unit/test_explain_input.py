"""Logs as they arrive: prefixed, recoded, packed, huge or broken."""

import bz2
import gzip
import json
import lzma
import os
import random
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from preflight.advice.findings import findings_from
from preflight.checks.logs import faults_from
from preflight.errors import InputError
from preflight.explain.conclude.choose import candidates_in
from preflight.explain.scan.scanner import Scanner
from preflight.report.explanation import explain
from support import DATA
from support.job_logs import failures_in

LINES = [
    "gpu2:70:70 [0] NCCL INFO Bootstrap : Using virbr0:192.168.122.1<0>",
    "gpu1:70:70 [0] NCCL INFO Bootstrap : Using eno1:10.2.0.1<0>",
    "",
    "gpu1:70:79 [0] misc/socket.cc:5 NCCL WARN Connect to 192.168.122.1<41000> failed : No route to host",
    "RuntimeError: NCCL error in: NCCLUtils.hpp:2, unhandled system error",
]
TEXT = "\n".join(LINES) + "\n"
SAVED_REPORT = (DATA / "reports/schema-1.json").read_bytes()
CAUSE = b"gpu1:70:79 [0] init.cc:5 NCCL WARN Duplicate GPU detected : rank 0 and rank 1"


def each_line(template):
    return "".join(template.format(line) + "\n" for line in LINES).encode()


def docker_json(line):
    return json.dumps({"log": line + "\n", "stream": "stdout"}).replace("<", r"\u003c").replace(">", r"\u003e")


FORMS = {
    "plain": TEXT.encode(),
    "rank": each_line("[rank3]: {}"),
    "tee": each_line("[default0]:{}"),
    "srun": each_line(" 3: {}"),
    "mpirun": each_line("[1,3]<stdout>:{}"),
    "ray": each_line("\x1b[36m(Worker pid=70)\x1b[0m {} [repeated 3x across cluster]"),
    "time": each_line("2026-01-02T03:04:05.678Z {}"),
    "time glued": each_line("2026-01-02T03:04:05.678Z{}"),
    "colour inside": TEXT.replace("Connect to", "\x1b[1;31mConnect\x1b[0m to").encode(),
    "progress bar": each_line(" 10%|█ | 1/10\r 20%|██ | 2/10\r{}"),
    "glued to a bar": each_line(" 20%|██ | 2/10 [00:01<00:04]{}"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "no-break spaces": TEXT.replace(" ", "\xa0").encode(),
    "html": TEXT.replace("<", "&lt;").replace(">", "&gt;").encode(),
    "docker json": "\n".join(map(docker_json, LINES)).encode(),
    "invalid bytes": TEXT.encode().replace(b"\n", b" \xff\xc3\n"),
    "holes": b"\0" * 9000 + TEXT.encode(),
    **{name: TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "gzip": gzip.compress(TEXT[:90].encode()) + gzip.compress(TEXT[90:].encode()),
    "gzip of utf-16": gzip.compress(TEXT.encode("utf-16")),
    "bzip2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode()),
}


@pytest.fixture
def log(tmp_path):
    def log(content, name="job.log"):
        (tmp_path / name).write_bytes(content)
        return str(tmp_path / name)

    return log


def findings_of(blocks):
    scanner = Scanner()
    scanner.scan("log", (block.decode() for block in blocks))
    return findings_from(faults_from(candidates_in(scanner.logs())), {})


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike(form, log):
    path = log(FORMS[form])
    report = explain([path])
    [finding] = report.findings
    assert (finding.code, finding.nodes, finding.confidence) == ("ifname.unreachable", ["gpu2"], "certain")
    assert [line.split(": ")[0] for line in finding.evidence[:-1]] == [f"{path}:4", f"{path}:1"]
    assert [node.name for node in report.nodes] == ["gpu2", "gpu1"]


@pytest.mark.parametrize("separator", [" ", "", "\r", "\\n"])
def test_a_log_on_one_line(separator):
    [finding] = failures_in(separator.join(LINES))
    assert (finding.code, finding.nodes) == ("ifname.unreachable", ["gpu2"])


@pytest.mark.parametrize(
    ("text", "node"),
    [
        ("gpu7: RuntimeError: CUDA out of memory", "gpu7"),
        ("10.2.0.7: gpu7:1:1 [0] a.cc:1 NCCL WARN Duplicate GPU detected", "10.2.0.7"),
        ("(Worker pid=5, ip=10.2.0.7) RuntimeError: CUDA out of memory", "10.2.0.7"),
        ("0: gpu6:1:1 [0] NCCL INFO x\n1: gpu7:1:1 [0] NCCL INFO x\n1: RuntimeError: CUDA out of memory", "gpu7"),
        ("gpu6:1:1 [0] NCCL INFO Trees [0] gpu7:1:1 [0] a.cc:1 NCCL WARN Duplicate GPU detected", "gpu7"),
        ("gpu7:1:1 [32767] a.cc:1 NCCL WARN Duplicate GPU detected", "gpu7"),
        ("train2.py: RuntimeError: CUDA out of memory", None),
    ],
)
def test_who_wrote_the_line(text, node):
    assert failures_in(text)[0].nodes == ([node] if node else [])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(60_000, 70_000), st.integers(0, 9000), st.sampled_from([b" ", b"\n"]))
def test_where_blocks_end_does_not_matter(padding, tail, separator):
    content = b"x" * padding + separator + TEXT.encode().replace(b"\n", separator) + b" " * tail
    assert findings_of(content[start : start + 33_000] for start in range(0, len(content), 33_000)) == findings_of(
        [content]
    )


@pytest.mark.parametrize("separator", [b"\n", b" "])
def test_a_flood_takes_bounded_memory_and_hides_nothing(separator, monkeypatch):
    monkeypatch.setattr("preflight.explain.scan.prefilter._FULL_MATCHES", 100)
    block = (b"gpu1:70:79 [0] a.cc:5 NCCL WARN Connection closed by remote peer gpu2<41000>" + separator) * 1000
    findings_of([b"compile the patterns first"])
    tracemalloc.start()
    findings = findings_of([*[block] * 60, block + CAUSE + separator + block, block])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert findings[0].code == "gpu.duplicate"
    assert findings[0].evidence[0].startswith("log:61001: " if separator == b"\n" else "log:1: ")
    assert len(findings[0].evidence[0]) < 500
    assert peak < 3_000_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b" \r\n\n", "is empty"),
        ("".encode("utf-16"), "is empty"),
        (gzip.compress(b""), "is empty"),
        (random.Random(0).randbytes(3000), "binary"),
        (b"\x7fELF" + b"\0" * 60, "binary"),
        (b"PK\x03\x04rest", "zip archive"),
        (gzip.compress(b"all is well\n" * 99)[:-9], "cut short"),
        (b"\x1f\x8bnot gzip at all", "damaged"),
        (SAVED_REPORT, "saved report"),
    ],
    ids=range(10),
)
def test_what_is_no_log_is_refused(content, message, log):
    with pytest.raises(InputError, match=message):
        explain([log(content)])


def test_a_log_that_starts_with_a_report_is_read(log):
    assert explain([log(SAVED_REPORT + b"Segmentation fault\n")]).verdict == "fail"


def test_missing_input_is_refused(tmp_path, log):
    with pytest.raises(InputError, match="no log given"):
        explain([])
    with pytest.raises(InputError, match="holds no files"):
        explain([str(tmp_path)])
    with pytest.raises(InputError, match=r"cannot read .*absent: No such file"):
        explain([log(CAUSE), str(tmp_path / "absent")])


def test_an_endless_device_is_refused():
    with pytest.raises(InputError, match="is a device"):
        explain(["/dev/zero"])


def test_a_cut_off_archive_gives_what_it_has(log):
    report = explain([log(gzip.compress(CAUSE)[:-8])])
    assert report.findings[0].code == "gpu.duplicate"
    assert "cut short" in report.notes[1]


def test_a_folder_is_read_once_without_what_is_no_log(tmp_path, log):
    (tmp_path / "attempt_0").mkdir()
    os.mkfifo(tmp_path / "pipe")
    log(b"", "job.err")
    log(random.Random(0).randbytes(3000), "weights.pt")
    report = explain([str(tmp_path), log(CAUSE, "attempt_0/stdout.log")])
    assert len(report.findings[0].evidence) == 1
    assert report.notes[0] == "Read 1 log."
    assert report.notes[1].startswith("Skipped 2 files")


def command(*arguments, stdin=b""):
    preflight = Path(sys.executable).with_name("preflight")
    return subprocess.run([preflight, "explain", *arguments], input=stdin, capture_output=True)


def test_the_command_prints_json_and_fails():
    done = command("-", "--format", "json", stdin=FORMS["gzip"])
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"], report["command"]) == (1, "fail", "explain")
    assert report["findings"][0]["evidence"][0].startswith("stdin:4: gpu1:70:79")


def test_the_command_prints_the_cause_and_how_to_confirm_it(log):
    shown = command(log(TEXT.encode())).stdout.decode()
    assert "ifname.unreachable" in shown
    assert "preflight run --hosts 'gpu[1-2]'" in shown


@pytest.mark.parametrize(("arguments", "stdin", "status"), [(["-"], b"step 1\n", 0), (["-"], b"", 2), ([], b"", 2)])
def test_exit_status(arguments, stdin, status):
    done = command(*arguments, stdin=stdin)
    assert done.returncode == status
    assert b"Traceback" not in done.stderr
