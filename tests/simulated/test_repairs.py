"""`sweep --only`: who takes part, and who may go back into service."""

from dataclasses import replace

import pytest

from preflight.errors import InputError
from preflight.hosts import load_hosts
from preflight.options import Options
from preflight.plan.repair import peers_for
from preflight.render.shell import resume_lines
from preflight.report.build import build_report
from preflight.report.previous import last_whole_sweep
from preflight.report.repair import with_repairs
from preflight.survey.scope import scope_of_sweep
from support.sample_reports import to_json
from support.simulation import Simulation, machines


def cluster(size=5, slow=()):
    return Simulation(machines(size), link=lambda source, target: {"gbps": 1.0} if {source, target} & set(slow) else {})


def saved(folder, report):
    (path := folder / "sweep.json").write_text(to_json(replace(report, started="2026-03-01T02:00:00+00:00")))
    return str(path)


def confirm(simulation, **options):
    assessment = simulation.assess(sweep=True, only=["n2"], **options)
    return with_repairs(build_report(assessment), assessment)


def test_peers_are_near_and_were_healthy():
    previous = cluster(12, slow=["n5", "n7"]).run(sweep=True)
    assert peers_for({"n7"}, [node.name for node in previous.nodes], previous) <= {"n4", "n5", "n6", "n8", "n9", "n10"}
    assert peers_for({"n6"}, [node.name for node in previous.nodes], previous) == {"n3", "n4", "n8", "n9"}


def test_a_node_resumes_only_once_it_is_as_fast_as_the_others_were(tmp_path):
    previous = saved(tmp_path, cluster(slow=["n2"]).run(sweep=True))
    for slow in (["n2"], ["n1", "n2", "n3", "n4", "n5"]):
        assert resume_lines(confirm(cluster(slow=slow), previous=previous)) == []
    report = confirm(cluster(), previous=previous)
    assert resume_lines(report) == ["scontrol update nodename=n2 state=resume", "kubectl uncordon n2"]
    saved(tmp_path, report)
    assert last_whole_sweep([previous], "", {node.name for node in report.nodes}) is None


def test_a_node_that_met_no_peer_is_not_confirmed():
    alone = cluster(3)
    alone["n1"].down = alone["n3"].down = "ssh.auth"
    assert list(confirm(alone).not_resumed) == ["n2"]


def test_a_host_can_be_named_by_its_machine_and_must_be_listed(tmp_path, monkeypatch):
    monkeypatch.setattr("preflight.survey.scope._slurm_names", lambda: {"10.0.0.9": "gpu9"})
    hosts = load_hosts("10.0.0.[1-20]")
    kept, options = scope_of_sweep(hosts, Options(sweep=True, only=["gpu9"]))
    assert (len(kept.hosts), options.only) == (5, ["10.0.0.9"])
    with pytest.raises(InputError, match="gpu8 must be in the host list"):
        scope_of_sweep(hosts, Options(sweep=True, only=["gpu8"]))
