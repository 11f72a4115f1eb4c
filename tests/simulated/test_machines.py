"""Every machine of the catalogue passes when healthy, and each of its broken twins gets the right finding."""

import pytest
from msgspec.structs import replace

from preflight.report.build import build_report
from support import ROOT
from support.catalogue import Log, build_cluster, load_kinds
from support.simulation import alarms
from support.simulation.collective import HANG

KINDS = load_kinds()
TWINS = {f"{stem}: {twin.name}": (kind, twin) for stem, kind in KINDS.items() for twin in kind.broken}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_healthy_machine_passes_with_no_warning(kind, read_box, tmp_path):
    assessment = build_cluster(kind, None, read_box, tmp_path).assess(**kind.options)
    report = build_report(assessment)
    assert (report.verdict, alarms(report)) == ("pass", [])
    assert {job.transport.name for job in assessment.view.jobs.values()} == {kind.transport}
    assert (report.collectives[0].backend, report.collectives[0].status) == ("nccl", "pass")
    assert (report.recommendation.exclude, report.recommendation.unset) == ([], [])
    assert {name: report.recommendation.env.get(name, value) for name, value in kind.env.items()} == kind.env


@pytest.mark.parametrize("kind", [kind for kind in KINDS.values() if kind.nics], ids=lambda kind: kind.name)
def test_a_healthy_fabric_needs_no_all_reduce_to_be_believed(kind, read_box, tmp_path):
    assert alarms(build_cluster(kind, None, read_box, tmp_path).run(**(kind.options | {"backend": "none"}))) == []


@pytest.mark.parametrize(("kind", "twin"), TWINS.values(), ids=TWINS)
def test_a_broken_twin_gets_its_finding(kind, twin, read_box, tmp_path):
    cluster = build_cluster(kind, twin, read_box, tmp_path)
    report = cluster.run(**(kind.options | twin.options))
    blamed = twin.blames or twin.on or [machine.name for machine in cluster.machines]
    # That a fault keeps the all_reduce from running is no second cause.
    causes = [alarm for alarm in alarms(report) if alarm[0] != "collective.skipped" or twin.code == alarm[0]]
    assert causes == [(twin.code, " ".join(blamed))]
    finding = next(finding for finding in report.findings if finding.code == twin.code)
    assert finding.severity == twin.severity
    assert twin.shows in "\n".join([finding.summary, *finding.evidence, finding.fix])


@pytest.mark.parametrize(
    ("stem", "in_job_step", "has_vnis"),
    [("slingshot", False, True), ("slingshot", True, False), ("dgx-h100", False, False)],
)
def test_a_fabric_that_joins_no_nodes_is_put_down_to_vnis_only_on_slingshot(
    stem, in_job_step, has_vnis, read_box, tmp_path
):
    cluster = build_cluster(KINDS[stem], None, read_box, tmp_path)
    cluster.collective = lambda slots, env: HANG if len(dict(slots)) > 1 and "NCCL_NET" not in env else None
    report = cluster.run(in_job_step=in_job_step)
    code, verdict = ("check.incomplete", "warn") if has_vnis else ("rdma.path", "fail")
    assert (report.verdict, alarms(report)) == (verdict, [(code, " ".join(m.name for m in cluster.machines))])
    assert not report.recommendation or report.recommendation.verified_by != "nccl"
    assert ("preflight gate" in report.findings[0].fix) == has_vnis


@pytest.mark.parametrize("env", [{}, {"NCCL_CROSS_NIC": "1"}])
def test_a_storage_fabric_does_not_make_the_compute_fabric_rail_only(env, read_box, tmp_path):
    report = build_cluster(KINDS["dgx-superpod"], None, read_box, tmp_path).run(env=env)
    assert (report.findings, report.recommendation.env.get("NCCL_CROSS_NIC")) == ([], env.get("NCCL_CROSS_NIC"))


@pytest.mark.parametrize(("used", "verdict"), [(8, "pass"), (9, "fail")])
def test_a_dead_port_as_fast_as_the_rails_is_excused_only_by_a_log_without_it(used, verdict, read_box, tmp_path):
    kind = KINDS["roce-front-end"]
    nics = [kind.nics[0], kind.nics[1] | {"rate": "400 Gb/sec (4X NDR)"}]
    log = Log("IB", [f"mlx5_{at}" for at in range(9)], used)
    assert build_cluster(replace(kind, nics=nics, log=log), None, read_box, tmp_path).run().verdict == verdict


def test_every_machine_has_a_broken_twin():
    assert KINDS
    assert [stem for stem, kind in KINDS.items() if not kind.broken] == []


def test_the_docs_list_every_machine():
    page = (ROOT / "docs/machines.md").read_text()
    assert [stem for stem in KINDS if f"`{stem}.toml`" not in page] == []
