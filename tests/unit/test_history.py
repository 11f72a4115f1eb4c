"""`preflight history`, on folders of saved sweeps."""

import itertools
import json
import random
import subprocess
from dataclasses import replace
from datetime import date, timedelta

import pytest

from preflight import InputError
from preflight.render.history import render_history, render_history_html
from preflight.report.compare import compare
from preflight.report.history import history
from support import DATA
from support.lab import PREFLIGHT
from support.sample_reports import MARKUP, healthy, saying, to_json, with_finding, with_network


def save(folder, reports):
    """One report a night from 1 March, under names that do not sort by date."""
    for night, report in enumerate(reports):
        started = f"{date(2026, 3, 1) + timedelta(night)}T02:00:00+00:00"
        (folder / f"{night * 7 % 101}.json").write_text(to_json(replace(report, started=started)))
    return [str(folder)]


def at_speeds(speed):
    report = healthy(6)
    return with_network(report, transfers=[replace(t, gbps=speed(t)) for t in report.networks[0].transfers])


def test_repeat_offenders_are_named_with_since_when(tmp_path):
    nights = [healthy() for _ in range(10)]
    for node, bad in {"gpu2": (1, 7, 8, 9), "gpu3": (2, 4), "gpu4": (5,)}.items():
        for night in bad:
            nights[night] = with_finding(nights[night], "link.flapping", "warn", node)
    found = history(save(tmp_path, nights))
    assert found.repeat_offenders == ["gpu2", "gpu3"]
    text = " ".join(render_history(found).split())
    assert "gpu2: 4 of 10 reports (link.flapping 4x); first on 2026-03-02, in every report since 2026-03-08" in text
    assert "last on 2026-03-05" in text


@pytest.mark.parametrize(
    ("hit", "link"),
    [
        (lambda t: "gpu5" in (t.source, t.target), ("gpu5", "")),
        (lambda t: (t.source, t.target) == ("gpu1", "gpu2"), ("gpu1", "gpu2")),
    ],
)
def test_a_loss_that_is_too_gradual_for_diff_is_found(tmp_path, hit, link):
    nights = [at_speeds(lambda t, night=night: 24 * 0.98**night if hit(t) else 24) for night in range(20)]
    assert not any(compare(old, new).worse for old, new in itertools.pairwise(nights))
    assert [(decline.node, decline.peer) for decline in history(save(tmp_path, nights)).declines] == [link]


@pytest.mark.parametrize("seed", range(5))
def test_noise_and_single_bad_nights_are_no_trend(tmp_path, seed):
    rng = random.Random(seed)
    nights = [at_speeds(lambda _: 5 if rng.random() < 0.03 else rng.uniform(21, 24)) for _ in range(40)]
    assert history(save(tmp_path, nights)).declines == []


def test_a_damaged_report_is_named_and_skipped_and_a_link_counts_once(tmp_path):
    save(tmp_path, [healthy()] * 3)
    (tmp_path / "latest.json").symlink_to("0.json")
    (tmp_path / "cut.json").write_text((tmp_path / "0.json").read_text()[:900])
    (tmp_path / "other.json").write_text("[1]")
    command = [*PREFLIGHT, "history", tmp_path, DATA / "reports/schema-1.json", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, len(json.loads(done.stdout)["reports"])) == (0, 4)
    assert "cut.json is truncated" in done.stderr and "other.json" in done.stderr


def test_nothing_to_read_is_bad_input(tmp_path):
    with pytest.raises(InputError, match=r"no \.json report"):
        history([str(tmp_path)])


def test_the_page_has_a_trend_for_each_node_and_escapes_their_text(tmp_path):
    page = render_history_html(history(save(tmp_path, [healthy(), saying(MARKUP), saying(MARKUP)])))
    assert page.count("<polyline") == 6
    assert "<img" not in page


def test_a_node_is_healthy_again_only_once_it_was_measured_again(tmp_path):
    slow, busy = with_finding(healthy(), "link.slow", "warn", "gpu2"), with_network(healthy(), transfers=[])
    assert history(save(tmp_path, [slow, busy])).nodes[1].healthy_since == ""
    found = history(save(tmp_path, [slow, busy, healthy(), healthy(), healthy()]))
    assert "gpu2: healthy again since 2026-03-03" in render_history(found)
    page = render_history_html(found)
    assert all(f">2026-03-0{day}</text>" in page for day in (1, 3, 5)) and '<header class="pass">' in page
