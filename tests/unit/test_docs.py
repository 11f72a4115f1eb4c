"""The docs keep up with the product."""

import re

import click
import pytest

from preflight import cli
from preflight.causes import CAUSES, CODES
from preflight.options import Options
from preflight.render.findings_page import findings_page
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_findings_page_is_current():
    assert (ROOT / "docs/findings.md").read_text() == findings_page(), "run make docs"


def test_a_cause_hides_only_what_exists():
    assert {symptom for cause in CAUSES for symptom in cause.hides} <= {*CODES, *CAUSES}


def test_every_flag_is_named():
    text = "".join(page.read_text() for page in PAGES)
    options = [p for command in cli.preflight.commands.values() for p in command.params if isinstance(p, click.Option)]
    assert {option.opts[0] for option in options if f"`{option.opts[0]}" not in text} == set()


def test_the_table_of_timeouts_holds_the_defaults():
    rows = re.findall(r"^\| `--(\w+)-timeout` \| (\d+)[ ,]", (ROOT / "docs/run.md").read_text(), re.MULTILINE)
    defaults = {name: value for name, value in vars(Options()).items() if name.endswith("_timeout")}
    assert {f"{name}_timeout": int(seconds) for name, seconds in rows} == defaults


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_no_page_says_that_a_sweep_finds_a_gpu_that_overheats():
    """Its whole load takes 26 ms on an H100."""
    sentences = re.findall(r"[^.]*overheat[^.]*", "".join(page.read_text() for page in PAGES))
    assert sentences and all("does not find" in sentence for sentence in sentences)
