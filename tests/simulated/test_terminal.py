"""The terminal report, and its last screen above all."""

import random
from dataclasses import replace

import pytest

from preflight.render.lines import STYLES
from preflight.render.terminal import render_text, report_lines
from support.planters import PLANTERS, inbound, plant, random_cluster, small_shm
from support.simulation import Port, Simulation, machines


def test_the_last_screen_holds_each_cause_and_what_to_paste():
    for seed in range(20):
        rng = random.Random(seed)
        cluster = random_cluster(rng, least=9)
        plant(cluster, rng, rng.sample(PLANTERS, 3))
        report = cluster.run()
        rows = [line[at : at + 80] for line in render_text(report).splitlines() for at in range(0, len(line) or 1, 80)]
        screen = "\n".join(rows[-23:])
        assert all(f.code in screen for f in report.findings if f.severity != "info"), f"seed {seed}"
        assert "Fix: " in screen, f"seed {seed}"
        assert ("torchrun --nnodes" in screen) == bool(report.recommendation), f"seed {seed}"
        assert "|" not in "".join(finding.summary for finding in report.findings), f"seed {seed}"


def test_only_the_node_at_fault_is_red():
    cluster = Simulation(machines(4))
    inbound(cluster, random.Random(0), ["n3"])
    matrix = report_lines(cluster.run())[1:3]
    red = [line.plain.split()[0] for line in matrix if any(span.style == STYLES["fail"] for span in line.spans)]
    assert red == ["n3"]


def test_a_node_with_a_fault_of_its_own_is_not_marked_for_a_peer_that_it_cannot_reach():
    cluster = Simulation(machines(4))
    inbound(cluster, random.Random(0), ["n3"])
    small_shm(cluster, random.Random(0), ["n4"])
    rows = {line.plain.split()[0]: line.plain.split() for line in report_lines(cluster.run())[1:4]}
    assert "0/3!" in rows["n3"]
    assert {"WARN", "2/3"} <= set(rows["n4"])


def test_a_healthy_run_ends_in_a_few_lines():
    ending = render_text(Simulation(machines(4)).run()).rpartition("\n\n")[2].splitlines()
    assert ending[0].startswith("PASS: no fault found")
    assert len(ending) <= 8


def test_a_cell_that_is_cut_shows_it():
    extra = [Port("enp129s0f0np0", "10.1.0.1/24", "a"), Port("enp129s0f1np1", "10.2.0.1/24", "b")]
    assert "..." in render_text(Simulation(machines(1, lambda _: extra)).run()).splitlines()[1]


def prose(report):
    return " ".join(render_text(report).split())


def test_a_finding_is_printed_once_and_nothing_of_it_is_lost():
    for seed in range(20):
        rng = random.Random(seed)
        cluster = random_cluster(rng, least=9)
        plant(cluster, rng, rng.sample(PLANTERS, 3))
        report = cluster.run()
        text = prose(report).replace(" \\ ", " ")
        alarms = [finding for finding in report.findings if finding.severity != "info"]
        for finding in alarms:
            alike = [other for other in alarms if (other.severity, other.code) == (finding.severity, finding.code)]
            assert text.count(f"{finding.severity.upper()} {finding.code} ") == len(alike), f"seed {seed}"
            for part in (finding.summary, *finding.evidence, finding.fix.replace(" \\\n", " ")):
                assert " ".join(part.split()) in text, f"seed {seed}"


@pytest.mark.parametrize(
    ("nodes", "options", "words"),
    [
        (2, {"backend": "none"}, "no collective ran (--backend none was given)"),
        (1, {}, "there is no peer"),
        (20, {"mesh": "sampled"}, "the TCP pairs were only sampled"),
    ],
)
def test_the_verdict_says_what_did_not_run(nodes, options, words):
    verdict = prose(Simulation(machines(nodes)).run(**options)).partition("PASS: ")[2]
    assert words in verdict.partition(". ")[0]
    assert "no fault found" not in verdict


def test_the_verdict_names_the_missing_torch():
    cluster = Simulation([replace(machine, torch=None) for machine in machines(2)])
    assert any(line.startswith("PASS: ") and "no torch" in line for line in render_text(cluster.run()).splitlines())


def test_a_job_that_starts_is_not_announced_with_a_failure():
    cluster = Simulation(machines(3))
    for machine in cluster.machines:
        machine.env = {"NCCL_SOCKET_IFNAME": "nope"}
    report = cluster.run()
    assert "FAIL: 1 failure" in prose(report)
    text = prose(replace(report, job_starts=True))
    assert "FAIL:" not in text
    assert "FIXED ifname.no-match" in text
    assert "PASS: 1 problem fixed by settings" in text
    assert "The job starts with these settings" in text


def test_before_a_job_that_does_not_start_the_fix_leaves_room_for_what_is_said_next():
    cluster = Simulation(machines(4))
    inbound(cluster, random.Random(0), ["n3"])
    screen = render_text(replace(cluster.run(), job_starts=False)).splitlines()[-17:]
    assert "FAIL link.blocked n3" in screen
    assert any(line.startswith("    sudo ") for line in screen)


def test_a_ticket_gets_the_date_the_command_and_the_versions():
    cluster = Simulation(machines(3))
    cluster["n3"].torch = {"version": "2.8.0", "cuda": ""}
    command_line = "preflight run " + "--env 'A B=...' " * 9 + "--strict"
    report = replace(cluster.run(), started="2026-01-02T04:04:05+01:00", command_line=command_line)
    top = render_text(report).partition("\n\n")[0]
    assert max(map(len, top.splitlines())) <= 80
    for words in (report.version, "2026-01-02 03:04:05 UTC", command_line, "torch 2.9.1 (n[1-2]) or 2.8.0 (n3)"):
        assert words in " ".join(top.replace("\\\n", "").split())
