"""The main job on real nodes: what a healthy cluster gives, and that the advice works when it is followed."""

import json
import shlex
import sys

import jsonschema
import pytest

from preflight.saved import json_schema
from support.lab import PREFLIGHT, Nic


def early_bridge(number):
    return [Nic("br-7c21", "172.19.0.1/16")] * (number == 2)


def test_a_healthy_cluster_passes_with_every_pair_and_rank_proved(lab):
    lab.cluster(3, before=lambda _: [Nic("docker0", "172.17.0.1/16")]).start()
    homes = sorted(lab.folder.glob("n?/home/**/*"))
    outcome = lab.preflight("--strict", backend="auto")
    report = outcome.report
    assert (outcome.status, report["verdict"], outcome.stderr) == (0, "pass", "")
    jsonschema.validate(report, json_schema())
    assert [(node["name"], node["status"]) for node in report["nodes"]] == [(name, "pass") for name in lab.nodes]
    assert all(node["checks"]["gpu"]["status"] == "skipped" for node in report["nodes"])

    (network,) = report["networks"]
    assert sorted((pair["source"], pair["target"]) for pair in network["pairs"]) == [
        (source, target) for source in lab.nodes for target in lab.nodes
    ]
    assert all(pair["outcome"] == "ok" and pair["rtt_ms"] > 0 for pair in network["pairs"])
    proof = report["collectives"][-1]
    assert (proof["backend"], [rank["status"] for rank in proof["ranks"]]) == ("gloo", ["pass"] * 3)
    advice = report["recommendation"]
    assert (advice["verified_by"], advice["env"]["NCCL_SOCKET_IFNAME"], advice["exclude"]) == ("gloo", "eth0", [])

    assert lab.leftovers() == {}
    assert sorted(lab.folder.glob("n?/home/**/*")) == homes
    assert all(lab.sh("ls -A /dev/shm", node) == "" for node in lab.nodes)


def test_localhost_needs_no_ssh_and_a_missing_torch_is_a_stated_skip(lab):
    lab.sh(f"{sys.executable} -m venv --without-pip bare")
    flags = ["--python", lab.folder / "bare/bin/python"]
    outcome = lab.preflight(*flags, hosts="localhost", backend="auto")
    assert (outcome.alarms, outcome.status) == ([], 0)
    (collective,) = outcome.report["collectives"]
    assert (collective["status"], outcome.report["recommendation"]["verified_by"]) == ("skipped", "sockets")
    assert "torch" in collective["reason"]
    assert lab.preflight(*flags, hosts="localhost", backend="gloo").alarms == [("torch.missing", "localhost")]


def test_the_screen_fits_80_columns_and_its_last_lines_mend_the_cluster(lab):
    lab.cluster(3, before=early_bridge).start()
    outcome = lab.preflight("--format", "text")
    assert outcome.status == 1
    assert "FAIL ifname.unreachable n2" in outcome.stdout
    assert "\x1b" not in outcome.stdout
    assert max(map(len, outcome.stdout.splitlines())) <= 80
    ending = outcome.stdout.rpartition("Use these settings")[2]
    pasted = "\n".join(line for line in ending.splitlines() if line.startswith("  export "))
    again = lab.run(["sh", "-c", f"{pasted}\n{shlex.join(lab.command('--strict'))}"])
    assert (again.alarms, again.status) == ([], 0)


def test_strict_turns_a_warning_into_a_failure(lab):
    lab.cluster(3)
    lab.nodes["n3"].boot = "mount -t tmpfs -o size=64m shm /dev/shm"
    lab.start()
    assert (lab.preflight().status, (strict := lab.preflight("--strict")).status) == (0, 1)
    assert (strict.alarms, strict.report["verdict"]) == ([("shm.small", "n3")], "warn")


def test_limits_are_those_that_a_job_would_inherit(lab):
    lab.cluster(3)
    lab.nodes["n1"].boot = "ulimit -Sn 256"
    lab.nodes["n2"].boot = "sysctl -qw net.ipv4.ip_local_port_range='40000 40200'"
    lab.start()
    assert lab.preflight().alarms == [("limits.files", "n1"), ("limits.ports", "n2")]


@pytest.mark.parametrize("hostname", [None, "twin"])
def test_env_is_right_on_each_node_when_values_differ(lab, hostname):
    for name, (lan, dead_end) in {"n1": ("eth0", "eth1"), "n2": ("eth1", "eth0"), "n3": ("eth0", "eth1")}.items():
        nics = Nic(dead_end, f"192.168.{name[1]}.1/24"), Nic(lan, f"10.20.0.{name[1]}/24", "lan")
        lab.add(name, *nics, hostname=hostname)
    lab.switch("lan", login="10.20.0.254/24")
    lab.start()
    outcome = lab.preflight(verb="env", env={"NCCL_COMM_ID": "10.20.0.1:7000"})
    assert outcome.status == 0, outcome.stderr
    assert all(line.split()[0] in ("export", "unset") for line in outcome.stdout.splitlines())
    show = 'echo "$NCCL_SOCKET_IFNAME $GLOO_SOCKET_IFNAME $MASTER_ADDR ${NCCL_COMM_ID-gone}"'
    for node, lan in {"n1": "eth0", "n2": "eth1", "n3": "eth0"}.items():
        script = f"NCCL_COMM_ID=x; eval {shlex.quote(outcome.stdout)}; {show}"
        assert lab.sh(script, node).split() == [f"={lan}", lan, "10.20.0.1", "gone"]


def test_env_says_when_no_all_reduce_stands_behind_its_settings(lab):
    lab.cluster(2).start().run([sys.executable, "-m", "venv", "--without-pip", "bare"])
    outcome = lab.preflight("--python", lab.folder / "bare/bin/python", verb="env", backend="auto")
    assert (outcome.status, "export MASTER_ADDR" in outcome.stdout) == (0, True)
    assert "no collective ran (there is no torch" in outcome.stderr


def test_a_master_that_is_not_first_is_to_get_rank_0(lab):
    lab.cluster(2).start()
    for master, expected in {"n1": False, "n2": True}.items():
        notes = lab.preflight("--master-addr", master).report["notes"]
        assert any(f"Give {master} node rank 0" in note for note in notes) == expected


def test_env_fails_the_eval_and_good_hosts_then_pass(lab):
    lab.cluster(4).start()
    lab.firewall("n1", "meta l4proto tcp reject with tcp reset")
    (lab.folder / "nodes").write_text("".join(f"root@{node} slots=8\n" for node in lab.nodes))
    outcome = lab.preflight("--good-hosts", "good", verb="env", hosts="nodes")
    assert (outcome.status, outcome.stdout) == (1, "false\n")
    assert "link.blocked n1" in outcome.stderr
    assert (lab.folder / "good").read_text().splitlines() == [f"root@n{number} slots=8" for number in (2, 3, 4)]
    assert lab.preflight("--strict", hosts="good").status == 0


def test_the_python_api_returns_the_report_even_inside_an_event_loop(lab):
    lab.cluster(3, before=early_bridge).start()
    program = """if True:
        import asyncio, json, os, preflight
        os.chdir("/")  # the lab's folder has one for each node, and --exclude would take it for a host file
        async def notebook_cell():
            return preflight.run(["n[1-2]", "n3"], exclude="n3", backend="none", master_port=29511)
        report = asyncio.run(notebook_cell())
        assert isinstance(report, preflight.Report)
        print(json.dumps([report.verdict, report.findings[0].nodes, report.recommendation.env["MASTER_PORT"]]))
    """
    outcome = lab.run([sys.executable, "-c", program])
    assert outcome.stderr == ""
    assert json.loads(outcome.stdout) == ["fail", ["n2"], "29511"]


def test_saved_outputs_render_again_and_diff_sees_a_new_fault(lab):
    lab.cluster(3).start()
    outputs = [word for ending in ("json", "html", "txt", "prom") for word in ("--output", f"old.{ending}")]
    assert lab.preflight(*outputs).status == 0
    for ending, name in {"html": "html", "txt": "text", "prom": "prometheus"}.items():
        again = lab.run([*PREFLIGHT, "report", "old.json", "--format", name])
        assert again.stdout == (lab.folder / f"old.{ending}").read_text()
    lab.firewall("n3", "meta l4proto tcp reject with tcp reset")
    assert lab.preflight("--output", "new.json").status == 1
    worse, better = (
        lab.run([*PREFLIGHT, "diff", *files]) for files in (("old.json", "new.json"), ("new.json", "old.json"))
    )
    assert (worse.status, better.status) == (1, 0)
    assert "link.blocked" in worse.stdout
