"""Without --previous, a sweep finds the last whole sweep of its cluster beside its outputs."""

import json

import pytest

from preflight.report.previous import last_whole_sweep

HOSTS = {"n1", "n2", "n3"}


def save(path, day, nodes=HOSTS, **more):
    report = {"schema": 1, "command": "sweep", "started": f"2024-05-{day:02}T01:00:00Z", **more}
    path.write_text(json.dumps(report | {"nodes": [{"name": name} for name in nodes]}))
    return str(path)


@pytest.mark.parametrize(
    "unfit", [{"interrupted": True}, {"command": "run"}, {"name": "B"}, {"nodes": ["n3"]}, {"started": "never"}]
)
def test_a_later_report_that_is_no_whole_sweep_of_the_cluster_is_passed_over(tmp_path, unfit):
    wanted = save(tmp_path / "b.json", 2, nodes=["n1", "n2", "n4"])
    save(tmp_path / "copied-later.json", 1)
    save(tmp_path / "c.json", 3, **unfit)
    (tmp_path / "package.json").write_text('{"nodes": 3}')
    (tmp_path / "folder.json").mkdir()
    assert last_whole_sweep([str(tmp_path / "today.html")], "", HOSTS) == wanted


def test_with_no_output_or_no_report_there_is_none(tmp_path):
    assert last_whole_sweep([], "", HOSTS) is last_whole_sweep([str(tmp_path / "a.json")], "", HOSTS) is None


def test_a_sweep_of_two_nodes_yields_to_an_earlier_one_of_the_cluster(tmp_path):
    whole = save(tmp_path / "a.json", 1)
    save(tmp_path / "b.json", 2, nodes=["n1", "n3"])
    assert last_whole_sweep([whole], "", {"n1", "n3"}) == whole
