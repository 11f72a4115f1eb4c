"""The table of signatures, against one example line or more for each."""

import re

import pytest

from preflight.causes import CAUSES
from preflight.explain.conclude.choose import candidates_in
from preflight.explain.scan.prefilter import patterns
from preflight.explain.scan.scanner import Scanner
from preflight.explain.signatures import SIGNATURES
from support import DATA

ROWS = (DATA / "explain" / "signatures.txt").read_text().splitlines()
EXAMPLES = [row.split(" | ") for row in ROWS if not row.startswith("#")]


@pytest.mark.parametrize(("name", "code", "line"), EXAMPLES, ids=[name for name, _, _ in EXAMPLES])
def test_example(name, code, line):
    line = re.sub(r"^WARN(?:\((\S+)\))? ", lambda warn: f"gpu1:8:9 [0] {warn[1] or 'init.cc'}:1 NCCL WARN ", line)
    scanner = Scanner()
    scanner.scan("log", [re.sub(r"^INFO ", "gpu1:8:9 [0] NCCL INFO ", line)])
    job = scanner.logs()
    assert name in {line.signature.name for line in job.lines}
    assert [one.cause.code.name for one in candidates_in(job) if not one.is_alternative] == (
        [] if code == "-" else [code]
    )
    for one in candidates_in(job):
        texts = [one.cause.summary, *(text for fix in one.cause.fixes("unknown") for text in fix)]
        assert set(re.findall(r"(?<![$%])\{([a-z_]+)\}", " ".join(texts))) <= set(one.values)


def test_every_signature_has_its_own_name_and_an_example():
    assert sorted(signature.name for signature in SIGNATURES) == sorted({name for name, _, _ in EXAMPLES})


def test_every_signature_means_causes_that_are_written_once():
    meanings = [signature.means for signature in SIGNATURES if signature.means]
    assert {cause for meaning in meanings for cause in (meaning.cause, *meaning.alternatives)} <= set(CAUSES)


def test_every_pattern_starts_with_text_and_bounds_its_repeats():
    for pattern in patterns():
        outside_classes = re.sub(r"\\.|\[(?:\\.|[^\]])+\]", "", pattern.regex.pattern)
        assert len(pattern.literal_start) >= 4 or pattern.literal_start == "%|", pattern.text
        assert not re.search(r"[*+]|,\}", outside_classes), pattern.text
